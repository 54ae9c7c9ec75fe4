/* These are the int8 kernels for NEON with the dot product extension. */
#if defined(__aarch64__)
#define ISA neon_dotprod
#define FEATURES "dotprod,neon"
#if defined(__clang__)
#define TARGET "dotprod"
#else
#define TARGET "arch=armv8.2-a+dotprod"
#endif
#include "vector_neon.h"

/* sdot is written in assembly, because older clang declares its intrinsic only if the whole file may use it. */
#define TILE_ROWS 12
#define DOT_BYTES SIGNED
INLINE uint_vec dot_bytes(uint_vec sums, uint_vec a, uint_vec b)
{
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

#include "low_precision_kernels.h"
#endif
