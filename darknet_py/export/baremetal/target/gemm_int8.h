#pragma once

#include <stdint.h>

/* As gemm.h, but exact, on signed weights and unsigned activations. Only c is aligned. No sum overflows. */
void gemm_int8(int m, int n, int k, const int8_t *a, const uint8_t *b, int32_t *c);
