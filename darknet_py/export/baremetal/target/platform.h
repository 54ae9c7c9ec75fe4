/* The functions that the test needs from a machine. riscv.c and host.c each provide them. */
#pragma once

#include <stdint.h>

typedef uint64_t Address; /* as in memory_map.h */
typedef struct { uint64_t instructions, cycles; } Work;

void load_images(void);
float *floats_at(Address address);
void print_char(char character);
Work work_so_far(void); /* returns zeros on a machine that has no such counters */
