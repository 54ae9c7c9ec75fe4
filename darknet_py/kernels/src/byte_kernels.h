/* These kernels convert or move quantized tensors. A task is a band of rows. */
#pragma once

#include "bytes.h"

INLINE void convert(const struct step *step, dim task, const struct worker *worker, bool to_bytes)
{
    const struct view in = step->source;
    const struct view out = step->target;
    const struct quantizer quantizer = quantizer_of(to_bytes ? step->target.quantization : step->source.quantization);
    void *source = view_data(worker, &in);
    void *target = view_data(worker, &out);
    for (dim y = task * step->block; y < min_dim((task + 1) * step->block, out.height); y++)
        for (dim x = 0; x < out.width; x++)
            for (dim c = 0; c < out.channels; c += LANES) {
                const dim from = pixel_offset(&in, y, x) + c;
                const dim to = pixel_offset(&out, y, x) + c;
                if (to_bytes)
                    store_quantized((uint8_t *)target + to, load((float *)source + from), out.channels - c, quantizer);
                else
                    store_channels((float *)target + to, load_dequantized((uint8_t *)source + from, quantizer),
                                   out.channels - c);
            }
}

static void quantize(const struct step *step, dim task, struct worker *worker) { convert(step, task, worker, true); }
static void dequantize(const struct step *step, dim task, struct worker *worker) { convert(step, task, worker, false); }

enum { PREFETCHED_LINES = 32 }; /* quantize_planes prefetches this far ahead in each plane. */

/* Quantize up to four planes of floats into pixels of four bytes. A row's last vector overlaps the one before it, so
 * that nothing is read past the end of the row. */
static void quantize_planes(const struct step *step, dim task, struct worker *worker)
{
    const struct view out = step->target;
    const struct quantizer quantizer = quantizer_of(out.quantization);
    const float *planes = view_floats(worker, &step->source);
    uint8_t *target = view_data(worker, &out);
    for (dim y = task * step->block; y < min_dim((task + 1) * step->block, out.height); y++)
        for (dim next = 0; next < out.width; next += LANES) {
            const dim x = min_dim(next, out.width - LANES);
            uint_vec pixels = {0};
            UNROLLED for (int c = 0; c < 4; c++)
                if (c < step->source.channels) {
                    const float *from = planes + (c * out.height + y) * out.width + x;
                    prefetch_l1(address_of(from, PREFETCHED_LINES * LINE_FLOATS));
                    pixels |= ((uint_vec)quantize_vector(load(from), quantizer) & UINT8_MAX) << (8 * c);
                }
            memcpy(target + pixel_offset(&out, y, x), &pixels, sizeof pixels);
        }
}

/* Copy a tensor, and upsample it by the step's strides. */
static void copy_bytes(const struct step *step, dim task, struct worker *worker)
{
    const struct view in = step->source;
    const struct view out = step->target;
    const uint8_t *source = view_data(worker, &in);
    uint8_t *target = view_data(worker, &out);
    for (dim y = task * step->block; y < min_dim((task + 1) * step->block, out.height); y++)
        for (dim x = 0; x < out.width; x++)
            memcpy(target + pixel_offset(&out, y, x),
                   source + pixel_offset(&in, y / step->rows.stride, x / step->columns.stride), (size_t)out.channels);
}

static void max_pool_bytes(const struct step *step, dim task, struct worker *worker)
{
    enum { CHANNELS_AT_ONCE = 32 }; /* The compiler vectorizes the loop over these. */
    const struct view in = step->source;
    const struct view out = step->target;
    const struct axis rows = step->rows;
    const struct axis columns = step->columns;
    const uint8_t *source = view_data(worker, &in);
    uint8_t *target = view_data(worker, &out);
    for (dim y = task * step->block; y < min_dim((task + 1) * step->block, out.height); y++)
        for (dim x = 0; x < out.width; x++)
            for (dim c = 0; c < out.channels; c += CHANNELS_AT_ONCE) {
                const dim top = y * rows.stride - rows.before;
                const dim left = x * columns.stride - columns.before;
                uint8_t largest[CHANNELS_AT_ONCE] = {0};
                for (dim i = max_dim(top, 0); i < min_dim(top + rows.size, in.height); i++)
                    for (dim j = max_dim(left, 0); j < min_dim(left + columns.size, in.width); j++) {
                        const uint8_t *cell = source + pixel_offset(&in, i, j) + c;
                        for (int k = 0; k < CHANNELS_AT_ONCE; k++)
                            largest[k] = cell[k] > largest[k] ? cell[k] : largest[k];
                    }
                if (out.channels - c >= CHANNELS_AT_ONCE)
                    memcpy(target + pixel_offset(&out, y, x) + c, largest, CHANNELS_AT_ONCE);
                else
                    memcpy(target + pixel_offset(&out, y, x) + c, largest, (size_t)(out.channels - c));
            }
}
