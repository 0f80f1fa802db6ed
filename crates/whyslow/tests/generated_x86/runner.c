// Runs each generated case from a given state, and prints the state that it leaves.
// With `step` it single-steps instead, and prints the address of every instruction that retires.
// With `interrupt` a timer keeps sending a signal, which must change nothing.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

enum { TRAP_FLAG = 0x100, STATUS_FLAGS = 0x8d5, DIRECTION_FLAG = 0x400, SA_RESTORER = 0x4000000 };

struct state {
  uint64_t registers[16], flags;
  // How many signals there were, and a hash of what their handler saw.
  uint64_t signals, signal_hash;
  // Of the latest one.
  uint64_t signal, code, address, rip, unused;
  uint8_t extended[XSAVE_BYTES];
} __attribute__((aligned(64)));

extern const struct { uint64_t entry, defined_flags; } cases[];
extern const uint64_t case_count, code_end;
extern const uint8_t lengths[];
// Each case takes its registers and data from a different place in these.
extern const uint64_t random_words[];
extern const uint8_t first_extended[];

struct state state;
uint64_t entry, own_stack, trap_flag;
void run_case(void), case_ended(void), return_from_signal(void);

static uint32_t steps[1 << 24];
static size_t step_count;

// There is no C library, since the cases need `fs` for themselves.
static long call(long number, long a, long b, long c, long d) {
  register long r10 __asm__("r10") = d;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
  return number;
}

static void copy(void *to, const void *from, size_t bytes) {
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
}

static void print(const void *bytes, size_t count) {
  for (long written; count > 0; count -= written, bytes = (const char *)bytes + written)
    if ((written = call(SYS_write, 1, (long)bytes, count, 0)) <= 0) call(SYS_exit_group, 2, 0, 0, 0);
}

static int is_generated(uint64_t address) { return address >= CODE && address < code_end; }

static void step_to(uint64_t rip) {
  if (trap_flag && is_generated(rip)) steps[step_count++] = rip;
}

static void on_signal(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  uint64_t rip = registers[REG_RIP];
  if (signal == SIGALRM) return;
  if (signal == SIGTRAP && info->si_code == TRAP_TRACE) {
    if (rip == (uint64_t)case_ended) registers[REG_EFL] &= ~TRAP_FLAG;
    return step_to(rip);
  }
  if (!is_generated(rip)) call(SYS_exit_group, 3, 0, 0, 0);
  state.signals++;
  state.signal = signal, state.code = info->si_code, state.address = (uint64_t)info->si_addr, state.rip = rip;
  uint64_t hash = state.signal_hash + signal + 32 * state.code + (state.address << 16);
  for (int index = 0; index <= REG_RIP; index++) hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + registers[index];
  state.signal_hash = hash;
  // Flags that the faulting instruction would have overwritten may have been lost already.
  registers[REG_EFL] = (registers[REG_EFL] & ~STATUS_FLAGS) | (rip & STATUS_FLAGS);
  if (signal != SIGTRAP) {
    while (step_count > 0 && steps[step_count - 1] == rip) step_count--;
    registers[REG_RIP] += lengths[rip - CODE];
  }
  step_to(registers[REG_RIP]);
}

__attribute__((used)) static void run_all(const char *argument) {
  static char signal_stack[1 << 16];
  stack_t alternate = {signal_stack, 0, sizeof signal_stack};
  call(SYS_sigaltstack, (long)&alternate, 0, 0, 0);
  long action[] = {(long)on_signal, SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_RESTORER, (long)return_from_signal, 0};
  for (int signal = SIGILL; signal <= SIGALRM; signal++) call(SYS_rt_sigaction, signal, (long)action, 0, 8);
  call(SYS_arch_prctl, ARCH_SET_FS, FS_BASE, 0, 0);
  call(SYS_arch_prctl, ARCH_SET_GS, GS_BASE, 0, 0);
  trap_flag = argument && *argument == 's' ? TRAP_FLAG : 0;
  long every_microsecond[] = {0, 1, 0, 1};
  if (argument && *argument == 'i') call(SYS_setitimer, ITIMER_REAL, (long)every_microsecond, 0, 0);
  *(void (**)(void))(DATA + DATA_BYTES) = case_ended;

  for (uint64_t run = 0; run < case_count * ROUNDS; run++) {
    const uint64_t *random = random_words + run * 37 % 1021;
    copy((void *)DATA, random, DATA_BYTES);
    copy(state.registers, random + 1024, sizeof state.registers);
    copy(state.extended, first_extended, XSAVE_BYTES);
    state.registers[4] = STACK;
    state.flags = (random[1040] & (STATUS_FLAGS | DIRECTION_FLAG)) | trap_flag;
    state.signals = state.signal_hash = state.signal = state.code = state.address = state.rip = 0;
    entry = cases[run / ROUNDS].entry;
    run_case();
    state.flags &= cases[run / ROUNDS].defined_flags;
    // The last x87 instruction's opcode and addresses, and which components happen to count as in use.
    for (int index = 6; index < 24; index++) state.extended[index] = 0;
    state.extended[512] = 0;
    if (trap_flag) {
      print(steps, 4 * step_count);
      step_count = 0;
    } else {
      print(&state, sizeof state);
      print((void *)DATA, DATA_BYTES);
    }
  }
  call(SYS_exit_group, 0, 0, 0, 0);
}

_Static_assert(offsetof(struct state, flags) == 128 && offsetof(struct state, extended) == 192, "as used below");
__asm__(
    ".macro each operation\n"
    "  .set offset, 0\n"
    "  .irp name, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
    "    \\operation %\\name\n"
    "    .set offset, offset + 8\n"
    "  .endr\n"
    ".endm\n"
    ".macro load name; mov state + offset, \\name; .endm\n"
    ".macro store name; mov \\name, state + offset; .endm\n"
    ".text\n"
    ".globl _start\n"
    "_start: mov 16(%rsp), %rdi; call run_all\n"
    "return_from_signal: mov $15, %eax; syscall\n"
    "run_case:\n"
    "  .irp name, rbx, rbp, r12, r13, r14, r15; push %\\name; .endr\n"
    "  mov %rsp, own_stack\n"
    "  mov $0xe7, %eax; xor %edx, %edx; xrstor64 state + 192\n"
    "  push state + 128; popf\n"
    "  each load\n"
    "  jmp *entry\n"
    "case_ended:\n"
    "  each store\n"
    "  mov own_stack, %rsp\n"
    "  pushf; pop state + 128; cld\n"
    "  mov $0xe7, %eax; xor %edx, %edx; xsave64 state + 192\n"
    "  .irp name, r15, r14, r13, r12, rbp, rbx; pop %\\name; .endr\n"
    "  ret\n");
