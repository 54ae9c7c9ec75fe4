#pragma once

#include <stdint.h>

/* The contract is that of gemm.h, with signed weights and unsigned activations. The result must be exact.
 * Only c is aligned. No sum overflows 32 bits. */
void gemm_int8(int m, int n, int k, const int8_t *a, const uint8_t *b, int32_t *c);
