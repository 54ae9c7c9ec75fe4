/* This epilogue takes the sums of an int8 or bfloat16 product to the target, which holds bytes or floats.
 *
 * A step's `biases` are laid out as [panel][offset, scale, bias][PANEL]. The integer offset corrects for the
 * source's zero point. A sum represents this real number:
 *
 *     int8       (sum + offset) * scale + bias
 *     bfloat16   sum + bias */
#pragma once

#include "bytes.h"
#include "tile.h"

enum { PIXELS_AT_ONCE = 4 }; /* The branch on the activation function is then taken once for eight vectors. */
enum { OFFSETS_ROW, SCALES_ROW, BIASES_ROW, CONSTANT_ROWS };

/* This holds everything that is needed to turn one panel's sums into outputs. */
struct panel_output {
    struct epilogue epilogue;
    struct quantizer other_quantizer, target_quantizer;
    sum_row offsets;
    vec scales[PANEL_VECTORS], biases[PANEL_VECTORS];
    const char *other; /* `other` and `target` point at the panel's first channel. */
    char *target;
    dim other_row_bytes, other_pixel_bytes;
    dim target_row_bytes, target_pixel_bytes;
    dim channels; /* The count runs from the panel's first channel to the target's last. */
    bool stores_bytes;
};

INLINE struct panel_output panel_output_of(const struct step *step, const struct worker *worker, dim panel)
{
    const struct view *other = &step->other;
    const struct view *target = &step->target;
    const float *constants = view_floats(worker, &step->biases) + CONSTANT_ROWS * panel * PANEL;
    struct panel_output output = {
        .epilogue = epilogue_of(step),
        .other_quantizer = quantizer_of(step->other.quantization),
        .target_quantizer = quantizer_of(step->target.quantization),
        .other = other->channels ? (char *)view_data(worker, other) + panel * PANEL * other->value_bytes : NULL,
        .target = (char *)view_data(worker, target) + panel * PANEL * target->value_bytes,
        .other_row_bytes = other->row_stride * other->value_bytes,
        .other_pixel_bytes = other->pixel_stride * other->value_bytes,
        .target_row_bytes = target->row_stride * target->value_bytes,
        .target_pixel_bytes = target->pixel_stride * target->value_bytes,
        .channels = target->channels - panel * PANEL,
        .stores_bytes = target->value_bytes == 1,
    };
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
        output.offsets[v] = load_uints(constants + OFFSETS_ROW * PANEL + v * LANES);
        output.scales[v] = load(constants + SCALES_ROW * PANEL + v * LANES);
        output.biases[v] = load(constants + BIASES_ROW * PANEL + v * LANES);
    }
    return output;
}

/* Convert vector `v` of a pixel's sums to real numbers. */
INLINE vec sums_to_floats(const struct panel_output *output, uint_vec sums, int v)
{
#if defined(BFLOAT16)
    return (vec)sums + output->biases[v];
#else
    const vec corrected = __builtin_convertvector((int_vec)(sums + output->offsets[v]), vec);
    return prevent_fma(corrected * output->scales[v]) + output->biases[v];
#endif
}

INLINE vec load_shortcut(const struct panel_output *output, const char *pixel, int v)
{
#if defined(BFLOAT16)
    (void)output;
    return load((const float *)pixel + v * LANES);
#else
    return load_dequantized((const uint8_t *)pixel + v * LANES, output->other_quantizer);
#endif
}

/* Activate `values`, add the shortcut, and store them along a row from (y, x). `pixels` and `channels` say how many
 * are left before the target's edges.
 *
 * The layout of `values` is [count][2], so values[i] is vector i % 2 of pixel i / 2. */
INLINE void store_output_row(const struct panel_output *output, vec *values, int count, dim pixels, dim channels, dim y,
                             dim x)
{
    activate(values, 2 * count, output->epilogue);
    if (output->other) {
        const char *other = output->other + y * output->other_row_bytes + x * output->other_pixel_bytes;
        UNROLLED for (int i = 0; i < 2 * count; i++)
            if (i / 2 < pixels && i % 2 * LANES < channels)
                values[i] = leaky(values[i] + load_shortcut(output, other + i / 2 * output->other_pixel_bytes, i % 2),
                                  output->epilogue.final_slope);
    }
    /* These are copied, because the compiler must assume that any store might change the originals. */
    const struct quantizer quantizer = output->target_quantizer;
    const dim pixel_bytes = output->target_pixel_bytes;
    char *target = output->target + y * output->target_row_bytes + x * pixel_bytes;
    if (output->stores_bytes) {
        UNROLLED for (int i = 0; i < 2 * count; i++)
            if (i / 2 < pixels && i % 2 * LANES < channels)
                store_quantized((uint8_t *)target + i / 2 * pixel_bytes + i % 2 * LANES, values[i],
                                channels - i % 2 * LANES, quantizer);
    } else {
        UNROLLED for (int i = 0; i < 2 * count; i++)
            if (i / 2 < pixels && i % 2 * LANES < channels)
                store_channels((float *)(target + i / 2 * pixel_bytes) + i % 2 * LANES, values[i],
                               channels - i % 2 * LANES);
    }
}

INLINE void store_sums_unrolled(const struct panel_output *output, const sum_row *sums, int count, dim channels, dim y,
                                dim x)
{
    vec values[2 * PIXELS_AT_ONCE];
    UNROLLED for (int i = 0; i < 2 * count; i++)
        values[i] = sums_to_floats(output, sums[i / 2][i % 2], i % 2);
    store_output_row(output, values, count, count, channels, y, x);
}

/* Turn the sums of `pixels` consecutive pixels into outputs, and store them along a row from (y, x). */
NOINLINE void store_sums(const struct panel_output *output, const sum_row *sums, dim pixels, dim y, dim x)
{
    dim done = 0;
    if (output->channels >= PANEL) {
        for (; done + PIXELS_AT_ONCE <= pixels; done += PIXELS_AT_ONCE)
            store_sums_unrolled(output, sums + done, PIXELS_AT_ONCE, PANEL, y, x + done);
        for (; done + 2 <= pixels; done += 2)
            store_sums_unrolled(output, sums + done, 2, PANEL, y, x + done);
    }
    for (; done < pixels; done++)
        store_sums_unrolled(output, sums + done, 1, output->channels, y, x + done);
}
