/* This file declares what the engine needs from the operating system and the processor. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
/* HANDLE, SRWLOCK and CONDITION_VARIABLE are each one pointer. The names in <windows.h> would collide with ours. */
typedef void *system_thread, *system_mutex, *system_condition;
#else
#include <pthread.h>
typedef pthread_t system_thread;
typedef pthread_mutex_t system_mutex;
typedef pthread_cond_t system_condition;
#endif

struct thread {
    void (*work)(void *argument);
    void *argument;
    system_thread handle;
};

/* Call work(argument) on a new thread, and return whether the system allowed that. */
bool thread_start(struct thread *thread);
void thread_join(struct thread *thread);
void thread_yield(void);

/* This is a condition variable with its mutex. Threads wait until a counter differs from the value that they have
 * seen. The thread that changes the counter then broadcasts. */
struct condition {
    system_mutex mutex;
    system_condition variable;
};

void condition_init(struct condition *condition);
void condition_destroy(struct condition *condition);
void condition_wait_for_change(struct condition *condition, atomic_uint *counter, unsigned seen);
void condition_broadcast(struct condition *condition);

int64_t process_id(void);
int64_t nanoseconds(void);
void *allocate_aligned(size_t alignment, size_t bytes);
void free_aligned(void *memory);

enum { MAX_FEATURES = 16 };

/* Fill `names` with the features that the processor has and the system allows, and return their count. The names are
 * those of a compiler's target attribute. In a virtual machine the call takes many microseconds. */
int cpu_features(const char *names[MAX_FEATURES]);
bool cpu_has(const char *feature);

/* cpu_relax tells the processor that the thread is in a spin loop. The float mode is the floating-point control
 * register, in which the bits FLUSH_DENORMALS make denormal numbers count as zero. */
#if defined(__x86_64__)
#include <xmmintrin.h>

static inline void cpu_relax(void) { _mm_pause(); }
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
enum { FLUSH_TO_ZERO = 1 << 15, DENORMALS_ARE_ZERO = 1 << 6, FLUSH_DENORMALS = FLUSH_TO_ZERO | DENORMALS_ARE_ZERO };

#elif defined(__aarch64__)

static inline void cpu_relax(void) { __asm__ volatile("yield"); }
static inline uint64_t float_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
enum { FLUSH_DENORMALS = 1 << 24 }; /* This is the FZ bit of FPCR. */

#else

static inline void cpu_relax(void) {}
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
enum { FLUSH_DENORMALS = 0 };

#endif
