#define ISA portable_int8
#define FEATURES ""
#include "vector_portable.h"

#define TILE_ROWS 4
#define DOT_PAIRS
INLINE bits_vec dot_pairs(bits_vec sums, bits_vec a, bits_vec b)
{
    const int_vec first = ((int_vec)(a << 16) >> 16) * ((int_vec)(b << 16) >> 16);
    return sums + (bits_vec)first + (bits_vec)(((int_vec)a >> 16) * ((int_vec)b >> 16));
}

#include "narrow_kernels.h"
