// What the testbenches share: the program's memory, the event counts and the command line.
//
//     SIMULATOR PROGRAM.elf [TRACE]
//
// runs PROGRAM until it stores to `tohost`, and prints one JSON object of counts. TRACE gets a line
// per committed instruction: `cycle pc insn`, then `@ADDRESS` for a load or store and `-` for the rest,
// then the events since the previous line: `i=ADDRESS` and `d=ADDRESS` for refills, `b` for a
// misprediction. Without the `-`, whyslow would take the few longer lines for a program's output.
#pragma once

#include <elf.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#ifndef RAM_BASE
#define RAM_BASE 0x8000'0000u
#endif
constexpr uint32_t RAM_SIZE = 256 << 20;
constexpr uint32_t BOOT_BASE = 0x1000'0000;
constexpr uint64_t CYCLE_LIMIT = 200'000'000;
constexpr int RESET_CYCLES = 16;

[[noreturn]] inline void fail(const std::string& message) {
    std::fprintf(stderr, "testbench: %s\n", message.c_str());
    std::exit(1);
}

// Zeroed RAM that holds the program, and outside it a jump to the program's entry point.
class Memory {
  public:
    uint32_t entry = 0;
    uint32_t tohost = 0;

    Memory(const std::string& path, uint32_t boot_address) : boot_address(boot_address) {
        std::ifstream stream(path, std::ios::binary);
        file.assign(std::istreambuf_iterator<char>(stream), {});
        if (file.size() < EI_NIDENT || std::memcmp(file.data(), ELFMAG, SELFMAG) != 0) {
            fail(path + " is missing or is not an ELF file");
        }
        if (file[EI_CLASS] == ELFCLASS64) {
            load<Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr, Elf64_Sym>();
        } else {
            load<Elf32_Ehdr, Elf32_Phdr, Elf32_Shdr, Elf32_Sym>();
        }
        if (tohost == 0) fail(path + " has no symbol named tohost");
    }

    // Reads outside RAM give zero: both cores fetch ahead of what they execute.
    uint32_t read32(uint32_t address) const {
        uint32_t offset = entry - boot_address;
        if (address == boot_address) return ((offset + 0x800) & ~0xfffu) | 0x317;  // auipc t1
        if (address == boot_address + 4) return offset << 20 | 0x30067;            // jr t1
        uint32_t word = 0;
        if (address - RAM_BASE < RAM_SIZE) std::memcpy(&word, ram + (address - RAM_BASE), 4);
        return word;
    }

    uint64_t read64(uint32_t address) const {
        return uint64_t{read32(address + 4)} << 32 | read32(address);
    }

    void write(uint32_t address, uint64_t data, unsigned byte_mask) {
        if (address - RAM_BASE >= RAM_SIZE) fail("the program stored outside RAM");
        for (unsigned byte = 0; byte < 8; byte++) {
            if (byte_mask >> byte & 1) ram[address - RAM_BASE + byte] = data >> 8 * byte;
        }
    }

  private:
    uint32_t boot_address;
    std::vector<char> file;
    uint8_t* ram = static_cast<uint8_t*>(std::calloc(RAM_SIZE, 1));

    const char* bytes_at(uint64_t offset, uint64_t size) const {
        if (offset > file.size() || size > file.size() - offset) fail("the ELF file is truncated");
        return file.data() + offset;
    }

    template <class T>
    T item(uint64_t table, uint64_t index) const {
        T value;
        std::memcpy(&value, bytes_at(table + index * sizeof(T), sizeof(T)), sizeof(T));
        return value;
    }

