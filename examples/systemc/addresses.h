/* The address map, for the platform and its firmware. */
#pragma once

#define SRAM_BASE 0x40000000
#define SRAM_SIZE 0x10000
#define DOORBELL_BASE 0x50000000
#define DOORBELL_SIZE 8
