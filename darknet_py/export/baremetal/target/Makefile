# make        test.elf, and inst.pat and data.pat for an RTL test bench
# make run    run the test under QEMU
# make host   run it on this machine, built with $(CC)
#
# Both runs fail on a mismatch. GEMM=driver.c swaps the matrix multiplication, and
# GEMM_INT8=driver.c that of an int8 model.
# CACHES=off leaves a T-Head core's caches as reset left them.

include memory_map.mk

CROSS ?= riscv64-unknown-elf-
QEMU ?= qemu-system-riscv64
GEMM ?= gemm.c
GEMM_INT8 ?= gemm_int8.c
CACHES ?= on
CFLAGS ?= -O2 -Wall -Wextra

# Without fused multiply-adds, every machine computes the same bits.
COMMON = -std=c11 -I. -ffp-contract=off -fno-math-errno $(CFLAGS)
RISCV = -march=rv64gc -mabi=lp64d -mcmodel=medany -ffreestanding -nostdlib -T link.ld
RISCV += $(if $(filter off,$(CACHES)),-DCACHES_OFF)
SOURCES = main.c network.c layers.c activations.c print.c $(GEMM)
SOURCES += $(if $(INT8),int8_layers.c $(GEMM_INT8))

# The programs build in a second, so they always do: a change of GEMM or CFLAGS is never missed.
.PHONY: all run host clean test.elf
.DELETE_ON_ERROR:

all: test.elf inst.pat data.pat

test.elf:
	$(CROSS)gcc $(COMMON) $(RISCV) start.S riscv.c $(SOURCES) -o $@

# -icount makes minstret and mcycle count instructions. QEMU prints the program's text on standard error.
run: test.elf
	$(QEMU) -M none -cpu rv64 -m $(MEMORY_MIB)M -display none -monitor none \
	    -semihosting-config enable=on -icount shift=0 -device loader,file=test.elf,cpu-num=0 \
	    -device loader,force-raw=on,file=input.bin,addr=$(INPUT_ADDRESS) \
	    -device loader,force-raw=on,file=parameters.bin,addr=$(PARAMETERS_ADDRESS) \
	    -device loader,force-raw=on,file=reference.bin,addr=$(REFERENCE_ADDRESS) 2>&1

host:
	$(CC) $(COMMON) host.c $(SOURCES) -lm -o test.host
	./test.host

inst.bin: test.elf
	$(CROSS)objcopy -O binary -j .text $< $@

data.bin: test.elf
	$(CROSS)objcopy -O binary -j .data $< $@

inst.pat data.pat: %.pat: %.bin
	od -An -v -tx1 $< | awk -f pat.awk > $@

clean:
	rm -f test.elf test.host inst.bin data.bin inst.pat data.pat
