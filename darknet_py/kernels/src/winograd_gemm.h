/* The matrix product at one position of a Winograd tile. */
#pragma once

#include "vector.h"

enum { PANEL = 2 * LANES, WINOGRAD_ROWS = REGISTERS / 2 - 2 };
enum { STEPS_PER_PREFETCH = LINE / LANES }; /* in which two lines of weights are used */

/* Memory that a later product will want, fetched a little at a time during this one. */
struct lookahead {
    uintptr_t address;
    dim step; /* bytes */
};

/* products[tiles][PANEL] (+)= inputs[depth / LINE][tiles][LINE] x weights[depth][PANEL]
 *
 * With the inputs in cache lines, one pointer and constant offsets reach every row of a register tile. */
struct position {
    const float *inputs, *weights;
    float *products;
    dim tiles, depth;
    bool accumulates;
    struct lookahead next_inputs, next_weights;
};

INLINE void multiply_lines(vec sums[][2], int rows, const float *a, const float *b)
{
    const vec low = load(b), high = load(b + LANES);
    UNROLLED (int r = 0; r < rows; r++) {
        vec input = splat(a[r * LINE]);
        sums[r][0] += input * low;
        sums[r][1] += input * high;
    }
}

INLINE void multiply_rows(struct position *p, dim first, int rows)
{
    float *products = p->products + first * PANEL;
    vec sums[WINOGRAD_ROWS][2];
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < 2; v++)
            sums[r][v] = p->accumulates ? load(products + r * PANEL + v * LANES) : splat(0);

    const float *line = p->inputs + first * LINE, *b = p->weights;
    struct lookahead inputs = p->next_inputs, weights = p->next_weights;
    for (dim left = p->depth; left > 0; left -= LINE, line += p->tiles * LINE) {
        const float *a = line, *end = line + least(left, LINE);
        while (a + STEPS_PER_PREFETCH <= end) {
            UNROLLED (int u = 0; u < STEPS_PER_PREFETCH; u++, a++, b += PANEL) multiply_lines(sums, rows, a, b);
            prefetch_far(inputs.address += (uintptr_t)inputs.step);
            prefetch_far(weights.address += (uintptr_t)weights.step);
            prefetch_far(weights.address + 4 * LINE);
        }
        for (; STEPS_PER_PREFETCH > 1 && a < end; a++, b += PANEL)
            multiply_lines(sums, rows, a, b);
    }
    p->next_inputs = inputs;
    p->next_weights = weights;

    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < 2; v++) store(products + r * PANEL + v * LANES, sums[r][v]);
}

/* The tiles are split evenly, since a register tile of few rows is slow. */
SEPARATE void multiply_position(struct position *p)
{
    for (dim first = 0, parts = ceil_div(p->tiles, WINOGRAD_ROWS); parts > 0; parts--) {
        const dim rows = (uint32_t)(p->tiles - first) / (uint32_t)parts;
        switch (rows) {
#define ROWS(count) \
    case count: \
        if (count <= WINOGRAD_ROWS) \
            multiply_rows(p, first, count); \
        break;
            ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6) ROWS(7)
            ROWS(8) ROWS(9) ROWS(10) ROWS(11) ROWS(12) ROWS(13) ROWS(14)
#undef ROWS
        }
        first += rows;
    }
}
