// RAM behind Rocket's 64-bit AXI port: always ready, and answering after a fixed latency.
#include <deque>

#include "Vrocket.h"
#include "testbench.h"

// From a read's address to its first beat, and from a write's last beat to its answer.
constexpr uint64_t LATENCY = 21;

class ReadChannel {
  public:
    void accept(uint64_t now, uint8_t id, uint32_t address, unsigned length) {
        bursts.push_back({now + LATENCY, id, address & ~7u, length + 1});
    }

    void beat_taken() {
        bursts.front().address += 8;
        if (--bursts.front().beats == 0) bursts.pop_front();
    }

    void drive(uint64_t now, const Memory& memory, CData& valid, CData& id, QData& data, CData& last) {
        valid = !bursts.empty() && bursts.front().due <= now;
        if (!valid) return;
        id = bursts.front().id;
        data = memory.read64(bursts.front().address);
        last = bursts.front().beats == 1;
    }

  private:
    struct Burst {
        uint64_t due;
        uint8_t id;
        uint32_t address;
        unsigned beats;
    };
    std::deque<Burst> bursts;
};

class WriteChannel {
  public:
    void sample(uint64_t now, Memory& memory, const Vrocket& top) {
        if (top.b_valid && top.b_ready) answers.pop_front();
        if (top.aw_valid) bursts.push_back({top.aw_id, top.aw_address & ~7u});
        if (top.w_valid) beats.push_back({top.w_data, top.w_mask, top.w_last != 0});
        // AXI lets data arrive before its address.
        for (; !bursts.empty() && !beats.empty(); beats.pop_front()) {
            memory.write(bursts.front().address, beats.front().data, beats.front().mask);
            bursts.front().address += 8;
            if (beats.front().last) {
                answers.push_back({now + LATENCY, bursts.front().id});
                bursts.pop_front();
            }
        }
    }

    void drive(uint64_t now, Vrocket& top) {
        top.b_valid = !answers.empty() && answers.front().due <= now;
        if (top.b_valid) top.b_id = answers.front().id;
    }

  private:
    struct Burst {
        uint8_t id;
        uint32_t address;
    };
    struct Beat {
        uint64_t data;
        uint8_t mask;
        bool last;
    };
    struct Answer {
        uint64_t due;
        uint8_t id;
    };
    std::deque<Burst> bursts;
    std::deque<Beat> beats;
    std::deque<Answer> answers;
};

class Ports {
  public:
    explicit Ports(Memory& memory) : memory(memory) {}

    void sample(const Vrocket& top) {
        if (top.r_valid && top.r_ready) reads.beat_taken();
        if (top.ar_valid) reads.accept(now, top.ar_id, top.ar_address, top.ar_length);
        if (top.boot_r_valid && top.boot_r_ready) boot.beat_taken();
        if (top.boot_ar_valid) boot.accept(now, top.boot_ar_id, top.boot_ar_address, top.boot_ar_length);
        writes.sample(now, memory, top);
    }

    void drive(Vrocket& top) {
        now++;
        reads.drive(now, memory, top.r_valid, top.r_id, top.r_data, top.r_last);
        boot.drive(now, memory, top.boot_r_valid, top.boot_r_id, top.boot_r_data, top.boot_r_last);
        writes.drive(now, top);
    }

  private:
    Memory& memory;
    uint64_t now = 0;
    ReadChannel reads, boot;
    WriteChannel writes;
};

int main(int argc, char** argv) { return simulate<Vrocket, Ports>(argc, argv, BOOT_BASE); }
