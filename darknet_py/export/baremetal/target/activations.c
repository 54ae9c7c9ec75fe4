#include "activations.h"

#include <stdint.h>

/* Compute e^x to about one part in 10^7, as 2^n * e^r with |r| <= ln(2) / 2. The result saturates at |x| = 87. */
static float exponential(float x)
{
    const float log2_e = 1.44269504f;
    const float ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f; /* n * ln2_high is exact */
    if (__builtin_isnan(x))
        return x;
    x = x < -87 ? -87 : x > 87 ? 87 : x;

    const int n = (int)(x * log2_e + (x < 0 ? -0.5f : 0.5f));
    const float r = x - n * ln2_high - n * ln2_low;
    float series = 1;
    for (int term = 7; term > 0; term--)
        series = 1 + series * r / term;
    const union { uint32_t bits; float value; } two_to_the_n = {(uint32_t)(n + 127) << 23};
    return series * two_to_the_n.value;
}

static float logistic(float x) { return 1 / (1 + exponential(-x)); }

/* Compute x * tanh(ln(1 + e^x)), rearranged to need no logarithm. */
static float mish(float x)
{
    if (x > 20)
        return x;
    const float e = exponential(x), numerator = e * (e + 2);
    return x * numerator / (numerator + 2);
}

static float apply_activation(float x, Activation activation)
{
    switch (activation) {
    case LINEAR:   break;
    case LEAKY:    return x < 0 ? 0.1f * x : x;
    case RELU:     return x < 0 ? 0 : x;
    case RELU6:    return x < 0 ? 0 : x > 6 ? 6 : x;
    case LOGISTIC: return logistic(x);
    case TANH:     return __builtin_fabsf(x) < 0.05f ? x - x * x * x / 3 : 2 * logistic(2 * x) - 1;
    case SWISH:    return x * logistic(x);
    case MISH:     return mish(x);
    }
    return x;
}

void activate(float *values, long count, Activation activation)
{
    for (long i = 0; i < count; i++)
        values[i] = apply_activation(values[i], activation);
}
