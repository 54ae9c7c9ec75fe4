/* What the engine needs from the operating system and the processor. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) /* spelt without <windows.h>, whose names would collide with ours */
typedef void *system_thread, *system_lock, *system_condition;
#else
#include <pthread.h>
typedef pthread_t system_thread;
typedef pthread_mutex_t system_lock;
typedef pthread_cond_t system_condition;
#endif

struct thread {
    void (*work)(void *argument);
    void *argument;
    system_thread handle;
};

bool thread_start(struct thread *thread);
void thread_join(struct thread *thread);
void thread_yield(void);

/* Threads sleep until a word changes from what they have seen. Whoever changes it then rings. */
struct bell {
    system_lock lock;
    system_condition condition;
};

void bell_init(struct bell *bell);
void bell_destroy(struct bell *bell);
void bell_await(struct bell *bell, atomic_uint *word, unsigned seen);
void bell_ring(struct bell *bell);

int64_t process_id(void);
int64_t nanoseconds(void);
void *allocate_aligned(size_t alignment, size_t bytes);
void free_aligned(void *memory);

enum { MAX_FEATURES = 16 };

/* Those that the processor has and the system allows, named as in a compiler's target attribute.
 * A virtual machine takes many microseconds to answer. */
int cpu_features(const char *names[MAX_FEATURES]);
bool cpu_has(const char *feature);

#if defined(__x86_64__)
#include <xmmintrin.h>

static inline void relax(void) { _mm_pause(); }
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
enum { FLUSH_DENORMALS = 0x8040 };

#elif defined(__aarch64__)

static inline void relax(void) { __asm__ volatile("yield"); }
static inline uint64_t float_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
enum { FLUSH_DENORMALS = 1 << 24 };

#else

static inline void relax(void) {}
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
enum { FLUSH_DENORMALS = 0 };

#endif
