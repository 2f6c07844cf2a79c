// The standard library's classes and C++'s own, with contents that the tests know.
#include <array>
#include <atomic>
#include <bitset>
#include <complex>
#include <cstdio>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <valarray>
#include <variant>
#include <vector>

namespace physics {
double gravity = 9.5;

struct Shape {
    int id = 1;
    static int made;
    static constexpr int limit = 8;
    virtual ~Shape() = default;
    virtual double area() const { return 0; }
};
int Shape::made = 2;

struct Named : virtual Shape {
    std::string name = "disc";
};

template <typename T, unsigned long N> struct Disc : Named, virtual Shape {
    T radius = 2;
    static inline int sides = N;
    double area() const override { return 3 * radius * radius; }
    T operator()(int by) const { return radius * by; }
    bool operator<(const Disc &other) const { return radius < other.radius; }
    int through_lambda() {
        int offset = 4;
        auto add = [this, &offset](int more) {
            return radius + offset + more; // @captured
        };
        return add(1);
    }
};

int twice(int value) { return 2 * value; }
double twice(double value) { return 2.5 * value; }
std::string greet(const std::string &name) { return "hi " + name; }
} // namespace physics

struct Link {
    int value;
    std::shared_ptr<Link> next;
};

struct alignas(32) Wide {
    char tag;
};

using namespace physics;

__attribute__((noinline)) static int look(std::vector<double> &field, const std::map<std::string, int> &ages) {
    return field.size() + ages.size(); // @look
}

int main() {
    std::vector<double> field = {1.5, 2.5, 3.5}, none;
    std::vector<std::vector<int>> table = {{1, 2}, {3, 4}};
    std::vector<bool> flags = {true, false, true};
    std::vector<std::string> words = {"one", "a string too long to lie inside"};
    std::array<int, 3> triple = {7, 8, 9};
    std::string word = "a\tb", nothing;
    std::wstring wide = L"été";
    std::string_view view = std::string_view(words[1]).substr(2, 6);
    std::deque<int> queue;
    for (int i = 0; i < 3000; i++)
        i % 2 ? queue.push_back(i) : queue.push_front(i);
    std::list<long double> chain = {1, 2};
    std::forward_list<char> letters = {'x', 'y'};
    std::map<std::string, int> ages = {{"bo", 4}, {"al", 3}, {"cy", 5}};
    std::map<char, Wide> aligned = {{'a', {'b'}}};
    std::multimap<int, float> twins = {{1, 0.5f}, {1, 1.5f}};
    std::set<int> primes = {5, 2, 3};
    std::unordered_map<int, std::string> names = {{4, "four"}};
    std::unordered_set<long> lone = {6};
    std::queue<int> waiting({1, 2});
    std::valarray<float> lanes = {1, 2};
    std::span<double> tail(field.data() + 1, 2);
    std::span<int, 3> fixed(triple);
    std::pair<int, std::string> pair = {1, "p"};
    std::tuple<int, double, std::string> tuple = {1, 2.5, "t"};
    std::optional<int> some = 4, empty;
    std::variant<int, std::string> either = "v";
    std::complex<double> wave = {1, -2};
    std::vector<std::complex<float>> waves = {{3, 4}};
    std::atomic<int> counter = 5;
    std::atomic<bool> done = true;
    std::unique_ptr<int> owned = std::make_unique<int>(7), unset;
    std::shared_ptr<Link> ring = std::make_shared<Link>(Link{1, nullptr});
    ring->next = ring;
    std::weak_ptr<Link> weak = ring;
    auto cursor = field.begin() + 1;
    auto link = chain.begin();
    auto entry = ages.begin();
    auto named = names.begin();
    auto prime = primes.begin();
    std::bitset<3> mask = 6;
    Disc<float, 3> disc;
    Shape *shape = &disc, &same = disc;
    int Shape::*part = &Shape::id;
    auto closure = [&some, word] { return *some + word.size(); };
    int result = look(field, ages) + disc.through_lambda(); // @ready
    result += twice(1) + twice(2.0) + disc(1) + greet("x").size() + shape->area() + same.*part + closure() + Disc<float, 3>::sides;
    result += *link + entry->second + named->first + *prime + mask.count() + (disc < disc);
    try {
        throw std::out_of_range("no such cell"); // @throw
    } catch (const std::exception &) {
        result += view.size() + tail.size() + fixed.size() + *cursor + wave.real() + counter + done + empty.has_value() + Shape::limit;
    }
    ring->next = nullptr;
    std::puts(result ? "ok" : "harmed");
}
