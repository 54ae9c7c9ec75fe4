/* These are the int8 kernels for NEON without a dot product instruction. */
#if defined(__aarch64__)
#define ISA neon_int8
#define FEATURES "neon"
#include "vector_neon.h"

/* dot_pairs splits `b` into the first and the second value of each pair. All the rows of a tile use the same `b`, so
 * the compiler splits it only once. */
#define TILE_ROWS 8
#define DOT_PAIRS
INLINE uint_vec dot_pairs(uint_vec sums, uint_vec a, uint_vec b)
{
    const int16x4_t pair = vget_low_s16((int16x8_t)a);
    const int32x4_t half = vmlal_lane_s16((int32x4_t)sums, vmovn_s32((int32x4_t)b), pair, 0);
    return (uint_vec)vmlal_lane_s16(half, vshrn_n_s32((int32x4_t)b, 16), pair, 1);
}

#include "low_precision_kernels.h"
#endif
