/* This is the microkernel for Intel's AMX, which has eight tile registers of 16 rows by 64 bytes.
 *
 * Four registers hold the sums of 32 pixels and 32 filters. The instructions need their numbers as literals:
 *
 *                               weights in 6     weights in 7
 *                               filters 0-15     filters 16-31
 *     pixels  0-15 in 4         sums in 0        sums in 1
 *     pixels 16-31 in 5         sums in 2        sums in 3 */
#pragma once

#define TILE_ROWS 32
#define DEPTH_BYTES 64
#define CUSTOM_START_TILE
#define HAS_MATRIX_UNIT
#include "tile.h"

enum { REGISTER_ROWS = 16 };

#if defined(BFLOAT16)
#define DOT_TILES(sums, a, b) _tile_dpbf16ps(sums, a, b)
#else
#define DOT_TILES(sums, a, b) _tile_dpbusd(sums, a, b)
#endif

/* gcc's tile intrinsics do not tell it which memory they read. */
INLINE void memory_barrier(void) { __asm__ volatile("" ::: "memory"); }

INLINE void configure_tiles(void)
{
    /* This is the operand of ldtilecfg. It gives all eight registers their full size. */
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } __attribute__((aligned(64))) config = {
        .palette = 1,
        .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
        .rows = {16, 16, 16, 16, 16, 16, 16, 16},
    };
    _tile_loadconfig(&config);
    memory_barrier();
}

INLINE void release_tiles(void) { _tile_release(); }

INLINE void start_tile(struct tile_product *product, sum_row *sums)
{
    (void)sums;
    const dim stride = product->stride;
    const dim row_bytes = sizeof(sum_row);
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (const struct run *run = product->runs; run < product->runs_end; run++) {
        const char *a = product->inputs + run->inputs;
        const char *b = product->weights + run->weights;
        const char *const end = a + product->run_bytes;
        for (; a < end; a += DEPTH_BYTES, b += REGISTER_ROWS * row_bytes) {
            _tile_loadd(4, a, stride);
            _tile_loadd(6, b, row_bytes);
            DOT_TILES(0, 4, 6);
            _tile_loadd(7, b + row_bytes / 2, row_bytes);
            DOT_TILES(1, 4, 7);
            _tile_loadd(5, a + REGISTER_ROWS * stride, stride);
            DOT_TILES(2, 5, 6);
            DOT_TILES(3, 5, 7);
            for (dim fetched = 0; fetched < product->prefetch_step; fetched += LINE_BYTES)
                prefetch_l2(product->prefetch_address + (uintptr_t)fetched);
            product->prefetch_address += (uintptr_t)product->prefetch_step;
        }
    }
}

INLINE void read_tile_sums(sum_row *sums)
{
    memory_barrier();
    _tile_stored(0, &sums[0][0], sizeof *sums);
    _tile_stored(1, &sums[0][1], sizeof *sums);
    _tile_stored(2, &sums[REGISTER_ROWS][0], sizeof *sums);
    _tile_stored(3, &sums[REGISTER_ROWS][1], sizeof *sums);
    memory_barrier();
}
