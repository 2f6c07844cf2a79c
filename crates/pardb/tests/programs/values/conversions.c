/* Conversions that must not reinterpret bits, and calls of functions without a prototype. */
#include "compiled_results.h"

struct pair {
    int first, second;
} pair = {1, 2};
struct weight {
    double value;
} weight = {0.5};
long bit_pattern = 0x4004000000000000;
double converted;
short small = 3;

#ifndef __clang__
_Decimal32 cents = 0.07df;
_Decimal64 price = 2.5dd, debt = -9999999999999999e3dd;
_Decimal128 rate = 1.250dl;
_Decimal64 double_price(_Decimal64 input) { return input + input; }
#endif

double halve_value(input, count) float input; char count; { return input / 2 * count; }
double halve_prototyped(float input) { return input / 2; }

int main(void) {
    EXPECT(halve_value(5.0, 1));
    EXPECT(halve_value(5.0f, 3));
    EXPECT(halve_prototyped(5.0));
    EXPECT((small ? 1 : 2.0) / 2);
    EXPECT((small ? -1 : 1u) > 0);
    EXPECT(sizeof(small ? small : 1L));
    return 0; /* @ready */
}
