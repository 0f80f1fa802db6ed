#include <string.h>

#include "bench.h"
#include "coremark.h"

volatile ee_s32 seed1_volatile = 0, seed2_volatile = 0, seed3_volatile = 0x66;
volatile ee_s32 seed4_volatile = 1;  // iterations
volatile ee_s32 seed5_volatile = 0;  // all three algorithms
ee_u32 default_num_contexts = 1;

static int validated;

void start_time(void) {}
void stop_time(void) {}
CORE_TICKS get_time(void) { return 0; }
secs_ret time_in_secs(CORE_TICKS ticks) { return ticks; }
void portable_init(core_portable *port, int *argc, char *argv[]) {}
void portable_fini(core_portable *port) { CHECK(validated); }

// CoreMark gives its verdict on its checksums only in words.
int ee_printf(const char *format, ...) {
    static const char verdict[] = "Correct operation validated";
    validated |= strncmp(format, verdict, sizeof verdict - 1) == 0;
    return 0;
}
