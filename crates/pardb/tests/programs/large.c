/* An array that is large enough for several threads to read it. */
#include <math.h>

static double field[2100][2000];

int main(void) {
    for (int row = 0; row < 2100; row++)
        for (int column = 0; column < 2000; column++) field[row][column] = row;
    field[1500][7] = field[2099][1999] = NAN;
    return field[0][0] != 0; /* @ready */
}
