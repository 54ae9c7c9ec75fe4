/* Running a program on a pool of threads. Nothing here knows about Python. */
#pragma once

#include "platform.h"
#include "step.h"

/* A row of `times` for each thread and step: its stages, then when the thread began and left it. */
enum { STEP_BEGAN = STAGE_COUNT, STEP_ENDED, TIMES_PER_STEP };

struct program {
    const struct step *steps;
    dim step_count;
    void *const *spaces;
    char *scratch; /* [thread][scratch_size] */
    dim scratch_size;
    int64_t *times; /* zeroed [thread][step][TIMES_PER_STEP], or NULL */
};

struct pool;

/* A step names its instruction set by one of these numbers, which are the same on every architecture.
 * Within each precision the best comes first. ../instruction_sets.py lists them in this order. */
enum isa_number {
    ISA_AMX_BF16,
    ISA_AVX512_BF16,
    ISA_AMX_INT8,
    ISA_AVX512_VNNI,
    ISA_AVX_VNNI,
    ISA_AVX2_INT8,
    ISA_AVX512,
    ISA_AVX2,
    ISA_NEON_I8MM,
    ISA_NEON_DOTPROD,
    ISA_NEON_INT8,
    ISA_NEON,
    ISA_PORTABLE_INT8,
    ISA_PORTABLE,
    ISA_COUNT
};

/* An instruction set that this build lacks is NULL. */
extern const struct isa *const isas[ISA_COUNT];

void run_band(const struct step *last, dim band, struct worker *worker);

struct pool *pool_create(int threads);
void pool_destroy(struct pool *pool);

/* The caller is one of the threads. One call at a time. */
void pool_run(struct pool *pool, const struct program *program);
