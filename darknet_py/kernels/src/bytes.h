/* Between real numbers and the bytes that stand for them. ../../low_precision.py rounds in the same places. */
#pragma once

#include "epilogue.h"

struct units {
    float scale, inverse;
    float lowest, highest; /* in steps from zero */
    int32_t zero_point;
};

INLINE struct units units_of(struct quantization q)
{
    const float scale = (float)q.scale, zero = (float)q.zero_point;
    return (struct units){scale, 1 / scale, -zero, 255 - zero, (int32_t)q.zero_point};
}

/* A product, rounded before anything is added to it, so that every processor gets the same bits. */
INLINE vec unfused(vec x)
{
    __asm__("" : IN_A_REGISTER(x));
    return x;
}

INLINE vec load_dequantized(const uint8_t *from, struct units units)
{
    return unfused(__builtin_convertvector(load_widened(from) - units.zero_point, vec) * units.scale);
}

INLINE int_vec quantized(vec x, struct units units)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    const vec steps = clamp(x * units.inverse, units.lowest, units.highest);
    return (int_vec)((bits_vec)(steps + rounder) - (0x4B400000u - (uint32_t)units.zero_point));
}

/* Store a vector, or as much of it as the `channels` that are left. */
INLINE void store_quantized(uint8_t *to, vec x, dim channels, struct units units)
{
    const int_vec bytes = quantized(x, units);
    if (__builtin_expect(channels >= LANES, 1)) {
        store_narrowed(to, bytes);
    } else {
        uint8_t all[LANES];
        store_narrowed(all, bytes);
        for (dim c = 0; c < channels; c++)
            to[c] = all[c];
    }
}
