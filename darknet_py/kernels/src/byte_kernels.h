/* The kernels that convert or move tensors of bytes. A task is a band of rows. */
#pragma once

#include "bytes.h"

INLINE void convert(const struct step *step, dim task, const struct worker *worker, bool to_bytes)
{
    const struct view in = step->source, out = step->target;
    const struct units units = units_of(to_bytes ? step->target.quantization : step->source.quantization);
    void *source = start_of(worker, &in), *target = start_of(worker, &out);
    for (dim y = task * step->block; y < least((task + 1) * step->block, out.height); y++)
        for (dim x = 0; x < out.width; x++)
            for (dim c = 0; c < out.channels; c += LANES) {
                const dim from = pixel_offset(&in, y, x) + c, to = pixel_offset(&out, y, x) + c;
                if (to_bytes)
                    store_quantized((uint8_t *)target + to, load((float *)source + from), out.channels - c, units);
                else
                    store_channels((float *)target + to, load_dequantized((uint8_t *)source + from, units),
                                   out.channels - c);
            }
}

static void quantize(const struct step *step, dim task, struct worker *worker) { convert(step, task, worker, true); }
static void dequantize(const struct step *step, dim task, struct worker *worker) { convert(step, task, worker, false); }

/* From up to four planes of floats to pixels of four bytes. A row's last vector overlaps the one before. */
static void quantize_planes(const struct step *step, dim task, struct worker *worker)
{
    const struct view out = step->target;
    const struct units units = units_of(out.quantization);
    const float *planes = origin(worker, &step->source);
    uint8_t *target = start_of(worker, &out);
    for (dim y = task * step->block; y < least((task + 1) * step->block, out.height); y++)
        for (dim next = 0; next < out.width; next += LANES) {
            const dim x = least(next, out.width - LANES);
            bits_vec pixels = {0};
            UNROLLED (int c = 0; c < 4; c++)
                if (c < step->source.channels) {
                    const float *from = planes + (c * out.height + y) * out.width + x;
                    prefetch_near(address_of(from, 32 * LINE));
                    pixels |= ((bits_vec)quantized(load(from), units) & 255) << 8 * c;
                }
            memcpy(target + pixel_offset(&out, y, x), &pixels, sizeof pixels);
        }
}

/* The source is enlarged by the step's strides. */
static void copy_bytes(const struct step *step, dim task, struct worker *worker)
{
    const struct view in = step->source, out = step->target;
    const uint8_t *source = start_of(worker, &in);
    uint8_t *target = start_of(worker, &out);
    for (dim y = task * step->block; y < least((task + 1) * step->block, out.height); y++)
        for (dim x = 0; x < out.width; x++)
            memcpy(target + pixel_offset(&out, y, x),
                   source + pixel_offset(&in, y / step->rows.stride, x / step->columns.stride), (size_t)out.channels);
}

static void max_pool_bytes(const struct step *step, dim task, struct worker *worker)
{
    enum { WIDTH = 32 }; /* the compiler makes vectors of these */
    const struct view in = step->source, out = step->target;
    const struct axis rows = step->rows, columns = step->columns;
    const uint8_t *source = start_of(worker, &in);
    uint8_t *target = start_of(worker, &out);
    for (dim y = task * step->block; y < least((task + 1) * step->block, out.height); y++)
        for (dim x = 0; x < out.width; x++)
            for (dim c = 0; c < out.channels; c += WIDTH) {
                const dim top = y * rows.stride - rows.before, left = x * columns.stride - columns.before;
                uint8_t largest[WIDTH] = {0};
                for (dim i = most(top, 0); i < least(top + rows.size, in.height); i++)
                    for (dim j = most(left, 0); j < least(left + columns.size, in.width); j++) {
                        const uint8_t *cell = source + pixel_offset(&in, i, j) + c;
                        for (int k = 0; k < WIDTH; k++)
                            largest[k] = cell[k] > largest[k] ? cell[k] : largest[k];
                    }
                if (out.channels - c >= WIDTH)
                    memcpy(target + pixel_offset(&out, y, x) + c, largest, WIDTH);
                else
                    memcpy(target + pixel_offset(&out, y, x) + c, largest, (size_t)(out.channels - c));
            }
}
