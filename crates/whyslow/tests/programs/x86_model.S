// Each function has counts that can be worked out on paper.
    .intel_syntax noprefix
    .macro function name
    .type \name, @function
\name:
    .endm

    .globl _start
function _start
    call sweep
    call nine_in_a_set
    call long_code
    call alternate
    call coin
    call deep
    call round_robin
    call straddle
    call gather_to_the_end
    mov eax, 60
    xor edi, edi
    syscall

// Ten passes over 1,024 lines.
function sweep
    mov edx, 10
1:  lea r12, [rip + data]
    mov ecx, 1024
2:  mov rax, [r12]
    add r12, 64
    dec ecx
    jnz 2b
    dec edx
    jnz 1b
    ret

function nine_in_a_set
    lea rsi, [rip + data + 65536]
    mov ecx, 1000
1:  .irp line, 0, 1, 2, 3, 4, 5, 6, 7, 8
    mov rax, [rsi + \line * 4096]
    .endr
    dec ecx
    jnz 1b
    ret

// Ten passes over 1,024 lines, and one more for the end.
    .balign 64
function long_code
    mov ecx, 10
    nop dword ptr [rax]
1:  .rept 8191
    .byte 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
    .endr
    dec ecx
    jnz 1b
    ret

// Long enough for the code to be translated afresh on the way.
function alternate
    mov ecx, 5000000
1:  test cl, 1
    jz 2f
    nop
2:  dec ecx
    jnz 1b
    ret

function coin
    mov ecx, 100000
    mov rdx, 6364136223846793005
    mov eax, 1
1:  imul rax, rdx
    add rax, 1
    js 2f
    nop
2:  dec ecx
    jnz 1b
    ret

function deep
    mov ecx, 100
    call descend
    ret

function descend
    dec ecx
    jz 1f
    call descend
1:  ret

function round_robin
    mov ecx, 8000
    lea r14, [rip + targets]
1:  mov eax, ecx
    and eax, 7
    call [r14 + rax * 8]
    dec ecx
    jnz 1b
    ret

    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
function target_\number
    ret
    .endr

// Each load ends in a line that no other touches.
function straddle
    lea rsi, [rip + untouched + 48]
    mov ecx, 32
1:  vmovups ymm0, [rsi]
    add rsi, 128
    dec ecx
    jnz 1b
    ret

// The indices end where the mapping does, and every access through them misses.
function gather_to_the_end
    lea rsi, [rip + indices]
    lea rdi, [rip + data]
1:  mov eax, [rsi]
    add rsi, 4
    mov edx, [rdi + rax * 8]
    add rdi, 64
    test esi, 4095
    jnz 1b
    ret

    .data
targets:
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
    .quad target_\number
    .endr

    .bss
    .balign 4096
data:
    .skip 131072
untouched:
    .skip 4096
indices:
    .skip 4096
