/* Any processor: the compiler maps the vectors on to whatever it has. */
#pragma once

#ifndef LANES
#define LANES 4
#endif
#define REGISTERS 16
#define IN_A_REGISTER "+m"
#include "vector.h"

INLINE vec maximum(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec minimum(vec a, vec b) { return choose(a < b, a, b); }
INLINE void store_first(float *to, vec x, dim count)
{
    UNROLLED (int i = 0; i < LANES - 1; i++)
        if (i < count)
            to[i] = x[i];
}

INLINE int_vec load_widened(const uint8_t *from)
{
    int_vec x = {0};
    UNROLLED (int i = 0; i < LANES; i++) x[i] = from[i];
    return x;
}

INLINE void store_narrowed(uint8_t *to, int_vec x)
{
    UNROLLED (int i = 0; i < LANES; i++) to[i] = (uint8_t)x[i];
}

INLINE short_vec load_shorts(const int8_t *from, bool is_signed)
{
    short_vec x = {0};
    UNROLLED (int i = 0; i < 2 * LANES; i++) x[i] = is_signed ? from[i] : (uint8_t)from[i];
    return x;
}
