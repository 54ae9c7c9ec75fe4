/* Bytes are widened first, because vpmaddubsw would saturate. */
#if defined(__x86_64__)
#define ISA avx2_int8
#define FEATURES "avx2,fma"
#define TARGET FEATURES
#include "vector_avx2.h"

#define TILE_ROWS 6
#define DOT_PAIRS
INLINE bits_vec dot_pairs(bits_vec sums, bits_vec a, bits_vec b)
{
    return sums + (bits_vec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#include "narrow_kernels.h"
#endif
