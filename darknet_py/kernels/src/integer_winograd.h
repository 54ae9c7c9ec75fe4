/* Winograd's F(4) on 16-bit integers, with the very sums that a direct convolution gives.
 *
 * The points are those of winograd_transforms.h. Leaving every fraction to the output transform keeps
 * inputs within 100 * 128 and weights within 49 * 128, and makes each output 576 = 9 * 64 times too
 * large. That wraps round, but 9 has an inverse modulo 2^32, so 26 bits survive: enough for CHUNK
 * channels of any weights. A task is one block of tiles and one panel of filters.
 *
 * A tile at the edge that has only one or two outputs along an axis is short. It reads its inputs
 * a b c d as a b c b c d, which gives those outputs first and last, and makes two points zero. So
 * that the tiles which need any one position are consecutive, they are numbered down the last column
 * but for its corner, and then row by row.
 *
 *     raw weights   [panel][channel / 2][9][PANEL][2] bytes, padded to whole turns of the inner loop
 *     inputs        [chunk][position][tile][channel]                in scratch, kept for the next panel
 *     products      [position][tile][PANEL], then totals [tile][16][PANEL]           in scratch
 *     weights       [position][channel / 2][PANEL][2]               in scratch, for one chunk */
#pragma once

#include "narrow_epilogue.h"

enum { CHUNK = 128, POINTS = 6, POSITIONS = POINTS * POINTS, OUTPUTS = 4, SHORTS = 2 * LANES };

