/* The kernels that make each pixel from one or a few others. A task is a band of rows. */
#pragma once

#include "epilogue.h"

/* target = activation((source * scales + biases) + or * other), where any part may be NULL and the
 * source is enlarged by the step's strides. So this is also copy, upsample and batch norm. */
INLINE void combine(const struct step *step, dim task, const struct worker *worker, const float *scales,
                    const float *biases, const float *other, bool multiplies)
{
    const struct view in = step->source, second = step->other, out = step->target;
    const struct epilogue epilogue = epilogue_of(step);
    const dim repeats = step->columns.stride;
    for (dim y = task * step->block; y < least((task + 1) * step->block, out.height); y++) {
        const float *source = origin(worker, &in) + y / step->rows.stride * in.row_stride;
        float *target = origin(worker, &out) + y * out.row_stride;
        for (dim x = 0, column = 0, repeat = 0; x < out.width; x++) {
            for (dim c = 0; c < out.channels; c += LANES) {
                vec value = load(source + column * in.pixel_stride + c);
                if (scales)
                    value = value * load(scales + c) + load(biases + c);
                if (other) {
                    vec operand = load(other + pixel_offset(&second, y, x) + c);
                    value = multiplies ? value * operand : value + operand;
                }
                activate(&value, 1, epilogue);
                store_channels(target + x * out.pixel_stride + c, value, out.channels - c);
            }
            if (++repeat == repeats)
                repeat = 0, column++;
        }
    }
}

static void add(const struct step *step, dim task, struct worker *worker)
{
    combine(step, task, worker, origin(worker, &step->weights), origin(worker, &step->biases),
            origin(worker, &step->other), false);
}

static void multiply(const struct step *step, dim task, struct worker *worker)
{
    combine(step, task, worker, NULL, NULL, origin(worker, &step->other), true);
}

struct neighbours {
    dim low, high;
    float toward_high;
};

/* The two inputs either side of an output's centre. */
static struct neighbours neighbours_of(dim output, dim outputs, dim inputs)
{
    const double centre = ((double)output + .5) * (double)inputs / (double)outputs - .5;
    const double position = centre > 0 ? centre : 0;
    const dim low = least((dim)position, inputs - 1);
    return (struct neighbours){low, least(low + 1, inputs - 1), (float)(position - (double)low)};
}

INLINE vec between(vec low, vec high, float toward_high) { return low + (high - low) * toward_high; }

/* Bilinear, with pixels' centres aligned. */
static void resize(const struct step *step, dim task, struct worker *worker)
{
    const struct view in = step->source, out = step->target;
    for (dim y = task * step->block; y < least((task + 1) * step->block, out.height); y++) {
        const struct neighbours rows = neighbours_of(y, out.height, in.height);
        const float *upper = origin(worker, &in) + rows.low * in.row_stride;
        const float *lower = origin(worker, &in) + rows.high * in.row_stride;
        for (dim x = 0; x < out.width; x++) {
            const struct neighbours columns = neighbours_of(x, out.width, in.width);
            const dim left = columns.low * in.pixel_stride, right = columns.high * in.pixel_stride;
            float *target = origin(worker, &out) + pixel_offset(&out, y, x);
            for (dim c = 0; c < out.channels; c += LANES) {
                vec above = between(load(upper + left + c), load(upper + right + c), columns.toward_high);
                vec below = between(load(lower + left + c), load(lower + right + c), columns.toward_high);
                store_channels(target + c, between(above, below, rows.toward_high), out.channels - c);
            }
        }
    }
}
