/* Pooling over the cells of a window that lie inside the image. A task is a band of rows. */
#pragma once

#include <float.h>

#include "epilogue.h"

INLINE void pool(const struct step *step, dim task, const struct worker *worker, bool takes_mean)
{
    const struct view in = step->source, out = step->target;
    const struct axis rows = step->rows, columns = step->columns;
    const float *source = origin(worker, &in);
    float *target = origin(worker, &out);
    for (dim y = task * step->block; y < least((task + 1) * step->block, out.height); y++) {
        const dim top = most(y * rows.stride - rows.before, 0);
        const dim bottom = least(y * rows.stride - rows.before + rows.size, in.height);
        for (dim x = 0; x < out.width; x++) {
            const dim left = most(x * columns.stride - columns.before, 0);
            const dim right = least(x * columns.stride - columns.before + columns.size, in.width);
            const float share = 1.f / (float)(most(bottom - top, 0) * most(right - left, 0));
            for (dim c = 0; c < out.channels; c += LANES) {
                vec result = splat(takes_mean ? 0 : -FLT_MAX);
                for (dim i = top; i < bottom; i++)
                    for (dim j = left; j < right; j++) {
                        vec cell = load(source + pixel_offset(&in, i, j) + c);
                        result = takes_mean ? result + cell : maximum(result, cell);
                    }
                store_channels(target + pixel_offset(&out, y, x) + c, takes_mean ? result * share : result,
                               out.channels - c);
            }
        }
    }
}

static void max_pool(const struct step *step, dim task, struct worker *worker) { pool(step, task, worker, false); }
static void mean_pool(const struct step *step, dim task, struct worker *worker) { pool(step, task, worker, true); }
