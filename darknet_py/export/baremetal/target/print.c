#include "print.h"

#include "platform.h"

void print(const char *text)
{
    while (*text)
        print_char(*text++);
}

void print_number(uint64_t number, unsigned base)
{
    if (number >= base)
        print_number(number / base, base);
    print_char("0123456789abcdef"[number % base]);
}

void print_float(float number)
{
    if (number < 0)
        print("-");
    if (!__builtin_isfinite(number)) {
        print(__builtin_isnan(number) ? "nan" : "inf");
        return;
    }
    /* Bring six digits before the point. */
    double scaled = __builtin_fabsf(number) * 1e5;
    int exponent = 0;
    for (; scaled >= 999999.5; exponent++)
        scaled /= 10;
    for (; scaled > 0 && scaled < 99999.95; exponent--)
        scaled *= 10;

    const unsigned digits = (unsigned)(scaled + 0.5);
    for (unsigned place = 100000; place; place /= 10) {
        print_number(digits / place % 10, 10);
        if (place == 100000)
            print(".");
    }
    const unsigned power = exponent < 0 ? -exponent : exponent;
    print(exponent < 0 ? "e-" : "e+");
    print_number(power / 10, 10);
    print_number(power % 10, 10);
}
