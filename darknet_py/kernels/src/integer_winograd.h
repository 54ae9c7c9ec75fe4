/* This is Winograd's F(4) on 16-bit integers, at stride 1 or 2. It gives exactly the sums of a direct convolution.
 *
 * A tile is 4x4 outputs, and a task is one block of tiles and one panel of filters. A position is a pair of points,
 * one for each axis. There is one matrix product for each position.
 *
 *     raw weights   [panel][channel / 2][TAPS][PANEL][2] bytes, with channels padded to a multiple of DEPTH_BYTES / 2
 *     inputs        [chunk][input][input][tile][channel]                     in scratch, kept for the next panel
 *     products      [position][tile][PANEL], then totals [tile][16][PANEL]   in scratch
 *     weights       [weight][weight][channel / 2][PANEL][2]                  in scratch, for one chunk
 *
 * SHORT TILES
 *
 * At stride 1, a tile on the bottom or right edge is short if it has only one or two outputs along that axis. Two
 * outputs need only four inputs, a b c d. The tile reads b and c twice:
 *
 *                a full tile                      a short tile
 *                d0 d1 d2 d3 d4 d5                d0 d1 d2 d3 d4 d5
 *     inputs     a  b  c  d  e  f                 a  b  c  b  c  d
 *     y0         a  b  c                          a  b  c              the first output
 *     y1            b  c  d                          b  c  b           not used
 *     y2               c  d  e                          c  b  c        not used
 *     y3                  d  e  f                          b  c  d     the second output
 *
 * At the points 2 and -2 the transformed input is (d4 - d2) +- 2 * (d3 - d1), which is now zero, so those products
 * are skipped. The point at infinity contributes only to y3, so a tile with one output skips that too. A short tile
 * therefore costs 4 or 3 points instead of 6. store_tile moves y3 to the place of y1.
 *
 * THE ORDER OF TILES
 *
 * A position's product may thus leave out the last column of tiles, the last row, or both. The tiles are numbered so
 * that those which remain are always consecutive: first down the last column without its corner, then row by row.
 *
 *      2   3   4 |  0         without the last column:   tiles 2 to 10
 *      5   6   7 |  1         without the last row:      tiles 0 to 7
 *     -----------+---         without both:              tiles 2 to 7
 *      8   9  10 | 11 */
#pragma once

#include "integer_transforms.h"
#include "low_precision_epilogue.h"

enum { SHORTS = 2 * LANES }; /* A vector holds this many 16-bit values. */
enum { TAPS = 3 * 3 };
enum { SHORT_TILE_OUTPUTS = 2 }; /* A short tile has at most this many outputs along its axis. */

/* These are indices of points, in the order of integer_transforms.h. */
enum { POINT_TWO = 3, POINT_INFINITY = 5, POINT_INFINITY_AT_STRIDE_2 = 4 };

struct tile_block {
    dim first, count;
    dim height, width;                /* This is the size of the whole output, before pooling. */
    dim tile_bytes;                   /* One tile's inputs at one position of one chunk take this many bytes. */
    dim inputs_pitch, products_pitch; /* The pitches count bytes from one position to the next. */
};

struct corner {
    dim top, left;
};

/* This counts the outputs from a tile's corner to the bottom and right edges. */
struct extent {
    dim rows, columns;
};

/* Return the place of a tile's first output. The arithmetic is in 32 bits, because that division is faster. */
INLINE struct corner tile_corner(const struct tile_block *block, dim tile)
{
    const uint32_t last_row = (uint32_t)(block->height - 1) / OUTPUTS;
    const uint32_t last_column = (uint32_t)(block->width - 1) / OUTPUTS;
    const uint32_t number = (uint32_t)(block->first + tile);
    if (number < last_row)
        return (struct corner){.top = number * OUTPUTS, .left = last_column * OUTPUTS};
    if (number >= last_row * (last_column + 1))
        return (struct corner){.top = last_row * OUTPUTS, .left = (number - last_row * (last_column + 1)) * OUTPUTS};
    return (struct corner){
        .top = (number - last_row) / last_column * OUTPUTS,
        .left = (number - last_row) % last_column * OUTPUTS,
    };
}

/* Return which input a tile reads as d[i], given the `outputs` that are left before the edge. */
INLINE int input_index(int stride, int i, dim outputs)
{
    return stride == 1 && outputs <= SHORT_TILE_OUTPUTS && i >= 3 ? i - 2 : i;
}

/* Return whether the last tile along an axis of `length` outputs can skip a point. The point at infinity contributes
 * only to a tile's fourth output. */
