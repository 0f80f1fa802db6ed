// A profiled RISC-V core as a loosely timed TLM-2.0 initiator. docs/systemc.md is the manual.
//
//     whyslow::core<> cpu("cpu", whyslow::config("firmware.elf").machine("ibex").socket(0x40000000, 0x10000));
//     cpu.socket.bind(bus.target_socket);
//     cpu.external_interrupt.bind(irq);
//     tlm::tlm_global_quantum::instance().set(sc_core::sc_time(10, sc_core::SC_US));
//     sc_core::sc_start();  // The profile is saved as cpu.whyslow.
#ifndef WHYSLOW_SYSTEMC_H
#define WHYSLOW_SYSTEMC_H

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <systemc>
#include <tlm>
#include <tlm_utils/simple_initiator_socket.h>
#include <tlm_utils/tlm_quantumkeeper.h>

#include "whyslow.h"

namespace whyslow {

// What everything here throws. Its text has the cause and a remedy.
struct error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

namespace detail {

inline void check(bool succeeded, const char *who = "whyslow") {
    if (!succeeded)
        throw error(std::string(who) + ": " + whyslow_error());
}

// Converts between a core's cycles and simulated time, without drift at any frequency.
class clock {
public:
    void start(uint64_t hertz, const char *who) {
        hertz_ = hertz;
        ticks_per_second_ = sc_core::sc_time(1, sc_core::SC_SEC).value();
        if (ticks_per_second_ < hertz)
            throw error(std::string(who) + ": a cycle is shorter than the time resolution; make that finer with "
                                           "sc_set_time_resolution(), or lower the machine's clock");
        origin_ = sc_core::sc_time_stamp().value();
    }

    // sc_max_time() if that never comes.
    sc_core::sc_time time_of(uint64_t cycle) const {
        wide ticks = origin_ + wide(cycle) * ticks_per_second_ / hertz_;
        return ticks < UINT64_MAX ? sc_core::sc_time::from_value(uint64_t(ticks)) : sc_core::sc_max_time();
    }

    // The first cycle that does not begin before `time`.
    uint64_t cycle_at(const sc_core::sc_time &time) const {
        return uint64_t((wide(time.value() - origin_) * hertz_ + ticks_per_second_ - 1) / ticks_per_second_);
    }

private:
    __extension__ typedef unsigned __int128 wide;
    uint64_t hertz_ = 1, ticks_per_second_ = 1, origin_ = 0;
};

struct keeper : tlm_utils::tlm_quantumkeeper {
    const sc_core::sc_time &sync_point() const { return m_next_sync_point; }
};

}  // namespace detail

// Bytes that cores and your own models all see. A copy is the same bytes.
class ram {
public:
    explicit ram(uint64_t size) : handle_(whyslow_ram_new(size), whyslow_ram_free), size_(size) {
        detail::check(handle_ != nullptr);
    }

    unsigned char *bytes() const { return whyslow_ram_bytes(handle_.get()); }
    uint64_t size() const { return size_; }

private:
    friend class config;
    std::shared_ptr<whyslow_ram> handle_;
    uint64_t size_;
};

// What a core runs, and which addresses go out on its socket. whyslow.h has the details of most of these.
class config {
public:
    explicit config(const std::string &program) : handle_(whyslow_config_new(program.c_str()), whyslow_config_free) {
        detail::check(handle_ != nullptr);
    }

    config &machine(const std::string &name) { return done(whyslow_config_machine(get(), name.c_str())); }
    config &set(const std::string &assignment) { return done(whyslow_config_set(get(), assignment.c_str())); }
    config &argument(const std::string &text) { return done(whyslow_config_argument(get(), text.c_str())); }
    config &interpret() { return done(whyslow_config_interpret(get())); }
    config &hart(uint32_t number) {
        options_.hart = number;
        return done(whyslow_config_hart(get(), number));
    }

