//! Each mechanism, on and off, with cycles worked out by hand.

use std::fs;

use crate::PAPER;
use crate::profiled::{BARE_GCC, Folder, Run};

const MAC: &str = "fused.mac.pattern=add(mul(a,b),c) fused.mac.latency=1 fused.mac.unit=multiply";
const PIPELINED: &str = "vliw.software_pipelining=true vliw.hardware_loops=1 vliw.post_increment=constant";
/// Eight operations a lap, of which four are work.
const DOT_PRODUCT: &str = "li t2, 0
    1: lw t0, 0(a0); lw t1, 0(a1); addi a0, a0, 4; addi a1, a1, 4; mul t0, t0, t1; add t2, t2, t0
    addi a2, a2, -1; bnez a2, 1b
    mv a0, t2; ret";

/// A function that is called with two pointers in a0 and a1, and a count in a2.
struct Kernel(Folder);

impl Kernel {
    fn with_count(body: &str, count: u32) -> Self {
        let folder = Folder::new();
        let program = format!(
            ".globl _start, tohost
            .type _start, @function
            _start: la a0, data; addi a1, a0, 1024; li a2, {count}; call kernel
            la t0, tohost; li t1, 1; sw t1, 0(t0); sw zero, 4(t0); j .
            .size _start, . - _start
            .type kernel, @function
            kernel: {body}
            .size kernel, . - kernel
            .data; .balign 64; tohost: .dword 0; .balign 64; data: .zero 4096\n"
        );
        fs::write(folder.path("program.s"), program).unwrap();
        fs::write(folder.path("paper.toml"), PAPER).unwrap();
        let flags = "-march=rv32imc -mabi=ilp32 -nostdlib -Wl,-Ttext=0x80000000,--no-relax";
        folder.tool(BARE_GCC, &format!("{flags} -o program program.s"));
        Self(folder)
    }

    fn new(body: &str) -> Self {
        Self::with_count(body, 10)
    }

    /// With both the JIT and the interpreter.
    fn run(&self, settings: &str) -> Run {
        let settings: String = settings.split_whitespace().map(|setting| format!("--set {setting} ")).collect();
        self.0.profile(&format!("-m paper.toml {settings} ./program"))
    }

    fn count(&self, metric: &str, settings: &str) -> u64 {
        self.run(settings).function("kernel")["self"][metric].as_u64().unwrap()
    }

    fn cycles(&self, settings: &str) -> u64 {
        self.count("cycles", settings)
    }
}

/// The cycles of one more lap, under each of the settings.
fn laps<const N: usize>(body: &str, settings: [&str; N]) -> [f64; N] {
    let (short, long) = (Kernel::with_count(body, 10), Kernel::with_count(body, 20));
    settings.map(|settings| (long.cycles(settings) - short.cycles(settings)) as f64 / 10.0)
}

#[test]
fn a_packet_holds_what_its_slots_and_units_allow() {
    // The engine cuts this into four blocks, which must change nothing.
    let constants = Kernel::new(".rept 199; li t0, 1; .endr; ret");
    assert_eq!(["", "vliw.slots=1", "vliw.slots=8"].map(|it| constants.cycles(it)), [50, 200, 25]);

    let loads = Kernel::new(".rept 6; lw t0, 0(a0); .endr; ret");
    assert_eq!(["", "units.memory.count=1", "units.memory.slots=[0,1,3]"].map(|it| loads.cycles(it)), [3, 6, 2]);

    // The product must leave slot 0 to the loads. If it cannot, one of the three waits.
    let crowded = Kernel::new("mul t0, a2, a2; lw t1, 0(a0); lw t2, 4(a0); ret");
    assert_eq!(["", "units.multiply.slots=[0,1]"].map(|it| crowded.cycles(it)), [1, 2]);
}

