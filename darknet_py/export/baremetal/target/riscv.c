/* The platform on RISC-V: QEMU's empty machine, or the openc910 test bench. One program suits both. */
#include <stdbool.h>

#include "memory_map.h"
#include "platform.h"
#include "print.h"

enum { SEMIHOST_WRITE_CHAR = 0x03, SEMIHOST_EXIT = 0x18, APPLICATION_EXIT = 0x20026 };

/* The test bench ends the run when any instruction computes one of its two codes, pass or fail, even
 * on a mispredicted path. The codes are stored halved, so that a whole code reaches a register only
 * when the status is known. */
enum { BENCH_PASS, BENCH_FAIL };
static const volatile uint64_t halved_bench_codes[] = {0x444333222 / 2, 0x2382348720 / 2};

bool semihost(long operation, const void *argument); /* start.S */

void load_images(void) { /* The simulator has already loaded them. */ }

float *floats_at(Address address) { return (float *)address; }

void print_char(char character)
{
    static bool has_debugger = true; /* Without a debugger each call traps, which would dominate a small test. */
    *(volatile uint32_t *)CONSOLE_ADDRESS = character;
    if (has_debugger)
        has_debugger = semihost(SEMIHOST_WRITE_CHAR, &character);
}

Work work_so_far(void)
{
    Work work;
    __asm__ volatile("csrr %0, minstret\n csrr %1, mcycle" : "=r"(work.instructions), "=r"(work.cycles) : : "memory");
    return work;
}

/* start.S calls this with what main returns. */
_Noreturn void finish(int status)
{
    __asm__ volatile("slli t0, %0, 1" : : "r"(halved_bench_codes[status == 0 ? BENCH_PASS : BENCH_FAIL]) : "t0");
    const uint64_t reason[] = {APPLICATION_EXIT, status};
    for (;;)
        semihost(SEMIHOST_EXIT, reason);
}

/* start.S calls this on any exception, such as a driver's access to a device that is not there. */
_Noreturn void trapped(uint64_t cause, Address instruction)
{
    print("Test Fail! trap with mcause ");
    print_number(cause, 10);
    print(" at 0x");
    print_number(instruction, 16);
    print("\n");
    finish(2);
}