INLINE bool edge_tile_skips(int stride, dim point, dim length)
{
    const dim outputs = (length - 1) % OUTPUTS + 1;
    if (stride == 2)
        return point == POINT_INFINITY_AT_STRIDE_2 && outputs < OUTPUTS;
    return outputs <= SHORT_TILE_OUTPUTS && point >= POINT_TWO && (point < POINT_INFINITY || outputs == 1);
}

INLINE void store_shorts(char *to, short_vec x) { memcpy(to, &x, sizeof x); }

/* Transform one panel's weights for `pairs` pairs of channels. The pitch counts bytes between positions. */
INLINE void transform_weights(int stride, const int8_t *raw, dim pairs, char *weights, dim pitch)
{
    const dim tap = 2 * PANEL; /* A tap takes this many bytes for one pair of channels. */
    for (dim pair = 0; pair < pairs; pair++)
        for (dim half = 0; half < 2; half++) {
            const int8_t *g = raw + pair * TAPS * tap + half * SHORTS;
            short_vec columns[3][WEIGHTS], u[WEIGHTS];
            UNROLLED for (int j = 0; j < 3; j++)
                weight_transform(stride, load_bytes_as_shorts(g + j * tap, true),
                                 load_bytes_as_shorts(g + (3 + j) * tap, true),
                                 load_bytes_as_shorts(g + (6 + j) * tap, true), columns[j]);
            char *to = weights + (2 * pair + half) * (dim)sizeof(short_vec);
            UNROLLED for (int i = 0; i < WEIGHTS; i++) {
                weight_transform(stride, columns[0][i], columns[1][i], columns[2][i], u);
                UNROLLED for (int j = 0; j < WEIGHTS; j++, to += pitch)
                    store_shorts(to, u[j]);
            }
        }
}

/* Transform one vector of a tile's input channels. `remaining` is NULL if the tile is not short and reads no
 * padding. */
INLINE void transform_tile(int stride, const struct view *in, const int8_t *source, dim top, dim left,
                           const struct extent *remaining, short_vec padding_value, char *inputs, dim pitch)
{
    const int count = inputs_of(stride);
    short_vec first_pass[MAX_INPUTS][MAX_INPUTS], d[MAX_INPUTS], v[MAX_INPUTS];
    for (int i = 0; i < count; i++) {
        UNROLLED for (int j = 0; j < count; j++) {
            const dim y = top + (remaining ? input_index(stride, i, remaining->rows) : i);
            const dim x = left + (remaining ? input_index(stride, j, remaining->columns) : j);
            const bool inside = !remaining || (in_range(y, in->height) && in_range(x, in->width));
            d[j] = inside ? load_bytes_as_shorts(source + pixel_offset(in, y, x), false) - SIGNED : padding_value;
        }
        input_transform(stride, d, v);
        UNROLLED for (int j = 0; j < count; j++)
            first_pass[j][i] = v[j];
    }
    UNROLLED for (int j = 0; j < count; j++) {
        input_transform(stride, first_pass[j], v);
        UNROLLED for (int i = 0; i < count; i++)
            store_shorts(inputs + (i * count + j) * pitch, v[i]);
    }
}

INLINE void transform_inputs(int stride, const struct step *step, const struct worker *worker,
                             const struct tile_block *block)
{
    const struct view in = step->source;
    const int8_t *source = view_data(worker, &in);
    const short_vec padding_value = (short_vec){0} + (int16_t)(step->source.quantization.zero_point - SIGNED);
    const dim pitch = block->inputs_pitch;
    const dim count = inputs_of(stride);
    for (dim tile = 0; tile < block->count; tile++) {
        const struct corner at = tile_corner(block, tile);
        const struct extent remaining = {.rows = block->height - at.top, .columns = block->width - at.left};
        const dim top = at.top * stride - step->rows.before;
        const dim left = at.left * stride - step->columns.before;
        const bool inside = top >= 0 && left >= 0 && top + count <= in.height && left + count <= in.width &&
                            min_dim(remaining.rows, remaining.columns) > SHORT_TILE_OUTPUTS;
        for (dim c = 0; c < in.channels; c += SHORTS) {
            char *inputs = (char *)worker->scratch + c / CHUNK * count * count * pitch + tile * block->tile_bytes;
            if (inside)
                transform_tile(stride, &in, source + c, top, left, NULL, padding_value, inputs + c % CHUNK * 2, pitch);
            else
                transform_tile(stride, &in, source + c, top, left, &remaining, padding_value, inputs + c % CHUNK * 2,
                               pitch);
        }
    }
}

