# Start code for RV64GC in machine mode. It touches no vendor's registers, so caches stay as reset left them.

    .section .text.start
    .globl _start
_start:
    csrr t0, mhartid
    bnez t0, park
    la sp, stack_top
    la t0, trap
    csrw mtvec, t0
    li t0, 0x2000           # mstatus.FS: floating-point instructions trap until this is set
    csrs mstatus, t0
    csrw fcsr, zero
    call main
    tail finish
park:
    wfi
    j park

# void semihost(long operation, const void *argument)
# A debugger knows the call by these three instructions, uncompressed and within one page.
    .text
    .option push
    .option norvc
    .balign 16
    .globl semihost
semihost:
    slli zero, zero, 0x1f
semihost_break:
    ebreak
    srai zero, zero, 7
    ret
    .option pop

# With no debugger, as in RTL simulation, the ebreak above traps: step over it.
    .balign 4
trap:
    csrr a0, mcause
    csrr a1, mepc
    la t0, semihost_break
    beq a1, t0, 1f
    la sp, stack_top
    tail trapped
1:  addi a1, a1, 4
    csrw mepc, a1
    mret
