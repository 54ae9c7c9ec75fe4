/* Group norm takes two steps, and in each a task is a band of rows. The first step writes the moments as
 * [row][2][channel]: each row's mean, and its sum of squared distances from that mean. The second step reads them. */
#pragma once

#include "pointwise.h"

static void measure_moments(const struct step *step, dim task, struct worker *worker)
{
    const struct view in = step->source;
    const struct view moments = step->target;
    for (dim y = task * step->block; y < min_dim((task + 1) * step->block, in.height); y++)
        for (dim c = 0; c < in.channels; c += LANES) {
            const float *row = view_floats(worker, &in) + y * in.row_stride + c;
            /* Distances are measured from the first value, so that a large mean cancels no digits of the variance. */
            vec first = load(row);
            vec sum = splat(0);
            vec squares = splat(0);
            for (dim x = 1; x < in.width; x++) {
                vec distance = load(row + x * in.pixel_stride) - first;
                sum += distance;
                squares += distance * distance;
            }
            vec mean_distance = sum / (float)in.width;
            float *target = view_floats(worker, &moments) + y * moments.row_stride + c;
            store_channels(target, first + mean_distance, in.channels - c);
            store_channels(target + moments.pixel_stride, squares - sum * mean_distance, in.channels - c);
        }
}

/* Compute each channel's scale and shift from its group's moments and its own weight and bias. */
static void fold_moments(const struct step *step, const struct worker *worker, float *scales, float *shifts)
{
    const struct view *moments = &step->other;
    const dim group_channels = moments->channels / step->groups;
    const double rows = (double)(moments->height * group_channels);
    for (dim first = 0; first < moments->channels; first += group_channels) {
        double means = 0;
        double squared_means = 0;
        double squares = 0;
        for (dim y = 0; y < moments->height; y++) {
            const float *row = view_floats(worker, moments) + y * moments->row_stride;
            for (dim c = first; c < first + group_channels; c++) {
                means += row[c];
                squared_means += (double)row[c] * row[c];
                squares += row[moments->pixel_stride + c];
            }
        }
        const double mean = means / rows;
        const double variance = (squares / (double)step->source.width + squared_means) / rows - mean * mean;
        for (dim c = first; c < first + group_channels; c++) {
            scales[c] = (float)(view_floats(worker, &step->weights)[c] / sqrt(fmax(variance, 0) + step->epsilon));
            shifts[c] = (float)(view_floats(worker, &step->biases)[c] - mean * scales[c]);
        }
    }
}

static void normalize_groups(const struct step *step, dim task, struct worker *worker)
{
    float *scales = worker->scratch;
    float *shifts = scales + step->source.channels;
    /* Each thread computes the scales and shifts once, in its first task. */
    if (worker->cached_block < 0) {
        fold_moments(step, worker, scales, shifts);
        worker->cached_block = 0;
    }
    apply_elementwise(step, task, worker, scales, shifts, NULL, false);
}
