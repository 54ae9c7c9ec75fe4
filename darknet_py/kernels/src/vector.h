/* The vector type that every kernel is written in.
 *
 * An instruction set's file defines ISA, FEATURES and perhaps TARGET, and includes a vector_*.h. That
 * defines LANES, REGISTERS and IN_A_REGISTER, includes this file, and supplies:
 *
 *     maximum, minimum
 *     store_first                     1 to LANES - 1 floats
 *     load_widened, store_narrowed    LANES bytes, as 32-bit integers
 *     load_shorts                     2 * LANES bytes, as 16-bit integers, if tile.h's DOT_PAIRS is used */
#pragma once

#include <math.h>
#include <string.h>

#include "step.h"

#define PRAGMA(text) _Pragma(#text)
#define EXPANDED_PRAGMA(text) PRAGMA(text)

#if defined(TARGET) && defined(__clang__)
EXPANDED_PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
EXPANDED_PRAGMA(GCC target(TARGET))
#endif

/* Kernels are templates: an INLINE function given constant sizes, whose UNROLLED loops then leave
 * its arrays of vectors in registers. */
#define SEPARATE static __attribute__((noinline))
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)") for
#else
#define UNROLLED _Pragma("GCC unroll 32") for
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int_vec){__VA_ARGS__})
#endif

enum { LINE = 16 }; /* floats in a cache line */

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t int_vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits_vec __attribute__((vector_size(4 * LANES)));
typedef int16_t short_vec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE vec load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void store(float *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec splat(float x) { return x - (vec){0}; }

/* For a vector that is used only a few times, which gcc would otherwise read from memory for each. */
INLINE vec load_once(const float *from)
{
    vec x = load(from);
#if defined(__x86_64__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* Hides where a number came from. Otherwise the compiler works out an unrolled loop's offsets and
 * conditions beforehand, runs out of registers for them, and keeps them on the stack. */
INLINE uintptr_t opaque(uintptr_t x)
{
    __asm__("" : "+r"(x));
    return x;
}

INLINE vec choose(int_vec condition, vec if_true, vec if_false)
{
    return (vec)((condition & (int_vec)if_true) | (~condition & (int_vec)if_false));
}

/* Addresses that may lie outside their array, as those to prefetch do, are integers. */
INLINE uintptr_t address_of(const float *array, dim index) { return (uintptr_t)array + 4 * (uintptr_t)index; }
INLINE void prefetch_near(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 3); }
INLINE void prefetch_far(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }
