/* A network's first convolution, straight from the caller's NCHW.
 *
 * Its reduction is too short to repay im2col. A task copies a band of rows, with their padding,
 * into scratch as [channel][row][pitch], and computes two output rows at a time from it.
 * Weights are packed as [panel][channel][tap][vectors * LANES], and the stride is 1 or 2. */
#pragma once

#include "bytes.h"
#include "pairs.h"

#define STEM_COLUMNS(vectors) (REGISTERS == 32 ? ((vectors) == 1 ? 8 : 6) : ((vectors) == 1 ? 6 : 2))
enum { MAX_STEM_COLUMNS = 8, MAX_STEM_DEPTH = 4 * 11 * 11 };

struct band {
    const float *values;
    dim top, rows;         /* of the output, before pooling */
    dim plane_size, pitch; /* the pitch leaves room for a tile that hangs over the right edge */
};

static struct band gather_band(const struct step *step, dim task, const struct worker *worker)
{
    const struct view *in = &step->source;
    const dim stride = step->rows.stride, size = step->rows.size, before = step->columns.before;
    const dim input_rows = (step->block - 1) * stride + size, top = task * step->block;
    const dim pitch = ((step->target.width << step->pooled) + MAX_STEM_COLUMNS) * stride + size + before;
    const dim copied = least(in->width, pitch - before);
    float *row = worker->scratch;
    for (dim c = 0; c < in->channels; c++)
        for (dim i = 0, y = top * stride - step->rows.before; i < input_rows; i++, y++, row += pitch) {
            const dim count = within(y, in->height) ? copied : 0;
            const float *from = origin(worker, in) + (c * in->height + (count ? y : 0)) * in->width;
            /* Whole vectors may spill to the right, where the next stores, or a spare vector, are. */
            dim x = 0;
            for (; x < before; x += LANES)
                store(row + x, splat(0));
            for (x = 0; x + LANES <= count; x += LANES) {
                store(row + before + x, load(from + x));
                prefetch_far(address_of(from, x + input_rows * in->width)); /* for the next band */
            }
            for (; x < count; x++)
                row[before + x] = from[x];
            for (x += before; x < pitch; x += LANES)
                store(row + x, splat(0));
        }
    dim rows = least(step->block, (step->target.height << step->pooled) - top);
    return (struct band){worker->scratch, top, rows, input_rows * pitch, pitch};
}

/* The target holds bytes if the layers after this one are in int8. */
INLINE void finish_stem(vec *x, int count, dim pixels, dim channels, struct epilogue epilogue, struct units units,
                        const struct view *out, void *target, dim offset)
{
    if (out->value_bytes > 1) {
        finish_pixels(x, count, pixels, channels, epilogue, NULL, 0, (float *)target + offset, out->pixel_stride);
        return;
    }
    activate(x, count, epilogue);
    UNROLLED (int i = 0; i < count; i++)
        if (i < pixels)
            store_quantized((uint8_t *)target + offset + i * out->pixel_stride, x[i], channels, units);
}

INLINE void convolve_band(const struct step *step, const struct worker *worker, const struct band *band,
                          dim filter, int vectors, int stride, bool paired)
{
    const int columns = STEM_COLUMNS(vectors);
    const struct view out = step->target;
    const struct epilogue epilogue = epilogue_of(step);
    const dim width = out.width << step->pooled, pitch = band->pitch;
    dim taps[MAX_STEM_DEPTH], depth = 0; /* where each lies, from the corner of its window */
    for (dim c = 0; c < step->source.channels; c++)
        for (dim dy = 0; dy < step->rows.size; dy++)
            for (dim dx = 0; dx < step->columns.size; dx += 1 + paired)
                taps[depth++] = c * band->plane_size + dy * pitch + dx;
    const float *panel = origin(worker, &step->weights) + filter * depth;
    const float *biases = origin(worker, &step->biases) + filter;
    const struct units units = units_of(step->target.quantization);
    void *target = start_of(worker, &out);

    for (dim row = 0; row < band->rows; row += 2)
        for (dim x = 0; x < width; x += columns) {
            vec sums[2][2][MAX_STEM_COLUMNS]; /* [vector][row][column] */
            UNROLLED (int v = 0; v < vectors; v++)
                UNROLLED (int i = 0; i < columns; i++) sums[v][0][i] = sums[v][1][i] = load(biases + v * LANES);

            const float *corner = band->values + (row * pitch + x) * stride, *b = panel;
            for (dim k = 0; k < depth; k++, b += vectors * LANES)
                UNROLLED (int r = 0; r < 2; r++) {
                    const float *a = (const float *)opaque(address_of(corner, taps[k] + r * pitch * stride));
                    UNROLLED (int i = 0; i < columns; i++) {
                        vec input = broadcast(a + i * stride, paired);
                        UNROLLED (int v = 0; v < vectors; v++) sums[v][r][i] += input * load(b + v * LANES);
                    }
                }

            const dim y = band->top + row;
            UNROLLED (int v = 0; v < vectors; v++) {
                const dim left = out.channels - filter - v * LANES;
                if (paired) {
                    UNROLLED (int r = 0; r < 2; r++)
                        if (row + r < band->rows)
                            finish_pairs(sums[v][r], columns, width - x, epilogue, NULL,
                                         (float *)target + pixel_offset(&out, y + r, x));
                } else if (left > 0 && step->pooled) {
                    vec pooled[MAX_STEM_COLUMNS / 2];
                    pool_pairs(pooled, sums[v][0], sums[v][1], columns / 2);
                    finish_stem(pooled, columns / 2, (width - x) / 2, left, epilogue, units, &out, target,
                                pixel_offset(&out, y / 2, x / 2) + filter + v * LANES);
                } else if (left > 0) {
                    UNROLLED (int r = 0; r < 2; r++)
                        if (row + r < band->rows)
                            finish_stem(sums[v][r], columns, width - x, left, epilogue, units, &out, target,
                                        pixel_offset(&out, y + r, x) + filter + v * LANES);
                }
            }
        }
}

#define DEFINE_CONVOLVE_BAND(name, vectors, stride, paired) \
    SEPARATE void convolve_band_##name##_##stride(const struct step *step, const struct worker *worker, \
                                                  const struct band *band, dim filter) \
    { \
        convolve_band(step, worker, band, filter, vectors, stride, paired); \
    }
DEFINE_CONVOLVE_BAND(pairs, 1, 1, true)
DEFINE_CONVOLVE_BAND(pairs, 1, 2, true)
DEFINE_CONVOLVE_BAND(1, 1, 1, false)
DEFINE_CONVOLVE_BAND(1, 1, 2, false)
DEFINE_CONVOLVE_BAND(2, 2, 1, false)
DEFINE_CONVOLVE_BAND(2, 2, 2, false)

static void convolve_stem(const struct step *step, dim task, struct worker *worker)
{
    static void (*const by_width_and_stride[3][2])(const struct step *, const struct worker *,
                                                   const struct band *, dim) = {
        {convolve_band_pairs_1, convolve_band_pairs_2},
        {convolve_band_1_1, convolve_band_1_2},
        {convolve_band_2_1, convolve_band_2_2}};
    const struct band band = gather_band(step, task, worker);
    lap(worker, IM2COL);
    for (dim filter = 0; filter < step->target.channels; filter += step->vectors * LANES)
        by_width_and_stride[step->paired ? 0 : step->vectors][step->rows.stride - 1](step, worker, &band, filter);
    lap(worker, GEMM);
}
