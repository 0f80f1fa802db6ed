//! The core's width, its store forwarding, what a misprediction costs, and the sizes of its window and queues.

use super::timer::{Kernel, MULTIPLY_CYCLES, Probe, Race, kernel};
use crate::calibrate::curve::Curve;
use crate::calibrate::readings::{Pipeline, Queues};

/// Shifts 32 bits out of `rax` and branches on each. They are random if the first word is all ones, and else zero.
macro_rules! on_random_bits {
    ($($line:expr),*) => {
        kernel!(
            ["mov r8, [rdi + 8]", "mov r9, [rdi]", "mov r10, 6364136223846793005"]
            ["imul r8, r10", "inc r8", "mov rax, r8", "and rax, r9", ".rept 32", $($line,)* ".endr"]
            ["mov [rdi + 8], r8"]
        )
    };
}

/// Jumps from one short run of code to the next. Each starts at this offset in a line, and is six bytes long.
macro_rules! jumps_across {
    ($offset:literal) => {
        kernel!(
            []
            [".rept 15", "jmp 3f", ".p2align 6", concat!(".skip ", $offset), "3:", "xor eax, eax", "xor ecx, ecx", ".endr"]
        )
    };
}

/// Calls a function 512 times, then the one this many bytes after it, and so on.
macro_rules! calls_through_register {
    ($distance:literal) => {
        kernel!(
            ["lea r8, [rip + 3f]", "jmp 2f", ".p2align 6", "3:", "ret", ".p2align 5", "ret"]
            ["mov eax, esi", "shr eax, 4", concat!("and eax, ", $distance), "add rax, r8", "call rax"]
        )
    };
}

/// Enters the probes, and returns what reads their results.
pub fn enter(race: &mut Race) -> impl Fn(&Race) -> Pipeline + use<> {
    let conditional = on_random_bits!("add rax, rax", "jc 3f", "nop", "3:");
    // No one kind of port limits the mix, and no two of its instructions fuse.
    let mix = kernel!([] [
        ".rept 12", "add r8, rcx", "mov r9, [rdi]", "mov r10, rcx", "pand xmm0, xmm1",
        "add r11, rcx", "mov r12, [rdi + 8]", "xor eax, eax", "pand xmm2, xmm1", ".endr"
    ]);
    let kernels: [(Kernel, u32, u64); 13] = [
        (mix, 97, 0),
        (kernel!([] [".rept 15", "jmp 3f", ".p2align 5", "3:", ".endr"]), 16, 0),
        (jumps_across!(30), 16, 0),
        (jumps_across!(62), 16, 0),
        (kernel!(["jmp 2f", ".p2align 6", "3:", "ret"] [".rept 16", "call 3b", ".endr"]), 32, 0),
        (calls_through_register!(0), 1, 0),
        (calls_through_register!(32), 1, 0),
        (kernel!([] [".rept 16", "mov [rdi], rax", "mov rax, [rdi]", "imul rax, rax", ".endr"]), 16, 0),
        (kernel!([] [".rept 16", "mov [rdi], al", "movzx eax, byte ptr [rdi]", "imul rax, rax", ".endr"]), 16, 0),
        (kernel!([] [".rept 16", "movsd [rdi], xmm0", "movsd xmm0, [rdi]", ".endr"]), 16, 0),
        (kernel!(["xor eax, eax"] [".rept 16", "mov rax, [rdi + 8 * rax]", ".endr"]), 16, 0),
        (conditional, 32, 0),
        (conditional, 32, u64::MAX),
    ];
    // SAFETY: baseline instructions, which address the first two words of their page.
    let lanes = kernels.map(|(kernel, units, first)| race.enter(unsafe { Probe::new(kernel, units, &[first]) }));
    move |race| {
        let [
            slot,
            taken_branch,
            across_32,
            across_64,
            call,
            one_target,
            two_targets,
            word,
            byte,
            float,
            indexed_load,
            predicted,
            random,
        ] = lanes.map(|lane| race.cycles(lane));
        Pipeline {
            width: 1.0 / slot,
            taken_branch,
            across: [(32, across_32), (64, across_64)],
            call,
            varying_call: two_targets - one_target,
            // The multiplication is there to keep the chain slower than the ports.
            word_forwarding: word - MULTIPLY_CYCLES,
            byte_forwarding: byte - MULTIPLY_CYCLES,
            float_forwarding: float,
            indexed_load,
            // Half of the random branches are mispredicted.
            misprediction: 2.0 * (random - predicted),
        }
    }
}

/// The most filler between two chains.
const SLED: u64 = 768;
const FILLER_BYTES: u64 = 4;

/// Two independent chains of square roots, each followed by as many 4-byte fillers as the first word says.
///
/// The chains overlap until the filler exhausts what it needs. The loop jumps into a sled of the longest length.
macro_rules! chains_apart {
    ($per_group:literal, $($filler:expr),*) => {
        kernel!(
            [
                "lea r8, [rip + 3f]", "sub r8, [rdi]", "lea r9, [rip + 4f]", "sub r9, [rdi]",
                "movsd xmm0, [rdi + 8]", "movsd xmm1, [rdi + 8]"
            ]
            [
                ".rept 16", "sqrtsd xmm0, xmm0", ".endr", "jmp r8",
                concat!(".rept 768 / ", $per_group), $($filler,)* ".endr", "3:",
                ".rept 16", "sqrtsd xmm1, xmm1", ".endr", "jmp r9",
                concat!(".rept 768 / ", $per_group), $($filler,)* ".endr", "4:"
            ]
        )
    };
}

/// Enters the probes, and returns what reads their results.
pub fn enter_queues(race: &mut Race) -> impl Fn(&Race) -> Queues + use<> {
    // Some cores pack several `nop`s into an entry, and neither kind of register is as plentiful as entries.
    let window = chains_apart!(2, "lea rax, [rcx + 1]", "movq xmm2, xmm3");
    let loads = chains_apart!(1, "mov rax, [rdi + 16]");
    let stores = chains_apart!(1, "mov [rdi + 16], rcx");
    let lanes = [(window, SLED, 8), (loads, SLED / 3, 4), (stores, SLED / 4, 4)].map(|(kernel, most, step)| {
        // SAFETY: baseline instructions. The jump lands on a filler, as the gap is within the sled.
        let probe = |gap: u64| unsafe { Probe::new(kernel, 1, &[gap * FILLER_BYTES, 1.37_f64.to_bits()]) };
        (8..=most).step_by(step).map(|gap| (gap, race.enter(probe(gap)))).collect::<Vec<_>>()
    });
    move |race| {
        let curve = |lanes: &Vec<_>| Curve(lanes.iter().map(|&(gap, lane)| (gap, race.cycles(lane))).collect());
        let [window, loads, stores] = lanes.each_ref().map(curve);
        Queues { window, loads, stores }
    }
}
