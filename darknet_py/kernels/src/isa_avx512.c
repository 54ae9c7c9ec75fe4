/* AVX-512: 32 registers of 16 floats. */
#if defined(__x86_64__)
#include <immintrin.h>

#define ISA avx512
#define FEATURES "avx512f,avx2,fma"
#define TARGET FEATURES
#define LANES 16
#define REGISTERS 32
#include "vector.h"

INLINE vec maximum(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec minimum(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE void store_first(float *to, vec x, dim count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), x);
}

#include "kernels.h"
#endif
