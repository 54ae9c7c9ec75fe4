# Start code for RV64GC in machine mode.

    .equ THEAD, 0x5b7       # in mvendorid; other makers give these two registers other meanings
    .equ MHCR, 0x7c1
    .equ MCOR, 0x7c2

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
#ifndef CACHES_OFF
    csrr t0, mvendorid
    li t1, THEAD
    bne t0, t1, 1f
    li t0, 0x70013          # invalidate both caches and the branch predictors,
    csrs MCOR, t0
    li t0, 0x11ff           # and turn them on
    csrs MHCR, t0
1:
#endif
    call main
    tail finish
park:
    wfi
    j park

# bool semihost(long operation, const void *argument), which is false if no debugger answered.
# A debugger knows the call by these three instructions, uncompressed and within one page.
    .text
    .option push
    .option norvc
    .balign 32
    .globl semihost
semihost:
    li t1, 1
    slli zero, zero, 0x1f
semihost_break:
    ebreak
    srai zero, zero, 7
    mv a0, t1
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
1:  li t1, 0
    addi a1, a1, 4
    csrw mepc, a1
    mret
