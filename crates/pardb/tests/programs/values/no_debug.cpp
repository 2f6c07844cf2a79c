// Functions that Clang leaves out of the debug information.
struct Large {
    long cells[4];
};
struct Tile {
    long size = 3;
    __attribute__((nodebug)) Large expand() const { return Large{{size}}; }
} tile;

__attribute__((nodebug)) int get_code(int) { return 1; }
__attribute__((nodebug)) int get_code(double) { return 2; }
extern "C" __attribute__((nodebug)) float halve(float value) { return value / 2; }

int main() {
    return tile.expand().cells[0] + get_code(1) + get_code(1.0) + halve(2) != 7; // @ready
}
