/* An x86-64 handler starts clean, spares the red zone, and can edit all that its frame holds. */
#include "check.h"
#include <ucontext.h>

enum { CARRY = 1, DIRECTION = 0x400, UPPER_HALVES = 576 };

static int has_avx;

static void edit(int signal, siginfo_t *info, void *pointer) {
    ucontext_t *context = pointer;
    greg_t *registers = context->uc_mcontext.gregs;
    CHECK((uintptr_t)pointer % 16 == 0 && (char *)info == (char *)pointer + 304);
    CHECK(!(__builtin_ia32_readeflags_u64() & DIRECTION) && __builtin_ia32_stmxcsr() == 0x1f80);
    CHECK(registers[REG_EFL] & DIRECTION && registers[REG_RCX] == registers[REG_RIP] && registers[REG_RAX] == 0);
    CHECK((registers[REG_CSGSFS] & 0xffff) == 0x33 && context->uc_mcontext.fpregs->mxcsr == 0x3f80);
    char *area = (char *)context->uc_mcontext.fpregs;
    struct _fpx_sw_bytes *description = (void *)(area + 464);
    CHECK((uintptr_t)area % 64 == 0 && description->magic1 == FP_XSTATE_MAGIC1);
    CHECK(*(uint32_t *)(area + description->xstate_size) == FP_XSTATE_MAGIC2);
    CHECK(area + description->extended_size <= (char *)registers[REG_RSP] - 128);
    registers[REG_EFL] |= CARRY;
    context->uc_mcontext.fpregs->_xmm[2].element[0]++;
    if (has_avx) area[UPPER_HALVES + 2 * 16]++;
}

/* A handler that leaves a frame without vector state gets the initial one. */
static void forget(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.fpregs = 0;
}

__attribute__((target("avx512f"))) static void spoil(int signal, siginfo_t *info, void *context) {
    __asm__ volatile("vpxord %zmm20, %zmm20, %zmm20; vzeroall; kxorw %k3, %k3, %k3");
}

__attribute__((target("avx512f"))) static void check_avx_512(void) {
    long before[8] = {1, 2, 3, 4, 5, 6, 7, 8}, after[2][8], call = SYS_kill, mask = 0x5a;
    handle(SIGUSR1, spoil, 0);
    __asm__ volatile("vmovdqu64 (%4), %%zmm20; vmovdqu64 (%4), %%zmm1; kmovw %k1, %%k3; syscall;"
                     "vmovdqu64 %%zmm20, (%5); vmovdqu64 %%zmm1, 64(%5); kmovw %%k3, %k1"
                     : "+a"(call), "+d"(mask) : "D"(getpid()), "S"(SIGUSR1), "r"(before), "r"(after)
                     : "rcx", "r11", "xmm1", "xmm20", "k3", "memory");
    CHECK(!memcmp(before, after[0], 64) && !memcmp(before, after[1], 64) && mask == 0x5a);
}

int main(void) {
    has_avx = !!__builtin_cpu_supports("avx");
    handle(SIGUSR1, edit, 0);
    long call = SYS_kill, pid = getpid(), kept = 99, vector[4] = {1, 2, 3, 4};
    char carry;
    __builtin_ia32_ldmxcsr(0x3f80);
    if (has_avx) __asm__ volatile("vmovdqu %0, %%ymm2" :: "m"(vector));
    __asm__ volatile("movdqu %3, %%xmm2; mov %1, -128(%%rsp); std; clc; syscall; setc %2; cld; mov -128(%%rsp), %1;"
                     "movdqu %%xmm2, %3"
                     : "+a"(call), "+b"(kept), "=d"(carry), "+m"(vector) : "D"(pid), "S"(SIGUSR1) : "rcx", "r11", "xmm2");
    if (has_avx) __asm__ volatile("vmovdqu %%ymm2, %0" : "=m"(vector));
    CHECK(kept == 99 && carry && vector[0] == 2 && vector[2] == 3 + has_avx && __builtin_ia32_stmxcsr() == 0x3f80);

    handle(SIGUSR1, forget, 0);
    CHECK(raise(SIGUSR1) == 0 && __builtin_ia32_stmxcsr() == 0x1f80);
#ifdef AVX_512
    check_avx_512();
#endif
}