    // Loads and stores in this range are transactions, whose targets have the data.
    config &socket(uint64_t base, uint64_t size) { return done(whyslow_config_map(get(), base, size, WHYSLOW_DEVICE)); }
    // So are those to every address that is not RAM.
    config &socket_for_the_rest() { return done(whyslow_config_map_rest(get())); }
    // Loads and stores in this range of RAM are transactions too, but only their delays count.
    config &timed(uint64_t base, uint64_t size) { return done(whyslow_config_map(get(), base, size, WHYSLOW_TIMED)); }
    // The same for the lines that the caches move.
    config &cached(uint64_t base, uint64_t size) { return done(whyslow_config_map(get(), base, size, WHYSLOW_CACHED)); }
    // Gives the core this RAM, which costs what its own does unless it is also timed() or cached().
    config &share(uint64_t base, const ram &memory) {
        done(whyslow_config_share(get(), base, memory.handle_.get()));
        options_.shared.emplace_back(base, memory);
        return *this;
    }

    // Where the profile goes. The default is the module's full name and ".whyslow".
    config &profile(const std::string &path) {
        options_.profile = path;
        return *this;
    }
    // Prints no summary on stderr.
    config &quiet() { return turn_on(options_.is_quiet); }
    // Calls sc_stop() when the program ends.
    config &stop_at_exit() { return turn_on(options_.stops_at_exit); }
    // Sends transactions even to targets that offer direct memory access.
    config &without_dmi() { return turn_on(options_.shuns_dmi); }

private:
    friend class core_base;

    struct options {
        std::string profile;
        std::vector<std::pair<uint64_t, ram>> shared;
        uint32_t hart = 0;
        bool is_quiet = false, stops_at_exit = false, shuns_dmi = false;
    };

    whyslow_config *get() const { return handle_.get(); }
    config &done(int status) {
        detail::check(status == 0);
        return *this;
    }
    config &turn_on(bool &option) {
        option = true;
        return *this;
    }

    std::unique_ptr<whyslow_config, void (*)(whyslow_config *)> handle_;
    options options_;
};

// An ignorable extension on every transaction.
struct origin : tlm::tlm_extension<origin> {
    uint32_t hart = 0;
    whyslow_access access{};

    tlm::tlm_extension_base *clone() const override { return new origin(*this); }
    void copy_from(const tlm::tlm_extension_base &other) override { *this = static_cast<const origin &>(other); }
};

// All of a core but its socket.
class core_base : public sc_core::sc_module {
public:
    using input = sc_core::sc_port<sc_core::sc_signal_in_if<bool>, 1, sc_core::SC_ZERO_OR_MORE_BOUND>;

    // Levels, active high. Each may be left unbound.
    input external_interrupt{"external_interrupt"};
    input timer_interrupt{"timer_interrupt"};
    input software_interrupt{"software_interrupt"};
    // The core starts once this is low, and ignores it from then on.
    input hold{"hold"};

    bool has_exited() const { return has_exited_; }
    // Once it has: the program's status, or 128 + the signal that Linux would send for a crash.
    int exit_status() const { return exit_status_; }
    const sc_core::sc_event &exit_event() const { return exit_event_; }

    // For whyslow_core_read() and whyslow_core_write().
    whyslow_core *handle() const { return core_.get(); }

    // Stops the core for good, and saves its profile. That happens by itself at sc_stop(), or else when the module is
    // destroyed or the process exits.
    void finish() {
        if (is_finished_)
            return;
        is_finished_ = true;
        if (is_asleep_)
            check(whyslow_core_idle(handle(), clock_.cycle_at(sc_core::sc_time_stamp())));
        check(whyslow_core_save(handle(), options_.profile.c_str()));
        if (!options_.is_quiet)
            std::fprintf(stderr, "\n%s: %s", name(), whyslow_core_summary(handle()));
    }

