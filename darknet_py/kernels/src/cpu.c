/* The processor's features, the kernels that were compiled for it, and the clock. */
#include <time.h>

#include "program.h"

extern const struct isa isa_avx512, isa_avx2, isa_neon, isa_portable;

const struct isa *const isas[] = {
#if defined(__x86_64__)
    &isa_avx512, &isa_avx2,
#elif defined(__aarch64__)
    &isa_neon,
#endif
    &isa_portable, NULL};

int cpu_features(const char *names[MAX_FEATURES])
{
    int count = 0;
#if defined(__x86_64__)
/* This also asks whether the operating system saves the wide registers. */
#define FEATURE(name) if (__builtin_cpu_supports(name)) names[count++] = name
    FEATURE("avx2");
    FEATURE("fma");
    FEATURE("avx512f");
#elif defined(__aarch64__)
    names[count++] = "neon";
#else
    (void)names;
#endif
    return count;
}

int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
