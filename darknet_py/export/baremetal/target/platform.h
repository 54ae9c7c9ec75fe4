/* All that the test asks of a machine. riscv.c and host.c each provide it. */
#pragma once

#include <stdint.h>

typedef uint64_t Address; /* as in memory_map.h */

void load_images(void);
float *floats_at(Address address);
void print_char(char character);
uint64_t instructions_retired(void); /* always 0 where there is no such counter */
