/* whyslow's C API: a profiled RISC-V core inside your own simulator. For SystemC, see whyslow_systemc.h.
 *
 * The core never calls you. It runs until it needs something, and says what:
 *
 *     whyslow_config *config = whyslow_config_new("firmware.elf");
 *     whyslow_config_map(config, 0x40000000, 0x1000, WHYSLOW_DEVICE);
 *     whyslow_core *core = whyslow_core_new(config);
 *     whyslow_config_free(config);
 *
 *     whyslow_pause pause;
 *     while (whyslow_core_run(core, WHYSLOW_NEVER, &pause) == 0 && pause.reason == WHYSLOW_ACCESS)
 *         whyslow_core_answer(core, 42, 3);  // Every load gives 42, and every access stalls for three cycles.
 *     if (whyslow_core_save(core, "profile.whyslow") != 0)
 *         fprintf(stderr, "%s\n", whyslow_error());
 *     whyslow_core_free(core);
 *
 * Errors. A function that returns int gives 0, or -1 on failure, and one that returns a pointer gives NULL on failure.
 * whyslow_error() then has the cause and a remedy. A call that is refused changes nothing. NULL is refused wherever a
 * pointer is needed, and ignored by the functions that free.
 *
 * Time is in the core's own cycles, counted from its start. It includes delays and sleep, and ends at 2^56.
 *
 * Threads. One thread at a time may use an object. Up to 32 cores may exist at once.
 *
 * Signals. Translated code needs its own handlers for SIGSEGV, SIGBUS and SIGFPE, which it installs when it first runs.
 * Your own faults still reach the handlers that you had installed before. Install none after that, or else use
 * whyslow_config_interpret(). Running a core also resets the thread's floating-point rounding mode.
 */
#ifndef WHYSLOW_H
#define WHYSLOW_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's last failed call failed. The text lasts until the next one fails. Never NULL. */
const char *whyslow_error(void);

/* The library's version, such as "0.1.0". */
const char *whyslow_version(void);

/* ---- RAM that cores share with you and with each other ---- */

typedef struct whyslow_ram whyslow_ram;

/* Zeroed RAM. The size is a multiple of 4096. */
whyslow_ram *whyslow_ram_new(uint64_t size);

/* Its bytes, which you may read and write between calls until you free it. After you change code that a core has run,
 * the program must execute fence.i. */
unsigned char *whyslow_ram_bytes(whyslow_ram *ram);

/* Cores and configurations that have the RAM keep it. */
void whyslow_ram_free(whyslow_ram *ram);

/* ---- What a core runs, and which addresses are yours ---- */

typedef struct whyslow_config whyslow_config;

/* For a bare-metal RISC-V ELF file. At first every address belongs to the machine's board, as in `whyslow run`: its
 * RAM and its devices. Files are read, and settings checked against each other, by whyslow_core_new(). */
whyslow_config *whyslow_config_new(const char *program);

void whyslow_config_free(whyslow_config *config);

/* A name from `whyslow machine list`, or a TOML file. The default is ibex for RV32 and rocket for RV64. */
int whyslow_config_machine(whyslow_config *config, const char *machine);

/* Overrides a key of the machine as --set does, as in "clock=200MHz". */
int whyslow_config_set(whyslow_config *config, const char *assignment);

/* Adds an argument, which the program can get by semihosting. */
int whyslow_config_argument(whyslow_config *config, const char *argument);

/* The value of mhartid. The default is 0. */
int whyslow_config_hart(whyslow_config *config, uint32_t hart);

/* Uses the interpreter: much slower, with the same results, and without signal handlers. */
int whyslow_config_interpret(whyslow_config *config);

/* What lies in a range of addresses. */
enum {
    /* You have the data, and give it and a delay for every load and store. It must not overlap RAM, and cannot hold
     * code. It replaces each of the board's devices whose base address it covers. */
    WHYSLOW_DEVICE = 0,
    /* RAM, the board's or shared, has the data. You give a delay for every load and store, but hear of no fetches. */
    WHYSLOW_TIMED = 1,
    /* RAM has the data, and the machine's first-level caches keep it. You give a delay for every line that they move.
     * On a machine without a data cache, loads and stores are as for WHYSLOW_TIMED. */
    WHYSLOW_CACHED = 2
};

/* Makes the core pause at accesses to a range, which must not overlap another. */
int whyslow_config_map(whyslow_config *config, uint64_t base, uint64_t size, int kind);

/* Makes every address that is not RAM a WHYSLOW_DEVICE, so that the board has no devices of its own. */
int whyslow_config_map_rest(whyslow_config *config);

/* Puts `ram` at `base`, a multiple of 4096, over whatever RAM the board has there. The program may load into it. */
int whyslow_config_share(whyslow_config *config, uint64_t base, const whyslow_ram *ram);

/* ---- A core ---- */

typedef struct whyslow_core whyslow_core;

#define WHYSLOW_NEVER UINT64_MAX

