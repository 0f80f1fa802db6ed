/* Uses the C API as C99, rightly and wrongly. The test builds the programs that it loads. */
#define _DEFAULT_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <whyslow.h>

#define DEVICE 0x40000000u
#define RAM 0x80000000u

static void check(int holds, int line) {
    if (!holds) {
        fprintf(stderr, "line %d fails; the last error is: %s\n", line, whyslow_error());
        exit(1);
    }
}
#define CHECK(condition) check(condition, __LINE__)
#define DO(call) CHECK((call) == 0)
#define REFUSED(call, words) CHECK((call) == -1 && strstr(whyslow_error(), words))
#define NONE(call, words) CHECK((call) == NULL && strstr(whyslow_error(), words))

static whyslow_config *with_device(const char *program) {
    whyslow_config *config = whyslow_config_new(program);
    DO(whyslow_config_map(config, DEVICE, 0x1000, WHYSLOW_DEVICE));
    return config;
}

static whyslow_core *start(whyslow_config *config) {
    whyslow_core *core = whyslow_core_new(config);
    CHECK(core != NULL);
    whyslow_config_free(config);
    return core;
}

/* Takes short steps to the next pause that is not for time. */
static whyslow_pause next(whyslow_core *core) {
    whyslow_pause pause = {0};
    while (pause.reason == WHYSLOW_TIME)
        DO(whyslow_core_run(core, pause.cycle + 1, &pause));
    return pause;
}

static void a_whole_run(void) {
    whyslow_ram *ram = whyslow_ram_new(4096);
    whyslow_config *config = with_device("talk");
    DO(whyslow_config_hart(config, 5));
    DO(whyslow_config_set(config, "clock=50MHz"));
    DO(whyslow_config_share(config, 0x20000000, ram));
    whyslow_core *core = start(config);
    uint64_t hertz;
    DO(whyslow_core_clock(core, &hertz));
    CHECK(hertz == 50000000);
    REFUSED(whyslow_core_answer(core, 0, 0), "no access awaits");
    REFUSED(whyslow_core_idle(core, 5), "not asleep");
    NONE(whyslow_core_summary(core), "whyslow_core_save first");

    whyslow_pause pause = next(core);
    whyslow_access access = pause.access;
    CHECK(pause.reason == WHYSLOW_ACCESS && pause.cycle == 1 && access.kind == WHYSLOW_LOAD && access.size == 1);
    CHECK(access.address == DEVICE + 3 && access.range_kind == WHYSLOW_DEVICE && access.atomicity == WHYSLOW_PLAIN);
    REFUSED(whyslow_core_run(core, 100, &pause), "load at 0x40000003 awaits its answer");
    REFUSED(whyslow_core_answer(core, 0, (uint64_t)-3), "not negative");
    DO(whyslow_core_answer(core, 0x1234580, 7));
    REFUSED(whyslow_core_refuse(core, 0), "only once");

    /* The load takes 2 + 7 cycles, and extends its byte's sign. */
    pause = next(core);
    CHECK(pause.cycle == 10 && pause.access.kind == WHYSLOW_STORE && pause.access.size == 4 && pause.access.value == 0xffffff80);
    DO(whyslow_core_answer(core, 0, 0));

    pause = next(core);
    CHECK(pause.access.kind == WHYSLOW_LOAD && pause.access.atomicity == WHYSLOW_LOCKED);
    DO(whyslow_core_answer(core, 0x100, 0));
    pause = next(core);
    CHECK(pause.access.kind == WHYSLOW_STORE && pause.access.atomicity == WHYSLOW_LOCKED && pause.access.value == 0x80);
    DO(whyslow_core_answer(core, 0, 0));

    pause = next(core);
    CHECK(pause.reason == WHYSLOW_IDLE && pause.wakes_at == WHYSLOW_NEVER);
    REFUSED(whyslow_core_idle(core, pause.wakes_at), "raise an interrupt");
    DO(whyslow_core_idle(core, pause.cycle + 1000));
    REFUSED(whyslow_core_interrupts(core, 1), "no interrupt line");
    DO(whyslow_core_interrupts(core, WHYSLOW_TIMER_INTERRUPT));
    CHECK(next(core).reason == WHYSLOW_IDLE);
    DO(whyslow_core_interrupts(core, WHYSLOW_EXTERNAL_INTERRUPT));

    /* It has left its hart's number in the shared RAM, and exits with the sum of the next two words. */
    unsigned char *bytes = whyslow_ram_bytes(ram), byte = 30;
    CHECK(bytes[0] == 5);
    bytes[4] = 12;
    whyslow_ram_free(ram);
    DO(whyslow_core_write(core, 0x20000008, &byte, 1));
    DO(whyslow_core_read(core, 0x20000004, &byte, 1));
    CHECK(byte == 12);
    REFUSED(whyslow_core_read(core, DEVICE, &byte, 1), "not all in the core's RAM");
    REFUSED(whyslow_core_write(core, RAM, &byte, (size_t)-1), "not all in the core's RAM");
    REFUSED(whyslow_core_read(core, UINT64_MAX, &byte, 2), "not all in the core's RAM");
    REFUSED(whyslow_core_save(core, "."), "names a folder");
    REFUSED(whyslow_core_save(core, "./talk"), "the program itself");
    REFUSED(whyslow_core_check_path(core, "nowhere/profile"), "no file can be made");
    pause = next(core);
    CHECK(pause.reason == WHYSLOW_EXITED && pause.status == 42 && next(core).status == 42);

    REFUSED(whyslow_core_save(core, "/dev/full"), "No space left");
    DO(whyslow_core_save(core, "talk.whyslow"));
    CHECK(strstr(whyslow_core_summary(core), "Saved talk.whyslow") != NULL);
    REFUSED(whyslow_core_run(core, 100, &pause), "the run ended");
    whyslow_core_free(core);
}

