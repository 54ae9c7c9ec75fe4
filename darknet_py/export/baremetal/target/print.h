/* Text output with no libc. */
#pragma once

#include <stdint.h>

void print(const char *text);
void print_number(uint64_t number, unsigned base);
void print_float(float number); /* as printf's %.5e */
