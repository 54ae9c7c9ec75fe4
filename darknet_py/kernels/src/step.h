/* A program is a list of steps that Python has planned and validated. ../steps.py has the same
 * records, and a test holds the two to each other, field by field. Every field is eight bytes wide. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

/* One that knows AMX and AVX-VNNI. An older one builds the other kernels. */
#if defined(__clang__)
#define RECENT_COMPILER (__clang_major__ >= 14)
#else
#define RECENT_COMPILER (__GNUC__ >= 11)
#endif

typedef int64_t dim;

enum kernel {
    CONVOLVE,
    CONVOLVE_STEM,
    CONVOLVE_DEPTHWISE,
    CONVOLVE_WINOGRAD,
    TRANSFORM_WEIGHTS,
    MAX_POOL,
    MEAN_POOL,
    ADD,
    MULTIPLY,
    RESIZE,
    MEASURE_MOMENTS,
    NORMALIZE_GROUPS,
    FROM_NCHW,
    TO_NCHW,
    QUANTIZE,
    QUANTIZE_PLANES,
    DEQUANTIZE,
    COPY_BYTES,
    MAX_POOL_BYTES,
    CONVOLVE_BAND_GEMM,
    CONVOLVE_INTEGER_WINOGRAD,
    CONVOLVE_BYTE_STEM,
    KERNEL_COUNT
};

enum function { LINEAR, LEAKY, RELU6, LOGISTIC, SWISH, MISH };

/* What a profile divides a step's time into. */
enum stage { GEMM, IM2COL, WINOGRAD_INPUT, WINOGRAD_WEIGHTS, WINOGRAD_OUTPUT, STAGE_COUNT };

enum { SCRATCH_SPACE = -1 }; /* each thread's own; the other spaces are the program's */

/* A byte q stands for (q - zero_point) * scale. */
struct quantization {
    double scale;
    dim zero_point;
};

/* Pixels, each with its channels side by side. A vector load may begin at any channel, because
 * every space that holds pixels ends with a spare line; stores never pass the last channel. */
struct view {
    dim space, offset, value_bytes; /* the offset counts bytes */
    dim height, width, channels;    /* an absent view has no channels */
    dim row_stride, pixel_stride;   /* in values */
    struct quantization quantization;
};

/* Output i, at tap t, reads input i * stride + t * dilation - before. */
struct axis {
    dim size, stride, before, dilation;
};

struct activation {
    dim function;
    double slope; /* below zero, for LEAKY */
};

/* A convolution stores pool(final(activation(source * weights + biases) + other)). */
struct step {
    dim kernel, isa, tasks;
    struct view target, source, other, weights, biases;
    struct axis rows, columns;
    struct activation activation;
    double final_slope; /* 1 for none */
    dim pooled;         /* keep only the maximum of each 2x2 block */
    dim paired;         /* each filter has two lanes: see pairs.h */
    dim gathers;        /* patches, by im2col; otherwise the source is already the matrix */
    dim streams;        /* through tensors that are too large for L2, so it prefetches them */
    dim block;          /* the pixels, rows or tiles in one task */
    dim vectors;        /* across one panel of filters */
    dim variant;        /* of Winograd's algorithm */
    dim depth;          /* channels whose weights are transformed at a time; 0 if they come transformed */
    dim groups;
    dim fused;          /* how many of the steps before this one each task runs first, on a band of rows */
    double epsilon;
    struct { dim inputs, products, weights; } scratch; /* the bytes in each part of a worker's */
    struct { dim inputs, products, weights; } pitches; /* the bytes between Winograd's positions in those parts */
};

/* One thread's working memory. */
struct worker {
    void *const *spaces;
    void *scratch;
    dim held_block;       /* whose input the scratch holds, or -1: the next task may reuse it */
    int64_t *stage_times; /* this step's nanoseconds in each stage, or NULL when not profiling */
    int64_t lap_start;
};

/* Tasks of one step run in any order, on any thread. */
typedef void kernel_function(const struct step *step, dim task, struct worker *worker);

enum { MAX_VECTORS = 4 };

struct isa {
    const char *name;
    const char *features; /* that it needs, with commas between them */
    const char *precision; /* "f32", "int8" or "bf16" */
    int lanes;
    int tile_rows[MAX_VECTORS]; /* pixels in a register tile 1, 2, ... vectors wide; 0 if it has none */
    int winograd_rows;
    int stem_sums;              /* vectors of sums in each row of the int8 stem's tile; 0 if it has no such stem */
    struct { int operand_bytes, operand_offset, group_bytes, depth_bytes; } packing; /* see tile.h */
    kernel_function *kernels[KERNEL_COUNT];
};

int64_t nanoseconds(void);

/* Charge the time since the last lap to a stage. */
static inline void lap(struct worker *worker, enum stage stage)
{
    if (worker->stage_times) {
        int64_t now = nanoseconds();
        worker->stage_times[stage] += now - worker->lap_start;
        worker->lap_start = now;
    }
}

static inline void *start_of(const struct worker *worker, const struct view *view)
{
    if (!view->channels)
        return NULL;
    return (char *)(view->space == SCRATCH_SPACE ? worker->scratch : worker->spaces[view->space]) + view->offset;
}

static inline float *origin(const struct worker *worker, const struct view *view) { return start_of(worker, view); }
static inline float *scratch_at(const struct worker *worker, dim at) { return (void *)((char *)worker->scratch + at); }

static inline dim pixel_offset(const struct view *view, dim y, dim x)
{
    return y * view->row_stride + x * view->pixel_stride;
}

static inline dim least(dim a, dim b) { return a < b ? a : b; }
static inline dim most(dim a, dim b) { return a > b ? a : b; }
static inline dim ceil_div(dim a, dim b) { return (a + b - 1) / b; }
static inline bool within(dim index, dim length) { return (uint64_t)index < (uint64_t)length; }
