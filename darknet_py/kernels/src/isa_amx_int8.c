/* These are the int8 kernels for Intel's AMX. */
#include "step.h"

#if defined(__x86_64__) && RECENT_COMPILER
#define ISA amx_int8
#define FEATURES "amx-int8,amx-tile,avx512vnni,avx512bw,avx512vl,avx512f,avx2,fma"
#define TARGET FEATURES
#include "vector_avx512.h"

#define DOT_BYTES UNSIGNED
#include "amx.h"

#include "low_precision_kernels.h"
#endif
