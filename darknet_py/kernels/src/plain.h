/* Routines that run outside any program, on the caller's thread. */
#pragma once

#include "step.h"

/* Along one axis, output i is the sum over k < 2 of weights[k][i] * input[indices[k][i]]. */
struct taps {
    const int32_t *indices;
    const float *weights;
    dim outputs;
};

struct resampling {
    const uint8_t *picture; /* [row][width][channels], blue first */
    dim width, channels;
    struct taps rows, columns;
    float *planes; /* red first, from 0 to 1 */
    dim plane_stride, row_stride;
    float *line; /* scratch for width * channels + 4 floats */
};

void resample_picture(const struct resampling *job);

/* out[m][n] = a[m][k] x b[k][n] */
void naive_gemm(dim m, dim n, dim k, const float *a, const float *b, float *restrict out);
