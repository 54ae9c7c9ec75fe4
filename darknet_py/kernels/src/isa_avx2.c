/* AVX2 with FMA: 16 registers of 8 floats. */
#if defined(__x86_64__)
#include <immintrin.h>

#define ISA avx2
#define FEATURES "avx2,fma"
#define TARGET FEATURES
#define LANES 8
#define REGISTERS 16
#include "vector.h"

INLINE vec maximum(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec minimum(vec a, vec b) { return _mm256_min_ps(a, b); }

/* By halves, because AMD's cores take tens of cycles over a masked store. */
INLINE void store_first(float *to, vec x, dim count)
{
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (count & 2) {
        _mm_storel_pi((__m64 *)(to + (count & 4)), rest);
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(to + count - 1, rest);
}

#include "kernels.h"
#endif