/* Why a core has paused. */
enum {
    /* It has reached the cycle that you gave, or is about to call the host. Let the rest of the platform catch up. */
    WHYSLOW_TIME = 0,
    /* Call whyslow_core_answer() or whyslow_core_refuse(). */
    WHYSLOW_ACCESS = 1,
    /* It is in wfi, and stays there until whyslow_core_interrupts() or its own timer wakes it. Only
     * whyslow_core_idle() lets time pass. */
    WHYSLOW_IDLE = 2,
    /* The program has ended or crashed. Every later run says so again. */
    WHYSLOW_EXITED = 3
};

/* What an access does. The last three move a whole line of a WHYSLOW_CACHED range. */
enum { WHYSLOW_LOAD = 0, WHYSLOW_STORE = 1, WHYSLOW_FILL = 2, WHYSLOW_FETCH = 3, WHYSLOW_WRITEBACK = 4 };

/* Which instruction makes it. */
enum {
    WHYSLOW_PLAIN = 0,
    /* A load-reserved. */
    WHYSLOW_RESERVES = 1,
    /* A store-conditional whose reservation stands. On a device it will succeed. */
    WHYSLOW_CONDITIONAL = 2,
    /* An atomic operation: on a device a load and then a store, and in RAM one access. */
    WHYSLOW_LOCKED = 3
};

typedef struct whyslow_access {
    uint64_t address;   /* It may be misaligned, and so reach past its range. */
    uint64_t value;     /* What a store to a device writes. */
    uint32_t size;      /* In bytes: 1, 2, 4, 8 or a line. */
    int32_t kind;       /* WHYSLOW_LOAD and so on. */
    int32_t atomicity;  /* WHYSLOW_PLAIN and so on. */
    int32_t range_kind; /* WHYSLOW_DEVICE and so on. */
} whyslow_access;

/* Fields that do not belong to the reason are zero. */
typedef struct whyslow_pause {
    int32_t reason;
    int32_t status;        /* WHYSLOW_EXITED: the exit status, or 128 + the signal that Linux would send for a crash. */
    uint64_t cycle;        /* Now. For an access, when it begins, which is exact whatever cycle you gave. */
    uint64_t wakes_at;     /* WHYSLOW_IDLE: when the core's own timer will wake it, or WHYSLOW_NEVER. */
    whyslow_access access; /* WHYSLOW_ACCESS. */
} whyslow_pause;

/* The interrupt lines, as bits of mip. */
enum { WHYSLOW_SOFTWARE_INTERRUPT = 1 << 3, WHYSLOW_TIMER_INTERRUPT = 1 << 7, WHYSLOW_EXTERNAL_INTERRUPT = 1 << 11 };

/* Loads the program, and resets a core to its entry point. The configuration may then be changed, reused or freed. */
whyslow_core *whyslow_core_new(const whyslow_config *config);

void whyslow_core_free(whyslow_core *core);

/* The frequency of the machine's clock. */
int whyslow_core_clock(whyslow_core *core, uint64_t *hertz);

/* Runs until about cycle `until`, or until the core needs you. It looks at the time only at loop edges and calls, and
 * so overshoots a little. */
int whyslow_core_run(whyslow_core *core, uint64_t until, whyslow_pause *pause);

/* Completes the access. A load from a device reads the low bytes of `value`; other accesses ignore it, and take effect
 * in RAM now. The core stalls for `delay` cycles on top of the machine's own latency, which the profile charges to the
 * instruction as bus_cycles. */
int whyslow_core_answer(whyslow_core *core, uint64_t value, uint64_t delay);

/* Ends the access with a bus error after `delay` cycles. On a device the program takes a load or store access fault.
 * An access to RAM still completes. The profile counts it in bus_errors, and warns of the first. */
int whyslow_core_refuse(whyslow_core *core, uint64_t delay);

/* After WHYSLOW_IDLE, lets time pass up to cycle `until`. The profile charges it to the wfi as idle_cycles. */
int whyslow_core_idle(whyslow_core *core, uint64_t until);

/* Sets the levels of all three lines. The core takes an enabled interrupt at its next loop edge or call. */
int whyslow_core_interrupts(whyslow_core *core, uint32_t lines);

/* Someone else may have written to a range, so a store-conditional there must fail. */
int whyslow_core_cancel_reservation(whyslow_core *core, uint64_t base, uint64_t size);

/* Copy from and to the core's RAM, in no time and past its caches. */
int whyslow_core_read(whyslow_core *core, uint64_t address, void *bytes, size_t size);
int whyslow_core_write(whyslow_core *core, uint64_t address, const void *bytes, size_t size);

/* Finds out, before a long run, whether the profile could be saved at `path`. */
int whyslow_core_check_path(whyslow_core *core, const char *path);

/* Ends the run for good, at any pause, and saves the profile. Call it again for a second copy, or after a failure. */
int whyslow_core_save(whyslow_core *core, const char *path);

/* After saving: the text that `whyslow run` would print, with any warnings. It lasts until the next save or free. */
const char *whyslow_core_summary(whyslow_core *core);

#ifdef __cplusplus
}
#endif

#endif
