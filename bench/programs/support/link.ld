ENTRY(_start)

SECTIONS {
    . = DEFINED(__ram) ? __ram : 0x80000000;
    .text : { *(.text.start) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    . = ALIGN(4096);
    .tohost : { KEEP(*(.tohost)) }
    .data : {
        *(.data .data.*)
        __global_pointer$ = . + 0x800;
        *(.srodata .srodata.* .sdata .sdata.*)
    }
    /* There is one thread, so it uses the TLS image in place, and .bss leaves room for .tbss. */
    . = ALIGN(16);
    __tls_base = .;
    .tdata : { *(.tdata .tdata.*) }
    .tbss : { *(.tbss .tbss.*) }
    .bss : { . += SIZEOF(.tbss) + 16; *(.sbss .sbss.* .bss .bss.* COMMON) }
    __heap_start = ALIGN(64);
    __heap_end = ADDR(.text) + 0xf00000;
    __stack = ADDR(.text) + 0x1000000;
}
