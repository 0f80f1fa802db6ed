// The first CPU comes from a multiboot loader in 32-bit mode, and the second in 16-bit mode. Both go on to 64 bits.
#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name

.section .text.start, "ax"
.long 0x1badb002, 0, -0x1badb002

.code32
FUNCTION(kernel_start)
    mov $0x10, %eax
    lgdt segments_place
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov $0x20, %eax
    mov %eax, %cr4
    mov $root, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx
    rdmsr
    or $0x100, %eax
    wrmsr
    mov $0x80000011, %eax
    mov %eax, %cr0
    ljmp $0x08, $1f
.code64
1:  mov $0xfee00020, %eax
    mov (%rax), %edi
    shr $24, %edi
    lea 1(%rdi), %esp
    shl $13, %esp
    add $stacks, %esp
    call start_cpu
END(kernel_start)

// This is copied to a page below 1 MiB.
.code16
.globl second_start, second_end
second_start:
    lgdtl %cs:(1f - second_start)
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl $0x28, $kernel_start_with_segments
1:  .word segments_end - segments - 1
    .long segments
second_end:

.code32
kernel_start_with_segments:
    mov $0x10, %eax
    mov %eax, %ds
    jmp kernel_start

.code64
.macro handler name, routine, error_bytes
FUNCTION(\name)
    add $\error_bytes, %rsp
.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
.endr
    call \routine
.irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
.endr
    iretq
END(\name)
.endm

handler call_trap, on_call, 0
handler fault_trap, on_fault, 8
handler timer_trap, on_interrupt, 0

FUNCTION(enter_user)
    push $0x23
    lea -8(%rsi), %rsi
    push %rsi
    push $0x202
    push $0x1b
    push $0x40000000
    iretq
END(enter_user)

FUNCTION(switch_to)
.irp register, rbx, rbp, r12, r13, r14, r15
    push %\register
.endr
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
.irp register, r15, r14, r13, r12, rbp, rbx
    pop %\register
.endr
    ret
END(switch_to)

.data
.globl switch_frame_words, segments, heap
.balign 4096
root: .quad gigabytes + 7
.balign 4096
gigabytes: .quad low + 3, user + 7, 0, devices + 3
.balign 4096
low: .quad 0x83
.balign 4096
user: .quad 0x400000 + 0x87, heap + 7
.balign 4096
devices: .zero 8 * 503
    .quad 0xfee00000 + 0x93
.balign 4096
heap: .zero 4096
stacks: .zero 2 << 13
switch_frame_words: .quad 7
// None, the kernel's code and data, the user's, 32-bit code, and room for each CPU's task state.
segments: .quad 0, 0xaf9a000000ffff, 0xcf92000000ffff, 0xaffa000000ffff, 0xcff2000000ffff, 0xcf9a000000ffff, 0, 0, 0, 0
segments_end:
segments_place: .word segments_end - segments - 1
    .long segments
