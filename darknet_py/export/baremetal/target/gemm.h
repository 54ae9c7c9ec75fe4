#pragma once

/* c = a * b, where a is m x k, b is k x n and c is m x n.
 *
 * All three are dense, row-major and 4-byte aligned, and do not overlap. c is not initialized on entry.
 * For a convolution, a is the weights, b the im2col matrix, and n the number of output pixels.
 */
void gemm(int m, int n, int k, const float *a, const float *b, float *c);
