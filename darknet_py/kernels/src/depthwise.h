/* Depthwise convolution. Weights are packed as [channel / LANES][tap][LANES], and a task is a band of rows. */
#pragma once

#include "epilogue.h"

enum { RUN = 10 }; /* outputs along a row that share their loads; enough sums to hide an FMA's latency */

/* One run of outputs, for every channel. `size` is 0 in the version for any size, stride and dilation. */
INLINE void depthwise_run(const struct step *step, const struct worker *worker, dim y, dim x, int size,
                          int stride, bool at_edge)
{
    const struct view in = step->source, out = step->target;
    const struct axis rows = step->rows, columns = step->columns;
    const struct epilogue epilogue = epilogue_of(step);
    const dim top = y * rows.stride - rows.before, left = x * columns.stride - columns.before;
    const float *source = origin(worker, &in), *other = origin(worker, &step->other);
    const float *weights = origin(worker, &step->weights), *biases = origin(worker, &step->biases);
    float *target = origin(worker, &out) + pixel_offset(&out, y, x);

    for (dim c = 0; c < out.channels; c += LANES) {
        vec sums[RUN];
        UNROLLED (int i = 0; i < RUN; i++) sums[i] = load(biases + c);
        for (dim dy = 0; dy < rows.size; dy++) {
            if (!within(top + dy * rows.dilation, in.height))
                continue;
            const float *row = source + (top + dy * rows.dilation) * in.row_stride + c;
            const float *taps = weights + (c * rows.size + dy * LANES) * columns.size;
            if (size) {
                UNROLLED (int at = 0; at < (RUN - 1) * stride + size; at++) {
                    if (at_edge && !within(left + at, in.width))
                        continue;
                    vec input = load(row + (left + at) * in.pixel_stride);
                    UNROLLED (int dx = 0; dx < size; dx++)
                        if (at >= dx && (at - dx) % stride == 0 && (at - dx) / stride < RUN)
                            sums[(at - dx) / stride] += input * load(taps + dx * LANES);
                }
            } else {
                for (dim dx = 0; dx < columns.size; dx++)
                    UNROLLED (int i = 0; i < RUN; i++) {
                        dim at = left + i * columns.stride + dx * columns.dilation;
                        if (within(at, in.width))
                            sums[i] += load(row + at * in.pixel_stride) * load(taps + dx * LANES);
                    }
            }
        }
        finish_pixels(sums, RUN, out.width - x, out.channels - c, epilogue,
                      other ? other + pixel_offset(&step->other, y, x) + c : NULL, step->other.pixel_stride,
                      target + c, out.pixel_stride);
    }
}

INLINE void depthwise_row(const struct step *step, const struct worker *worker, dim y, int size, int stride)
{
    for (dim x = 0; x < step->target.width; x += RUN) {
        dim left = x * stride - step->columns.before;
        if (size && left >= 0 && left + (RUN - 1) * stride + size <= step->source.width)
            depthwise_run(step, worker, y, x, size, stride, false);
        else
            depthwise_run(step, worker, y, x, size, stride, true);
    }
}

#define DEFINE_DEPTHWISE_ROW(name, size, stride) \
    SEPARATE void depthwise_##name(const struct step *step, const struct worker *worker, dim y) \
    { \
        depthwise_row(step, worker, y, size, stride); \
    }
DEFINE_DEPTHWISE_ROW(3_by_1, 3, 1)
DEFINE_DEPTHWISE_ROW(3_by_2, 3, 2)
DEFINE_DEPTHWISE_ROW(5_by_1, 5, 1)
DEFINE_DEPTHWISE_ROW(5_by_2, 5, 2)
DEFINE_DEPTHWISE_ROW(any, 0, 1)

static void convolve_depthwise(const struct step *step, dim task, struct worker *worker)
{
    const struct axis columns = step->columns;
    void (*row)(const struct step *, const struct worker *, dim) = depthwise_any;
    if (columns.dilation == 1 && columns.stride <= 2 && columns.size == 3)
        row = columns.stride == 1 ? depthwise_3_by_1 : depthwise_3_by_2;
    else if (columns.dilation == 1 && columns.stride <= 2 && columns.size == 5)
        row = columns.stride == 1 ? depthwise_5_by_1 : depthwise_5_by_2;
    for (dim y = task * step->block; y < least((task + 1) * step->block, step->target.height); y++)
        row(step, worker, y);
    lap(worker, GEMM);
}
