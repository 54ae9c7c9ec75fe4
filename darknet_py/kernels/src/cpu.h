/* What the thread pool needs from the processor. */
#pragma once

#include <stdint.h>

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