static void reservations(int is_cancelled) {
    whyslow_core *core = start(with_device("reserve"));
    CHECK(next(core).access.atomicity == WHYSLOW_RESERVES);
    DO(whyslow_core_answer(core, 0, 0));
    DO(whyslow_core_cancel_reservation(core, is_cancelled ? DEVICE : DEVICE + 64, 4));
    whyslow_pause pause = next(core);
    CHECK(is_cancelled ? pause.status == 1 : pause.access.atomicity == WHYSLOW_CONDITIONAL);
    /* Even in the middle of an access. */
    DO(whyslow_core_save(core, "/dev/null"));
    whyslow_core_free(core);
}

static void null_pointers(void) {
    whyslow_config *config = whyslow_config_new("talk");
    whyslow_core *core = whyslow_core_new(config);
    whyslow_pause pause;
    uint64_t word = 0;
    NONE(whyslow_config_new(NULL), "`program` is NULL");
    NONE(whyslow_ram_bytes(NULL), "`ram` is NULL");
    NONE(whyslow_core_new(NULL), "`config` is NULL");
    NONE(whyslow_core_summary(NULL), "`core` is NULL");
    REFUSED(whyslow_config_machine(config, NULL), "`machine` is NULL");
    REFUSED(whyslow_config_set(config, NULL), "`assignment` is NULL");
    REFUSED(whyslow_config_argument(config, NULL), "`argument` is NULL");
    REFUSED(whyslow_config_share(config, 0, NULL), "`ram` is NULL");
    REFUSED(whyslow_config_hart(NULL, 0), "`config` is NULL");
    REFUSED(whyslow_core_clock(core, NULL), "`hertz` is NULL");
    REFUSED(whyslow_config_interpret(NULL), "`config` is NULL");
    REFUSED(whyslow_core_run(core, 1, NULL), "`pause` is NULL");
    REFUSED(whyslow_config_map_rest(NULL), "`config` is NULL");
    REFUSED(whyslow_core_run(NULL, 1, &pause), "`core` is NULL");
    REFUSED(whyslow_core_read(core, RAM, NULL, 1), "`bytes` is NULL");
    REFUSED(whyslow_core_write(NULL, RAM, &word, 1), "`core` is NULL");
    REFUSED(whyslow_core_save(core, NULL), "`path` is NULL");
    whyslow_ram_free(NULL);
    whyslow_config_free(NULL);
    whyslow_core_free(NULL);
    whyslow_core_free(core);
    whyslow_config_free(config);
}