    template <class Header, class Segment, class Section, class Symbol>
    void load() {
        auto header = item<Header>(0, 0);
        entry = header.e_entry;
        for (unsigned i = 0; i < header.e_phnum; i++) {
            auto segment = item<Segment>(header.e_phoff, i);
            if (segment.p_type != PT_LOAD || segment.p_filesz == 0) continue;
            uint64_t offset = uint64_t{segment.p_paddr} - RAM_BASE;
            if (offset > RAM_SIZE || segment.p_filesz > RAM_SIZE - offset) {
                fail("a segment lies outside RAM; link the program at the core's RAM_BASE");
            }
            std::memcpy(ram + offset, bytes_at(segment.p_offset, segment.p_filesz), segment.p_filesz);
        }
        for (unsigned i = 0; i < header.e_shnum; i++) {
            auto symbols = item<Section>(header.e_shoff, i);
            if (symbols.sh_type != SHT_SYMTAB) continue;
            auto names = item<Section>(header.e_shoff, symbols.sh_link);
            for (unsigned k = 0; k < symbols.sh_size / sizeof(Symbol); k++) {
                auto symbol = item<Symbol>(symbols.sh_offset, k);
                const char* name = bytes_at(names.sh_offset + symbol.st_name, sizeof "tohost");
                if (std::memcmp(name, "tohost", sizeof "tohost") == 0) tohost = symbol.st_value;
            }
        }
    }
};

// Counts from the commit of the entry point to the commit of the first store to `tohost`.
class Monitor {
  public:
    Monitor(const Memory& memory, const char* trace_path) : memory(memory) {
        if (trace_path && !(trace = std::fopen(trace_path, "w"))) {
            fail(std::string("cannot write ") + trace_path);
        }
    }

    // Takes one cycle's probes, which both top modules name alike. Returns false at the end.
    template <class Top>
    bool observe(const Top& top) {
        if (++elapsed > CYCLE_LIMIT) fail("the program never stored to tohost");
        if (cycles == 0 && !(top.commit && top.commit_pc == memory.entry)) return true;
        cycles++;
        if (top.commit) {
            instructions++;
            if (trace) write_line(top);
            if (top.commit_stores && top.commit_address == memory.tohost) {
                finish(top.commit_store_data);
                return false;
            }
        }
        if (top.instruction_miss) count(l1i_misses, " i=%08x", top.instruction_miss_address);
        if (top.data_miss) count(l1d_misses, " d=%08x", top.data_miss_address);
        if (top.misprediction) count(branch_misses, " b", 0);
        return true;
    }

  private:
    const Memory& memory;
    std::FILE* trace = nullptr;
    std::string events;
    uint64_t elapsed = 0, cycles = 0, instructions = 0;
    uint64_t l1i_misses = 0, l1d_misses = 0, branch_misses = 0;

    void count(uint64_t& counter, const char* format, uint32_t address) {
        counter++;
        if (!trace) return;
        char text[16];
        std::snprintf(text, sizeof text, format, address);
        events += text;
    }

    template <class Top>
    void write_line(const Top& top) {
        std::fprintf(trace, "%" PRIu64 " %08x %08x", cycles, top.commit_pc, top.commit_insn);
        if (top.commit_loads || top.commit_stores) std::fprintf(trace, " @%08x", top.commit_address);
        else std::fputs(" -", trace);
        std::fprintf(trace, "%s\n", events.c_str());
        events.clear();
    }

    void finish(uint32_t tohost_value) {
        if (trace && std::fclose(trace) != 0) fail("cannot finish writing the trace");
        std::printf("{\"status\": %u, \"cycles\": %" PRIu64 ", \"instructions\": %" PRIu64
                    ", \"l1i_misses\": %" PRIu64 ", \"l1d_misses\": %" PRIu64
                    ", \"branch_misses\": %" PRIu64 "}\n",
                    tohost_value >> 1, cycles, instructions, l1i_misses, l1d_misses, branch_misses);
    }
};

// `Ports::sample` sees what the core drives before a rising edge; `Ports::drive` answers after it.
template <class Top, class Ports>
int simulate(int argc, char** argv, uint32_t boot_address) {
    if (argc != 2 && argc != 3) fail(std::string("usage: ") + argv[0] + " PROGRAM.elf [TRACE]");
    Memory memory(argv[1], boot_address);
    Monitor monitor(memory, argv[2]);
    Ports ports(memory);
    Top top;
    bool goes_on = true;
    for (uint64_t cycle = 0; goes_on; cycle++) {
        // Reset starts low, because asynchronously reset registers wait for its edge.
        top.reset = cycle > 0 && cycle < RESET_CYCLES;
        top.clock = 0;
        top.eval();
        if (cycle >= RESET_CYCLES) {
            goes_on = monitor.observe(top);
            ports.sample(top);
        }
        top.clock = 1;
        top.eval();
        ports.drive(top);
    }
    top.final();
    return 0;
}
