/* The cores take turns with a block of samples in the SRAM, and ring each other when it is the other's turn. */
#pragma once

#include <stdint.h>

#include "addresses.h"

enum { PRODUCER, CONSUMER };
enum { BLOCKS = 100, SAMPLES = 256, EXTERNAL_INTERRUPT = 1 << 11 };

static volatile uint32_t *const block = (uint32_t *)SRAM_BASE;
static volatile uint32_t *const doorbell = (uint32_t *)DOORBELL_BASE;

static inline void ring(int core) { doorbell[core] = 1; }

/* mstatus.MIE stays clear, so the interrupt ends the wfi and needs no handler. */
static inline void await_ring(int core) {
    __asm__ volatile("csrw mie, %0" : : "r"(EXTERNAL_INTERRUPT));
    __asm__ volatile("wfi");
    doorbell[core] = 0;
}
