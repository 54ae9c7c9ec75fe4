/* int8 or bfloat16 convolution with no matrix of patches. A task is a band of rows and one panel.
 *
 * The band's inputs are copied into scratch once, padded and in the operands' type. There each row
 * of a window is one run of memory, and all the band's pixels are one evenly spaced line, if the few
 * that wrap round the right edge are computed and dropped. For that to hold at a stride above 1, the
 * rows are dealt into as many planes:
 *
 *     scratch   [row % stride][row / stride][column][channel]
 *     weights   [panel][window row][depth / group][PANEL][group], as tile.h has them */
#pragma once

#include "narrow_epilogue.h"

enum { MAX_WINDOW_ROWS = 11 };

/* Copy whole vectors, which may spill into the place of the next pixel. */
INLINE void copy_operands(char *to, const char *from, dim channels)
{
#if defined(BFLOAT16)
    for (dim c = 0; c < channels; c += LANES)
        store_bfloats(to + 2 * c, load((const float *)from + c));
#elif defined(DOT_BYTES)
    for (dim c = 0; c < channels; c += 4 * LANES) {
        const bits_vec operands = load_bits(from + c) ^ 0x01010101u * OPERAND_OFFSET;
        memcpy(to + c, &operands, sizeof operands);
    }
#else
    for (dim c = 0; c < channels; c += 2 * LANES) {
        const short_vec operands = load_shorts((const int8_t *)from + c, false) - OPERAND_OFFSET;
        memcpy(to + 2 * c, &operands, sizeof operands);
    }
#endif
}

INLINE void fill_operands(char *to, dim count, int operand)
{
    if (OPERAND_BYTES == 1)
        memset(to, operand, (size_t)count);
    else
        for (dim i = 0; i < count; i++)
            ((int16_t *)to)[i] = (int16_t)operand;
}

/* In the order of memory, so that whatever spills is overwritten. */
static void gather_band(const struct step *step, const struct worker *worker, dim top, dim plane_rows, dim columns)
{
    const struct view in = step->source;
    const struct axis rows = step->rows;
    const int zero = (int)step->source.quantization.zero_point - OPERAND_OFFSET;
    const dim left = least(step->columns.before, columns), pixel = in.channels * OPERAND_BYTES;
    const char *source = start_of(worker, &in);
    char *to = worker->scratch;
    for (dim plane = 0; plane < least(rows.stride, rows.size); plane++)
        for (dim i = 0; i < plane_rows; i++, to += columns * pixel) {
            const dim y = (top + i) * rows.stride + plane - rows.before;
            const dim copied = within(y, in.height) ? least(in.width, columns - left) : 0;
            fill_operands(to, left * in.channels, zero);
            for (dim x = 0; x < copied; x++)
                copy_operands(to + (left + x) * pixel, source + pixel_offset(&in, y, x) * in.value_bytes, in.channels);
            fill_operands(to + (left + copied) * pixel, (columns - left - copied) * in.channels, zero);
        }
    memset(to, 0, DEPTH_BYTES); /* the last run may reach here, and NaN times a weight of zero is not zero */
}

static void convolve_band_gemm(const struct step *step, dim task, struct worker *worker)
{
    const struct axis rows = step->rows, columns = step->columns;
    const dim panels = ceil_div(step->target.channels, PANEL), band = task / panels, panel = task % panels;
    const dim bands = step->tasks / panels, width = step->target.width;
    const dim top = step->target.height * band / bands, height = step->target.height * (band + 1) / bands - top;
    const dim line = width + (columns.size - 1) / columns.stride, plane_rows = height + (rows.size - 1) / rows.stride;
    const dim stride = columns.stride * step->source.channels * OPERAND_BYTES;
    if (worker->held_block != band) {
        gather_band(step, worker, top, plane_rows, line * columns.stride);
        worker->held_block = band;
        lap(worker, IM2COL);
    }

    const dim run_bytes = ceil_div(columns.size * step->source.channels * OPERAND_BYTES, DEPTH_BYTES) * DEPTH_BYTES;
    struct run runs[MAX_WINDOW_ROWS];
    for (dim dy = 0; dy < rows.size; dy++) {
        const dim band_row = dy % rows.stride * plane_rows + dy / rows.stride;
        runs[dy] = (struct run){band_row * line * stride, dy * run_bytes * PANEL};
    }
    const dim panel_bytes = rows.size * run_bytes * PANEL, positions = (height - 1) * line + width;
    const char *weights = start_of(worker, &step->weights);
    struct tile_product product = {
        .weights = weights + panel * panel_bytes,
        .stride = stride,
        .runs = runs,
        .runs_end = runs + rows.size,
        .run_bytes = run_bytes,
        .ahead = (uintptr_t)(weights + (panel + 1) % panels * panel_bytes),
        .ahead_step = step->streams ? ceil_div(DEPTH_BYTES * PANEL, ceil_div(positions, TILE_ROWS)) : 0,
    };
    const struct finish finish = finish_of(step, worker, panel);

    /* Each tile is finished while the next is under way. */
    sum_row sums[2][TILE_ROWS];
    claim_tiles();
    for (dim first = 0, tile = 0, y = top, x = 0; first < positions + TILE_ROWS; first += TILE_ROWS, tile ^= 1) {
        if (first < positions) {
            product.inputs = (const char *)worker->scratch + first * stride;
            start_tile(&product, sums[tile]);
        }
        for (dim row = 0; first > 0 && row < TILE_ROWS && y < top + height;) {
            const dim count = least(TILE_ROWS - row, line - x);
            if (x < width)
                finish_sums(&finish, sums[!tile] + row, least(count, width - x), y, x);
            row += count;
            if ((x += count) == line)
                x = 0, y++;
        }
        if (first < positions)
            collect_tile(sums[tile]);
    }
    release_tiles();
    lap(worker, GEMM);
}
