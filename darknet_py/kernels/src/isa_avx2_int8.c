/* These are the int8 kernels for AVX2. They widen bytes to 16 bits first, because vpmaddubsw would saturate. */
#if defined(__x86_64__)
#define ISA avx2_int8
#define FEATURES "avx2,fma"
#define TARGET FEATURES
#include "vector_avx2.h"

#define TILE_ROWS 6
#define DOT_PAIRS
INLINE uint_vec dot_pairs(uint_vec sums, uint_vec a, uint_vec b)
{
    return sums + (uint_vec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#include "low_precision_kernels.h"
#endif
