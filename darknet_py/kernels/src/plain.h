/* These functions run outside any program, on the caller's thread. */
#pragma once

#include "step.h"

/* Along one axis, output i is the sum over k < 2 of weights[k][i] * input[indices[k][i]]. */
struct taps {
    const int32_t *indices;
    const float *weights;
    dim outputs;
};

struct resampling {
    const uint8_t *picture; /* The layout is [row][width][channels], in BGR order. */
    dim width, channels;
    struct taps rows, columns;
    float *planes; /* The planes are in RGB order, with values from 0 to 1. */
    dim plane_stride, row_stride; /* The strides count floats. */
    float *line; /* This is scratch for width * channels + 4 floats. */
};

void resample_picture(const struct resampling *job);

/* Compute out[m][n] = a[m][k] x b[k][n]. */
void naive_gemm(dim m, dim n, dim k, const float *a, const float *b, float *restrict out);
