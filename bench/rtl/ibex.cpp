// RAM behind Ibex's separate instruction and data ports, answering in the next cycle.
#include "Vibex.h"
#include "testbench.h"

// Ibex starts this far past its boot address, after the interrupt vectors.
constexpr uint32_t RESET_VECTOR = 0x80;
// The top module takes stores to it.
constexpr uint32_t MSIP = 0x0200'0000;

class Ports {
  public:
    explicit Ports(Memory& memory) : memory(memory) {}

    void sample(const Vibex& top) {
        fetch = {top.fetch_request != 0, memory.read32(top.fetch_address & ~3u)};
        data = {top.data_request != 0, memory.read32(top.data_address & ~3u)};
        if (top.data_request && top.data_writes && top.data_address != MSIP) {
            memory.write(top.data_address & ~3u, top.data_written, top.data_mask);
        }
    }

    void drive(Vibex& top) const {
        top.fetch_valid = fetch.valid;
        top.fetch_data = fetch.word;
        top.data_valid = data.valid;
        top.data_read = data.word;
    }

  private:
    struct Answer {
        bool valid;
        uint32_t word;
    };
    Memory& memory;
    Answer fetch{}, data{};
};

int main(int argc, char** argv) { return simulate<Vibex, Ports>(argc, argv, BOOT_BASE + RESET_VECTOR); }
