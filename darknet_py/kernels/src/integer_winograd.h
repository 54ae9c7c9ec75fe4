/* Winograd's F(4) on 16-bit integers, at stride 1 or 2, with the very sums that a direct convolution gives.
 * A task is one block of tiles and one panel of filters. A position is a pair of points, down and across.
 *
 * At stride 1, a tile at the edge that has only one or two outputs along an axis is short. It reads its
 * inputs a b c d as a b c b c d, which gives those outputs first and last, and makes two points zero. So
 * that the tiles which need any one position are consecutive, they are numbered down the last column
 * but for its corner, and then row by row.
 *
 *     raw weights   [panel][channel / 2][9][PANEL][2] bytes, padded to whole turns of the inner loop
 *     inputs        [chunk][input][input][tile][channel]                  in scratch, kept for the next panel
 *     products      [position][tile][PANEL], then totals [tile][16][PANEL]           in scratch
 *     weights       [weight][weight][channel / 2][PANEL][2]               in scratch, for one chunk */
#pragma once

#include "integer_transforms.h"
#include "narrow_epilogue.h"

enum { SHORTS = 2 * LANES };

struct tile_block {
    dim first, count;
    dim height, width; /* of the whole map, before pooling */
    dim tile_bytes;    /* of one tile's inputs at one position of one chunk */
    dim inputs_pitch, products_pitch; /* bytes from one position to the next */
};

struct corner {
    dim top, left;
};

INLINE struct corner corner_of(const struct tile_block *block, dim tile)
{
    const uint32_t last_row = (uint32_t)(block->height - 1) / OUTPUTS, last = (uint32_t)(block->width - 1) / OUTPUTS;
    const uint32_t number = (uint32_t)(block->first + tile);
    if (number < last_row)
        return (struct corner){number * OUTPUTS, last * OUTPUTS};
    if (number >= last_row * (last + 1))
        return (struct corner){last_row * OUTPUTS, (number - last_row * (last + 1)) * OUTPUTS};
    return (struct corner){(number - last_row) / last * OUTPUTS, (number - last_row) % last * OUTPUTS};
}

/* Where a tile with so many `outputs` left before the edge takes an input from. */
INLINE int input_for(int stride, int i, dim outputs) { return stride == 1 && outputs <= 2 && i >= 3 ? i - 2 : i; }

/* Whether the last tile along an axis can do without a point. Infinity serves only a tile's last output. */
INLINE bool skips(int stride, dim point, dim length)
{
    const dim outputs = (length - 1) % OUTPUTS + 1;
    if (stride == 2)
        return point == 4 && outputs < OUTPUTS;
    return outputs <= 2 && point >= 3 && (point < 5 || outputs == 1);
}

INLINE void store_shorts(char *to, short_vec x) { memcpy(to, &x, sizeof x); }

INLINE void transform_weights(int stride, const int8_t *raw, dim pairs, char *weights, dim pitch)
{
    const dim tap = 2 * PANEL; /* bytes */
    for (dim pair = 0; pair < pairs; pair++)
        for (dim half = 0; half < 2; half++) {
            const int8_t *g = raw + pair * 9 * tap + half * SHORTS;
            short_vec columns[3][WEIGHTS], u[WEIGHTS];
            UNROLLED (int j = 0; j < 3; j++)
                weight_transform(stride, load_shorts(g + j * tap, true), load_shorts(g + (3 + j) * tap, true),
                                 load_shorts(g + (6 + j) * tap, true), columns[j]);
            char *to = weights + (2 * pair + half) * (dim)sizeof(short_vec);
            UNROLLED (int i = 0; i < WEIGHTS; i++) {
                weight_transform(stride, columns[0][i], columns[1][i], columns[2][i], u);
                UNROLLED (int j = 0; j < WEIGHTS; j++, to += pitch) store_shorts(to, u[j]);
            }
        }
}

/* `room` is how many outputs there are from the tile's corner to the edges, or NULL if it lies well inside. */
INLINE void transform_tile(int stride, const struct view *in, const int8_t *source, dim top, dim left,
                           const struct corner *room, short_vec zero, char *inputs, dim pitch)
{
    const int count = inputs_of(stride);
    short_vec halfway[MAX_INPUTS][MAX_INPUTS], d[MAX_INPUTS], v[MAX_INPUTS];
    for (int i = 0; i < count; i++) {
        UNROLLED (int j = 0; j < count; j++) {
            const dim y = top + (room ? input_for(stride, i, room->top) : i);
            const dim x = left + (room ? input_for(stride, j, room->left) : j);
            const bool inside = !room || (within(y, in->height) && within(x, in->width));
            d[j] = inside ? load_shorts(source + pixel_offset(in, y, x), false) - SIGNED : zero;
        }
        input_transform(stride, d, v);
        UNROLLED (int j = 0; j < count; j++) halfway[j][i] = v[j];
    }
    UNROLLED (int j = 0; j < count; j++) {
        input_transform(stride, halfway[j], v);
        UNROLLED (int i = 0; i < count; i++) store_shorts(inputs + (i * count + j) * pitch, v[i]);
    }
}

