/* These are the int8 kernels for AVX-512 with VNNI. */
#include "step.h"

#if defined(__x86_64__) && RECENT_COMPILER
#define ISA avx512_vnni
#define FEATURES "avx512vnni,avx512bw,avx512vl,avx512f,avx2,fma"
#define TARGET FEATURES
#include "vector_avx512.h"

INLINE short_vec load_bytes_as_shorts(const int8_t *from, bool is_signed)
{
    const __m256i bytes = _mm256_loadu_si256((const void *)from);
    return (short_vec)(is_signed ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
}

#define TILE_ROWS 8
#define DOT_PAIRS
INLINE uint_vec dot_pairs(uint_vec sums, uint_vec a, uint_vec b)
{
    return (uint_vec)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

#define DOT_BYTES UNSIGNED
INLINE uint_vec dot_bytes(uint_vec sums, uint_vec a, uint_vec b)
{
    return (uint_vec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}

#include "low_precision_kernels.h"
#endif
