/* For a layer whose filters fill only half a vector, so that the other half need not idle.
 *
 * Each filter gets two neighbouring lanes, and a multiply-add takes two neighbouring inputs. At the end
 * the lanes are added in pairs, which leaves two whole pixels in a vector. */
#pragma once

#include "epilogue.h"

#define EVERY_OTHER_4(i) i, i + 2, i + 4, i + 6
#define EVERY_OTHER_8(i) EVERY_OTHER_4(i), EVERY_OTHER_4(i + 8)
#define EVERY_OTHER_16(i) EVERY_OTHER_8(i), EVERY_OTHER_8(i + 16)
#define EVERY_OTHER_OF(lanes, i) EVERY_OTHER_##lanes(i)
#define EVERY_OTHER(lanes, i) EVERY_OTHER_OF(lanes, i)

/* One input in every lane, or two by turns. */
INLINE vec broadcast(const float *from, bool paired)
{
    typedef uint64_t pair_vec __attribute__((vector_size(sizeof(vec))));
    if (!paired)
        return splat(*from);
    uint64_t pair;
    memcpy(&pair, from, sizeof pair);
    return (vec)((pair_vec){0} + pair);
}

/* As finish_pixels, for an even number of pixels that have no gaps between them. */
INLINE void finish_pairs(vec *x, int count, dim pixels, struct epilogue epilogue, const float *other, float *target)
{
    UNROLLED (int i = 0; i < count; i += 2)
        x[i / 2] = SHUFFLE(x[i], x[i + 1], EVERY_OTHER(LANES, 0)) + SHUFFLE(x[i], x[i + 1], EVERY_OTHER(LANES, 1));
    finish_pixels(x, count / 2, pixels / 2, LANES, epilogue, other, LANES, target, LANES);
}
