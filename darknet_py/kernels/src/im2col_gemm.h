/* Convolution as a matrix product: [pixels][depth] times [depth][filters].
 *
 * Weights are packed as [panel][tap][channel][vectors * LANES]. A task is one block of pixels and
 * one panel. A 1x1 layer reads its pixels where they lie; any other first gathers the block's
 * patches into scratch, sized to stay in L2 while the panels pass over it. */
#pragma once

#include "pairs.h"

/* Accumulators fill three quarters of the registers, and x86-64 has pointers for only 8 rows. */
#define TILE_ROWS(vectors) \
    ((vectors) * 6 > REGISTERS * 3 / 4 ? 0 : (vectors) * 8 > REGISTERS * 3 / 4 ? 6 : 8)
enum { MAX_TILE_ROWS = 8, PREFETCHED_DEPTH = 256 };

struct product {
    const float *a, *panel, *biases, *other;
    float *target;
    dim a_stride, other_stride, target_stride;
    dim pixels, depth, filters; /* `filters` counts from this panel's first */
    uintptr_t next_panel;       /* brought into L2 while this one is used; 0 if it is there already */
    bool streams;               /* the pixels are too many to be in L2 */
    bool first_sweep;           /* over this block */
    struct epilogue epilogue;
};

/* The hardware does not follow rows that are read side by side, nor stores to parts of them. */
SEPARATE void prefetch_tile(const struct product *p, dim first, dim rows, dim width)
{
    for (dim pixel = first; pixel < first + rows; pixel++) {
        for (dim c = 0; p->first_sweep && c < least(p->depth, PREFETCHED_DEPTH); c += LINE)
            prefetch_far(address_of(p->a, pixel * p->a_stride + c));
        for (dim c = 0; c < width; c += LINE) {
            prefetch_far(address_of(p->target, pixel * p->target_stride + c));
            if (p->other)
                prefetch_far(address_of(p->other, pixel * p->other_stride + c));
        }
    }
}

/* The outer product of column k of the pixels and one row of the panel. */
INLINE void multiply_step(vec sums[][MAX_TILE_ROWS], int rows, int vectors, const float *const *a, dim k,
                          const float *b, bool paired)
{
    vec weights[MAX_VECTORS];
    UNROLLED (int v = 0; v < vectors; v++) weights[v] = load(b + v * LANES);
    UNROLLED (int r = 0; r < rows; r++) {
        vec input = broadcast(a[r] + (k << paired), paired);
        UNROLLED (int v = 0; v < vectors; v++) sums[v][r] += input * weights[v];
    }
}

INLINE void multiply_block(const struct product *p, int rows, int vectors, bool paired)
{
    const dim depth = p->depth >> paired, width = vectors * LANES;
    const struct epilogue epilogue = p->epilogue;
    const int unrolling = vectors == 1 ? 4 : LINE / LANES; /* a narrow tile cannot hide the loop's own work */
    const dim share = ceil_div(unrolling * width * 4, ceil_div(p->pixels, rows)); /* of the next panel, in bytes */
    const dim far_step = p->next_panel ? least(share, 128) : 0;
    const dim near_step = least(4 * LINE, ceil_div(4 * unrolling * rows * p->a_stride, depth));
    uintptr_t far = p->next_panel ? p->next_panel : (uintptr_t)p->panel;

    for (dim first = 0; first < p->pixels; first += rows) {
        const dim pixels = p->pixels - first;
        const float *a[MAX_TILE_ROWS], *row = p->a + first * p->a_stride;
        vec sums[MAX_VECTORS][MAX_TILE_ROWS];
        UNROLLED (int r = 0; r < rows; r++) {
            a[r] = row;
            row += r + 1 < pixels ? p->a_stride : 0; /* spare rows repeat the last */
            UNROLLED (int v = 0; v < vectors; v++) sums[v][r] = load(p->biases + v * LANES);
        }
        if (p->streams)
            prefetch_tile(p, first + 2 * rows, rows, width);

        const float *b = p->panel;
        uintptr_t near = address_of(a[0], rows * p->a_stride); /* the next tile's pixels */
        dim k = 0;
        for (; k + unrolling <= depth; k += unrolling) {
            UNROLLED (int u = 0; u < unrolling; u++, b += width)
                multiply_step(sums, rows, vectors, a, k + u, b, paired);
            prefetch_far(far += far_step);
            if (vectors > 1)
                prefetch_near(near += near_step);
        }
        for (; k < depth; k++, b += width)
            multiply_step(sums, rows, vectors, a, k, b, paired);

        const float *other = p->other ? p->other + first * p->other_stride : NULL;
        float *target = p->target + first * p->target_stride;
        UNROLLED (int v = 0; v < vectors; v++)
            if (paired)
                finish_pairs(sums[v], rows, pixels, epilogue, other, target);
            else if (v * LANES < p->filters)
                finish_pixels(sums[v], rows, pixels, p->filters - v * LANES, epilogue, other ? other + v * LANES : NULL,
                              p->other_stride, target + v * LANES, p->target_stride);
    }
}

