// A vector and a map of argv[1] elements each.
#include <cstdlib>
#include <map>
#include <vector>

std::size_t inspect(const std::vector<double> &cells, const std::map<int, double> &table) {
    return cells.size() - table.size();
}

int main(int argc, char **argv) {
    std::vector<double> cells;
    std::map<int, double> table;
    for (int i = 0, count = argc > 1 ? std::atoi(argv[1]) : 1000; i < count; i++) {
        cells.push_back(i * 0.5);
        table[i] = i * 0.5;
    }
    return static_cast<int>(inspect(cells, table));
}
