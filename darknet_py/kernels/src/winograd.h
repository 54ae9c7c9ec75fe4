/* 3x3 convolution by Winograd's algorithm. A task is one block of tiles and one panel of filters.
 *
 *     raw weights   [panel][channel][9][PANEL]
 *     weights       [position][channel][PANEL]      for each panel, or in scratch for `depth` channels
 *     inputs        [position][channel / LINE][tile][LINE]    in scratch, kept for the next panel
 *     products      [position][tile][PANEL]                   in scratch
 *
 * Transformed weights are four to seven times the size of raw ones. Where there are few tiles to
 * use each on, transforming them afresh in cache is quicker than fetching them from memory. */
#pragma once

#include "epilogue.h"
#include "winograd_gemm.h"
#include "winograd_transforms.h"

/* A transform touches every position at once. An odd number of lines apart, they fall in different
 * sets of the cache. */
INLINE dim position_stride(dim floats) { return (ceil_div(floats, LINE) | 1) * LINE; }

struct tile_block {
    dim first, count;
    dim across; /* tiles in a row of the whole map */
    dim inputs_stride, products_stride;
};

INLINE void transform_panel(enum variant variant, const float *raw, dim channels, float *weights)
{
    const int points = weights_of(variant);
    const dim stride = position_stride(channels * PANEL);
    for (dim c = 0; c < channels; c++)
        for (dim lane = 0; lane < PANEL; lane += LANES) {
            const float *g = raw + c * 9 * PANEL + lane;
            vec columns[3][MAX_POINTS], u[MAX_POINTS];
            UNROLLED (int j = 0; j < 3; j++)
                weight_transform(variant, load(g + j * PANEL), load(g + (3 + j) * PANEL), load(g + (6 + j) * PANEL),
                                 columns[j]);
            float *to = weights + c * PANEL + lane;
            UNROLLED (int i = 0; i < points; i++) {
                weight_transform(variant, columns[0][i], columns[1][i], columns[2][i], u);
                UNROLLED (int j = 0; j < points; j++, to += stride) store(to, u[j]);
            }
        }
}

INLINE void transform_tile(enum variant variant, const struct view *in, const float *source, dim top, dim left,
                           bool at_edge, float *inputs, dim stride, dim to_next_tile)
{
    const int points = points_of(variant);
    vec halfway[MAX_POINTS][MAX_POINTS], d[MAX_POINTS], v[MAX_POINTS];
    for (int i = 0; i < points; i++) {
        UNROLLED (int j = 0; j < points; j++) {
            bool inside = !at_edge || (within(top + i, in->height) && within(left + j, in->width));
            const dim at = pixel_offset(in, top + i, left + j);
            d[j] = inside ? load(source + at) : splat(0);
            if (j >= points - advance_of(variant)) /* the columns that the next tile does not share */
                prefetch_far(address_of(source, at + to_next_tile));
            prefetch_near(address_of(inputs, (i * points + j) * stride));
        }
        input_transform(variant, d, v);
        UNROLLED (int j = 0; j < points; j++) halfway[j][i] = v[j];
    }
    UNROLLED (int j = 0; j < points; j++) {
        input_transform(variant, halfway[j], v);
        UNROLLED (int i = 0; i < points; i++)
            store(inputs + (i * points + j) * stride, v[i] * (input_factor(variant, i) * input_factor(variant, j)));
    }
}

INLINE void transform_inputs(enum variant variant, const struct step *step, const struct worker *worker,
                             const struct tile_block *block)
{
    const struct view in = step->source;
    const dim points = points_of(variant), advance = advance_of(variant);
    const dim stride = block->inputs_stride, count = block->count;
    const float *source = origin(worker, &in);
    for (dim tile = 0; tile < count; tile++) {
        const dim top = (block->first + tile) / block->across * advance - step->rows.before;
        const dim left = (block->first + tile) % block->across * advance - step->columns.before;
        const bool inside = top >= 0 && left >= 0 && top + points <= in.height && left + points <= in.width;
        for (dim c = 0; c < in.channels; c += LANES) {
            float *inputs = scratch_at(worker, 0) + (c / LINE * count + tile) * LINE + c % LINE;
            if (inside)
                transform_tile(variant, &in, source + c, top, left, false, inputs, stride, advance * in.pixel_stride);
            else
                transform_tile(variant, &in, source + c, top, left, true, inputs, stride, advance * in.pixel_stride);
        }
    }
}

