/* The int8 or bfloat16 kernels, compiled once for each instruction set that tile.h describes. */
#include "band_gemm.h"
#if defined(DOT_PAIRS) && !defined(BFLOAT16)
#define HAS_WINOGRAD
#include "integer_winograd.h"
#endif
#if defined(DOT_BYTES) && !defined(OWN_TILES)
#define HAS_STEM
#include "byte_stem.h"
#endif

#include "define_isa.h"

BEGIN_ISA
#if defined(BFLOAT16)
    .precision = "bf16",
#else
    .precision = "int8",
#endif
    .tile_rows[1] = TILE_ROWS,
    .packing = {OPERAND_BYTES, OPERAND_OFFSET, GROUP_BYTES, DEPTH_BYTES},
    .kernels[CONVOLVE_BAND_GEMM] = convolve_band_gemm,
#if defined(HAS_STEM)
    .stem_sums = STEM_SUMS,
    .kernels[CONVOLVE_BYTE_STEM] = convolve_byte_stem,
#endif
#if defined(HAS_WINOGRAD)
    .winograd_rows = TILE_ROWS,
    .kernels[CONVOLVE_INTEGER_WINOGRAD] = convolve_integer_winograd,
#endif
};
