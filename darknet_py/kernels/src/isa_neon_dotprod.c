#if defined(__aarch64__)
#define ISA neon_dotprod
#define FEATURES "dotprod,neon"
#if defined(__clang__)
#define TARGET "dotprod"
#else
#define TARGET "arch=armv8.2-a+dotprod"
#endif
#include "vector_neon.h"

/* In assembly, since older clang declares the intrinsic only if the whole file may use it. */
#define TILE_ROWS 12
#define DOT_BYTES SIGNED
INLINE bits_vec dot_bytes(bits_vec sums, bits_vec a, bits_vec b)
{
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

#include "narrow_kernels.h"
#endif
