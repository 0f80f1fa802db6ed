// Faults in the instructions that the JIT rewrites, and prints what the handler sees and what the retry gives.
// Everything is at a fixed address, so the output is the native one.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#define PAGE 4096
// A usable page, and then one that starts each trial with no permissions.
#define OPEN ((char *)0x30000000)
#define GUARD (OPEN + PAGE)

static sigjmp_buf escape;
static int retries;
uint64_t saved_rsp, results[8];

static void on_fault(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  printf("  signal %d code %d at %p trap %lld:", signal, info->si_code, info->si_addr, registers[REG_TRAPNO]);
  for (int index = 0; index <= REG_RIP; index++) printf(" %llx", registers[index]);
  puts("");
  if (!retries) siglongjmp(escape, 1);
  mprotect(GUARD, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
  registers[REG_R13] += 0x100;
}

// Runs `code` with known registers, the carry set, rbx at the guard page and the stack in the open one.
#define TRIAL(is_retried, code)                                                                        \
  for (volatile int round = 0; round < 3; round++) {                                                   \
    prepare(code, is_retried);                                                                         \
    if (!sigsetjmp(escape, 1)) {                                                                       \
      __asm__ volatile("lea -128(%%rsp), %%rsp; push %%rbp; mov %%rsp, saved_rsp\n"                    \
                       ".irp n, 8, 9, 10, 11, 12, 13, 14, 15; mov $\\n, %%r\\n; .endr\n"               \
                       ".irp r, ax, cx, dx, si, di, bp; xor %%e\\r, %%e\\r; .endr\n"                   \
                       "mov $0x30001000, %%ebx; lea -2048(%%rbx), %%rsp; stc\n" code "\n"              \
                       "setc results; mov %%r13, results + 8; mov %%r14, results + 16\n"               \
                       "mov %%r15, results + 24; mov %%rcx, results + 32; mov %%rsp, results + 40\n"   \
                       "cld; mov saved_rsp, %%rsp; pop %%rbp; lea 128(%%rsp), %%rsp" ::                \
                           : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", \
                             "r13", "r14", "r15", "xmm0", "xmm1", "xmm2", "memory");                   \
      for (int index = 0; index < 6; index++) printf("  %lx", results[index]);                         \
      puts("");                                                                                        \
    }                                                                                                  \
  }

static void prepare(const char *code, int is_retried) {
  puts(code);
  retries = is_retried;
  mprotect(OPEN, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
  for (int index = 0; index < 2 * PAGE; index++) OPEN[index] = index * 7;
  // `inc %r14; mov $imm32, %r15d; ret`, with the second across the boundary.
  memcpy(GUARD - 6, "\x49\xff\xc6\x41\xbf\x01\x02\x03\x04\xc3", 10);
  mprotect(GUARD, PAGE, PROT_NONE);
}

static volatile int ticks;
static void on_tick(int signal) { ticks++; }

// Signals arrive between any two blocks, and must leave the flags and every register as they were.
static void interrupted_loop(void) {
  signal(SIGALRM, on_tick);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
  uint64_t sum, first = 0;
  do {
    __asm__ volatile("lea -128(%%rsp), %%rsp; mov $100000, %%ecx; xor %%eax, %%eax\n"
                     ".irp n, 10, 11, 12, 13, 14, 15; mov $-\\n, %%r\\n; .endr\n"
                     "jmp 1f; 2: adc %%r12, %%r13; ret\n"
                     "1: adc %%r10, %%r11; call 2b; adc %%r11, %%r14; jo 3f; adc %%r13, %%r15\n"
                     "3: adc %%r15, %%r10; adc %%r14, %%rax; loop 1b; lea 128(%%rsp), %%rsp"
                     : "=a"(sum)::"rcx", "r10", "r11", "r12", "r13", "r14", "r15");
    if (sum != first) printf("sum %lx\n", first = sum);
  } while (ticks < 50);
}

int main(void) {
  static char signal_stack[1 << 16];
  sigaltstack(&(stack_t){signal_stack, 0, sizeof signal_stack}, 0);
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  for (int signal = SIGILL; signal <= SIGSEGV; signal++) sigaction(signal, &action, 0);
  mmap(OPEN, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);

  TRIAL(1, "adc -4(%%rbx), %%r14");
  TRIAL(1, "mov %%rbx, %%r15; adc %%r14, -13(%%r15, %%r13)");
  TRIAL(1, "mov %%rbx, %%r14; inc %%r15; xchg %%r15, (%%r14); adc %%r13, %%r15");
  TRIAL(1, "mov 0x30001000, %%r15; jc 1f; inc %%r14; 1:");
  TRIAL(1, "lea 8(%%rbx), %%rsp; push %%r15; pop %%r14");
  TRIAL(1, "pop (%%rbx)");
  TRIAL(1, "lea 8(%%rbx), %%rsp; call 1f; jmp 2f; 1: adc %%r13, %%r14; ret; 2:");
  TRIAL(1, "lea 8(%%rbx), %%rsp; lea 1f(%%rip), %%r15; call *%%r15; jmp 2f; 1: ret; 2:");
  TRIAL(1, "lea -6(%%rbx), %%r12; call *%%r12");
  TRIAL(1, "lea -40(%%rbx), %%rsi; lea -999(%%rbx), %%rdi; mov $9, %%ecx; rep movsq; mov -8(%%rdi), %%r14");
  TRIAL(1, "lea -3(%%rbx), %%rdi; mov $9, %%ecx; rep stosb; mov %%rdi, %%r14");
  TRIAL(1, "lea -3(%%rbx), %%rdi; mov $9, %%ecx; repne scasb; mov %%rdi, %%r14");
  TRIAL(1, "lea -16(%%rbx), %%r15; mov $5, %%ecx; 1: adc (%%r15), %%r14; lea 8(%%r15), %%r15; loop 1b");
  if (__builtin_cpu_supports("avx2"))
    TRIAL(1, "vpcmpeqd %%xmm1, %%xmm1, %%xmm1; vpsrlq $63, %%xmm1, %%xmm2; vpslldq $8, %%xmm2, %%xmm2\n"
             "lea -8(%%rbx), %%r15; vpgatherqq %%xmm1, (%%r15, %%xmm2, 8), %%xmm0; vpextrq $1, %%xmm0, %%r14");
  TRIAL(0, "mov %%rbx, %%rsp; ret");
  TRIAL(0, "mov %%rbx, %%r14; call *(%%r14)");
  TRIAL(0, "mov %%rbx, %%r14; jmp *-112(%%r14, %%r15, 8)");
  TRIAL(0, "call *%%rbx");
  TRIAL(0, "call *%%rax");
  TRIAL(0, "jmp 0x31000000");
  TRIAL(0, "push %%r15; ret");
  TRIAL(0, "bts $63, %%r14; mov (%%r14), %%r15");
  TRIAL(0, "mov $-4096, %%r14; mov %%r15, (%%r14)");
  TRIAL(0, "mov %%r15, main(%%rip)");
  TRIAL(0, "mov %%r15, %%rdx; div %%r14");
  TRIAL(0, "movaps -2047(%%rbx), %%xmm0");
  TRIAL(0, "push $0x1d80; ldmxcsr (%%rsp); cvtsi2sd %%r15, %%xmm0; pxor %%xmm1, %%xmm1; divsd %%xmm1, %%xmm0");
  TRIAL(0, "inc %%r15; ud2");
  TRIAL(0, "inc %%r15; int3");
  TRIAL(0, "inc %%r15; .byte 0x06");
  TRIAL(0, "inc %%r15; in $0x80, %%al");
  interrupted_loop();
}
