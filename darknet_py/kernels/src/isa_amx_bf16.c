/* These are the bfloat16 kernels for Intel's AMX. */
#include "step.h"

#if defined(__x86_64__) && RECENT_COMPILER
#define ISA amx_bf16
#define FEATURES "amx-bf16,amx-tile,avx512bf16,avx512bw,avx512vl,avx512f,avx2,fma"
#define TARGET FEATURES
#include "vector_avx512.h"

#define BFLOAT16
INLINE void store_bfloats(void *to, vec x) { _mm256_storeu_si256(to, (__m256i)_mm512_cvtneps_pbh(x)); }
#include "amx.h"

#include "low_precision_kernels.h"
#endif
