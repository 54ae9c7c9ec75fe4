/* Replace this file with your accelerator's driver. gemm_int8.h has the contract. */
#include "gemm_int8.h"

void gemm_int8(int m, int n, int k, const int8_t *a, const uint8_t *b, int32_t *c)
{
    for (long row = 0; row < m; row++) {
        int32_t *sums = c + row * n;
        for (long column = 0; column < n; column++)
            sums[column] = 0;
        for (long step = 0; step < k; step++) {
            const int32_t weight = a[row * k + step];
            for (long column = 0; column < n; column++)
                sums[column] += weight * b[step * n + column];
        }
    }
}
