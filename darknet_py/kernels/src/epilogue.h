/* What happens to sums on their way from registers to memory: activation, shortcut and store. */
#pragma once

#include "vector.h"

/* e^x = 2^n * e^r with |r| <= ln(2) / 2, to a few units in the last place, for |x| <= 87. */
INLINE vec exponential(vec x)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    vec shifted = x * 1.44269504f + rounder;
    vec r = x - (shifted - rounder) * 0.693147181f;
    vec series = 0.00828929059f * r + 0.0418978221f;
    series = series * r + 0.166676521f;
    series = series * r + 0.499991506f;
    series = series * r + 0.999999701f;
    series = series * r + 1.0f;
    return series * (vec)(((bits_vec)shifted << 23) + (127u << 23));
}

INLINE vec clamp(vec x, float low, float high) { return minimum(splat(high), maximum(splat(low), x)); }
INLINE vec leaky(vec x, float slope) { return maximum(x * slope, x); }
INLINE vec logistic_denominator(vec x) { return 1.0f + exponential(clamp(-x, -87, 87)); }

/* tanh(log(1 + e)) = n / (n + 2), where n = e * (e + 2). */
INLINE vec mish(vec x)
{
    vec e = exponential(clamp(x, -87, 20));
    vec n = e * (e + 2.0f);
    return x * (n / (n + 2.0f));
}

/* A step's settings, copied to where the compiler knows that no store can change them. */
struct epilogue {
    enum function function;
    float slope, final_slope;
};

INLINE struct epilogue epilogue_of(const struct step *step)
{
    return (struct epilogue){
        (enum function)step->activation.function, (float)step->activation.slope, (float)step->final_slope};
}

INLINE void activate(vec *x, int count, struct epilogue epilogue)
{
    if (epilogue.function == LEAKY) {
        UNROLLED (int i = 0; i < count; i++) x[i] = leaky(x[i], epilogue.slope);
    } else if (epilogue.function == LINEAR) {
        return;
    } else if (epilogue.function == MISH) {
        UNROLLED (int i = 0; i < count; i++) x[i] = mish(x[i]);
    } else if (epilogue.function == RELU6) {
        UNROLLED (int i = 0; i < count; i++) x[i] = clamp(x[i], 0, 6);
    } else {
        bool swish = epilogue.function == SWISH;
        UNROLLED (int i = 0; i < count; i++) x[i] = (swish ? x[i] : splat(1)) / logistic_denominator(x[i]);
    }
}

INLINE vec add_shortcut(vec x, const float *other, struct epilogue epilogue)
{
    return leaky(x + load(other), epilogue.final_slope);
}

/* Store a vector, or as much of it as the `channels` that are left. */
INLINE void store_channels(float *to, vec x, dim channels)
{
    if (__builtin_expect(channels >= LANES, 1))
        store(to, x);
    else
        store_first(to, x, channels);
}

/* Finish one vector of channels for up to `count` pixels along a row. `other` may be NULL. */
INLINE void finish_pixels(vec *x, int count, dim pixels, dim channels, struct epilogue epilogue,
                          const float *other, dim other_stride, float *target, dim target_stride)
{
    activate(x, count, epilogue);
    if (other) {
        UNROLLED (int i = 0; i < count; i++)
            if (i < pixels)
                x[i] = add_shortcut(x[i], other + i * other_stride, epilogue);
    }
    if (pixels >= count && channels >= LANES) {
        UNROLLED (int i = 0; i < count; i++) store(target + i * target_stride, x[i]);
    } else if (pixels >= count && channels == LANES / 2) {
        UNROLLED (int i = 0; i < count; i++) store_first(target + i * target_stride, x[i], LANES / 2);
    } else {
        UNROLLED (int i = 0; i < count; i++)
            if (i < pixels)
                store_channels(target + i * target_stride, x[i], channels);
    }
}

/* The maximum of each 2x2 block of two rows that are 2 * count pixels long. */
INLINE void pool_pairs(vec *pooled, const vec *upper, const vec *lower, int count)
{
    UNROLLED (int i = 0; i < count; i++)
        pooled[i] = maximum(maximum(upper[2 * i], upper[2 * i + 1]), maximum(lower[2 * i], lower[2 * i + 1]));
}
