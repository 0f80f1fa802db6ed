// RAM behind VexRiscv's two Wishbone ports, with one wait cycle before each beat.

// The core caches nothing in the upper half of its addresses.
#define RAM_BASE 0x4000'0000u

#include "Vvexriscv.h"
#include "testbench.h"

class Ports {
  public:
    explicit Ports(Memory& memory) : memory(memory) {}

    void sample(const Vvexriscv& top) {
        fetch = {top.fetch_request && !top.fetch_done, memory.read32(top.fetch_word << 2)};
        data = {top.data_request && !top.data_done, memory.read32(top.data_word << 2)};
        if (data.done && top.data_writes) memory.write(top.data_word << 2, top.data_written, top.data_mask);
    }

    void drive(Vvexriscv& top) const {
        top.fetch_done = fetch.done;
        top.fetch_data = fetch.word;
        top.data_done = data.done;
        top.data_read = data.word;
    }

  private:
    struct Beat {
        bool done;
        uint32_t word;
    };
    Memory& memory;
    Beat fetch{}, data{};
};

int main(int argc, char** argv) { return simulate<Vvexriscv, Ports>(argc, argv, BOOT_BASE); }
