// Namespaces, classes, overloads, templates and exceptions.
#include <cstdio>
#include <stdexcept>

namespace mesh {
int created;

struct Shape {
    int sides = 4;
};

struct Grid : Shape {
    double width = 1.5;

    __attribute__((noinline)) double area(int rows) const {
        return rows * width * sides; // @area
    }
};

template <typename T> __attribute__((noinline)) T halve(const T &value) {
    created++; // @halve
    return value / 2;
}
} // namespace mesh

__attribute__((noinline)) int scale(int value) { return value * 2; }
__attribute__((noinline)) double scale(double value) { return value * 3; }

__attribute__((noinline)) void fail(int code) {
    if (code)
        throw std::runtime_error("failed");
}

int main(int argc, char **) {
    mesh::Grid grid;
    double total = grid.area(argc + 1);
    total += mesh::halve(argc + 7) + mesh::halve(5.0);
    total += scale(argc) + scale(total);
    try {
        fail(argc); // @throw
        total = 0;
    } catch (const std::exception &) { // @catch
        total += 1;
    }
    std::printf("%g\n", total); // @after
    return 0;
}
