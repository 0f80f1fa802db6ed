// Two Ibex cores on a bus, with a memory and a doorbell. Usage: platform FIRST.elf SECOND.elf [QUANTUM_NS]
#include <iostream>

#include <whyslow_systemc.h>

#include "addresses.h"
#include "parts.h"

using namespace sc_core;

int sc_main(int argc, char **argv) {
    if (argc < 3) {
        std::cerr << "usage: platform FIRST.elf SECOND.elf [QUANTUM_NS]\n";
        return 2;
    }
    tlm::tlm_global_quantum::instance().set(sc_time(argc > 3 ? std::stod(argv[3]) : 10000, SC_NS));

    // Each core keeps its code and stack in its own RAM, and its console. Only these two ranges reach the bus.
    auto configure = [&](int hart) {
        whyslow::config config(argv[1 + hart]);
        config.machine("ibex").hart(hart).socket(SRAM_BASE, SRAM_SIZE).socket(DOORBELL_BASE, DOORBELL_SIZE);
        return config;
    };
    whyslow::core<> cpu0("cpu0", configure(0)), cpu1("cpu1", configure(1));

    std::vector<unsigned char> contents(SRAM_SIZE);
    Bus bus("bus", sc_time(20, SC_NS));
    Memory sram("sram", contents.data(), sc_time(30, SC_NS));
    Doorbell doorbell("doorbell");
    cpu0.socket.bind(bus.initiators);
    cpu1.socket.bind(bus.initiators);
    bus.attach(sram.socket, SRAM_BASE, SRAM_SIZE);
    bus.attach(doorbell.socket, DOORBELL_BASE, DOORBELL_SIZE);
    cpu0.external_interrupt.bind(doorbell.interrupts[0]);
    cpu1.external_interrupt.bind(doorbell.interrupts[1]);

    sc_start();
    std::cout << "ended at " << sc_time_stamp() << std::endl;
    return cpu0.has_exited() && cpu1.has_exited() ? cpu0.exit_status() | cpu1.exit_status() : 1;
}