INLINE void transform_inputs(int stride, const struct step *step, const struct worker *worker,
                             const struct tile_block *block)
{
    const struct view in = step->source;
    const int8_t *source = start_of(worker, &in);
    const short_vec zero = (short_vec){0} + (int16_t)(step->source.quantization.zero_point - SIGNED);
    const dim pitch = block->inputs_pitch, count = inputs_of(stride);
    for (dim tile = 0; tile < block->count; tile++) {
        const struct corner at = corner_of(block, tile), room = {block->height - at.top, block->width - at.left};
        const dim top = at.top * stride - step->rows.before, left = at.left * stride - step->columns.before;
        const bool inside = top >= 0 && left >= 0 && top + count <= in.height && left + count <= in.width &&
                            least(room.top, room.left) > 2;
        for (dim c = 0; c < in.channels; c += SHORTS) {
            char *inputs = (char *)worker->scratch + c / CHUNK * count * count * pitch + tile * block->tile_bytes;
            if (inside)
                transform_tile(stride, &in, source + c, top, left, NULL, zero, inputs + c % CHUNK * 2, pitch);
            else
                transform_tile(stride, &in, source + c, top, left, &room, zero, inputs + c % CHUNK * 2, pitch);
        }
    }
}

SEPARATE void multiply_position(struct tile_product *p, const struct tile_block *block, bool no_last_row,
                                bool no_last_column, sum_row *products)
{
    const dim down = ceil_div(block->height, OUTPUTS), across = ceil_div(block->width, OUTPUTS);
    const dim first = least(most((no_last_column ? down - 1 : 0) - block->first, 0), block->count);
    const dim needed = down * across - (no_last_row ? across : no_last_column);
    const dim end = most(least(needed - block->first, block->count), first);
    for (dim tile = 0; tile < first; tile++)
        products[tile][0] = products[tile][1] = (bits_vec){0};
    for (dim tile = end; tile < block->count; tile++)
        products[tile][0] = products[tile][1] = (bits_vec){0};

    /* The tiles are split evenly, since a register tile of few rows is slow. */
    p->inputs += first * p->stride, products += first;
    for (dim tiles = end - first, parts = ceil_div(tiles, TILE_ROWS); parts > 0; parts--) {
        const dim rows = (uint32_t)tiles / (uint32_t)parts;
        switch (rows) {
#define ROWS(count) \
    case count: \
        if (count <= TILE_ROWS) \
            multiply_rows(p, count, true, products); \
        break;
            ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6) ROWS(7) ROWS(8)
#undef ROWS
        }
        p->inputs += rows * p->stride, products += rows, tiles -= rows;
    }
}

INLINE void multiply_positions(int stride, struct tile_product *p, const struct tile_block *block, dim weights_pitch,
                               char *products)
{
    const int points = points_of(stride), count = inputs_of(stride);
    const char *inputs = p->inputs;
    for (int down = 0; down < points; down++)
        for (int across = 0; across < points; across++, products += block->products_pitch) {
            struct run runs[4], *end = runs;
            for (int i = down; i < count; i += points)
                for (int j = across; j < count; j += points)
                    *end++ = (struct run){(i * count + j) * block->inputs_pitch,
                                          (least(i, WEIGHTS - 1) * WEIGHTS + least(j, WEIGHTS - 1)) * weights_pitch};
            p->inputs = inputs, p->runs = runs, p->runs_end = end;
            multiply_position(p, block, skips(stride, down, block->height), skips(stride, across, block->width),
                              (sum_row *)products);
        }
}

/* One tile's products for a chunk, into its totals over the chunks so far. */
INLINE void transform_outputs(int stride, const char *products, dim pitch, bool accumulates, sum_row *totals)
{
    const int points = points_of(stride);
    for (int v = 0; v < 2; v++) {
        bits_vec halfway[OUTPUTS][MAX_POINTS], m[MAX_POINTS], y[OUTPUTS];
        UNROLLED (int j = 0; j < points; j++) {
            UNROLLED (int i = 0; i < points; i++) m[i] = ((const bits_vec *)(products + (i * points + j) * pitch))[v];
            output_transform(stride, m, y);
            UNROLLED (int i = 0; i < OUTPUTS; i++) halfway[i][j] = y[i];
        }
        UNROLLED (int i = 0; i < OUTPUTS; i++) {
            output_transform(stride, halfway[i], y);
            UNROLLED (int j = 0; j < OUTPUTS; j++) {
                const bits_vec sums = divided_exactly(stride, y[j]);
                totals[i * OUTPUTS + j][v] = accumulates ? totals[i * OUTPUTS + j][v] + sums : sums;
            }
        }
    }
}

