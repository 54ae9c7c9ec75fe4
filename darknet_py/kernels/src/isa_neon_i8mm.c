/* These are the int8 kernels for NEON with the i8mm extension. Its smmla instruction multiplies two rows of eight
 * bytes by two columns of eight bytes, and adds the result to a 2x2 block of sums. */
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
#define CUSTOM_START_TILE
#include "tile.h"

INLINE void start_tile(struct tile_product *product, sum_row *sums)
{
    /* Each vector holds the sums of two pixels and two filters, as [pixel][filter]. */
    uint_vec blocks[TILE_ROWS / 2][PANEL / 2] = {{{0}}};
    for (const struct run *run = product->runs; run < product->runs_end; run++)
        for (dim k = 0; k < product->run_bytes; k += GROUP_BYTES) {
            const int8_t *a = (const int8_t *)product->inputs + run->inputs + k;
            const int8_t *b = (const int8_t *)product->weights + run->weights + k * PANEL;
            product->prefetch_address += (uintptr_t)product->prefetch_step / (DEPTH_BYTES / GROUP_BYTES);
            prefetch_l2(product->prefetch_address);
            UNROLLED for (int r = 0; r < TILE_ROWS / 2; r++, a += 2 * product->stride) {
                const int8x16_t rows = vcombine_s8(vld1_s8(a), vld1_s8(a + product->stride));
                UNROLLED for (int f = 0; f < PANEL / 2; f++)
                    __asm__("smmla %0.4s, %1.16b, %2.16b"
                            : "+w"(blocks[r][f])
                            : "w"(rows), "w"(vld1q_s8(b + 2 * f * GROUP_BYTES)));
            }
        }
    /* Rearrange the 2x2 blocks into one row of sums for each pixel. */
    UNROLLED for (int r = 0; r < TILE_ROWS / 2; r++)
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
            const uint64x2_t left = (uint64x2_t)blocks[r][2 * v];
            const uint64x2_t right = (uint64x2_t)blocks[r][2 * v + 1];
            sums[2 * r][v] = (uint_vec)vzip1q_u64(left, right);
            sums[2 * r + 1][v] = (uint_vec)vzip2q_u64(left, right);
        }
}

#include "low_precision_kernels.h"
#endif