/* Compute one position's products for a block. The tiles that skip this position get zeros. */
NOINLINE void multiply_position(struct tile_product *product, const struct tile_block *block, bool skip_last_row,
                                bool skip_last_column, sum_row *products)
{
    const dim down = ceil_div(block->height, OUTPUTS);
    const dim across = ceil_div(block->width, OUTPUTS);
    const dim first = min_dim(max_dim((skip_last_column ? down - 1 : 0) - block->first, 0), block->count);
    /* Skipping the last row drops the final `across` tiles. Skipping only the last column drops one, the corner. */
    const dim needed = down * across - (skip_last_row ? across : skip_last_column);
    const dim end = max_dim(min_dim(needed - block->first, block->count), first);
    for (dim tile = 0; tile < first; tile++)
        products[tile][0] = products[tile][1] = (uint_vec){0};
    for (dim tile = end; tile < block->count; tile++)
        products[tile][0] = products[tile][1] = (uint_vec){0};

    /* The tiles are divided evenly among the register tiles, because a register tile with few rows is slow. */
    product->inputs += first * product->stride;
    products += first;
    for (dim tiles = end - first, parts = ceil_div(tiles, TILE_ROWS); parts > 0; parts--) {
        const dim rows = (uint32_t)tiles / (uint32_t)parts;
        switch (rows) {
#define ROWS(count) \
    case count: \
        if (count <= TILE_ROWS) \
            multiply_rows(product, count, true, products); \
        break;
            ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6) ROWS(7) ROWS(8)
#undef ROWS
        }
        product->inputs += rows * product->stride;
        products += rows;
        tiles -= rows;
    }
}

INLINE void multiply_positions(int stride, struct tile_product *product, const struct tile_block *block,
                               dim weights_pitch, char *products)
{
    const int points = points_of(stride);
    const int count = inputs_of(stride);
    const char *inputs = product->inputs;
    for (int down = 0; down < points; down++)
        for (int across = 0; across < points; across++, products += block->products_pitch) {
            /* At stride 2, an even and an odd input share a point on each axis, so up to four runs are summed. */
            struct run runs[4];
            struct run *end = runs;
            for (int i = down; i < count; i += points)
                for (int j = across; j < count; j += points)
                    *end++ = (struct run){
                        .inputs = (i * count + j) * block->inputs_pitch,
                        .weights = (min_dim(i, WEIGHTS - 1) * WEIGHTS + min_dim(j, WEIGHTS - 1)) * weights_pitch,
                    };
            product->inputs = inputs;
            product->runs = runs;
            product->runs_end = end;
            multiply_position(product, block, edge_tile_skips(stride, down, block->height),
                              edge_tile_skips(stride, across, block->width), (sum_row *)products);
        }
}

/* Transform one tile's products for a chunk of channels, and add the results to the totals of the earlier chunks. */
INLINE void transform_outputs(int stride, const char *products, dim pitch, bool accumulates, sum_row *totals)
{
    const int points = points_of(stride);
    for (int v = 0; v < PANEL_VECTORS; v++) {
        uint_vec first_pass[OUTPUTS][MAX_POINTS], m[MAX_POINTS], y[OUTPUTS];
        UNROLLED for (int j = 0; j < points; j++) {
            UNROLLED for (int i = 0; i < points; i++)
                m[i] = ((const uint_vec *)(products + (i * points + j) * pitch))[v];
            output_transform(stride, m, y);
            UNROLLED for (int i = 0; i < OUTPUTS; i++)
                first_pass[i][j] = y[i];
        }
        UNROLLED for (int i = 0; i < OUTPUTS; i++) {
            output_transform(stride, first_pass[i], y);
            UNROLLED for (int j = 0; j < OUTPUTS; j++) {
                const uint_vec sums = divide_exactly(stride, y[j]);
                totals[i * OUTPUTS + j][v] = accumulates ? totals[i * OUTPUTS + j][v] + sums : sums;
            }
        }
    }
}

/* Max-pool two rows of a tile and store them. The sums become real numbers first, because a scale may be negative. */
NOINLINE void store_pooled_sums(const struct panel_output *output, const sum_row *sums, dim pixels, dim y, dim x)
{
    vec values[OUTPUTS];
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
        vec rows[2 * OUTPUTS], pooled[OUTPUTS / 2];
        UNROLLED for (int i = 0; i < 2 * OUTPUTS; i++)
            rows[i] = sums_to_floats(output, sums[i][v], v);
        max_pool_2x2(pooled, rows, rows + OUTPUTS, OUTPUTS / 2);
        UNROLLED for (int i = 0; i < OUTPUTS / 2; i++)
            values[2 * i + v] = pooled[i];
    }
    store_output_row(output, values, OUTPUTS / 2, pixels, output->channels, y, x);
}