    ~core_base() override {
        finish_or_complain();
        auto &cores = everyone();
        cores.erase(std::remove(cores.begin(), cores.end(), this), cores.end());
    }

protected:
    core_base(const sc_core::sc_module_name &module_name, const config &config)
        : sc_module(module_name), core_(whyslow_core_new(config.get()), whyslow_core_free), options_(config.options_) {
        detail::check(core_ != nullptr, name());
        if (options_.profile.empty())
            options_.profile = std::string(name()) + ".whyslow";
        check(whyslow_core_check_path(handle(), options_.profile.c_str()));
        for (const core_base *other : everyone())
            if (other->options_.profile == options_.profile)
                throw error(std::string(name()) + ": " + other->name() + " also saves its profile as " +
                            options_.profile + "; give each core its own file");
        everyone().push_back(this);
        origin_ = new origin;
        origin_->hart = options_.hart;
        payload_.set_extension(origin_);  // The payload frees it.
        SC_THREAD(execute);
        set_stack_size(stack_bytes);
    }

    virtual tlm::tlm_fw_transport_if<> &bus() = 0;

    void forget_dmi(sc_dt::uint64 first, sc_dt::uint64 last) {
        auto overlaps = [=](const tlm::tlm_dmi &it) {
            return it.get_start_address() <= last && first <= it.get_end_address();
        };
        dmi_.erase(std::remove_if(dmi_.begin(), dmi_.end(), overlaps), dmi_.end());
    }

    void end_of_simulation() override { finish_or_complain(); }

private:
#if SC_VERSION_MAJOR < 3
    SC_HAS_PROCESS(core_base);
#endif
    // Translating code and reading debug data take more than SystemC's default.
    static constexpr size_t stack_bytes = 8 << 20;
    static constexpr size_t longest_line = 256;
    static constexpr int settling_deltas = 8;

    // Platforms seldom delete their modules, or call sc_stop() when they run out of events.
    struct registry : std::vector<core_base *> {
        ~registry() {
            for (core_base *core : *this)
                core->finish_or_complain();
        }
    };

    static registry &everyone() {
        static registry cores;
        return cores;
    }

    void check(int status) const { detail::check(status == 0, name()); }

    // An exception would cost the other cores their profiles.
    void finish_or_complain() noexcept {
        try {
            if (has_started_)
                finish();
        } catch (const std::exception &failure) {
            std::fprintf(stderr, "%s\n", failure.what());
        }
    }

    void execute() {
        if (hold.size() != 0) {
            settle();
            while (hold->read())
                wait(hold->negedge_event());
        }
        uint64_t hertz = 0;
        check(whyslow_core_clock(handle(), &hertz));
        clock_.start(hertz, name());
        has_started_ = true;
        keeper_.reset();
        after_waiting();

        whyslow_pause pause{};
        while (pause.reason != WHYSLOW_EXITED) {
            uint64_t until = std::max(clock_.cycle_at(keeper_.sync_point()), pause.cycle + 1);
            check(whyslow_core_run(handle(), until, &pause));
            advance_to(pause.cycle);
            if (pause.reason == WHYSLOW_ACCESS)
                serve(pause.access, pause.cycle);
            else if (pause.reason == WHYSLOW_IDLE)
                sleep(pause.wakes_at);
            else if (pause.reason == WHYSLOW_EXITED || keeper_.need_sync())
                synchronise();
        }
        has_exited_ = true;
        exit_status_ = pause.status;
        exit_event_.notify(sc_core::SC_ZERO_TIME);
        if (options_.stops_at_exit) {
            wait(exit_event_);  // With everyone else who does.
            sc_core::sc_stop();
        }
    }

    void advance_to(uint64_t cycle) {
        const sc_core::sc_time now = sc_core::sc_time_stamp();
        keeper_.set(std::max(clock_.time_of(cycle), now) - now);
    }

    // Anyone may write to memory meanwhile, so a reservation does not outlast this.
    void synchronise() {
        keeper_.sync();
        after_waiting();
        cancel_reservation(0, UINT64_MAX);
    }

    // Gives signals that change at this instant the time to do so.
    void settle() {
        for (int delta = 0; delta < settling_deltas && sc_core::sc_pending_activity_at_current_time(); delta++)
            wait(sc_core::SC_ZERO_TIME);
    }

