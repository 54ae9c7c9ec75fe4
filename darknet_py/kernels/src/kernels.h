/* This is the table of float32 kernels. Each float32 isa_*.c includes it last, and so compiles its own copy. */
#include "byte_kernels.h"
#include "depthwise.h"
#include "group_norm.h"
#include "im2col_gemm.h"
#include "layouts.h"
#include "pointwise.h"
#include "pooling.h"
#include "stem.h"
#include "winograd.h"

#include "define_isa.h"

BEGIN_ISA
    .precision = "f32",
    .tile_rows = {TILE_ROWS(1), TILE_ROWS(2), TILE_ROWS(3), TILE_ROWS(4)},
    .winograd_rows = WINOGRAD_ROWS,
    .kernels = {
        [CONVOLVE] = convolve,
        [CONVOLVE_STEM] = convolve_stem,
        [CONVOLVE_DEPTHWISE] = convolve_depthwise,
        [CONVOLVE_WINOGRAD] = convolve_winograd,
        [TRANSFORM_WEIGHTS] = transform_weights,
        [MAX_POOL] = max_pool,
        [MEAN_POOL] = mean_pool,
        [ADD] = add,
        [MULTIPLY] = multiply,
        [RESIZE] = resize,
        [MEASURE_MOMENTS] = measure_moments,
        [NORMALIZE_GROUPS] = normalize_groups,
        [FROM_NCHW] = from_nchw,
        [TO_NCHW] = to_nchw,
        [QUANTIZE] = quantize,
        [QUANTIZE_PLANES] = quantize_planes,
        [DEQUANTIZE] = dequantize,
        [COPY_BYTES] = copy_bytes,
        [MAX_POOL_BYTES] = max_pool_bytes,
    },
};
