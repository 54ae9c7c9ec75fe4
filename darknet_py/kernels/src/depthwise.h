/* Depthwise convolution. Weights are packed as [channel / LANES][tap][LANES], and a task is a band of rows.
 *
 * A band is done in narrow strips, each from top to bottom, so that the rows which neighbouring
 * outputs share are still in L1. */
#pragma once

#include "epilogue.h"

enum { RUN = 10 }; /* outputs across a strip, which share their loads; enough sums to hide an FMA's latency */
enum { MAX_UNROLLED_SIZE = 5 };

/* The pixels of a row that a strip reads. */
INLINE int reach(int size, int stride) { return (RUN - 1) * stride + size; }

/* Add one row of a window of constant size. Bit i of `inside` is set if the i-th pixel is in the image. */
INLINE void add_row(vec *sums, uintptr_t pixel, dim pixel_stride, uintptr_t inside, const float *taps, int size,
                    int stride)
{
    vec weights[MAX_UNROLLED_SIZE];
    UNROLLED (int dx = 0; dx < size; dx++) weights[dx] = load_once(taps + dx * LANES);
    inside = opaque(inside);
    UNROLLED (int at = 0; at < reach(size, stride); at++, pixel = opaque(pixel + 4 * (uintptr_t)pixel_stride)) {
        if (__builtin_expect(!(inside >> at & 1), 0))
            continue;
        vec input = load_once((const float *)pixel);
        UNROLLED (int dx = 0; dx < size; dx++)
            if (at >= dx && (at - dx) % stride == 0 && (at - dx) / stride < RUN)
                sums[(at - dx) / stride] += input * weights[dx];
    }
}

INLINE void add_any_row(vec *sums, const float *row, const struct view *in, dim left, const float *taps,
                        struct axis columns)
{
    for (dim dx = 0; dx < columns.size; dx++)
        UNROLLED (int i = 0; i < RUN; i++) {
            dim at = left + i * columns.stride + dx * columns.dilation;
            if (within(at, in->width))
                sums[i] += load(row + at * in->pixel_stride) * load(taps + dx * LANES);
        }
}

/* Rows `first` to `end`, from column x. `size` is 0 in the version for any size, stride and dilation. */
INLINE void depthwise_strip(const struct step *step, const struct worker *worker, dim first, dim end, dim x,
                            int size, int stride)
{
    const struct view in = step->source, out = step->target;
    const struct axis rows = step->rows, columns = step->columns;
    const struct epilogue epilogue = epilogue_of(step);
    const dim left = x * columns.stride - columns.before;
    const float *source = origin(worker, &in), *other = origin(worker, &step->other);
    const float *weights = origin(worker, &step->weights), *biases = origin(worker, &step->biases);
    float *target = origin(worker, &out);
    uintptr_t inside = 0;
    for (int at = 0; at < reach(size, stride); at++)
        inside |= (uintptr_t)within(left + at, in.width) << at;

    for (dim y = first; y < end; y++)
        for (dim c = 0; c < out.channels; c += LANES) {
            vec sums[RUN];
            UNROLLED (int i = 0; i < RUN; i++) sums[i] = load(biases + c);
            for (dim dy = 0, at = y * rows.stride - rows.before; dy < rows.size; dy++, at += rows.dilation) {
                if (!within(at, in.height))
                    continue;
                const float *row = source + at * in.row_stride + c;
                const float *taps = weights + (c * rows.size + dy * LANES) * columns.size;
                if (size)
                    add_row(sums, address_of(row, left * in.pixel_stride), in.pixel_stride, inside, taps, size, stride);
                else
                    add_any_row(sums, row, &in, left, taps, columns);
            }
            finish_pixels(sums, RUN, out.width - x, out.channels - c, epilogue,
                          other ? other + pixel_offset(&step->other, y, x) + c : NULL, step->other.pixel_stride,
                          target + pixel_offset(&out, y, x) + c, out.pixel_stride);
        }
}

#define DEFINE_DEPTHWISE_BAND(name, size, stride) \
    SEPARATE void depthwise_##name(const struct step *step, const struct worker *worker, dim first, dim end) \
    { \
        for (dim x = 0; x < step->target.width; x += RUN) \
            depthwise_strip(step, worker, first, end, x, size, stride); \
    }
DEFINE_DEPTHWISE_BAND(3_by_1, 3, 1)
DEFINE_DEPTHWISE_BAND(3_by_2, 3, 2)
DEFINE_DEPTHWISE_BAND(5_by_1, 5, 1)
DEFINE_DEPTHWISE_BAND(5_by_2, 5, 2)
DEFINE_DEPTHWISE_BAND(any, 0, 1)

static void convolve_depthwise(const struct step *step, dim task, struct worker *worker)
{
    const struct axis columns = step->columns;
    void (*band)(const struct step *, const struct worker *, dim, dim) = depthwise_any;
    if (columns.dilation == 1 && columns.stride <= 2 && columns.size == 3)
        band = columns.stride == 1 ? depthwise_3_by_1 : depthwise_3_by_2;
    else if (columns.dilation == 1 && columns.stride <= 2 && columns.size == 5)
        band = columns.stride == 1 ? depthwise_5_by_1 : depthwise_5_by_2;
    band(step, worker, task * step->block, least((task + 1) * step->block, step->target.height));
    lap(worker, GEMM);
}