    void after_waiting() {
        while (is_finished_)
            wait();
        auto level = [](input &line, uint32_t bit) { return line.size() != 0 && line->read() ? bit : 0; };
        uint32_t lines = level(external_interrupt, WHYSLOW_EXTERNAL_INTERRUPT) |
                         level(timer_interrupt, WHYSLOW_TIMER_INTERRUPT) |
                         level(software_interrupt, WHYSLOW_SOFTWARE_INTERRUPT);
        if (lines != lines_)
            check(whyslow_core_interrupts(handle(), lines_ = lines));
    }

    void cancel_reservation(uint64_t base, uint64_t size) {
        if (!is_finished_)
            check(whyslow_core_cancel_reservation(handle(), base, size));
    }

    void sleep(uint64_t wakes_at) {
        const uint32_t lines_before = lines_;
        synchronise();
        if (lines_ != lines_before)
            return;
        sc_core::sc_event_or_list events(alarm_);
        for (input *line : {&external_interrupt, &timer_interrupt, &software_interrupt})
            if (line->size() != 0)
                events |= (*line)->value_changed_event();
        if (wakes_at != WHYSLOW_NEVER && clock_.time_of(wakes_at) != sc_core::sc_max_time())
            alarm_.notify(clock_.time_of(wakes_at) - sc_core::sc_time_stamp());
        is_asleep_ = true;
        wait(events);
        is_asleep_ = false;
        alarm_.cancel();
        after_waiting();
        keeper_.reset();
        check(whyslow_core_idle(handle(), clock_.cycle_at(sc_core::sc_time_stamp())));
    }

    void serve(const whyslow_access &access, uint64_t cycle) {
        const bool is_device = access.range_kind == WHYSLOW_DEVICE, is_store = access.kind == WHYSLOW_STORE;
        const bool is_locked = is_device && access.atomicity == WHYSLOW_LOCKED;
        const bool ends_atomic = access.atomicity == WHYSLOW_CONDITIONAL || (is_locked && is_store);
        const bool begins_atomic = access.atomicity == WHYSLOW_RESERVES || (is_locked && !is_store);
        if (!ends_atomic && keeper_.need_sync())
            synchronise();

        unsigned char buffer[longest_line];
        std::memcpy(buffer, &access.value, sizeof access.value);
        sc_core::sc_time delay = keeper_.get_local_time();
        const sc_core::sc_time before = sc_core::sc_time_stamp();
        const bool is_served = (is_device && use_dmi(access, buffer, delay)) || transport(access, buffer, delay);
        after_waiting();
        if (sc_core::sc_time_stamp() != before)
            keeper_.reset();

        const uint64_t done = std::max(cycle, clock_.cycle_at(sc_core::sc_time_stamp() + delay));
        uint64_t value;
        std::memcpy(&value, buffer, sizeof value);
        check(is_served ? whyslow_core_answer(handle(), value, done - cycle)
                        : whyslow_core_refuse(handle(), done - cycle));

        if (is_store) {
            for (core_base *other : everyone())
                if (other != this)
                    other->cancel_reservation(access.address & ~uint64_t(7), (access.address & 7) + access.size);
        } else if (access.kind == WHYSLOW_FETCH || access.kind == WHYSLOW_WRITEBACK) {
            cancel_reservation(0, UINT64_MAX);  // The target may have waited, and others' hits go unseen.
        }
        // This may have acknowledged an interrupt, which the core must not take again.
        if (lines_ != 0 && is_device && !begins_atomic) {
            advance_to(done);
            synchronise();
            settle();
            after_waiting();
        }
    }

    static bool writes(const whyslow_access &access) {
        return access.kind == WHYSLOW_STORE || access.kind == WHYSLOW_WRITEBACK;
    }

