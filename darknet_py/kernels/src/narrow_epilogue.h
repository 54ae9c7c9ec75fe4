/* From the sums of an int8 or bfloat16 product to the target, which holds bytes or floats.
 *
 * A step's `biases` are [panel][3][PANEL]: what the zero point adds to each sum, then scales, then biases. */
#pragma once

#include "bytes.h"
#include "tile.h"

enum { FINISHED_PIXELS = 4 }; /* at a time, so that the choice of activation is made once for eight vectors */

struct finish {
    struct epilogue epilogue;
    struct units other_units, target_units;
    sum_row offsets;
    vec scales[2], biases[2];
    const char *other; /* these two are at the panel's first channel */
    char *target;
    dim other_row, other_pixel, target_row, target_pixel; /* bytes */
    dim channels;                                         /* from the panel's first */
    bool stores_bytes;
};

INLINE struct finish finish_of(const struct step *step, const struct worker *worker, dim panel)
{
    const struct view *other = &step->other, *target = &step->target;
    const float *constants = origin(worker, &step->biases) + 3 * panel * PANEL;
    struct finish f = {
        .epilogue = epilogue_of(step),
        .other_units = units_of(step->other.quantization),
        .target_units = units_of(step->target.quantization),
        .other = other->channels ? (char *)start_of(worker, other) + panel * PANEL * other->value_bytes : NULL,
        .target = (char *)start_of(worker, target) + panel * PANEL * target->value_bytes,
        .other_row = other->row_stride * other->value_bytes,
        .other_pixel = other->pixel_stride * other->value_bytes,
        .target_row = target->row_stride * target->value_bytes,
        .target_pixel = target->pixel_stride * target->value_bytes,
        .channels = target->channels - panel * PANEL,
        .stores_bytes = target->value_bytes == 1,
    };
    UNROLLED (int v = 0; v < 2; v++) {
        f.offsets[v] = load_bits(constants + v * LANES);
        f.scales[v] = load(constants + PANEL + v * LANES);
        f.biases[v] = load(constants + 2 * PANEL + v * LANES);
    }
    return f;
}

/* Vector `v` of a pixel's sums, as real numbers. */
INLINE vec real_sums(const struct finish *f, bits_vec sums, int v)
{
#if defined(BFLOAT16)
    return (vec)sums + f->biases[v];
#else
    return unfused(__builtin_convertvector((int_vec)(sums + f->offsets[v]), vec) * f->scales[v]) + f->biases[v];
#endif
}

INLINE vec load_residual(const struct finish *f, const char *pixel, int v)
{
#if defined(BFLOAT16)
    (void)f;
    return load((const float *)pixel + v * LANES);
#else
    return load_dequantized((const uint8_t *)pixel + v * LANES, f->other_units);
#endif
}

/* Finish `pixels` of `count` from (y, x) along a row. `values` is [count][2]. */
INLINE void finish_row(const struct finish *f, vec *values, int count, dim pixels, dim channels, dim y, dim x)
{
    activate(values, 2 * count, f->epilogue);
    if (f->other) {
        const char *other = f->other + y * f->other_row + x * f->other_pixel;
        UNROLLED (int i = 0; i < 2 * count; i++)
            if (i / 2 < pixels && i % 2 * LANES < channels)
                values[i] = leaky(values[i] + load_residual(f, other + i / 2 * f->other_pixel, i % 2),
                                  f->epilogue.final_slope);
    }
    /* Copied, since for all that the compiler knows a store might change them. */
    const struct units units = f->target_units;
    const dim pixel = f->target_pixel;
    char *target = f->target + y * f->target_row + x * pixel;
    if (f->stores_bytes) {
        UNROLLED (int i = 0; i < 2 * count; i++)
            if (i / 2 < pixels && i % 2 * LANES < channels)
                store_quantized((uint8_t *)target + i / 2 * pixel + i % 2 * LANES, values[i],
                                channels - i % 2 * LANES, units);
    } else {
        UNROLLED (int i = 0; i < 2 * count; i++)
            if (i / 2 < pixels && i % 2 * LANES < channels)
                store_channels((float *)(target + i / 2 * pixel) + i % 2 * LANES, values[i],
                               channels - i % 2 * LANES);
    }
}

INLINE void finish_some(const struct finish *f, const sum_row *sums, int count, dim channels, dim y, dim x)
{
    vec values[2 * FINISHED_PIXELS];
    UNROLLED (int i = 0; i < 2 * count; i++) values[i] = real_sums(f, sums[i / 2][i % 2], i % 2);
    finish_row(f, values, count, count, channels, y, x);
}

/* Finish `pixels` rows of sums, which are those of the target from (y, x) onwards. */
SEPARATE void finish_sums(const struct finish *f, const sum_row *sums, dim pixels, dim y, dim x)
{
    dim done = 0;
    if (f->channels >= PANEL) {
        for (; done + FINISHED_PIXELS <= pixels; done += FINISHED_PIXELS)
            finish_some(f, sums + done, FINISHED_PIXELS, PANEL, y, x + done);
        for (; done + 2 <= pixels; done += 2)
            finish_some(f, sums + done, 2, PANEL, y, x + done);
    }
    for (; done < pixels; done++)
        finish_some(f, sums + done, 1, f->channels, y, x + done);
}