#[test]
fn latencies_and_intervals_leave_packets_empty() {
    let chain = Kernel::new("lw t0, 0(a0); addi a0, t0, 1; ret");
    assert_eq!(["", "ops.load.latency=3", "ops.alu.latency=2"].map(|it| chain.cycles(it)), [2, 4, 3]);

    let products = Kernel::new("mul t0, a2, a2; mul t1, a1, a2; mul t2, a0, a2; ret");
    assert_eq!(["", "units.multiply.count=1 ops.mul.interval=2"].map(|it| products.cycles(it)), [2, 5]);

    let division = Kernel::new("li t1, 1; div t0, a0, a2; ret");
    assert_eq!(["ops.div.latency=9", "ops.div.latency=9 ops.div.blocking=true"].map(|it| division.cycles(it)), [1, 11]);
}

#[test]
fn renaming_lets_reuses_of_a_register_overlap() {
    // Renamed, the loads issue in cycles 0 and 1 and the stores in 3 and 4. Otherwise each pair takes three cycles.
    let copy = Kernel::new(".irp at, 0, 4, 8, 12; lw t0, \\at(a0); sw t0, \\at(a1); .endr; ret");
    assert_eq!(["ops.load.latency=3", "ops.load.latency=3 vliw.renaming=false"].map(|it| copy.cycles(it)), [5, 13]);

    let moves = Kernel::new("mv t0, a2; mv t1, t0; addi a0, t1, 1; ret");
    assert_eq!(["", "vliw.renaming=false"].map(|it| moves.cycles(it)), [1, 3]);
}

#[test]
fn registers_limit_renaming_and_values_beyond_them_spill() {
    // Two pointers and four loaded values need six registers. With four, storing and loading two values takes two
    // more cycles. Copying two words at a time would take three more.
    let copy = Kernel::new(".irp at, 0, 4, 8, 12; lw t0, \\at(a0); sw t0, \\at(a1); .endr; ret");
    let cycles = |registers: u32| copy.cycles(&format!("ops.load.latency=3 vliw.registers={registers}"));
    assert_eq!([6, 4].map(cycles), [5, 7]);

    // Six values come in, so each register that is missing costs a store and a load, on two slots.
    let sum = Kernel::new("add a0, a0, a1; add a2, a2, a3; add a4, a4, a5; add a0, a0, a2; add a0, a0, a4; ret");
    assert_eq!([6, 5, 4].map(|registers| sum.cycles(&format!("vliw.registers={registers}"))), [3, 4, 5]);
}

#[test]
fn a_load_waits_only_for_stores_that_it_may_meet() {
    let cycles = |load: &str, settings| Kernel::new(&format!("sw a2, 0(a0); {load}; ret")).cycles(settings);
    assert_eq!(["lw t0, 0(a0)", "lw t0, 4(a0)", "lw t0, 0(a1)"].map(|load| cycles(load, "")), [2, 1, 1]);
    assert_eq!(["lw t0, 4(a0)", "lw t0, 0(a1)"].map(|load| cycles(load, "vliw.independent_pointers=false")), [1, 2]);
}

#[test]
fn each_loop_mechanism_takes_its_operations_out_of_a_lap() {
    let hardware = "vliw.slots=1 vliw.hardware_loops=1";
    let stepping = format!("{hardware} vliw.post_increment=constant");
    let settings = ["vliw.slots=1", hardware, &stepping, &format!("{stepping} {MAC}")];
    assert_eq!(laps(DOT_PRODUCT, settings), [8.0, 6.0, 4.0, 3.0]);
}

#[test]
fn pipelining_overlaps_laps_and_pays_once_to_fill() {
    // Load, multiply and add take three cycles. Overlapped, eight operations need two packets, and four need one.
    assert_eq!(laps(DOT_PRODUCT, ["", "vliw.software_pipelining=true", PIPELINED]), [3.0, 2.0, 1.0]);
    // One cycle before, one to set up, ten laps, the rest of the last lap, and one after.
    let kernel = Kernel::new(DOT_PRODUCT);
    let cycles = |more: &str| kernel.cycles(&format!("{PIPELINED} units.multiply.slots=[2] {more}"));
    assert_eq!(["", MAC, "ops.load.latency=5", "vliw.loop_setup=4"].map(cycles), [15, 14, 19, 18]);
}

