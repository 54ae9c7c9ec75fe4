/* The choice of instruction set, and the clock. */
#include <time.h>

#include "program.h"

extern const struct isa isa_avx512, isa_avx2, isa_neon, isa_portable;

int supported_isas(const struct isa *isas[MAX_ISAS])
{
    int count = 0;
#if defined(__x86_64__)
    /* These also ask whether the operating system saves the wide registers. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f"))
            isas[count++] = &isa_avx512;
        isas[count++] = &isa_avx2;
    }
#elif defined(__aarch64__)
    isas[count++] = &isa_neon;
#endif
    isas[count++] = &isa_portable;
    return count;
}

int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