    bool use_dmi(const whyslow_access &access, unsigned char *buffer, sc_core::sc_time &delay) const {
        for (const tlm::tlm_dmi &grant : dmi_) {
            const bool is_inside = grant.get_start_address() <= access.address &&
                                   access.address <= grant.get_end_address() &&
                                   access.size - 1 <= grant.get_end_address() - access.address;
            if (!is_inside || !(writes(access) ? grant.is_write_allowed() : grant.is_read_allowed()))
                continue;
            unsigned char *bytes = grant.get_dmi_ptr() + (access.address - grant.get_start_address());
            writes(access) ? std::memcpy(bytes, buffer, access.size) : std::memcpy(buffer, bytes, access.size);
            // The standard's latencies are per byte.
            const sc_core::sc_time latency = writes(access) ? grant.get_write_latency() : grant.get_read_latency();
            delay += sc_core::sc_time::from_value(latency.value() * access.size);
            return true;
        }
        return false;
    }

    // A write that is only timed must change nothing, even in a target that keeps its data in the same RAM.
    unsigned char *present_bytes(const whyslow_access &access, unsigned char *buffer) {
        for (const auto &shared : options_.shared) {
            const uint64_t offset = access.address - shared.first;
            if (offset < shared.second.size() && access.size <= shared.second.size() - offset)
                return shared.second.bytes() + offset;
        }
        // This fails only for a misaligned store that reaches past RAM, which is about to trap.
        whyslow_core_read(handle(), access.address, buffer, access.size);
        return buffer;
    }

    void describe(const whyslow_access &access, unsigned char *data) {
        origin_->access = access;
        payload_.set_command(writes(access) ? tlm::TLM_WRITE_COMMAND : tlm::TLM_READ_COMMAND);
        payload_.set_address(access.address);
        payload_.set_data_ptr(data);
        payload_.set_data_length(access.size);
        payload_.set_streaming_width(access.size);
        payload_.set_byte_enable_ptr(nullptr);
        payload_.set_dmi_allowed(false);
        payload_.set_response_status(tlm::TLM_INCOMPLETE_RESPONSE);
    }

    bool transport(const whyslow_access &access, unsigned char *buffer, sc_core::sc_time &delay) {
        const bool is_device = access.range_kind == WHYSLOW_DEVICE;
        describe(access, !is_device && writes(access) ? present_bytes(access, buffer) : buffer);
        bus().b_transport(payload_, delay);
        if (!payload_.is_response_ok())
            return false;
        if (is_device && payload_.is_dmi_allowed() && !options_.shuns_dmi) {
            describe(access, buffer);  // An interconnect may have changed the address.
            tlm::tlm_dmi grant;
            auto is_alike = [&](const tlm::tlm_dmi &it) {
                return it.get_start_address() == grant.get_start_address() &&
                       it.get_end_address() == grant.get_end_address() &&
                       it.get_granted_access() == grant.get_granted_access();
            };
            if (bus().get_direct_mem_ptr(payload_, grant) && std::none_of(dmi_.begin(), dmi_.end(), is_alike))
                dmi_.push_back(grant);
        }
        return true;
    }

    std::unique_ptr<whyslow_core, void (*)(whyslow_core *)> core_;
    config::options options_;
    detail::clock clock_;
    detail::keeper keeper_;
    tlm::tlm_generic_payload payload_;
    origin *origin_ = nullptr;
    std::vector<tlm::tlm_dmi> dmi_;
    sc_core::sc_event alarm_, exit_event_;
    uint32_t lines_ = 0;
    int exit_status_ = 0;
    bool has_started_ = false, is_asleep_ = false, has_exited_ = false, is_finished_ = false;
};

// The width only has to match the target socket's. Each access is one transaction, whatever its size.
template <unsigned BUSWIDTH = 32> class core : public core_base {
public:
    tlm_utils::simple_initiator_socket<core, BUSWIDTH> socket{"socket"};

    core(sc_core::sc_module_name module_name, const config &config) : core_base(module_name, config) {
        socket.register_invalidate_direct_mem_ptr(this, &core::forget_dmi);
    }

private:
    tlm::tlm_fw_transport_if<> &bus() override { return *socket.operator->(); }
};

}  // namespace whyslow

#endif
