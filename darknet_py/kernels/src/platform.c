/* Everything in C that differs between operating systems. */
#include "platform.h"

#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#include <malloc.h>
#include <process.h>
#include <windows.h>
#else
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>
#endif

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#endif

enum { STACK_BYTES = 1 << 20 }; /* musl's default is too small for a sanitizer's frames */

#if defined(_WIN32)

static unsigned __stdcall enter(void *argument)
{
    struct thread *thread = argument;
    thread->work(thread->argument);
    return 0;
}

bool thread_start(struct thread *thread)
{
    thread->handle = (HANDLE)_beginthreadex(NULL, STACK_BYTES, enter, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle;
}

void thread_join(struct thread *thread)
{
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

void thread_yield(void) { SwitchToThread(); }

void bell_init(struct bell *bell)
{
    InitializeSRWLock((SRWLOCK *)&bell->lock);
    InitializeConditionVariable((CONDITION_VARIABLE *)&bell->condition);
}

void bell_destroy(struct bell *bell) { (void)bell; }

void bell_await(struct bell *bell, atomic_uint *word, unsigned seen)
{
    AcquireSRWLockExclusive((SRWLOCK *)&bell->lock);
    while (atomic_load(word) == seen)
        SleepConditionVariableSRW((CONDITION_VARIABLE *)&bell->condition, (SRWLOCK *)&bell->lock, INFINITE, 0);
    ReleaseSRWLockExclusive((SRWLOCK *)&bell->lock);
}

void bell_ring(struct bell *bell)
{
    AcquireSRWLockExclusive((SRWLOCK *)&bell->lock);
    WakeAllConditionVariable((CONDITION_VARIABLE *)&bell->condition);
    ReleaseSRWLockExclusive((SRWLOCK *)&bell->lock);
}

int64_t process_id(void) { return GetCurrentProcessId(); }
void *allocate_aligned(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
void free_aligned(void *memory) { _aligned_free(memory); }

int64_t nanoseconds(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

#else

static void *enter(void *argument)
{
    struct thread *thread = argument;
    thread->work(thread->argument);
    return NULL;
}

bool thread_start(struct thread *thread)
{
    sigset_t every_signal, callers_signals;
    sigfillset(&every_signal);
    pthread_sigmask(SIG_SETMASK, &every_signal, &callers_signals); /* Ctrl-C is for Python's threads */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int error = pthread_create(&thread->handle, &attributes, enter, thread);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &callers_signals, NULL);
    return !error;
}

void thread_join(struct thread *thread) { pthread_join(thread->handle, NULL); }
void thread_yield(void) { sched_yield(); }

void bell_init(struct bell *bell)
{
    pthread_mutex_init(&bell->lock, NULL);
    pthread_cond_init(&bell->condition, NULL);
}

void bell_destroy(struct bell *bell)
{
    pthread_cond_destroy(&bell->condition);
    pthread_mutex_destroy(&bell->lock);
}

void bell_await(struct bell *bell, atomic_uint *word, unsigned seen)
{
    pthread_mutex_lock(&bell->lock);
    while (atomic_load(word) == seen)
        pthread_cond_wait(&bell->condition, &bell->lock);
    pthread_mutex_unlock(&bell->lock);
}

void bell_ring(struct bell *bell)
{
    pthread_mutex_lock(&bell->lock);
    pthread_cond_broadcast(&bell->condition);
    pthread_mutex_unlock(&bell->lock);
}

int64_t process_id(void) { return getpid(); }
void *allocate_aligned(size_t alignment, size_t bytes) { return aligned_alloc(alignment, bytes); }
void free_aligned(void *memory) { free(memory); }

int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif

#define FEATURE(name, present) if (present) names[count++] = name
#define BIT(word, place) ((word) >> (place) & 1)

#if defined(__APPLE__)
static bool is_enabled(const char *name)
{
    int value = 0;
    return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 && value;
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>

/* The bits of XCR0 for the registers that each family of instructions needs the system to save. */
enum { YMM_STATE = 0x6, ZMM_STATE = 0xe6, TILE_STATE = 0x60000 };

struct leaf { unsigned eax, ebx, ecx, edx; };

static struct leaf identify(unsigned number, unsigned subleaf)
{
    struct leaf leaf = {0};
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

static unsigned usable_state(void)
{
    unsigned state, upper_half;
    __asm__ volatile("xgetbv" : "=a"(state), "=d"(upper_half) : "c"(0));
#if defined(__APPLE__)
    /* Darwin enables these at their first use. Until partway through 21, a signal could spoil the masks. */
    char release[32] = "";
    sysctlbyname("kern.osrelease", release, &(size_t){sizeof release - 1}, NULL, 0);
    state = is_enabled("hw.optional.avx512f") && atoi(release) > 21 ? state | ZMM_STATE : state & YMM_STATE;
#endif
#if defined(__linux__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    if (state & TILE_STATE && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0)
        return state;
#endif
    return state & ~TILE_STATE;
}

/* Not __builtin_cpu_supports, which in a build by zig always answers no. */
int cpu_features(const char *names[MAX_FEATURES])
{
    const struct leaf basic = identify(1, 0), extended = identify(7, 0);
    const struct leaf further = extended.eax ? identify(7, 1) : (struct leaf){0};
    const unsigned state = basic.ecx & bit_OSXSAVE ? usable_state() : 0;
    const bool ymm = (state & YMM_STATE) == YMM_STATE, zmm = (state & ZMM_STATE) == ZMM_STATE;
    const bool tiles = (state & TILE_STATE) == TILE_STATE;
    int count = 0;
    FEATURE("amd", identify(0, 0).ebx == signature_AMD_ebx);
    FEATURE("avx2", ymm && BIT(extended.ebx, 5));
    FEATURE("fma", ymm && BIT(basic.ecx, 12));
    FEATURE("avxvnni", ymm && BIT(further.eax, 4));
    FEATURE("avx512f", zmm && BIT(extended.ebx, 16));
    FEATURE("avx512bw", zmm && BIT(extended.ebx, 30));
    FEATURE("avx512vl", zmm && BIT(extended.ebx, 31));
    FEATURE("avx512vnni", zmm && BIT(extended.ecx, 11));
    FEATURE("avx512bf16", zmm && BIT(further.eax, 5));
    FEATURE("amx-tile", tiles && BIT(extended.edx, 24));
    FEATURE("amx-int8", tiles && BIT(extended.edx, 25));
    FEATURE("amx-bf16", tiles && BIT(extended.edx, 22));
    return count;
}

#elif defined(__aarch64__)

int cpu_features(const char *names[MAX_FEATURES])
{
    int count = 0;
    FEATURE("neon", true);
#if defined(__APPLE__)
    FEATURE("dotprod", is_enabled("hw.optional.arm.FEAT_DotProd"));
    FEATURE("i8mm", is_enabled("hw.optional.arm.FEAT_I8MM"));
#elif defined(__linux__)
    FEATURE("dotprod", BIT(getauxval(AT_HWCAP), 20));
    FEATURE("i8mm", BIT(getauxval(AT_HWCAP2), 13));
#endif
    return count;
}

#else

int cpu_features(const char *names[MAX_FEATURES])
{
    (void)names;
    return 0;
}

#endif

bool cpu_has(const char *feature)
{
    const char *names[MAX_FEATURES];
    for (int count = cpu_features(names); count--;)
        if (!strcmp(names[count], feature))
            return true;
    return false;
}
