/* These are the int8 kernels for AVX2 with VNNI. */
#include "step.h"

#if defined(__x86_64__) && RECENT_COMPILER
#define ISA avx_vnni
#define FEATURES "avxvnni,avx2,fma"
#define TARGET FEATURES
#include "vector_avx2.h"

#define TILE_ROWS 6
#define DOT_PAIRS
INLINE uint_vec dot_pairs(uint_vec sums, uint_vec a, uint_vec b)
{
    return (uint_vec)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

#define DOT_BYTES UNSIGNED
INLINE uint_vec dot_bytes(uint_vec sums, uint_vec a, uint_vec b)
{
    return (uint_vec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

#include "low_precision_kernels.h"
#endif
