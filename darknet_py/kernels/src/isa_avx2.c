/* These are the float32 kernels for AVX2 with FMA. */
#if defined(__x86_64__)
#define ISA avx2
#define FEATURES "avx2,fma"
#define TARGET FEATURES
#include "vector_avx2.h"

#include "kernels.h"
#endif
