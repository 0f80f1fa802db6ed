/* Any of the system's parts. It runs at `virtual_start`, and is loaded at `physical_start`. */
SECTIONS {
  . = virtual_start;
  .text : AT(physical_start) { *(.text.start) *(.text*) }
  .data : { *(.rodata*) *(.srodata*) *(.data*) *(.sdata*) *(.sbss*) *(.bss*) }
  /DISCARD/ : { *(.note*) *(.eh_frame) }
}
