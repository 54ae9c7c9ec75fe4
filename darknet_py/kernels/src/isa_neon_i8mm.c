/* smmla multiplies two rows of eight bytes by two columns of eight, into a 2x2 block of sums. */
#if defined(__aarch64__)
#define ISA neon_i8mm
#define FEATURES "i8mm,dotprod,neon"
#if defined(__clang__)
#define TARGET "i8mm"
#else
#define TARGET "arch=armv8.2-a+i8mm"
#endif
#include "vector_neon.h"

#define TILE_ROWS 8
#define DOT_BYTES SIGNED
#define GROUP_BYTES 8
#define OWN_TILES
#include "tile.h"

INLINE void start_tile(struct tile_product *p, sum_row *sums)
{
    bits_vec blocks[TILE_ROWS / 2][PANEL / 2] = {{{0}}};
    for (const struct run *run = p->runs; run < p->runs_end; run++)
        for (dim k = 0; k < p->run_bytes; k += GROUP_BYTES) {
            const int8_t *a = (const int8_t *)p->inputs + run->inputs + k;
            const int8_t *b = (const int8_t *)p->weights + run->weights + k * PANEL;
            prefetch_far(p->ahead += (uintptr_t)p->ahead_step / (DEPTH_BYTES / GROUP_BYTES));
            UNROLLED (int r = 0; r < TILE_ROWS / 2; r++, a += 2 * p->stride) {
                const int8x16_t rows = vcombine_s8(vld1_s8(a), vld1_s8(a + p->stride));
                UNROLLED (int f = 0; f < PANEL / 2; f++)
                    __asm__("smmla %0.4s, %1.16b, %2.16b"
                            : "+w"(blocks[r][f])
                            : "w"(rows), "w"(vld1q_s8(b + 2 * f * GROUP_BYTES)));
            }
        }
    UNROLLED (int r = 0; r < TILE_ROWS / 2; r++)
        UNROLLED (int v = 0; v < 2; v++) {
            const uint64x2_t left = (uint64x2_t)blocks[r][2 * v], right = (uint64x2_t)blocks[r][2 * v + 1];
            sums[2 * r][v] = (bits_vec)vzip1q_u64(left, right);
            sums[2 * r + 1][v] = (bits_vec)vzip2q_u64(left, right);
        }
}

#include "narrow_kernels.h"
#endif