INLINE void prefetch_square(const float *pixels, const struct view *view, dim top, dim left, dim side)
{
    for (dim y = top; y < top + side; y++)
        for (dim x = left; x < left + side; x++)
            prefetch_far(address_of(pixels, pixel_offset(view, y, x)));
}

INLINE void transform_outputs(enum variant variant, const struct step *step, const struct worker *worker,
                              const struct tile_block *block, dim filter)
{
    const int points = points_of(variant), outputs = outputs_of(variant);
    const struct view out = step->target, shortcut = step->other;
    const struct epilogue epilogue = epilogue_of(step);
    const dim stride = block->products_stride;
    const float *biases = origin(worker, &step->biases), *other = origin(worker, &shortcut);
    float *target = origin(worker, &out);

    for (dim tile = 0; tile < block->count; tile++) {
        const dim top = (block->first + tile) / block->across * outputs;
        const dim left = (block->first + tile) % block->across * outputs;
        for (dim c = filter; c < least(filter + PANEL, out.channels); c += LANES) {
            const float *products = scratch_at(worker, step->scratch.inputs) + tile * PANEL + c - filter;
            vec halfway[MAX_OUTPUTS][MAX_POINTS], m[MAX_POINTS], y[MAX_OUTPUTS];
            for (int j = 0; j < points; j++) {
                UNROLLED (int i = 0; i < points; i++) {
                    m[i] = load(products + (i * points + j) * stride);
                    prefetch_near(address_of(products, (i * points + j) * stride + LINE));
                }
                output_transform(variant, m, y);
                UNROLLED (int i = 0; i < outputs; i++) halfway[i][j] = y[i];
            }
            if (c % LINE == 0) {
                const dim shift = step->pooled;
                prefetch_square(target + c, &out, top >> shift, (left + outputs) >> shift, outputs >> shift);
                if (other && other != target)
                    prefetch_square(other + c, &shortcut, top, left + outputs, outputs);
            }
            /* Point 1 has a weight of 1 in every output, so a bias added there reaches them all. */
            UNROLLED (int i = 0; i < outputs; i++) halfway[i][1] += load(biases + c);

            if (outputs % 2 == 0 && step->pooled) {
                for (int i = 0; i < outputs && (top + i) / 2 < out.height; i += 2) {
                    vec lower[MAX_OUTPUTS], pooled[MAX_OUTPUTS / 2];
                    output_transform(variant, halfway[i], y);
                    output_transform(variant, halfway[i + 1], lower);
                    pool_pairs(pooled, y, lower, outputs / 2);
                    finish_pixels(pooled, outputs / 2, out.width - left / 2, out.channels - c, epilogue, NULL, 0,
                                  target + pixel_offset(&out, (top + i) / 2, left / 2) + c, out.pixel_stride);
                }
                continue;
            }
            for (int i = 0; i < outputs && top + i < out.height; i++) {
                output_transform(variant, halfway[i], y);
                finish_pixels(y, outputs, out.width - left, out.channels - c, epilogue,
                              other ? other + pixel_offset(&shortcut, top + i, left) + c : NULL,
                              shortcut.pixel_stride, target + pixel_offset(&out, top + i, left) + c,
                              out.pixel_stride);
            }
        }
    }
}

struct transforms {
    void (*panel)(const float *raw, dim channels, float *weights);
    void (*inputs)(const struct step *, const struct worker *, const struct tile_block *);
    void (*outputs)(const struct step *, const struct worker *, const struct tile_block *, dim filter);
};

#define DEFINE_TRANSFORMS(variant) \
    SEPARATE void panel_##variant(const float *raw, dim channels, float *weights) \
    { \
        transform_panel(variant, raw, channels, weights); \
    } \
    SEPARATE void inputs_##variant(const struct step *step, const struct worker *worker, \
                                   const struct tile_block *block) \
    { \
        transform_inputs(variant, step, worker, block); \
    } \
    SEPARATE void outputs_##variant(const struct step *step, const struct worker *worker, \
                                    const struct tile_block *block, dim filter) \
    { \
        transform_outputs(variant, step, worker, block, filter); \
    }
DEFINE_TRANSFORMS(F4)
DEFINE_TRANSFORMS(F5)
DEFINE_TRANSFORMS(F6)
DEFINE_TRANSFORMS(F4_STRIDE_2)