static void refuse_start(whyslow_config *config, const char *words, int line) {
    check(whyslow_core_new(config) == NULL && strstr(whyslow_error(), words), line);
    whyslow_config_free(config);
}
#define CANNOT_START(change, words) (config = whyslow_config_new("talk"), DO(change), refuse_start(config, words, __LINE__))

static void bad_configurations(const char *self) {
    whyslow_ram *ram = whyslow_ram_new(8192);
    whyslow_config *config = with_device("talk");
    NONE(whyslow_ram_new(0), "multiple of 4096");
    NONE(whyslow_ram_new(100), "multiple of 4096");
    NONE(whyslow_ram_new((uint64_t)1 << 63), "256 GiB");
    NONE(whyslow_config_new(""), "`program` is empty");
    REFUSED(whyslow_config_machine(config, "\xff"), "not UTF-8");
    REFUSED(whyslow_config_map(config, 0, 4, 3), "no kind of range");
    REFUSED(whyslow_config_map(config, 0, 4, -1), "no kind of range");
    REFUSED(whyslow_config_map(config, 0, 0, WHYSLOW_DEVICE), "is empty");
    REFUSED(whyslow_config_map(config, UINT64_MAX - 1, 4, WHYSLOW_DEVICE), "last address");
    REFUSED(whyslow_config_map(config, DEVICE - 4, 8, WHYSLOW_TIMED), "overlaps 0x40000000..0x40001000");
    REFUSED(whyslow_config_share(config, 100, ram), "multiple of 4096");
    DO(whyslow_config_share(config, DEVICE, ram));
    REFUSED(whyslow_config_share(config, DEVICE + 4096, ram), "overlaps");
    refuse_start(config, "overlaps RAM", __LINE__);

    refuse_start(whyslow_config_new("./missing"), "does not exist", __LINE__);
    refuse_start(whyslow_config_new("talk.S"), "not an ELF", __LINE__);
    refuse_start(whyslow_config_new(self), "only RISC-V", __LINE__);
    CANNOT_START(whyslow_config_machine(config, "ibx"), "ibex");
    CANNOT_START(whyslow_config_machine(config, "rocket"), "choose one that matches");
    CANNOT_START(whyslow_config_set(config, "clok=1GHz"), "clock");
    CANNOT_START(whyslow_config_set(config, "board.ram=[{base=0,size=4096}]"), "outside the machine's RAM");
    CANNOT_START(whyslow_config_map(config, RAM - 4, 8, WHYSLOW_DEVICE), "overlaps RAM");
    CANNOT_START(whyslow_config_map(config, RAM, 0x20000000, WHYSLOW_CACHED), "no RAM at 0x90000000");
    CANNOT_START(whyslow_config_map(config, 0xfffffffc, 8, WHYSLOW_DEVICE), "32 bits");
    CANNOT_START(whyslow_config_share(config, 0xfffff000, ram), "ends beyond 0x100000000");
    whyslow_ram_free(ram);
}

static void the_most_cores(void) {
    whyslow_config *config = with_device("talk");
    whyslow_core *cores[32];
    for (int i = 0; i < 32; i++)
        CHECK((cores[i] = whyslow_core_new(config)) != NULL && next(cores[i]).cycle == 1);
    NONE(whyslow_core_new(config), "only 32 cores");
    whyslow_core_free(cores[0]);
    cores[0] = start(config);
    /* One that has never run. */
    DO(whyslow_core_save(cores[0], "/dev/null"));
    for (int i = 0; i < 32; i++)
        whyslow_core_free(cores[i]);
}

static void on_own_fault(int signal) { _exit(signal == SIGSEGV ? 77 : 1); }

int main(int argc, char **argv) {
    CHECK(argc == 1 && *whyslow_error() == 0);
    signal(SIGSEGV, on_own_fault);
    a_whole_run();
    reservations(0);
    reservations(1);
    null_pointers();
    bad_configurations(argv[0]);
    the_most_cores();
    printf("%s\n", whyslow_version());
    fflush(stdout);
    /* The handler that was there first still gets this program's own faults. */
    *(volatile int *)whyslow_version() = 0;
    return 0;
}
