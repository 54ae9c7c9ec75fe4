/* Any processor: the compiler maps vectors of 4 floats on to whatever it has. */
#define ISA portable
#define FEATURES ""
#define LANES 4
#define REGISTERS 16
#include "vector.h"

INLINE vec maximum(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec minimum(vec a, vec b) { return choose(a < b, a, b); }
INLINE void store_first(float *to, vec x, dim count)
{
    to[0] = x[0];
    if (count > 1)
        to[1] = x[1];
    if (count > 2)
        to[2] = x[2];
}

#include "kernels.h"
