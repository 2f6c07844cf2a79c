// One of the large program's units. The others are copies of its object file, with other digits in every name.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <regex>
#include <sstream>
#include <unordered_map>
#include <vector>

namespace part000 {

template <int Order> struct Element {
    double weights[Order + 1] = {};
    std::string label;
    bool operator<(const Element &other) const { return weights[0] < other.weights[0]; }
};

template <int Order> struct Mesh {
    Mesh<Order - 1> coarser;
    std::vector<Element<Order>> elements{3};
    std::map<int, std::shared_ptr<Element<Order>>> faces;
    std::unordered_map<std::string, std::function<double(Element<Order> &)>> rules;

    double refine() {
        std::sort(elements.begin(), elements.end());
        faces[Order] = std::make_shared<Element<Order>>(elements[0]);
        rules["first"] = [](Element<Order> &own) { return own.weights[0]; };
        return rules["first"](elements[1]) + coarser.refine();
    }
};

template <> struct Mesh<0> {
    double refine() { return 1; }
};

int iterations = 7;

double solve(const std::string &name) {
    std::ostringstream log;
    log << name << iterations;
    return Mesh<6>().refine() + std::regex_search(log.str(), std::regex("[0-9]+"));
}

}
