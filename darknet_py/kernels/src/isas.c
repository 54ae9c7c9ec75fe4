/* The kernels that were compiled for this architecture. */
#include "program.h"

extern const struct isa isa_avx512, isa_avx2, isa_neon, isa_portable;

const struct isa *const isas[] = {
#if defined(__x86_64__)
    &isa_avx512, &isa_avx2,
#elif defined(__aarch64__)
    &isa_neon,
#endif
    &isa_portable, NULL};
