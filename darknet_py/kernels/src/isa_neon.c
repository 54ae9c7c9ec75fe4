/* AArch64 NEON: 32 registers of 4 floats. */
#if defined(__aarch64__)
#include <arm_neon.h>

#define ISA neon
#define FEATURES "neon"
#define LANES 4
#define REGISTERS 32
#include "vector.h"

INLINE vec maximum(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec minimum(vec a, vec b) { return vminq_f32(a, b); }
INLINE void store_first(float *to, vec x, dim count)
{
    if (count & 2)
        vst1_f32(to, vget_low_f32(x));
    if (count & 1)
        to[count - 1] = count & 2 ? x[2] : x[0];
}

#include "kernels.h"
#endif
