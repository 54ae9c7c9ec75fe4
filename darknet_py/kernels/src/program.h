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

/* The best of each precision first, and last NULL. A step names one by its place here. */
extern const struct isa *const isas[];

void run_band(const struct step *last, dim band, struct worker *worker);

struct pool *pool_create(int threads);
void pool_destroy(struct pool *pool);

/* The caller is one of the threads. One call at a time. */
void pool_run(struct pool *pool, const struct program *program);
