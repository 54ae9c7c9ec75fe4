/* These are the int8 kernels for any processor. */
#define ISA portable_int8
#define FEATURES ""
#include "vector_portable.h"

#define TILE_ROWS 4
#define DOT_PAIRS
INLINE uint_vec dot_pairs(uint_vec sums, uint_vec a, uint_vec b)
{
    /* The arithmetic shifts extend the sign of the low and the high 16 bits of each lane. */
    const int_vec first = ((int_vec)(a << 16) >> 16) * ((int_vec)(b << 16) >> 16);
    return sums + (uint_vec)first + (uint_vec)(((int_vec)a >> 16) * ((int_vec)b >> 16));
}

#include "low_precision_kernels.h"