static const struct transforms transforms_of[] = {
    [F4] = {panel_F4, inputs_F4, outputs_F4},
    [F5] = {panel_F5, inputs_F5, outputs_F5},
    [F6] = {panel_F6, inputs_F6, outputs_F6},
    [F4_STRIDE_2] = {panel_F4_STRIDE_2, inputs_F4_STRIDE_2, outputs_F4_STRIDE_2},
};

/* Every position's product over `depth` channels from `channel` on, while `upcoming` floats from
 * `next_weights` are fetched. */
static void multiply_positions(const struct step *step, const struct worker *worker,
                               const struct tile_block *block, dim channel, dim depth, const float *weights,
                               const float *next_weights, dim upcoming)
{
    const dim points = points_of((enum variant)step->variant), distinct = weights_of((enum variant)step->variant);
    const dim steps = ceil_div(depth, STEPS_PER_PREFETCH) * ceil_div(block->count, WINOGRAD_ROWS);
    const dim weights_stride = position_stride(depth * PANEL);
    struct position p = {
        .inputs = scratch_at(worker, 0) + channel * block->count,
        .products = scratch_at(worker, step->scratch.inputs),
        .tiles = block->count,
        .depth = depth,
        .accumulates = channel > 0,
        .next_inputs.step = ceil_div(4 * depth * block->count, steps),
        .next_weights = {(uintptr_t)next_weights, ceil_div(4 * upcoming, steps * points * points)},
    };
    for (dim i = 0; i < points; i++)
        for (dim j = 0; j < points; j++) {
            p.weights = weights + (least(i, distinct - 1) * distinct + least(j, distinct - 1)) * weights_stride;
            p.next_inputs.address = (uintptr_t)(p.inputs + block->inputs_stride);
            multiply_position(&p);
            p.inputs += block->inputs_stride;
            p.products += block->products_stride;
        }
}

static dim transformed_panel_size(const struct step *step, dim channels)
{
    const dim distinct = weights_of((enum variant)step->variant);
    return distinct * distinct * position_stride(channels * PANEL);
}

static void convolve_winograd(const struct step *step, dim task, struct worker *worker)
{
    const struct transforms *transform = &transforms_of[step->variant];
    const dim channels = step->source.channels, outputs = outputs_of((enum variant)step->variant);
    const dim panels = ceil_div(step->target.channels, PANEL), index = task / panels, panel = task % panels;
    const dim across = ceil_div(step->target.width << step->pooled, outputs);
    const dim tiles = across * ceil_div(step->target.height << step->pooled, outputs), blocks = step->tasks / panels;
    const dim first = tiles * index / blocks, count = tiles * (index + 1) / blocks - first;
    const struct tile_block block = {.first = first, .count = count, .across = across,
                                     .inputs_stride = step->pitches.inputs / (dim)sizeof(float),
                                     .products_stride = step->pitches.products / (dim)sizeof(float)};

    if (worker->held_block != index) {
        transform->inputs(step, worker, &block);
        worker->held_block = index;
        lap(worker, WINOGRAD_INPUT);
    }
    if (step->depth) {
        float *weights = scratch_at(worker, step->scratch.inputs + step->scratch.products);
        for (dim channel = 0; channel < channels; channel += step->depth) {
            const dim depth = least(step->depth, channels - channel);
            const float *raw = origin(worker, &step->weights) + (panel * channels + channel) * 9 * PANEL;
            transform->panel(raw, depth, weights);
            lap(worker, WINOGRAD_WEIGHTS);
            multiply_positions(step, worker, &block, channel, depth, weights, raw + depth * 9 * PANEL,
                               depth * 9 * PANEL);
            lap(worker, GEMM);
        }
    } else {
        const dim size = transformed_panel_size(step, channels);
        const float *weights = origin(worker, &step->weights) + panel * size;
        multiply_positions(step, worker, &block, 0, channels, weights,
                           weights + position_stride(channels * PANEL), size);
        lap(worker, GEMM);
    }
    transform->outputs(step, worker, &block, panel * PANEL);
    lap(worker, WINOGRAD_OUTPUT);
}

/* Transform all of a layer's weights ahead of time. A task is one panel of `depth` channels. */
static void transform_weights(const struct step *step, dim task, struct worker *worker)
{
    const float *weights = origin(worker, &step->weights) + task * step->depth * 9 * PANEL;
    float *target = origin(worker, &step->target) + task * transformed_panel_size(step, step->depth);
    transforms_of[step->variant].panel(weights, step->depth, target);
    lap(worker, WINOGRAD_WEIGHTS);
}
