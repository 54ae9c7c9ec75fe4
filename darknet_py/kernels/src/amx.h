/* AMX: eight tiles of 16 rows by 64 bytes. Tiles 0 to 3 hold sums, 4 and 5 pixels, 6 and 7 weights. */
#pragma once

#define TILE_ROWS 32
#define DEPTH_BYTES 64
#define OWN_TILES
#define TILE_UNIT
#include "tile.h"

#if defined(BFLOAT16)
#define DOT_TILES(sums, a, b) _tile_dpbf16ps(sums, a, b)
#else
#define DOT_TILES(sums, a, b) _tile_dpbusd(sums, a, b)
#endif

/* gcc's tile intrinsics do not tell it which memory they read. */
INLINE void memory_barrier(void) { __asm__ volatile("" ::: "memory"); }

INLINE void claim_tiles(void)
{
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } __attribute__((aligned(64))) shapes = {
        .palette = 1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
    memory_barrier();
}

INLINE void release_tiles(void) { _tile_release(); }

INLINE void start_tile(struct tile_product *p, sum_row *sums)
{
    (void)sums;
    const dim stride = p->stride, row = sizeof(sum_row);
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (const struct run *run = p->runs; run < p->runs_end; run++) {
        const char *a = p->inputs + run->inputs, *b = p->weights + run->weights, *const end = a + p->run_bytes;
        for (; a < end; a += DEPTH_BYTES, b += 16 * row) {
            _tile_loadd(4, a, stride);
            _tile_loadd(6, b, row);
            DOT_TILES(0, 4, 6);
            _tile_loadd(7, b + row / 2, row);
            DOT_TILES(1, 4, 7);
            _tile_loadd(5, a + 16 * stride, stride);
            DOT_TILES(2, 5, 6);
            DOT_TILES(3, 5, 7);
            for (dim fetched = 0; fetched < p->ahead_step; fetched += 64)
                prefetch_far(p->ahead + (uintptr_t)fetched);
            p->ahead += (uintptr_t)p->ahead_step;
        }
    }
}

INLINE void collect_tile(sum_row *sums)
{
    memory_barrier();
    _tile_stored(0, &sums[0][0], sizeof *sums);
    _tile_stored(1, &sums[0][1], sizeof *sums);
    _tile_stored(2, &sums[16][0], sizeof *sums);
    _tile_stored(3, &sums[16][1], sizeof *sums);
    memory_barrier();
}
