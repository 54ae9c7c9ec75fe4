/* The thread pool.
 *
 * Each thread has a contiguous share of every step's tasks, which keeps a band of the image in one
 * core's cache from layer to layer, and then helps with the others' shares. A step ends when its
 * tasks are done, not when every thread has arrived, so a thread that the system has put aside
 * delays nobody unless it holds a task. */
#include <stdalign.h>
#include <string.h>

#include "program.h"

enum {
    SEPARATION = 128,   /* bytes: a cache line, and the neighbour that is fetched with it */
    PAUSES = 200,       /* a few microseconds, after which a waiting thread offers its core */
    LINGER_NS = 1500000 /* longer than the Python between two frames; then an idle thread sleeps */
};

/* No atomic is wider than a pointer or narrower than an int: ARMv6 has instructions for no others. */
struct member {
    alignas(SEPARATION) atomic_intptr_t cursor; /* rises through the program as its share is claimed */
    struct pool *pool;
    struct thread thread;
};

struct pool {
    int threads, started;
    int64_t owner; /* the process whose threads these are */
    struct bell bell;
    alignas(SEPARATION) _Atomic(const struct program *) program; /* NULL between runs */
    atomic_uint generation;
    atomic_int inside, sleeping, closing;
    alignas(SEPARATION) atomic_intptr_t finished; /* tasks, over the whole program */
    struct member members[];
};

static void wait_a_moment(int *patience)
{
    if (*patience < PAUSES) {
        ++*patience;
        relax();
    } else {
        thread_yield();
    }
}

/* The next unclaimed place in a share of `length` tasks, or -1. Cursors count from `base` in this
 * step, so one that is lower is stale, and a thread that is steps behind finds nothing left. */
static dim claim(atomic_intptr_t *cursor, dim base, dim length)
{
    intptr_t seen = atomic_load_explicit(cursor, memory_order_relaxed);
    for (;;) {
        dim next = most(seen, base);
        if (next >= base + length)
            return -1;
        if (atomic_compare_exchange_weak(cursor, &seen, next + 1))
            return next - base;
    }
}

static dim run_tasks(struct pool *pool, int self, const struct step *step, dim base, struct worker *worker)
{
    kernel_function *kernel = isas[step->isa]->kernels[step->kernel];
    dim done = 0;
    for (int turn = 0; turn < pool->threads; turn++) {
        int owner = (self + turn) % pool->threads;
        dim first = ceil_div(step->tasks * owner, pool->threads);
        dim length = ceil_div(step->tasks * (owner + 1), pool->threads) - first;
        for (dim place; (place = claim(&pool->members[owner].cursor, base, length)) >= 0; done++)
            if (step->fused)
                run_band(step, first + place, worker);
            else
                kernel(step, first + place, worker);
    }
    return done;
}

static void take_part(struct pool *pool, int self, const struct program *program)
{
    uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_DENORMALS); /* trained weights hold some, and they are very slow */
    struct worker worker = {program->spaces, program->scratch + self * program->scratch_size, -1, NULL, 0};
    dim base = 0;
    for (dim index = 0; index < program->step_count; index++) {
        const struct step *step = &program->steps[index];
        if (!step->tasks)
            continue;
        if (program->times) {
            worker.stage_times = program->times + (self * program->step_count + index) * TIMES_PER_STEP;
            worker.stage_times[STEP_BEGAN] = worker.lap_start = nanoseconds();
        }
        worker.held_block = -1;
        dim done = run_tasks(pool, self, step, base, &worker);
        if (done)
            atomic_fetch_add(&pool->finished, done);
        base += step->tasks;
        for (int patience = 0; atomic_load(&pool->finished) < base;)
            wait_a_moment(&patience);
        if (program->times)
            worker.stage_times[STEP_ENDED] = nanoseconds();
    }
    set_float_mode(mode);
}

static void await_generation_after(struct pool *pool, unsigned seen)
{
    int64_t deadline = nanoseconds() + LINGER_NS;
    for (int patience = 0; nanoseconds() < deadline; wait_a_moment(&patience))
        if (atomic_load(&pool->generation) != seen)
            return;
    atomic_fetch_add(&pool->sleeping, 1);
    bell_await(&pool->bell, &pool->generation, seen);
    atomic_fetch_sub(&pool->sleeping, 1);
}

static void announce_generation(struct pool *pool)
{
    atomic_fetch_add(&pool->generation, 1);
    if (atomic_load(&pool->sleeping))
        bell_ring(&pool->bell);
}

static void serve(void *argument)
{
    struct member *member = argument;
    struct pool *pool = member->pool;
    for (;;) {
        unsigned generation = atomic_load(&pool->generation);
        if (atomic_load(&pool->closing))
            return;
        atomic_fetch_add(&pool->inside, 1);
        const struct program *program = atomic_load(&pool->program);
        if (program)
            take_part(pool, (int)(member - pool->members), program);
        atomic_fetch_sub(&pool->inside, 1);
        await_generation_after(pool, generation);
    }
}

/* On first use, and again in the child of a fork, which inherits the memory but not the threads.
 * If the system refuses a thread, the others take its share. */
static void start_threads(struct pool *pool)
{
    pool->owner = process_id();
    bell_init(&pool->bell);
    atomic_store(&pool->program, NULL);
    atomic_store(&pool->inside, 0);
    atomic_store(&pool->sleeping, 0);
    for (pool->started = 1; pool->started < pool->threads; pool->started++) {
        struct member *member = &pool->members[pool->started];
        member->pool = pool;
        member->thread = (struct thread){.work = serve, .argument = member};
        if (!thread_start(&member->thread))
            break;
    }
}

void pool_run(struct pool *pool, const struct program *program)
{
    if (pool->owner != process_id())
        start_threads(pool);
    for (int index = 0; index < pool->threads; index++)
        atomic_store(&pool->members[index].cursor, 0);
    atomic_store(&pool->finished, 0);
    atomic_store(&pool->program, program);
    announce_generation(pool);
    take_part(pool, 0, program);
    atomic_store(&pool->program, NULL);
    for (int patience = 0; atomic_load(&pool->inside);)
        wait_a_moment(&patience);
}

struct pool *pool_create(int threads)
{
    size_t bytes = sizeof(struct pool) + (size_t)threads * sizeof(struct member);
    struct pool *pool = allocate_aligned(SEPARATION, bytes);
    if (pool) {
        memset(pool, 0, bytes);
        pool->threads = threads;
    }
    return pool;
}

void pool_destroy(struct pool *pool)
{
    if (pool->owner == process_id()) {
        atomic_store(&pool->closing, true);
        announce_generation(pool);
        for (int index = 1; index < pool->started; index++)
            thread_join(&pool->members[index].thread);
        bell_destroy(&pool->bell);
    }
    free_aligned(pool);
}
