// A small system for QEMU: a kernel with paging and preemption on one or two CPUs, and two user tasks.
typedef unsigned long word;

#define KEEP __attribute__((noipa))
#define PAGE 4096
#define TASKS 2
#define ROUNDS 40
// User space is linked here. Its heap is mapped a page at a time, when it is first touched.
#define USER_START 0x40000000ul
#define HEAP 0x40200000ul

enum { CALL_YIELD, CALL_EXIT };

// What the kernel offers to each architecture's traps.
void kernel_main(word cpu);
void on_call(word number);
void on_page_fault(word address);
void on_timer(void);

// What each architecture offers to the kernel.
word cpu_number(void);
void switch_to(word **save, word **load);
void enter_user(word task, word stack);
void set_kernel_stack(word top);
void map_heap_page(word page);
void start_timer(void);
void sleep_until_interrupt(void);
word read_clock(void);
void put_char(char letter);
void power_off(void);
// The words that switch_to leaves on a stack. The highest is where it returns to.
extern const word switch_frame_words;
