/* The platform on a desktop, where one allocation stands for the target's memory. No other file uses libc. */
#include <stdio.h>
#include <stdlib.h>

#include "memory_map.h"
#include "platform.h"

static char *memory;

static void load(const char *name, Address address, size_t bytes)
{
    FILE *file = fopen(name, "rb");
    if (!file || fread(memory + address, 1, bytes, file) != bytes || fgetc(file) != EOF) {
        printf("Test Fail! %s is missing, or does not hold %zu bytes\n", name, bytes);
        exit(2);
    }
    fclose(file);
}

void load_images(void)
{
    memory = calloc(MEMORY_END, 1);
    if (!memory) {
        puts("Test Fail! out of memory");
        exit(2);
    }
    load("input.bin", INPUT_ADDRESS, INPUT_BYTES);
    load("parameters.bin", PARAMETERS_ADDRESS, PARAMETERS_BYTES);
    load("reference.bin", REFERENCE_ADDRESS, REFERENCE_BYTES);
}

float *floats_at(Address address) { return (float *)(memory + address); }

void print_char(char character) { putchar(character); }

Work work_so_far(void) { return (Work){0, 0}; }
