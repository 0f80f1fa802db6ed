// A bus, a memory and a peripheral: ordinary TLM-2.0 models, which know nothing of whyslow.
#pragma once

#include <cstring>
#include <set>
#include <vector>

#include <systemc>
#include <tlm>
#include <tlm_utils/multi_passthrough_initiator_socket.h>
#include <tlm_utils/multi_passthrough_target_socket.h>
#include <tlm_utils/simple_target_socket.h>

// Carries one transaction at a time, each for `occupancy`. The target's own latency follows, and does not hold the bus.
struct Bus : sc_core::sc_module {
    tlm_utils::multi_passthrough_target_socket<Bus> initiators{"initiators"};

    Bus(sc_core::sc_module_name, sc_core::sc_time occupancy) : occupancy(occupancy) {
        initiators.register_b_transport(this, &Bus::transport);
    }

    void attach(tlm::tlm_target_socket<> &target, uint64_t base, uint64_t size) {
        targets.bind(target);
        windows.push_back({base, size});
    }

private:
    struct Window {
        uint64_t base, size;
    };
    tlm_utils::multi_passthrough_initiator_socket<Bus> targets{"targets"};
    std::vector<Window> windows;
    sc_core::sc_time occupancy;
    // When each booked turn ends. Decoupled initiators call out of order, so "busy until" would not do.
    std::set<sc_core::sc_time> turns;

    // Books the first free turn from `start` on, and returns its end.
    sc_core::sc_time book(sc_core::sc_time start) {
        turns.erase(turns.begin(), turns.upper_bound(sc_core::sc_time_stamp()));
        for (auto end = turns.upper_bound(start); end != turns.end() && *end - occupancy < start + occupancy; ++end)
            start = *end;
        return *turns.insert(start + occupancy).first;
    }

    void transport(int, tlm::tlm_generic_payload &payload, sc_core::sc_time &delay) {
        delay = book(sc_core::sc_time_stamp() + delay) - sc_core::sc_time_stamp();
        for (size_t index = 0; index < windows.size(); index++) {
            uint64_t offset = payload.get_address() - windows[index].base;
            if (offset < windows[index].size && payload.get_data_length() <= windows[index].size - offset) {
                payload.set_address(offset);
                return targets[index]->b_transport(payload, delay);
            }
        }
        payload.set_response_status(tlm::TLM_ADDRESS_ERROR_RESPONSE);
    }
};

// Answers after `latency`, from bytes that its owner gives it.
struct Memory : sc_core::sc_module {
    tlm_utils::simple_target_socket<Memory> socket{"socket"};

    Memory(sc_core::sc_module_name, unsigned char *bytes, sc_core::sc_time latency) : bytes(bytes), latency(latency) {
        socket.register_b_transport(this, &Memory::transport);
    }

private:
    unsigned char *bytes;
    sc_core::sc_time latency;

    void transport(tlm::tlm_generic_payload &payload, sc_core::sc_time &delay) {
        unsigned char *mine = bytes + payload.get_address(), *theirs = payload.get_data_ptr();
        std::memmove(payload.is_write() ? mine : theirs, payload.is_write() ? theirs : mine, payload.get_data_length());
        delay += latency;
        payload.set_response_status(tlm::TLM_OK_RESPONSE);
    }
};

// A 32-bit register for each of two cores, whose interrupt is high while that register is not zero.
struct Doorbell : sc_core::sc_module {
    tlm_utils::simple_target_socket<Doorbell> socket{"socket"};
    sc_core::sc_vector<sc_core::sc_signal<bool, sc_core::SC_MANY_WRITERS>> interrupts{"interrupts", 2};

    explicit Doorbell(sc_core::sc_module_name) { socket.register_b_transport(this, &Doorbell::transport); }

private:
    uint32_t registers[2] = {};

    void transport(tlm::tlm_generic_payload &payload, sc_core::sc_time &delay) {
        if (payload.get_data_length() != 4 || payload.get_address() % 4 != 0)
            return payload.set_response_status(tlm::TLM_BURST_ERROR_RESPONSE);
        // Catches up with the initiator, so that the interrupt changes at the right time whatever the quantum.
        wait(delay);
        delay = sc_core::SC_ZERO_TIME;
        size_t core = payload.get_address() / 4;
        if (payload.is_write())
            std::memcpy(&registers[core], payload.get_data_ptr(), 4);
        else
            std::memcpy(payload.get_data_ptr(), &registers[core], 4);
        interrupts[core].write(registers[core] != 0);
        payload.set_response_status(tlm::TLM_OK_RESPONSE);
    }
};
