/* Winograd's F(4) along one axis, in 16-bit integers. winograd_transforms.h has the theory.
 *
 * At stride 1 the points are 0, 1, -1, 2, -2 and infinity. At stride 2 the even inputs meet taps 0 and 2,
 * which takes the points 0, 1, -1, 2 and infinity, and the odd ones meet tap 1, which needs no infinity.
 * Both halves share their points, so their products are summed before the output transform.
 *
 * Every fraction is left to the very end. Over two axes, that keeps inputs within 100 * 128 and weights
 * within 49 * 128, and makes each output 9 * 64 times too large, or 9 * 4 at stride 2. That wraps round,
 * but 9 has an inverse modulo 2^32, so 26 bits survive: enough for CHUNK channels of any weights. */
#pragma once

#include "vector.h"

enum { CHUNK = 128, OUTPUTS = 4, WEIGHTS = 6, MAX_POINTS = 6, MAX_INPUTS = 9 };

/* Transformed input i belongs to point i % points, and meets weight least(i, WEIGHTS - 1). */
INLINE int inputs_of(int stride) { return stride == 1 ? 6 : 9; }
INLINE int points_of(int stride) { return stride == 1 ? 6 : 5; }

INLINE void weight_transform(int stride, short_vec g0, short_vec g1, short_vec g2, short_vec *u)
{
    const short_vec at_one = g0 + g2, at_two = g0 + 4 * g2;
    if (stride == 1)
        u[0] = g0, u[1] = at_one + g1, u[2] = at_one - g1, u[3] = at_two + 2 * g1, u[4] = at_two - 2 * g1, u[5] = g2;
    else
        u[0] = g0, u[1] = at_one, u[2] = g0 - g2, u[3] = at_one + g2, u[4] = g2, u[5] = g1;
}

/* Every second input, at the finite points of stride 2. */
INLINE void transform_alternate(const short_vec *d, short_vec *v)
{
    const short_vec far = d[6] - 2 * d[4], near = d[4] - 2 * d[2];
    v[3] = d[6] - d[2];
    v[0] = v[3] + 2 * (d[0] - d[4]);
    v[1] = far + near, v[2] = far - near;
}

INLINE void input_transform(int stride, const short_vec *d, short_vec *v)
{
    if (stride == 1) {
        const short_vec even = d[4] - d[2], odd = d[3] - d[1], far = d[4] - 4 * d[2], near = d[3] - 4 * d[1];
        v[0] = even + 4 * (d[0] - d[2]);
        v[1] = far + near, v[2] = far - near;
        v[3] = even + 2 * odd, v[4] = even - 2 * odd;
        v[5] = (d[5] - d[3]) - 4 * odd;
    } else {
        transform_alternate(d, v);
        transform_alternate(d + 1, v + 5);
        v[4] = (d[8] - d[4]) - 2 * v[3];
    }
}

/* 24 times the outputs, or 6 times at stride 2. */
INLINE void output_transform(int stride, const bits_vec *m, bits_vec *y)
{
    if (stride == 1) {
        const bits_vec even_one = 4 * (m[1] + m[2]), odd_one = 4 * (m[1] - m[2]);
        const bits_vec even_two = m[3] + m[4], odd_two = m[3] - m[4];
        y[0] = even_two - even_one + 6 * m[0];
        y[1] = 2 * odd_two - odd_one;
        y[2] = 4 * even_two - even_one;
        y[3] = 8 * (odd_two + 3 * m[5]) - odd_one;
    } else {
        const bits_vec even = 3 * m[1] + m[2], odd = 3 * m[1] - m[2];
        y[0] = m[3] - even + 3 * m[0];
        y[1] = 2 * m[3] - odd;
        y[2] = 4 * m[3] - even;
        y[3] = 8 * m[3] - odd + 6 * m[4];
    }
}

/* The sums themselves, from what two output transforms have made of them. */
INLINE bits_vec divided_exactly(int stride, bits_vec y)
{
    const uint32_t inverse_of_nine = 0x38E38E39;
    return (bits_vec)((int_vec)(y * inverse_of_nine) >> (stride == 1 ? 6 : 2));
}
