/* Replace this file with your accelerator's driver. gemm.h has the contract. */
#include "gemm.h"

void gemm(int m, int n, int k, const float *a, const float *b, float *c)
{
    for (long row = 0; row < m; row++) {
        float *sums = c + row * n;
        for (long column = 0; column < n; column++)
            sums[column] = 0;
        for (long step = 0; step < k; step++) {
            const float weight = a[row * k + step];
            for (long column = 0; column < n; column++)
                sums[column] += weight * b[step * n + column];
        }
    }
}
