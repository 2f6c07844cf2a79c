/* Values that differ only in their last digits. */
int main(void) {
    double field[3] = {1, 1, 1 + 3e-11};
    double plane[2][2] = {{1, 1}, {1, 1 + 3e-13}};
    double tenths[3] = {0.1, 0.1, 0.1};
    float singles[2] = {0.1f, 0.5f};
    return field[0] + plane[0][0] + tenths[0] + singles[0] < 0; /* @ready */
}