#[test]
fn a_chain_from_lap_to_lap_sets_the_pace() {
    let looped = |body: &str| format!("1: {body}; addi a0, a0, 4; addi a2, a2, -1; bnez a2, 1b; ret");
    let slow = format!("{PIPELINED} ops.mul.latency=3 ops.load.latency=2");
    assert_eq!(laps(&looped("lw t0, 0(a0); mul t2, t2, t0"), [&slow]), [3.0]);
    // The value goes round two registers, so two laps share its three cycles.
    assert_eq!(laps(&looped("lw t0, 0(a0); mul t3, t2, t0; mv t2, t1; mv t1, t3"), [&slow]), [2.0]);
    // Load, add and store take three cycles, which one, two or three laps share.
    let through =
        |offset: u32| laps(&looped(&format!("lw t0, 0(a0); addi t0, t0, 1; sw t0, {offset}(a0)")), [PIPELINED]);
    assert_eq!([4, 8, 12].map(through), [[3.0], [2.0], [1.0]]);
}

#[test]
fn pipelining_needs_registers_and_a_count() {
    // A value that is loaded in each cycle and stored eight later needs eight registers.
    let copy = "1: lw t0, 0(a0); sw t0, 0(a1); addi a0, a0, 4; addi a1, a1, 4; addi a2, a2, -1; bnez a2, 1b; ret";
    let with = |more: &str| format!("{PIPELINED} ops.load.latency=8 {more}");
    let settings = ["vliw.registers=10", "vliw.registers=6", "vliw.renaming=false"].map(with);
    assert_eq!(laps(copy, settings.each_ref().map(String::as_str)), [1.0, 2.0, 8.0]);

    let uncounted = "li t1, -1; 1: lw t0, 0(a0); sw t0, 0(a1); add a2, a2, t1; bnez a2, 1b; ret";
    assert_eq!(laps(uncounted, [&with("")]), [9.0]);
}

#[test]
fn a_loop_that_is_entered_in_the_middle_is_pipelined_too() {
    let body = "j 2f; 1: mv a0, t1; 2: lw t0, 0(a0); addi t1, a0, 4; add t2, t2, t0; addi a2, a2, -1; bnez a2, 1b; ret";
    let tested_first = "1: beqz a2, 2f; lw t0, 0(a0); add t2, t2, t0; addi a0, a0, 4; addi a2, a2, -1; j 1b; 2: ret";
    assert_eq!([body, tested_first].map(|body| laps(body, [PIPELINED])), [[1.0]; 2]);
}

#[test]
fn zero_overhead_loops_nest_only_so_deep_and_are_never_mispredicted() {
    let nest =
        Kernel::new("1: li t0, 5; 2: add t1, t1, a1; addi t0, t0, -1; bnez t0, 2b; addi a2, a2, -1; bnez a2, 1b; ret");
    let settings = |depth: u32| format!("vliw.slots=1 predictor.mispredict_penalty=7 vliw.hardware_loops={depth}");
    // The return is mispredicted, and so is each taken branch: 40 of the inner loop's and 9 of the outer one's.
    assert_eq!([0, 1, 2].map(|depth| nest.count("branch_misses", &settings(depth))), [50, 10, 1]);
    let cycles =
        [10 * (1 + 5 * 3 + 2) + 1 + 50 * 7, 10 * (1 + 1 + 5 + 2) + 1 + 10 * 7, 1 + 10 * (1 + 1 + 5 + 1) + 1 + 7];
    assert_eq!([0, 1, 2].map(|depth| nest.cycles(&settings(depth))), cycles);
}