#define DEFINE_MULTIPLY(name, vectors, paired) \
    SEPARATE void multiply_##name(const struct product *p) \
    { \
        if (TILE_ROWS(vectors) > 0) \
            multiply_block(p, TILE_ROWS(vectors), vectors, paired); \
    }
DEFINE_MULTIPLY(pairs, 1, true)
DEFINE_MULTIPLY(1, 1, false)
DEFINE_MULTIPLY(2, 2, false)
DEFINE_MULTIPLY(3, 3, false)
DEFINE_MULTIPLY(4, 4, false)

/* im2col: a row of [tap][channel] for each pixel. Each copy is in whole vectors, so it may spill
 * into the place of the next, and the last into a spare vector. */
static void gather_patches(const struct step *step, const float *source, dim first, dim pixels, float *patch)
{
    const struct view in = step->source;
    const struct axis rows = step->rows, columns = step->columns;
    for (dim pixel = first; pixel < first + pixels; pixel++) {
        dim top = pixel / step->target.width * rows.stride - rows.before;
        dim left = pixel % step->target.width * columns.stride - columns.before;
        for (dim i = 0, y = top; i < rows.size; i++, y += rows.dilation)
            for (dim j = 0, x = left; j < columns.size; j++, x += columns.dilation, patch += in.channels) {
                bool inside = within(y, in.height) && within(x, in.width);
                for (dim c = 0; c < in.channels; c += LANES)
                    store(patch + c, inside ? load(source + pixel_offset(&in, y, x) + c) : splat(0));
            }
    }
}

static void convolve(const struct step *step, dim task, struct worker *worker)
{
    static void (*const multiply_by_vectors[])(const struct product *) = {
        NULL, multiply_1, multiply_2, multiply_3, multiply_4};
    const dim width = step->vectors * LANES, panels = ceil_div(step->target.channels, width);
    const dim block = task / panels, panel = task % panels, first = block * step->block, filter = panel * width;
    const dim depth = step->rows.size * step->columns.size * step->source.channels;
    const float *weights = origin(worker, &step->weights), *other = origin(worker, &step->other);
    struct product product = {
        .panel = weights + filter * depth,
        .biases = origin(worker, &step->biases) + filter,
        .other = other ? other + first * step->other.pixel_stride + filter : NULL,
        .target = origin(worker, &step->target) + first * step->target.pixel_stride + filter,
        .other_stride = step->other.pixel_stride,
        .target_stride = step->target.pixel_stride,
        .pixels = least(step->block, step->target.height * step->target.width - first),
        .depth = depth,
        .filters = step->target.channels - filter,
        .next_panel = panels > 1 ? (uintptr_t)(weights + (panel + 1) % panels * width * depth) : 0,
        .streams = step->streams,
        .first_sweep = worker->held_block != block && !step->gathers,
        .epilogue = epilogue_of(step),
    };

    if (step->gathers) {
        if (worker->held_block != block) {
            gather_patches(step, origin(worker, &step->source), first, product.pixels, worker->scratch);
            lap(worker, IM2COL);
        }
        product.a = worker->scratch;
        product.a_stride = depth;
    } else {
        product.a = origin(worker, &step->source) + first * step->source.pixel_stride;
        product.a_stride = step->source.pixel_stride;
    }
    worker->held_block = block;
    (step->paired ? multiply_pairs : multiply_by_vectors[step->vectors])(&product);
    lap(worker, GEMM);
}
