// Runs a program on each of two Ibex cores, which have separate parts of one memory.
//
//     SIMULATOR FIRST.elf SECOND.elf WAIT_STATES round-robin|priority
//
// Prints a JSON list of each core's counts, from its entry point to its store to `tohost`.
#include "Vibex_pair.h"
#include "testbench.h"

// Ibex starts this far past its boot address, after the interrupt vectors.
constexpr uint32_t RESET_ADDRESS = BOOT_BASE + 0x80;

struct Core {
    Memory memory;
    uint64_t cycles = 0, contention = 0;
    uint32_t tohost = 0;
};

int main(int argc, char** argv) {
    if (argc != 5) fail(std::string("usage: ") + argv[0] + " FIRST.elf SECOND.elf WAIT_STATES round-robin|priority");
    Core cores[2] = {{Memory(argv[1], RESET_ADDRESS)}, {Memory(argv[2], RESET_ADDRESS)}};
    Vibex_pair top;
    top.wait_states = std::atoi(argv[3]);
    top.favours_first = std::string(argv[4]) == "priority";
    for (uint64_t cycle = 0; !cores[0].tohost || !cores[1].tohost; cycle++) {
        if (cycle > CYCLE_LIMIT) fail("a program never stored to tohost");
        // Reset starts low, because asynchronously reset registers wait for its edge.
        top.reset = cycle > 0 && cycle < RESET_CYCLES;
        top.clock = 0;
        top.eval();
        uint32_t fetched[2], read = top.data_read;
        for (int i = 0; i < 2; i++) {
            Core& core = cores[i];
            fetched[i] = core.memory.read32(top.fetch_address[i] & ~3u);
            bool has_begun = core.cycles > 0 || (top.commit >> i & 1 && top.commit_pc[i] == core.memory.entry);
            if (cycle < RESET_CYCLES || !has_begun || core.tohost) continue;
            core.cycles++;
            core.contention += top.refused >> i & 1;
        }
        if (cycle >= RESET_CYCLES && top.granted) {
            Core& core = cores[top.winner];
            read = core.memory.read32(top.data_address & ~3u);
            if (top.data_writes) core.memory.write(top.data_address & ~3u, top.data_written, top.data_mask);
            core.tohost = core.memory.read32(core.memory.tohost);
        }
        top.clock = 1;
        top.eval();
        top.fetch_data[0] = fetched[0];
        top.fetch_data[1] = fetched[1];
        top.data_read = read;
    }
    top.final();
    for (int i = 0; i < 2; i++) {
        std::printf("%s{\"status\": %u, \"cycles\": %" PRIu64 ", \"contention_cycles\": %" PRIu64 "}%s", i ? " " : "[",
                    cores[i].tohost >> 1, cores[i].cycles, cores[i].contention, i ? "]\n" : ",");
    }
}
