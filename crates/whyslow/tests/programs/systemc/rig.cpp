// The example's parts around one or two cores, with everything chosen by KEY=VALUE arguments. Times are in nanoseconds.
#include <iostream>
#include <map>

#define SC_INCLUDE_DYNAMIC_PROCESSES
#include <whyslow_systemc.h>

#include "addresses.h"
#include "parts.h"

using namespace sc_core;

constexpr uint64_t DIRECT_BASE = 0x60000000, DRAM_BASE = 0x80000000, DRAM_SIZE = 1 << 20;

static std::multimap<std::string, std::string> options;
static bool has(const char *key) { return options.count(key) != 0; }
static sc_time ns(double count) { return sc_time(count, SC_NS); }
static sc_time time_of(const char *key, double usual = 0) { return ns(has(key) ? std::stod(options.find(key)->second) : usual); }

// Sits between a core and the bus. It logs, and has a few bytes of its own that it lends out by DMI.
struct Tap : sc_module {
    tlm_utils::simple_target_socket<Tap, 64> in{"in"};
    tlm_utils::simple_initiator_socket<Tap> out{"out"};
    unsigned char bytes[16] = {};
    bool lends = true;

    explicit Tap(sc_module_name) {
        in.register_b_transport(this, &Tap::transport);
        in.register_get_direct_mem_ptr(this, &Tap::lend);
    }

    void transport(tlm::tlm_generic_payload &payload, sc_time &delay) {
        if (has("log"))
            std::cout << "hart " << payload.get_extension<whyslow::origin>()->hart
                      << (payload.is_write() ? " writes " : " reads ") << payload.get_data_length() << " at " << std::hex
                      << payload.get_address() << std::dec << ": " << sc_time_stamp() / ns(1) << " + " << delay / ns(1)
                      << std::endl;
        if (payload.get_address() == DIRECT_BASE) {
            unsigned char *data = payload.get_data_ptr();
            std::memcpy(payload.is_write() ? bytes : data, payload.is_write() ? data : bytes, payload.get_data_length());
            delay += ns(100);
            payload.set_dmi_allowed(lends);
            return payload.set_response_status(tlm::TLM_OK_RESPONSE);
        }
        out->b_transport(payload, delay);
        if (has("waits")) {
            wait(delay);
            delay = SC_ZERO_TIME;
        }
    }

    bool lend(tlm::tlm_generic_payload &, tlm::tlm_dmi &grant) {
        grant.set_dmi_ptr(bytes);
        grant.set_start_address(DIRECT_BASE);
        grant.set_end_address(DIRECT_BASE + sizeof bytes - 1);
        grant.allow_read_write();
        grant.set_read_latency(ns(5));
        grant.set_write_latency(ns(10));
        return true;
    }
};

static whyslow::config configure(const std::string &program, int hart, const whyslow::ram &dram) {
    whyslow::config config(program);
    config.hart(hart);
    for (const auto &[key, value] : options) {
        if (key == "set") config.set(value);
        if (key == "profile") config.profile(value);
        if (key == "interpret") config.interpret();
        if (key == "quiet") config.quiet();
        if (key == "stop") config.stop_at_exit();
        if (key == "no_dmi") config.without_dmi();
        if (key == "rest") config.socket_for_the_rest();
        if (key == "share") config.share(DRAM_BASE, dram);
        if (key == "timed") config.timed(DRAM_BASE, DRAM_SIZE);
        if (key == "cached") config.cached(DRAM_BASE, DRAM_SIZE);
    }
    if (!has("rest"))
        config.socket(SRAM_BASE, 0x30000000);
    return config;
}

template <class Work> static void at(const char *key, Work work) {
    if (has(key))
        sc_spawn([=] {
            wait(time_of(key));
            work();
        });
}

int sc_main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        std::string word = argv[i];
        options.emplace(word.substr(0, word.find('=')), word.substr(word.find('=') + 1));
    }
    std::cout.precision(12);
    tlm::tlm_global_quantum::instance().set(time_of("quantum"));
    whyslow::ram dram_bytes(DRAM_SIZE);
    std::vector<unsigned char> sram_bytes(SRAM_SIZE);
    Bus bus("bus", time_of("occupancy", 20));
    Memory sram("sram", sram_bytes.data(), ns(30)), dram("dram", dram_bytes.bytes(), ns(80));
    Doorbell doorbell("doorbell");
    bus.attach(sram.socket, SRAM_BASE, SRAM_SIZE);
    bus.attach(doorbell.socket, DOORBELL_BASE, DOORBELL_SIZE);
    bus.attach(dram.socket, DRAM_BASE, DRAM_SIZE);
    sc_signal<bool> hold("hold", has("release")), timer("timer"), software("software");

    // These are never deleted, as in most platforms.
    std::vector<whyslow::core<64> *> cores;
    std::vector<Tap *> taps;
    for (auto [program, end] = options.equal_range("program"); program != end; ++program) {
        int hart = cores.size();
        auto core = new whyslow::core<64>(sc_gen_unique_name("cpu"), configure(program->second, hart, dram_bytes));
        auto tap = new Tap(sc_gen_unique_name("tap"));
        core->socket.bind(tap->in);
        tap->out.bind(bus.initiators);
        core->external_interrupt.bind(doorbell.interrupts[hart]);
        core->timer_interrupt.bind(timer);
        core->software_interrupt.bind(software);
        core->hold.bind(hold);
        sc_spawn([=] {
            wait(core->exit_event());
            std::cout << "hart " << hart << " exits with " << core->exit_status() << ": " << sc_time_stamp() / ns(1) << std::endl;
        });
        cores.push_back(core);
        taps.push_back(tap);
    }
    at("external", [&] { doorbell.interrupts[0].write(true); });
    at("timer", [&] { timer.write(true); });
    at("software", [&] { software.write(true); });
    at("release", [&] { hold.write(false); });
    at("finish", [&] { cores[0]->finish(); });
    at("revoke", [&] {
        taps[0]->lends = false;
        taps[0]->in->invalidate_direct_mem_ptr(DIRECT_BASE, DIRECT_BASE);
    });
    sc_start(time_of("for", 1e9), SC_EXIT_ON_STARVATION);
    return 0;
}