struct tile_block {
    dim first, count;
    dim height, width; /* of the whole map, before pooling */
    dim tile_bytes;    /* of one tile's inputs at one position of one chunk */
    dim inputs_stride, products_stride;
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
INLINE int input_for(int point, dim outputs) { return outputs <= 2 && point >= 3 ? point - 2 : point; }

/* Whether the last tile along an axis can do without a point. A lone output has no use for infinity either. */
INLINE bool skips(dim point, dim length)
{
    const dim outputs = (length - 1) % OUTPUTS + 1;
    return outputs <= 2 && point >= 3 && (point < 5 || outputs == 1);
}

/* An odd number of cache lines, so that the positions fall in different sets of the cache. */
INLINE dim position_bytes(dim bytes) { return (ceil_div(bytes, 64) | 1) * 64; }

INLINE void store_shorts(char *to, short_vec x) { memcpy(to, &x, sizeof x); }

INLINE void weight_transform(short_vec g0, short_vec g1, short_vec g2, short_vec *u)
{
    const short_vec at_one = g0 + g2, at_two = g0 + 4 * g2;
    u[0] = g0, u[1] = at_one + g1, u[2] = at_one - g1, u[3] = at_two + 2 * g1, u[4] = at_two - 2 * g1, u[5] = g2;
}

INLINE void input_transform(const short_vec *d, short_vec *v)
{
    const short_vec even = d[4] - d[2], odd = d[3] - d[1], far = d[4] - 4 * d[2], near = d[3] - 4 * d[1];
    v[0] = even + 4 * (d[0] - d[2]);
    v[1] = far + near, v[2] = far - near;
    v[3] = even + 2 * odd, v[4] = even - 2 * odd;
    v[5] = (d[5] - d[3]) - 4 * odd;
}

/* 24 times the outputs. */
INLINE void output_transform(const bits_vec *m, bits_vec *y)
{
    const bits_vec even_one = 4 * (m[1] + m[2]), odd_one = 4 * (m[1] - m[2]);
    const bits_vec even_two = m[3] + m[4], odd_two = m[3] - m[4];
    y[0] = even_two - even_one + 6 * m[0];
    y[1] = 2 * odd_two - odd_one;
    y[2] = 4 * even_two - even_one;
    y[3] = 8 * (odd_two + 3 * m[5]) - odd_one;
}

SEPARATE void transform_weights(const int8_t *raw, dim pairs, char *weights, dim stride)
{
    for (dim pair = 0; pair < pairs; pair++)
        for (dim half = 0; half < 2; half++) {
            const int8_t *g = raw + pair * 9 * 2 * PANEL + half * SHORTS;
            short_vec columns[3][POINTS], u[POINTS];
            UNROLLED (int j = 0; j < 3; j++)
                weight_transform(load_shorts(g + j * 2 * PANEL, true), load_shorts(g + (3 + j) * 2 * PANEL, true),
                                 load_shorts(g + (6 + j) * 2 * PANEL, true), columns[j]);
            char *to = weights + (2 * pair + half) * (dim)sizeof(short_vec);
            UNROLLED (int i = 0; i < POINTS; i++) {
                weight_transform(columns[0][i], columns[1][i], columns[2][i], u);
                UNROLLED (int j = 0; j < POINTS; j++, to += stride) store_shorts(to, u[j]);
            }
        }
}

/* `room` is how many outputs there are from the tile's corner to the edges, or NULL if it lies well inside. */
INLINE void transform_tile(const struct view *in, const int8_t *source, dim top, dim left, const struct corner *room,
                           short_vec zero, char *inputs, dim stride)
{
    short_vec halfway[POINTS][POINTS], d[POINTS], v[POINTS];
    for (int i = 0; i < POINTS; i++) {
        UNROLLED (int j = 0; j < POINTS; j++) {
            const dim y = top + (room ? input_for(i, room->top) : i), x = left + (room ? input_for(j, room->left) : j);
            const bool inside = !room || (within(y, in->height) && within(x, in->width));
            d[j] = inside ? load_shorts(source + pixel_offset(in, y, x), false) - SIGNED : zero;
        }
        input_transform(d, v);
        UNROLLED (int j = 0; j < POINTS; j++) halfway[j][i] = v[j];
    }
    UNROLLED (int j = 0; j < POINTS; j++) {
        input_transform(halfway[j], v);
        UNROLLED (int i = 0; i < POINTS; i++) store_shorts(inputs + (i * POINTS + j) * stride, v[i]);
    }
}

SEPARATE void transform_inputs(const struct step *step, const struct worker *worker, const struct tile_block *block)
{
    const struct view in = step->source;
    const int8_t *source = start_of(worker, &in);
    const short_vec zero = (short_vec){0} + (int16_t)(step->source.quantization.zero_point - SIGNED);
    const dim stride = block->inputs_stride;
    for (dim tile = 0; tile < block->count; tile++) {
        const struct corner at = corner_of(block, tile), room = {block->height - at.top, block->width - at.left};
        const dim top = at.top - step->rows.before, left = at.left - step->columns.before;
        const bool inside = top >= 0 && left >= 0 && top + POINTS <= in.height && left + POINTS <= in.width &&
                            least(room.top, room.left) > 2;
        for (dim c = 0; c < in.channels; c += SHORTS) {
            char *inputs = (char *)worker->scratch + c / CHUNK * POSITIONS * stride + tile * block->tile_bytes;
            if (inside)
                transform_tile(&in, source + c, top, left, NULL, zero, inputs + c % CHUNK * 2, stride);
            else
                transform_tile(&in, source + c, top, left, &room, zero, inputs + c % CHUNK * 2, stride);
        }
    }
}

SEPARATE void multiply_position(struct tile_product *p, const struct tile_block *block, dim position, sum_row *products)
{
    const dim down = ceil_div(block->height, OUTPUTS), across = ceil_div(block->width, OUTPUTS);
    const bool no_last_row = skips(position / POINTS, block->height), no_last_column = skips(position % POINTS, block->width);
    const dim first = least(most((no_last_column ? down - 1 : 0) - block->first, 0), block->count);
    const dim end = most(least(down * across - (no_last_row ? across : no_last_column) - block->first, block->count), first);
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

/* One tile's products for a chunk, into its totals over the chunks so far. */
INLINE void transform_outputs(const char *products, dim stride, bool accumulates, sum_row *totals)
{
    const uint32_t inverse_of_nine = 0x38E38E39;
    for (int v = 0; v < 2; v++) {
        bits_vec halfway[OUTPUTS][POINTS], m[POINTS], y[OUTPUTS];
        UNROLLED (int j = 0; j < POINTS; j++) {
            UNROLLED (int i = 0; i < POINTS; i++) m[i] = ((const bits_vec *)(products + (i * POINTS + j) * stride))[v];
            output_transform(m, y);
            UNROLLED (int i = 0; i < OUTPUTS; i++) halfway[i][j] = y[i];
        }
        UNROLLED (int i = 0; i < OUTPUTS; i++) {
            output_transform(halfway[i], y);
            UNROLLED (int j = 0; j < OUTPUTS; j++) {
                const bits_vec sums = (bits_vec)((int_vec)(y[j] * inverse_of_nine) >> 6);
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

INLINE void finish_tile(const struct step *step, const struct finish *f, const struct tile_block *block, dim tile,
                        sum_row *sums)
{
    const struct corner at = corner_of(block, tile);
    const dim rows = least(OUTPUTS, block->height - at.top), columns = least(OUTPUTS, block->width - at.left);
    for (dim i = 0; columns == 2 && i < OUTPUTS; i++)
        memcpy(sums + i * OUTPUTS + 1, sums + i * OUTPUTS + 3, sizeof *sums);
    if (rows == 2)
        memcpy(sums + OUTPUTS, sums + 3 * OUTPUTS, OUTPUTS * sizeof *sums);
    for (dim i = 0; !step->pooled && i < rows; i++)
        finish_sums(f, sums + i * OUTPUTS, columns, at.top + i, at.left);
    for (dim i = 0; step->pooled && i < rows; i += 2)
        finish_pooled(f, sums + i * OUTPUTS, columns / 2, (at.top + i) / 2, at.left / 2);
}

static void convolve_integer_winograd(const struct step *step, dim task, struct worker *worker)
{
    const dim channels = ceil_div(step->source.channels, DEPTH_BYTES / 2) * (DEPTH_BYTES / 2);
    const dim panels = ceil_div(step->target.channels, PANEL), index = task / panels, panel = task % panels;
    const dim height = step->target.height << step->pooled, width = step->target.width << step->pooled;
    const dim tiles = ceil_div(height, OUTPUTS) * ceil_div(width, OUTPUTS), blocks = step->tasks / panels;
    const dim first = tiles * index / blocks, count = tiles * (index + 1) / blocks - first;
    const dim tile_bytes = 2 * least(ceil_div(channels, SHORTS) * SHORTS, CHUNK), no_offset = 0;
    const struct tile_block block = {first, count, height, width, tile_bytes, position_bytes(count * tile_bytes),
                                     position_bytes(count * (dim)sizeof(sum_row))};
    if (worker->held_block != index) {
        transform_inputs(step, worker, &block);
        worker->held_block = index;
        lap(worker, WINOGRAD_INPUT);
    }

    char *products = (char *)worker->scratch + step->scratch.inputs, *weights = products + step->scratch.products;
    sum_row *totals = (sum_row *)(products + POSITIONS * block.products_stride);
    const struct finish finish = finish_of(step, worker, panel);
    for (dim channel = 0; channel < channels; channel += CHUNK) {
        const dim depth = least(CHUNK, channels - channel), weights_stride = position_bytes(2 * depth * PANEL);
        const int8_t *raw = (const int8_t *)start_of(worker, &step->weights) + (panel * channels + channel) * 9 * PANEL;
        transform_weights(raw, depth / 2, weights, weights_stride);
        lap(worker, WINOGRAD_WEIGHTS);

        /* Meanwhile the next chunk's raw weights are fetched: a quarter of a byte for each that is used here. */
        struct tile_product product = {
            .stride = tile_bytes, .run_offsets = &no_offset, .runs = 1, .run_bytes = 2 * depth,
            .ahead = (uintptr_t)(raw + depth * 9 * PANEL),
            .ahead_step = ceil_div(DEPTH_BYTES / 2 * PANEL / 4, ceil_div(count, TILE_ROWS))};
        for (dim position = 0; position < POSITIONS; position++) {
            product.inputs = (char *)worker->scratch + (channel / CHUNK * POSITIONS + position) * block.inputs_stride;
            product.weights = weights + position * weights_stride;
            multiply_position(&product, &block, position, (sum_row *)(products + position * block.products_stride));
        }
        lap(worker, GEMM);

        for (dim tile = 0; tile < count; tile++) {
            sum_row *sums = totals + (channels > CHUNK ? tile * OUTPUTS * OUTPUTS : 0);
            transform_outputs(products + tile * (dim)sizeof(sum_row), block.products_stride, channel > 0, sums);
            if (channel + depth == channels)
                finish_tile(step, &finish, &block, tile, sums);
        }
        lap(worker, WINOGRAD_OUTPUT);
    }
}
