/* This is the matrix product at one position of a block of Winograd tiles. */
#pragma once

#include "vector.h"

enum { PANEL = 2 * LANES };
enum { WINOGRAD_ROWS = REGISTERS / 2 - 2 }; /* A row takes two registers. Four are left for weights and inputs. */
enum { STEPS_PER_PREFETCH = LINE_FLOATS / LANES }; /* These steps use two cache lines of weights. */

/* A later product will need this memory, so the current product prefetches it a little at a time. */
struct prefetch_stream {
    uintptr_t address;
    dim step; /* The address advances by this many bytes for each prefetch. */
};

/* A position computes the following product, and adds it to the earlier products if it `accumulates`:
 *
 *     products[tiles][PANEL] = inputs[depth / LINE_FLOATS][tiles][LINE_FLOATS] x weights[depth][PANEL]
 *
 * Because the inputs are grouped in cache lines, one pointer and constant offsets reach every row of a register
 * tile. */
struct position {
    const float *inputs, *weights;
    float *products;
    dim tiles, depth;
    bool accumulates;
    struct prefetch_stream next_inputs, next_weights;
};

INLINE void add_outer_product(vec sums[][2], int rows, const float *a, const float *b)
{
    const vec low = load(b);
    const vec high = load(b + LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        vec input = splat(a[r * LINE_FLOATS]);
        sums[r][0] += input * low;
        sums[r][1] += input * high;
    }
}

INLINE void multiply_rows(struct position *position, dim first, int rows)
{
    float *products = position->products + first * PANEL;
    vec sums[WINOGRAD_ROWS][2];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < 2; v++)
            sums[r][v] = position->accumulates ? load(products + r * PANEL + v * LANES) : splat(0);

    const float *line = position->inputs + first * LINE_FLOATS;
    const float *b = position->weights;
    struct prefetch_stream inputs = position->next_inputs;
    struct prefetch_stream weights = position->next_weights;
    for (dim remaining = position->depth; remaining > 0;
         remaining -= LINE_FLOATS, line += position->tiles * LINE_FLOATS) {
        const float *a = line;
        const float *end = line + min_dim(remaining, LINE_FLOATS);
        while (a + STEPS_PER_PREFETCH <= end) {
            UNROLLED for (int u = 0; u < STEPS_PER_PREFETCH; u++, a++, b += PANEL)
                add_outer_product(sums, rows, a, b);
            inputs.address += (uintptr_t)inputs.step;
            prefetch_l2(inputs.address);
            weights.address += (uintptr_t)weights.step;
            prefetch_l2(weights.address);
            prefetch_l2(weights.address + LINE_BYTES);
        }
        for (; STEPS_PER_PREFETCH > 1 && a < end; a++, b += PANEL)
            add_outer_product(sums, rows, a, b);
    }
    position->next_inputs = inputs;
    position->next_weights = weights;

    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < 2; v++)
            store(products + r * PANEL + v * LANES, sums[r][v]);
}

/* The tiles are divided evenly among the register tiles, because a register tile with few rows is slow. */
NOINLINE void multiply_position(struct position *position)
{
    for (dim first = 0, parts = ceil_div(position->tiles, WINOGRAD_ROWS); parts > 0; parts--) {
        const dim rows = (uint32_t)(position->tiles - first) / (uint32_t)parts;
        switch (rows) {
#define ROWS(count) \
    case count: \
        if (count <= WINOGRAD_ROWS) \
            multiply_rows(position, first, count); \
        break;
            ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6) ROWS(7)
            ROWS(8) ROWS(9) ROWS(10) ROWS(11) ROWS(12) ROWS(13) ROWS(14)
#undef ROWS
        }
        first += rows;
    }
}
