/* These are the transforms of Winograd's F(4) along one axis, in integers. winograd_transforms.h has the theory, and
 * explains the names g, u, d, v, m and y.
 *
 * At stride 1 the points are 0, 1, -1, 2, -2 and infinity. At stride 2 the even inputs are multiplied by taps 0 and
 * 2, which takes the points 0, 1, -1, 2 and infinity. The odd inputs are multiplied by tap 1, which takes the same
 * points without infinity. Because both halves share their points, their products are summed before the output
 * transform.
 *
 * Every division is postponed to the end. Over two axes, the transformed inputs then stay within 100 * 128 and the
 * weights within 49 * 128, so both fit in 16 bits. Each output is 9 * 64 times too large, or 9 * 4 times at stride
 * 2, and may wrap around. But 9 has an inverse modulo 2^32, so only the factor 64 loses bits. The 26 bits that
 * remain are enough for the sum over CHUNK channels, whatever the weights are. */
#pragma once

#include "vector.h"

enum {
    CHUNK = 128,    /* At most this many channels are summed before an output transform. */
    OUTPUTS = 4,    /* This and the following counts are along one side of a tile. */
    WEIGHTS = 6,
    MAX_POINTS = 6,
    MAX_INPUTS = 9,
};

/* Transformed input i belongs to point i % points, and is multiplied by weight min(i, WEIGHTS - 1). */
INLINE int inputs_of(int stride) { return stride == 1 ? 6 : 9; }
INLINE int points_of(int stride) { return stride == 1 ? 6 : 5; }

INLINE void weight_transform(int stride, short_vec g0, short_vec g1, short_vec g2, short_vec *u)
{
    const short_vec at_one = g0 + g2;
    const short_vec at_two = g0 + 4 * g2;
    if (stride == 1) {
        u[0] = g0;
        u[1] = at_one + g1;
        u[2] = at_one - g1;
        u[3] = at_two + 2 * g1;
        u[4] = at_two - 2 * g1;
        u[5] = g2;
    } else {
        u[0] = g0;
        u[1] = at_one;
        u[2] = g0 - g2;
        u[3] = at_one + g2;
        u[4] = g2;
        u[5] = g1;
    }
}

/* Transform every second input at the four finite points of stride 2. */
INLINE void transform_alternate(const short_vec *d, short_vec *v)
{
    const short_vec even = d[6] - 2 * d[4];
    const short_vec odd = d[4] - 2 * d[2];
    v[3] = d[6] - d[2];
    v[0] = v[3] + 2 * (d[0] - d[4]);
    v[1] = even + odd;
    v[2] = even - odd;
}

INLINE void input_transform(int stride, const short_vec *d, short_vec *v)
{
    if (stride == 1) {
        /* The points p and -p share a term in the even inputs and a term in the odd inputs. */
        const short_vec even_two = d[4] - d[2];
        const short_vec odd_two = d[3] - d[1];
        const short_vec even_one = d[4] - 4 * d[2];
        const short_vec odd_one = d[3] - 4 * d[1];
        v[0] = even_two + 4 * (d[0] - d[2]);
        v[1] = even_one + odd_one;
        v[2] = even_one - odd_one;
        v[3] = even_two + 2 * odd_two;
        v[4] = even_two - 2 * odd_two;
        v[5] = (d[5] - d[3]) - 4 * odd_two;
    } else {
        transform_alternate(d, v);
        transform_alternate(d + 1, v + 5);
        v[4] = (d[8] - d[4]) - 2 * v[3];
    }
}

/* The results are 24 times the outputs, or 6 times at stride 2. */
INLINE void output_transform(int stride, const uint_vec *m, uint_vec *y)
{
    if (stride == 1) {
        const uint_vec even_one = 4 * (m[1] + m[2]);
        const uint_vec odd_one = 4 * (m[1] - m[2]);
        const uint_vec even_two = m[3] + m[4];
        const uint_vec odd_two = m[3] - m[4];
        y[0] = even_two - even_one + 6 * m[0];
        y[1] = 2 * odd_two - odd_one;
        y[2] = 4 * even_two - even_one;
        y[3] = 8 * (odd_two + 3 * m[5]) - odd_one;
    } else {
        const uint_vec even = 3 * m[1] + m[2];
        const uint_vec odd = 3 * m[1] - m[2];
        y[0] = m[3] - even + 3 * m[0];
        y[1] = 2 * m[3] - odd;
        y[2] = 4 * m[3] - even;
        y[3] = 8 * m[3] - odd + 6 * m[4];
    }
}

/* Remove the factor that two output transforms leave: 24 * 24 = 9 * 2^6, or 6 * 6 = 9 * 2^2 at stride 2. */
INLINE uint_vec divide_exactly(int stride, uint_vec y)
{
    const uint32_t inverse_of_nine = 0x38E38E39;
    return (uint_vec)((int_vec)(y * inverse_of_nine) >> (stride == 1 ? 6 : 2));
}
