/* The layout that the openc910 test bench loads: inst.pat at 0, data.pat at 0x40000, 256 KiB each. */
ENTRY(_start)

MEMORY {
    INST (rx) : ORIGIN = 0x00000, LENGTH = 256K
    DATA (rw) : ORIGIN = 0x40000, LENGTH = 256K
}

stack_top = 0xee000;

SECTIONS {
    .text : { KEEP(*(.text.start)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) } > INST

    /* Zeroed variables are part of the image, so the start code has nothing to clear.
       The closing word keeps data.pat from being empty. */
    .data : { *(.data .data.* .sdata .sdata.* .sbss .sbss.* .bss .bss.* COMMON) QUAD(0) } > DATA

    /DISCARD/ : { *(.eh_frame) }
}
