/* These are the float32 kernels for AVX-512. */
#if defined(__x86_64__)
#define ISA avx512
#define FEATURES "avx512f,avx2,fma"
#define TARGET FEATURES
#include "vector_avx512.h"

#include "kernels.h"
#endif
