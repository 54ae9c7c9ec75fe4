/* This file holds all the C that differs between operating systems. */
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

enum { STACK_BYTES = 1 << 20 }; /* musl's default stack is too small for a sanitizer's frames. */
enum { NANOSECONDS_PER_SECOND = 1000000000 };

#if defined(_WIN32)

static unsigned __stdcall thread_main(void *argument)
{
    struct thread *thread = argument;
    thread->work(thread->argument);
    return 0;
}

bool thread_start(struct thread *thread)
{
    thread->handle = (HANDLE)_beginthreadex(NULL, STACK_BYTES, thread_main, thread, STACK_SIZE_PARAM_IS_A_RESERVATION,
                                            NULL);
    return thread->handle != NULL;
}

void thread_join(struct thread *thread)
{
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

void thread_yield(void) { SwitchToThread(); }

void condition_init(struct condition *condition)
{
    InitializeSRWLock((SRWLOCK *)&condition->mutex);
    InitializeConditionVariable((CONDITION_VARIABLE *)&condition->variable);
}

void condition_destroy(struct condition *condition) { (void)condition; }

void condition_wait_for_change(struct condition *condition, atomic_uint *counter, unsigned seen)
{
    AcquireSRWLockExclusive((SRWLOCK *)&condition->mutex);
    while (atomic_load(counter) == seen)
        SleepConditionVariableSRW((CONDITION_VARIABLE *)&condition->variable, (SRWLOCK *)&condition->mutex, INFINITE,
                                  0);
    ReleaseSRWLockExclusive((SRWLOCK *)&condition->mutex);
}

void condition_broadcast(struct condition *condition)
{
    AcquireSRWLockExclusive((SRWLOCK *)&condition->mutex);
    WakeAllConditionVariable((CONDITION_VARIABLE *)&condition->variable);
    ReleaseSRWLockExclusive((SRWLOCK *)&condition->mutex);
}

int64_t process_id(void) { return GetCurrentProcessId(); }
void *allocate_aligned(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
void free_aligned(void *memory) { _aligned_free(memory); }

int64_t nanoseconds(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    /* Whole seconds are converted separately, so that the product cannot overflow. */
    const int64_t seconds = ticks.QuadPart / rate.QuadPart;
    const int64_t remaining_ticks = ticks.QuadPart % rate.QuadPart;
    return seconds * NANOSECONDS_PER_SECOND + remaining_ticks * NANOSECONDS_PER_SECOND / rate.QuadPart;
}

#else

static void *thread_main(void *argument)
{
    struct thread *thread = argument;
    thread->work(thread->argument);
    return NULL;
}

bool thread_start(struct thread *thread)
{
    /* The new thread inherits a mask that blocks every signal, so that Ctrl-C reaches Python's threads. */
    sigset_t every_signal, callers_signals;
    sigfillset(&every_signal);
    pthread_sigmask(SIG_SETMASK, &every_signal, &callers_signals);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int error = pthread_create(&thread->handle, &attributes, thread_main, thread);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &callers_signals, NULL);
    return !error;
}

void thread_join(struct thread *thread) { pthread_join(thread->handle, NULL); }
void thread_yield(void) { sched_yield(); }

void condition_init(struct condition *condition)
{
    pthread_mutex_init(&condition->mutex, NULL);
    pthread_cond_init(&condition->variable, NULL);
}

void condition_destroy(struct condition *condition)
{
    pthread_cond_destroy(&condition->variable);
    pthread_mutex_destroy(&condition->mutex);
}

void condition_wait_for_change(struct condition *condition, atomic_uint *counter, unsigned seen)
{
    pthread_mutex_lock(&condition->mutex);
    while (atomic_load(counter) == seen)
        pthread_cond_wait(&condition->variable, &condition->mutex);
    pthread_mutex_unlock(&condition->mutex);
}

void condition_broadcast(struct condition *condition)
{
    pthread_mutex_lock(&condition->mutex);
    pthread_cond_broadcast(&condition->variable);
    pthread_mutex_unlock(&condition->mutex);
}

int64_t process_id(void) { return getpid(); }
void *allocate_aligned(size_t alignment, size_t bytes) { return aligned_alloc(alignment, bytes); }
void free_aligned(void *memory) { free(memory); }

int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

#endif

/* ADD_FEATURE appends to the `names` and `count` of cpu_features. */
#define ADD_FEATURE(name, present) if (present) names[count++] = name
#define BIT(bits, index) ((bits) >> (index) & 1)

#if defined(__APPLE__)
static bool sysctl_is_set(const char *name)
{
    int value = 0;
    return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 && value;
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>

/* A family of instructions is usable only if the system saves its registers. These bits of XCR0 say that it does. */
enum { YMM_STATE = 0x6, ZMM_STATE = 0xe6, TILE_STATE = 0x60000 };

struct leaf { unsigned eax, ebx, ecx, edx; };

static struct leaf read_cpuid(unsigned number, unsigned subleaf)
{
    struct leaf leaf = {0};
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

static unsigned enabled_register_state(void)
{
    unsigned state, upper_half;
    __asm__ volatile("xgetbv" : "=a"(state), "=d"(upper_half) : "c"(0));
#if defined(__APPLE__)
    /* macOS enables the AVX-512 registers at their first use, so XCR0 does not show them. Until partway through
     * Darwin 21, a signal could corrupt the mask registers. */
    char release[32] = "";
    sysctlbyname("kern.osrelease", release, &(size_t){sizeof release - 1}, NULL, 0);
    if (sysctl_is_set("hw.optional.avx512f") && atoi(release) > 21)
        state |= ZMM_STATE;
    else
        state &= YMM_STATE;
#endif
#if defined(__linux__)
    /* A process must ask Linux before it uses AMX. These are ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA. */
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    if (state & TILE_STATE && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0)
        return state;
#endif
    return state & ~TILE_STATE;
}

/* This reads CPUID itself, because __builtin_cpu_supports always answers no in a build by zig. The bit numbers are
 * from the description of CPUID in Intel's manual. */
int cpu_features(const char *names[MAX_FEATURES])
{
    const struct leaf basic = read_cpuid(1, 0);
    const struct leaf extended_0 = read_cpuid(7, 0);
    const struct leaf extended_1 = extended_0.eax ? read_cpuid(7, 1) : (struct leaf){0};
    const unsigned state = basic.ecx & bit_OSXSAVE ? enabled_register_state() : 0;
    const bool has_ymm = (state & YMM_STATE) == YMM_STATE;
    const bool has_zmm = (state & ZMM_STATE) == ZMM_STATE;
    const bool has_tiles = (state & TILE_STATE) == TILE_STATE;
    int count = 0;
    ADD_FEATURE("amd", read_cpuid(0, 0).ebx == signature_AMD_ebx);
    ADD_FEATURE("avx2", has_ymm && BIT(extended_0.ebx, 5));
    ADD_FEATURE("fma", has_ymm && BIT(basic.ecx, 12));
    ADD_FEATURE("avxvnni", has_ymm && BIT(extended_1.eax, 4));
    ADD_FEATURE("avx512f", has_zmm && BIT(extended_0.ebx, 16));
    ADD_FEATURE("avx512bw", has_zmm && BIT(extended_0.ebx, 30));
    ADD_FEATURE("avx512vl", has_zmm && BIT(extended_0.ebx, 31));
    ADD_FEATURE("avx512vnni", has_zmm && BIT(extended_0.ecx, 11));
    ADD_FEATURE("avx512bf16", has_zmm && BIT(extended_1.eax, 5));
    ADD_FEATURE("amx-tile", has_tiles && BIT(extended_0.edx, 24));
    ADD_FEATURE("amx-int8", has_tiles && BIT(extended_0.edx, 25));
    ADD_FEATURE("amx-bf16", has_tiles && BIT(extended_0.edx, 22));
    return count;
}

#elif defined(__aarch64__)

int cpu_features(const char *names[MAX_FEATURES])
{
    int count = 0;
    ADD_FEATURE("neon", true);
#if defined(__APPLE__)
    ADD_FEATURE("dotprod", sysctl_is_set("hw.optional.arm.FEAT_DotProd"));
    ADD_FEATURE("i8mm", sysctl_is_set("hw.optional.arm.FEAT_I8MM"));
#elif defined(__linux__)
    enum { ASIMDDP_BIT = 20, I8MM_BIT = 13 }; /* Older headers lack HWCAP_ASIMDDP and HWCAP2_I8MM. */
    ADD_FEATURE("dotprod", BIT(getauxval(AT_HWCAP), ASIMDDP_BIT));
    ADD_FEATURE("i8mm", BIT(getauxval(AT_HWCAP2), I8MM_BIT));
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