/* Two rows of a tile. The maxima are those of real numbers, since a scale may be negative. */
SEPARATE void finish_pooled(const struct finish *f, const sum_row *sums, dim pixels, dim y, dim x)
{
    vec values[OUTPUTS];
    UNROLLED (int v = 0; v < 2; v++) {
        vec rows[2 * OUTPUTS], pooled[OUTPUTS / 2];
        UNROLLED (int i = 0; i < 2 * OUTPUTS; i++) rows[i] = real_sums(f, sums[i][v], v);
        pool_pairs(pooled, rows, rows + OUTPUTS, OUTPUTS / 2);
        UNROLLED (int i = 0; i < OUTPUTS / 2; i++) values[2 * i + v] = pooled[i];
    }
    finish_row(f, values, OUTPUTS / 2, pixels, f->channels, y, x);
}

INLINE void finish_tile(int stride, const struct step *step, const struct finish *f, const struct tile_block *block,
                        dim tile, sum_row *sums)
{
    const struct corner at = corner_of(block, tile);
    const dim rows = least(OUTPUTS, block->height - at.top), columns = least(OUTPUTS, block->width - at.left);
    for (dim i = 0; stride == 1 && columns == 2 && i < OUTPUTS; i++)
        memcpy(sums + i * OUTPUTS + 1, sums + i * OUTPUTS + 3, sizeof *sums);
    if (stride == 1 && rows == 2)
        memcpy(sums + OUTPUTS, sums + 3 * OUTPUTS, OUTPUTS * sizeof *sums);
    for (dim i = 0; !step->pooled && i < rows; i++)
        finish_sums(f, sums + i * OUTPUTS, columns, at.top + i, at.left);
    for (dim i = 0; step->pooled && i < rows; i += 2)
        finish_pooled(f, sums + i * OUTPUTS, columns / 2, (at.top + i) / 2, at.left / 2);
}

INLINE void convolve_block(int stride, const struct step *step, dim task, struct worker *worker)
{
    const dim channels = ceil_div(step->source.channels, DEPTH_BYTES / 2) * (DEPTH_BYTES / 2);
    const dim panels = ceil_div(step->target.channels, PANEL), index = task / panels, panel = task % panels;
    const dim height = step->target.height << step->pooled, width = step->target.width << step->pooled;
    const dim tiles = ceil_div(height, OUTPUTS) * ceil_div(width, OUTPUTS), blocks = step->tasks / panels;
    const dim first = tiles * index / blocks, count = tiles * (index + 1) / blocks - first;
    const dim tile_bytes = 2 * least(ceil_div(channels, SHORTS) * SHORTS, CHUNK);
    const dim input_positions = inputs_of(stride) * inputs_of(stride);
    const dim positions = points_of(stride) * points_of(stride);
    const struct tile_block block = {.first = first, .count = count, .height = height, .width = width,
                                     .tile_bytes = tile_bytes, .inputs_pitch = step->pitches.inputs,
                                     .products_pitch = step->pitches.products};
    if (worker->held_block != index) {
        transform_inputs(stride, step, worker, &block);
        worker->held_block = index;
        lap(worker, WINOGRAD_INPUT);
    }

    char *products = (char *)worker->scratch + step->scratch.inputs, *weights = products + step->scratch.products;
    sum_row *totals = (sum_row *)(products + positions * block.products_pitch);
    const struct finish finish = finish_of(step, worker, panel);
    for (dim channel = 0; channel < channels; channel += CHUNK) {
        const dim depth = least(CHUNK, channels - channel), weights_pitch = step->pitches.weights;
        const int8_t *raw = (const int8_t *)start_of(worker, &step->weights) + (panel * channels + channel) * 9 * PANEL;
        transform_weights(stride, raw, depth / 2, weights, weights_pitch);
        lap(worker, WINOGRAD_WEIGHTS);

        /* Meanwhile the next chunk's raw weights are fetched: 9 bytes for every `input_positions` weights used. */
        struct tile_product product = {
            .inputs = (char *)worker->scratch + channel / CHUNK * input_positions * block.inputs_pitch,
            .weights = weights,
            .stride = tile_bytes,
            .run_bytes = 2 * depth,
            .ahead = (uintptr_t)(raw + depth * 9 * PANEL),
            .ahead_step = ceil_div(DEPTH_BYTES / 2 * PANEL * 9, input_positions * ceil_div(count, TILE_ROWS)),
        };
        multiply_positions(stride, &product, &block, weights_pitch, products);
        lap(worker, GEMM);

        for (dim tile = 0; tile < count; tile++) {
            sum_row *sums = totals + (channels > CHUNK ? tile * OUTPUTS * OUTPUTS : 0);
            transform_outputs(stride, products + tile * (dim)sizeof(sum_row), block.products_pitch, channel > 0, sums);
            if (channel + depth == channels)
                finish_tile(stride, step, &finish, &block, tile, sums);
        }
        lap(worker, WINOGRAD_OUTPUT);
    }
}

static void convolve_integer_winograd(const struct step *step, dim task, struct worker *worker)
{
    if (step->rows.stride == 1)
        convolve_block(1, step, task, worker);
    else
        convolve_block(2, step, task, worker);
}
