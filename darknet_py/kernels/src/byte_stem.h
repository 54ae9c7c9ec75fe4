/* An int8 convolution of a picture, whose pixels are four bytes: one dot product for each tap.
 *
 * As in stem.h, a task pads a band of rows into scratch, and computes two output rows at a time.
 * Weights are [panel][tap][PANEL][4], with zeros for a channel that is not there. */
#pragma once

#include "band_gemm.h"

enum { STEM_SUMS = REGISTERS / 4 }; /* vectors for each of the two rows */

static void gather_pixels(const struct step *step, const struct worker *worker, dim top, dim rows, dim pitch)
{
    const struct view in = step->source;
    const dim before = step->columns.before, copied = least(in.width, pitch - before);
    const int zero = (int)in.quantization.zero_point - OPERAND_OFFSET;
    const char *source = start_of(worker, &in);
    char *row = worker->scratch;
    for (dim y = top; y < top + rows; y++, row += 4 * pitch) {
        const dim count = within(y, in.height) ? copied : 0;
        fill_operands(row, 4 * before, zero);
        copy_operands(row + 4 * before, source + pixel_offset(&in, count ? y : 0, 0), 4 * count);
        fill_operands(row + 4 * (before + count), 4 * (pitch - before - count), zero);
    }
}

/* Output rows y and y + 1, whose windows start at `band`. */
INLINE void convolve_two_rows(const struct step *step, const struct finish *f, const uint32_t *band, dim pitch,
                              const char *weights, dim y, int vectors, int stride)
{
    const int columns = STEM_SUMS / vectors;
    const dim size = step->rows.size, width = step->target.width << step->pooled;
    const dim channels = least(f->channels, vectors * LANES);
    for (dim x = 0; x < width; x += columns) {
        sum_row sums[2][STEM_SUMS] = {0};
        const char *b = weights;
        for (dim dy = 0; dy < size; dy++)
            for (dim dx = 0; dx < size; dx++, b += sizeof(sum_row)) {
                const uint32_t *a = (const uint32_t *)opaque((uintptr_t)(band + dy * pitch + x * stride + dx));
                UNROLLED (int r = 0; r < 2; r++)
                    UNROLLED (int i = 0; i < columns; i++)
                        UNROLLED (int v = 0; v < vectors; v++)
                            sums[r][i][v] = dot(sums[r][i][v], (bits_vec){0} + a[(r * pitch + i) * stride],
                                                load_bits(b + v * sizeof(vec)), false);
            }

        vec values[2][2 * STEM_SUMS];
        UNROLLED (int r = 0; r < 2; r++)
            UNROLLED (int i = 0; i < 2 * columns; i++) values[r][i] = real_sums(f, sums[r][i / 2][i % 2], i % 2);
        if (step->pooled) {
            UNROLLED (int i = 0; i < columns; i++) {
                const int left = i / 2 * 4 + i % 2;
                values[0][i] = maximum(maximum(values[0][left], values[0][left + 2]),
                                       maximum(values[1][left], values[1][left + 2]));
            }
            finish_row(f, values[0], columns / 2, (width - x) / 2, channels, y / 2, x / 2);
        } else {
            finish_row(f, values[0], columns, width - x, channels, y, x);
            if (y + 1 < step->target.height)
                finish_row(f, values[1], columns, width - x, channels, y + 1, x);
        }
    }
}

#define DEFINE_TWO_ROWS(vectors, stride) \
    SEPARATE void two_rows_##vectors##_##stride(const struct step *step, const struct finish *restrict f, \
                                                const uint32_t *band, dim pitch, const char *weights, dim y) \
    { \
        convolve_two_rows(step, f, band, pitch, weights, y, vectors, stride); \
    }
DEFINE_TWO_ROWS(1, 1)
DEFINE_TWO_ROWS(1, 2)
DEFINE_TWO_ROWS(2, 1)
DEFINE_TWO_ROWS(2, 2)

static void convolve_byte_stem(const struct step *step, dim task, struct worker *worker)
{
    static void (*const by_vectors_and_stride[2][2])(const struct step *, const struct finish *, const uint32_t *,
                                                     dim, const char *, dim) = {
        {two_rows_1_1, two_rows_1_2}, {two_rows_2_1, two_rows_2_2}};
    const dim size = step->rows.size, stride = step->rows.stride, top = task * step->block;
    const dim end = least(top + step->block, step->target.height << step->pooled);
    const dim pitch = ((step->target.width << step->pooled) + STEM_SUMS) * stride + size + step->columns.before;
    gather_pixels(step, worker, top * stride - step->rows.before, (step->block - 1) * stride + size, pitch);
    lap(worker, IM2COL);
    for (dim panel = 0; panel * PANEL < step->target.channels; panel++) {
        const struct finish finish = finish_of(step, worker, panel);
        const char *weights = (char *)start_of(worker, &step->weights) + panel * size * size * (dim)sizeof(sum_row);
        for (dim y = top; y < end; y += 2)
            by_vectors_and_stride[finish.channels > LANES][stride - 1](
                step, &finish, (uint32_t *)worker->scratch + (y - top) * stride * pitch, pitch, weights, y);
    }
    lap(worker, GEMM);
}
