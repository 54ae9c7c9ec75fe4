/* Group norm, in two steps. Between them lie the moments, [row][2][channel]: each row's mean, and
 * its sum of squared distances from that mean. A task is a band of rows. */
#pragma once

#include "pointwise.h"

static void measure_moments(const struct step *step, dim task, struct worker *worker)
{
    const struct view in = step->source, moments = step->target;
    for (dim y = task * step->block; y < least((task + 1) * step->block, in.height); y++)
        for (dim c = 0; c < in.channels; c += LANES) {
            const float *row = origin(worker, &in) + y * in.row_stride + c;
            /* Measured from the first value, so that a large mean cancels no digits of the variance. */
            vec first = load(row), sum = splat(0), squares = splat(0);
            for (dim x = 1; x < in.width; x++) {
                vec distance = load(row + x * in.pixel_stride) - first;
                sum += distance;
                squares += distance * distance;
            }
            vec drift = sum / (float)in.width;
            float *target = origin(worker, &moments) + y * moments.row_stride + c;
            store_channels(target, first + drift, in.channels - c);
            store_channels(target + moments.pixel_stride, squares - sum * drift, in.channels - c);
        }
}

/* Each channel's scale and shift, from its group's moments and its own weight and bias. */
static void fold_moments(const struct step *step, const struct worker *worker, float *scales, float *shifts)
{
    const struct view *moments = &step->other;
    const dim members = moments->channels / step->groups;
    const double rows = (double)(moments->height * members);
    for (dim first = 0; first < moments->channels; first += members) {
        double means = 0, squared_means = 0, squares = 0;
        for (dim y = 0; y < moments->height; y++) {
            const float *row = origin(worker, moments) + y * moments->row_stride;
            for (dim c = first; c < first + members; c++) {
                means += row[c];
                squared_means += (double)row[c] * row[c];
                squares += row[moments->pixel_stride + c];
            }
        }
        const double mean = means / rows;
        const double variance = (squares / (double)step->source.width + squared_means) / rows - mean * mean;
        for (dim c = first; c < first + members; c++) {
            scales[c] = (float)(origin(worker, &step->weights)[c] / sqrt(fmax(variance, 0) + step->epsilon));
            shifts[c] = (float)(origin(worker, &step->biases)[c] - mean * scales[c]);
        }
    }
}

static void normalize_groups(const struct step *step, dim task, struct worker *worker)
{
    float *scales = worker->scratch, *shifts = scales + step->source.channels;
    if (worker->held_block < 0) {
        fold_moments(step, worker, scales, shifts);
        worker->held_block = 0;
    }
    combine(step, task, worker, scales, shifts, NULL, false);
}
