#if defined(__aarch64__)
#define ISA neon_int8
#define FEATURES "neon"
#include "vector_neon.h"

/* The rows of a tile share the parting of `b` into the first and the second of each pair. */
#define TILE_ROWS 8
#define DOT_PAIRS
INLINE bits_vec dot_pairs(bits_vec sums, bits_vec a, bits_vec b)
{
    const int16x4_t pair = vget_low_s16((int16x8_t)a);
    const int32x4_t half = vmlal_lane_s16((int32x4_t)sums, vmovn_s32((int32x4_t)b), pair, 0);
    return (bits_vec)vmlal_lane_s16(half, vshrn_n_s32((int32x4_t)b, 16), pair, 1);
}

#include "narrow_kernels.h"
#endif
