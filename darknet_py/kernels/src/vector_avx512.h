/* AVX-512 has 32 registers of 16 floats. */
#pragma once

#include <immintrin.h>

#define LANES 16
#define REGISTERS 32
#define IN_A_REGISTER "+v"
#include "vector.h"

INLINE vec maximum(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec minimum(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE void store_first(float *to, vec x, dim count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), x);
}

INLINE int_vec load_bytes_as_ints(const uint8_t *from)
{
    return (int_vec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE void store_ints_as_bytes(uint8_t *to, int_vec x)
{
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)x));
}
