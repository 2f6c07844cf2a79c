// Objects that own or refer to other memory, which a convenience variable does not copy.
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

struct Counter {
    int count;
    int increment() { return ++count; }
    int get() const { return count; }
};
struct Shape {
    virtual int get_sides() const { return 0; }
};
struct Square : Shape {
    int side = 2;
    int get_sides() const override { return 4; }
};

void reset(Counter &counter) { counter.count = 0; }

int main() {
    Counter counter{5}, spare{1};
    reset(spare);
    spare.increment();
    std::vector<int> sizes{1, 2, 3};
    std::string file_name = "mesh.h5";
    std::string stem = file_name.substr(0, 4);
    auto owned = std::make_unique<Counter>(Counter{8});
    Counter &alias = counter;
    Square square;
    Shape *shape = &square;
    bool is_unchanged = shape->get_sides() == 4; // @ready
    is_unchanged &= alias.get() == 5 && sizes[0] == 1 && file_name[0] == 'm' && stem == "mesh" && owned->count == 9;
    std::puts(is_unchanged ? "ok" : "changed");
}