INLINE void store_tile(int stride, const struct step *step, const struct panel_output *output,
                       const struct tile_block *block, dim tile, sum_row *sums)
{
    const struct corner at = tile_corner(block, tile);
    const dim rows = min_dim(OUTPUTS, block->height - at.top);
    const dim columns = min_dim(OUTPUTS, block->width - at.left);
    /* A short tile has its second output in the fourth place. */
    for (dim i = 0; stride == 1 && columns == SHORT_TILE_OUTPUTS && i < OUTPUTS; i++)
        memcpy(sums + i * OUTPUTS + 1, sums + i * OUTPUTS + 3, sizeof *sums);
    if (stride == 1 && rows == SHORT_TILE_OUTPUTS)
        memcpy(sums + OUTPUTS, sums + 3 * OUTPUTS, OUTPUTS * sizeof *sums);
    for (dim i = 0; !step->pooled && i < rows; i++)
        store_sums(output, sums + i * OUTPUTS, columns, at.top + i, at.left);
    for (dim i = 0; step->pooled && i < rows; i += 2)
        store_pooled_sums(output, sums + i * OUTPUTS, columns / 2, (at.top + i) / 2, at.left / 2);
}

INLINE void convolve_block(int stride, const struct step *step, dim task, struct worker *worker)
{
    const dim channels = ceil_div(step->source.channels, DEPTH_BYTES / 2) * (DEPTH_BYTES / 2);
    const dim panels = ceil_div(step->target.channels, PANEL);
    const dim block_index = task / panels;
    const dim panel = task % panels;
    const dim height = UNPOOLED_HEIGHT(step);
    const dim width = UNPOOLED_WIDTH(step);
    const dim tiles = ceil_div(height, OUTPUTS) * ceil_div(width, OUTPUTS);
    const dim blocks = step->tasks / panels;
    const dim first = tiles * block_index / blocks;
    const dim count = tiles * (block_index + 1) / blocks - first;
    const dim tile_bytes = 2 * min_dim(ceil_div(channels, SHORTS) * SHORTS, CHUNK);
    const dim input_positions = inputs_of(stride) * inputs_of(stride);
    const dim positions = points_of(stride) * points_of(stride);
    const struct tile_block block = {
        .first = first,
        .count = count,
        .height = height,
        .width = width,
        .tile_bytes = tile_bytes,
        .inputs_pitch = step->pitches.inputs,
        .products_pitch = step->pitches.products,
    };
    if (worker->cached_block != block_index) {
        transform_inputs(stride, step, worker, &block);
        worker->cached_block = block_index;
        end_stage(worker, WINOGRAD_INPUT);
    }

    char *products = (char *)worker->scratch + step->scratch.inputs;
    char *weights = products + step->scratch.products;
    sum_row *totals = (sum_row *)(products + positions * block.products_pitch);
    const struct panel_output output = panel_output_of(step, worker, panel);
    for (dim channel = 0; channel < channels; channel += CHUNK) {
        const dim depth = min_dim(CHUNK, channels - channel);
        const dim weights_pitch = step->pitches.weights;
        const int8_t *raw =
            (const int8_t *)view_data(worker, &step->weights) + (panel * channels + channel) * TAPS * PANEL;
        transform_weights(stride, raw, depth / 2, weights, weights_pitch);
        end_stage(worker, WINOGRAD_WEIGHTS);

        /* The products prefetch the next chunk's raw weights, at a rate of TAPS bytes for every `input_positions`
         * weights that they use. */
        struct tile_product product = {
            .inputs = (char *)worker->scratch + channel / CHUNK * input_positions * block.inputs_pitch,
            .weights = weights,
            .stride = tile_bytes,
            .run_bytes = 2 * depth,
            .prefetch_address = (uintptr_t)(raw + depth * TAPS * PANEL),
            .prefetch_step = ceil_div(DEPTH_BYTES / 2 * PANEL * TAPS, input_positions * ceil_div(count, TILE_ROWS)),
        };
        multiply_positions(stride, &product, &block, weights_pitch, products);
        end_stage(worker, GEMM);

        for (dim tile = 0; tile < count; tile++) {
            /* With only one chunk, each tile is stored at once, so all the tiles can use the same totals. */
            sum_row *sums = totals + (channels > CHUNK ? tile * OUTPUTS * OUTPUTS : 0);
            transform_outputs(stride, products + tile * (dim)sizeof(sum_row), block.products_pitch, channel > 0, sums);
            if (channel + depth == channels)
                store_tile(stride, step, &output, &block, tile, sums);
        }
        end_stage(worker, WINOGRAD_OUTPUT);
    }
}

static void convolve_integer_winograd(const struct step *step, dim task, struct worker *worker)
{
    if (step->rows.stride == 1)
        convolve_block(1, step, task, worker);
    else
        convolve_block(2, step, task, worker);
}