#[test]
fn a_predicated_conditional_costs_the_same_either_way() {
    let body = "beqz a2, 1f; addi a0, a0, 1; addi a1, a1, 1; j 2f; 1: addi a0, a0, 2; 2: ret";
    let ways = [0, 1].map(|count| Kernel::with_count(body, count));
    let cycles =
        |settings: &str| ways.each_ref().map(|way| way.cycles(&format!("predictor.taken_penalty=5 {settings}")));
    // Three packets, a taken branch or jump, and the return.
    assert_eq!(["", "vliw.if_conversion=2"].map(cycles), [[13; 2]; 2]);
    // The comparison, three additions and the return; or the comparison and then all else.
    assert_eq!(["vliw.if_conversion=3 vliw.slots=1", "vliw.if_conversion=3"].map(cycles), [[10; 2], [7; 2]]);
    assert_eq!(cycles("vliw.if_conversion=3 vliw.slots=5 vliw.forwards_in_packet=true"), [6; 2]);
}

#[test]
fn predication_lets_a_loop_be_pipelined() {
    let body = "1: lw t0, 0(a0); bltz t0, 2f; add t2, t2, t0; 2: addi a0, a0, 4; addi a2, a2, -1; bnez a2, 1b; ret";
    assert_eq!(laps(body, [PIPELINED, &format!("{PIPELINED} vliw.if_conversion=1")]), [4.0, 1.0]);
}

#[test]
fn addressing_modes_and_forwarding_save_packets() {
    let lookup = Kernel::new("slli t0, a2, 2; add t0, a0, t0; lw a0, 0(t0); ret");
    assert_eq!(["", "vliw.indexed_addressing=true"].map(|it| lookup.cycles(it)), [3, 1]);

    let column = Kernel::new("lw t0, 0(a0); add a0, a0, a2; lw t1, 0(a1); addi a1, a1, 4; addi a1, a1, 4; ret");
    let cycles = |steps| column.cycles(&format!("vliw.slots=1 vliw.post_increment={steps}"));
    assert_eq!(["none", "constant", "any"].map(cycles), [6, 5, 4]);

    let store = Kernel::new("addi t0, a2, 1; sw t0, 0(a0); ret");
    assert_eq!(["", "vliw.forwards_in_packet=true"].map(|it| store.cycles(it)), [2, 1]);
}

#[test]
fn misses_are_added_to_the_schedule() {
    // Ten words from each pointer lie in two lines of 32 bytes.
    let cache = "l1d.size=4K l1d.ways=4 memory.line=32 memory.latency=20";
    let kernel = Kernel::new(DOT_PRODUCT);
    assert_eq!(kernel.cycles(cache) - kernel.cycles(""), 4 * 20);
}

#[test]
fn a_loop_that_shares_its_head_with_the_outer_one_is_found() {
    let nest = Kernel::new(
        "li t0, 20; 1: lw t1, 0(a0); add t2, t2, t1; addi t0, t0, -1; bnez t0, 1b
        li t0, 20; addi a2, a2, -1; bnez a2, 1b; ret",
    );
    // Ten times: one cycle to set up, twenty laps, one to drain, and two for the outer loop.
    assert_eq!(nest.cycles(PIPELINED), 1 + 10 * (1 + 20 + 1 + 2) + 1);
}

#[test]
fn the_names_of_fused_instructions_do_not_decide_which_match() {
    // Two multiply-accumulates and the return. Taking the two sums together would leave both products.
    let sums = Kernel::new("mul t0, a1, a2; mul t1, a3, a4; add a0, a0, t0; add a0, a0, t1; ret");
    let cycles =
        |name| sums.cycles(&format!("vliw.slots=1 {MAC} fused.{name}.pattern=add(add(a,b),c) fused.{name}.latency=1"));
    assert_eq!(["add3", "sum3"].map(cycles), [3, 3]);
}
