/* The matrix product of the int8 and bfloat16 kernels: TILE_ROWS pixels by one panel of filters.
 *
 * An instruction set defines TILE_ROWS, and one or both of these, each of which adds to every lane
 * of `sums` the dot product of that lane's values in `a` and `b`:
 *
 *     DOT_PAIRS   dot_pairs, of two signed 16-bit values, or with BFLOAT16 of two of those, into floats
 *     DOT_BYTES   dot_bytes, of four signed bytes in `b`, and four SIGNED or UNSIGNED ones in `a`
 *
 * With OWN_TILES it supplies the whole of start_tile instead. Sums wrap round, so they are unsigned. */
#pragma once

#include "vector.h"

/* What is taken from an activation's byte to make it the operand. */
#define UNSIGNED 0
#define SIGNED 128

#if defined(BFLOAT16)
enum { OPERAND_BYTES = 2, OPERAND_OFFSET = 0 };
#elif defined(DOT_BYTES)
enum { OPERAND_BYTES = 1, OPERAND_OFFSET = DOT_BYTES };
#else
enum { OPERAND_BYTES = 2, OPERAND_OFFSET = SIGNED };
#endif
#ifndef GROUP_BYTES
#define GROUP_BYTES 4 /* of one filter's depth, that lie side by side */
#endif
#ifndef DEPTH_BYTES
#define DEPTH_BYTES 16 /* that one turn of the inner loop takes from each pixel */
#endif

enum { PANEL = 2 * LANES };
typedef bits_vec sum_row[2]; /* one pixel's sums for a panel */

/* A piece of a pixel's depth, a whole number of DEPTH_BYTES long, whose weights are
 * [run_bytes / GROUP_BYTES][PANEL][GROUP_BYTES]. */
struct run {
    dim inputs, weights; /* bytes from the product's */
};

struct tile_product {
    const char *inputs, *weights;
    dim stride; /* bytes from one pixel to the next */
    const struct run *runs, *runs_end;
    dim run_bytes;
    uintptr_t ahead; /* memory that a later product will want */
    dim ahead_step;  /* and how many of its bytes to fetch on each turn */
};

INLINE bits_vec load_bits(const void *from)
{
    bits_vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

#ifndef OWN_TILES
INLINE bits_vec dot(bits_vec sums, bits_vec a, bits_vec b, bool pairs)
{
#if defined(DOT_PAIRS) && defined(DOT_BYTES)
    sums = pairs ? dot_pairs(sums, a, b) : dot_bytes(sums, a, b);
#elif defined(DOT_PAIRS)
    sums = dot_pairs(sums, a, b), (void)pairs;
#else
    sums = dot_bytes(sums, a, b), (void)pairs;
#endif
    __asm__("" : IN_A_REGISTER(sums)); /* or gcc regroups the additions, and runs out of registers */
    return sums;
}

INLINE void multiply_rows(struct tile_product *p, int rows, bool pairs, sum_row *result)
{
    sum_row sums[TILE_ROWS];
    UNROLLED (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (bits_vec){0};
    uintptr_t ahead = p->ahead;
    for (const struct run *run = p->runs; run < p->runs_end; run++) {
        const char *a[TILE_ROWS], *b = p->weights + run->weights;
        UNROLLED (int r = 0; r < rows; r++) a[r] = p->inputs + run->inputs + r * p->stride;
        for (dim k = 0; k < p->run_bytes; k += DEPTH_BYTES) {
            prefetch_far(ahead += (uintptr_t)p->ahead_step);
            UNROLLED (int u = 0; u < DEPTH_BYTES; u += GROUP_BYTES, b += sizeof(sum_row)) {
                bits_vec low = load_bits(b), high = load_bits(b + sizeof low);
                __asm__("" : IN_A_REGISTER(low), IN_A_REGISTER(high)); /* or gcc reloads them */
                UNROLLED (int r = 0; r < rows; r++) {
                    uint32_t group;
                    memcpy(&group, a[r] + k + u, sizeof group);
                    sums[r][0] = dot(sums[r][0], (bits_vec){0} + group, low, pairs);
                    sums[r][1] = dot(sums[r][1], (bits_vec){0} + group, high, pairs);
                }
            }
        }
    }
    p->ahead = ahead;
    UNROLLED (int r = 0; r < rows; r++) result[r][0] = sums[r][0], result[r][1] = sums[r][1];
}

SEPARATE void start_tile(struct tile_product *p, sum_row *sums) { multiply_rows(p, TILE_ROWS, OPERAND_BYTES == 2, sums); }
#endif

/* Where the tiles are a unit of their own, it has to be set up, and works on while the core does other things. */
#ifndef TILE_UNIT
INLINE void claim_tiles(void) {}
INLINE void collect_tile(sum_row *sums) { (void)sums; }
INLINE void release_tiles(void) {}
#endif
