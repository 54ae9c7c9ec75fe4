#include "step.h"

#if defined(__x86_64__) && RECENT_COMPILER
#define ISA avx_vnni
#define FEATURES "avxvnni,avx2,fma"
#define TARGET FEATURES
#include "vector_avx2.h"

#define TILE_ROWS 6
#define DOT_PAIRS
INLINE bits_vec dot_pairs(bits_vec sums, bits_vec a, bits_vec b)
{
    return (bits_vec)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

#define DOT_BYTES UNSIGNED
INLINE bits_vec dot_bytes(bits_vec sums, bits_vec a, bits_vec b)
{
    return (bits_vec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

#include "narrow_kernels.h"
#endif
