// What the stages agree on. whyslow defines NAME_BASE for each memory, FIFO and mailbox of system.toml.
#pragma once

#include <stdint.h>

#define FRAMES 200
#define FRAME 64 // Samples.
#define BUFFERS 2

// Reading waits for a word, and writing waits for room.
#define CHANNEL(base) (*(volatile int32_t *)(base))

#define SHARED_FRAMES ((volatile int32_t(*)[FRAME])SRAM_BASE)
