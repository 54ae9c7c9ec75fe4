/* The kernels that were compiled for this architecture. */
#include "program.h"

extern const struct isa isa_avx512, isa_avx2, isa_neon, isa_portable;
extern const struct isa isa_amx_bf16, isa_avx512_bf16, isa_amx_int8, isa_avx512_vnni, isa_avx_vnni, isa_avx2_int8;
extern const struct isa isa_neon_i8mm, isa_neon_dotprod, isa_neon_int8, isa_portable_int8;

const struct isa *const isas[] = {
#if defined(__x86_64__)
#if RECENT_COMPILER
    &isa_amx_bf16, &isa_avx512_bf16, &isa_amx_int8, &isa_avx512_vnni, &isa_avx_vnni,
#endif
    &isa_avx2_int8, &isa_avx512, &isa_avx2,
#elif defined(__aarch64__)
    &isa_neon_i8mm, &isa_neon_dotprod, &isa_neon_int8, &isa_neon,
#endif
    &isa_portable_int8, &isa_portable, NULL};
