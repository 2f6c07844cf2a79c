// Each overload returns a different number, so a result tells which one was called.
#include <cstddef>

#include "compiled_results.h"

struct Grid {
    int size;
    int operator+(long) const { return 1; }
    int operator-() const { return 3; }
    int get() { return 1; }
    int get() const { return 2; }
    int resize(int) { return 1; }
    int resize(double) { return 2; } // Never used, so it has no code.
    static int create(int) { return 1; }
} grid;
const Grid const_grid{1};
struct Holder {
    Grid grid;
};
const Holder const_holder{{2}};
int operator+(const Grid &, int) { return 2; }
namespace {
int operator*(Grid, int) { return 1; }
} // namespace
int operator*(Grid, double) { return 2; }
int operator*(int, Grid) { return 3; }
Grid make_grid() { return grid; }

namespace mesh {
struct Face {
    int size;
} face;
enum Flag { first_flag = 1, second_flag = 2 };
int get_area(Face, int) { return 1; }
int get_normal(const Face *) { return 1; }
int operator|(Flag, Flag) { return 99; }
} // namespace mesh
int get_area(mesh::Face, double) { return 2; }

int get_code(char) { return 1; }
int get_code(signed char) { return 2; }
int get_code(unsigned char) { return 3; }
int get_code(int) { return 4; }
int get_code(unsigned) { return 5; }
int get_code(long) { return 6; }
int get_code(long long) { return 7; }
int get_code(float) { return 8; }
int get_code(double) { return 9; }
int get_code(bool) { return 10; }
int get_code(char *) { return 11; }
int get_code(const char *) { return 12; }
int get_code(void *) { return 13; }
int get_code(std::nullptr_t) { return 14; }
enum Small : unsigned char { small_value };
char buffer[4];
short short_value;
long long wide_value;

int bind(Grid &) { return 1; }
int bind(const Grid &) { return 2; }
int bind(Grid &&) { return 3; }

struct Root {
    int base_member = 0;
    virtual int get_kind() { return 1; }
    int hidden(int) { return 1; }
    int merged(int) { return 1; }
    int inherited(double) { return 1; }
};
struct Other {
    long other_member = 6;
    virtual int get_other() { return 1; }
};
struct Middle : Other, Root {
    using Root::merged;
    int get_kind() override { return other_member; }
    int hidden(double) { return 2; }
    int merged(double) { return 2; }
};
struct Leaf : Middle {
    int get_kind(int) { return 3; }
    int run() {
        return inherited(1) + Root::get_kind(); // @method
    }
} leaf;
Root *base = &leaf;
int inherited(int) { return 2; }
int get_depth(Root *) { return 1; }
int get_depth(Middle *) { return 2; }
int get_depth(void *) { return 3; }
int get_depth(bool) { return 4; }

template <class Number> int get_size(Number) { return sizeof(Number); }
int get_size(short) { return 100; }
int log_value(int, ...) { return 1; }
int log_value(int, long) { return 2; }
int mix(int, double) { return 1; }
int mix(double, int) { return 2; }
double scale_value(double value, double factor = 2) { return value * factor; }
float scale_value(float value) { return value * 3; }

struct Unique {
    int value;
    explicit Unique(int initial) : value(initial) {}
    Unique(const Unique &) = delete;
};
Unique make_unique(int value) { return Unique(value); }

template <class Real> Real *relax(int sweep_count) {
    return sweep_count ? nullptr : new Real; // @relax
}

int main() {
    EXPECT(grid * 3);
    EXPECT(grid * 3.0);
    EXPECT(3 * grid);
    EXPECT(grid + 1);
    EXPECT(grid + 1L);
    EXPECT(-grid);
    EXPECT(mesh::first_flag | mesh::second_flag);
    EXPECT(mesh::first_flag + mesh::second_flag);
    EXPECT(get_area(mesh::face, 3));
    EXPECT(get_area(mesh::face, 3.0f));
    EXPECT(get_normal(&mesh::face));
    EXPECT(get_code('a'));
    EXPECT(get_code((signed char)3));
    EXPECT(get_code((unsigned char)3));
    EXPECT(get_code(short_value));
    EXPECT(get_code(3u));
    EXPECT(get_code(3L));
    EXPECT(get_code(3LL));
    EXPECT(get_code(wide_value + 1));
    EXPECT(get_code(3.0f));
    EXPECT(get_code(short_value < 1));
    EXPECT(get_code(buffer));
    EXPECT(get_code("text"));
    EXPECT(get_code((const char *)buffer));
    EXPECT(get_code(&short_value));
    EXPECT(get_code(nullptr));
    EXPECT(get_code(mesh::first_flag));
    EXPECT(get_code(small_value));
    // cppcheck-suppress sizeofCalculation
    EXPECT(sizeof(short_value < 1));
    EXPECT(bind(grid));
    EXPECT(bind(const_grid));
    EXPECT(bind(const_holder.grid));
    EXPECT(bind(make_grid()));
    EXPECT(bind(static_cast<Grid &&>(grid)));
    EXPECT(grid.get());
    EXPECT(const_grid.get());
    EXPECT(const_holder.grid.get());
    EXPECT(make_grid().get());
    EXPECT(grid.resize(1));
    EXPECT(grid.create(1) + Grid::create(2));
    EXPECT(base->get_kind());
    EXPECT(leaf.get_kind(0));
    EXPECT(leaf.hidden(1.0));
    EXPECT(leaf.merged(1.0));
    EXPECT(get_depth(&leaf));
    EXPECT(get_depth(base));
    EXPECT(get_depth(&grid));
    EXPECT(get_size(short_value));
    EXPECT(get_size(1));
    EXPECT(get_size<int>(2.5));
    EXPECT(log_value(1, 2));
    EXPECT(log_value(1, buffer));
    EXPECT(scale_value(1.0f));
    EXPECT(scale_value(1.0, 4));
    EXPECT(make_unique(4).value);
    int result = inherited(1) + leaf.run(); // @ready
    return relax<float>(2) || relax<double>(3) || result != 4 || leaf.hidden(1) != 2 || leaf.merged(1) != 1;
}
