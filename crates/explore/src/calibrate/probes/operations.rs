//! The latency and throughput of one instruction from each class.

use whyslow_isa::Class::{self, *};

use super::timer::{Kernel, Probe, Race, kernel};
use crate::calibrate::readings::Operation;

/// How many times each kernel's loop holds its instruction.
const COPIES: u32 = 48;

/// A loop of a line whose `\r` stands for each of some register numbers in turn.
macro_rules! repeated {
    ($copies:literal, $registers:literal, $line:expr) => {
        kernel!(
            [
                "mov ecx, 1", "test ecx, ecx",
                ".irp r, 8,9,10,11,12,13,14,15", r"mov r\r, rdi", ".endr",
                ".irp r, 0,1,2,3,4,5,6,7,8,9,10,11", r"movapd xmm\r, [rdi]", r"mulpd xmm\r, xmm\r", ".endr",
                "movapd xmm14, [rdi + 16]", "movapd xmm15, [rdi + 32]", "mulpd xmm15, xmm15", "mov [rdi + 64], rdi"
            ]
            [concat!(".rept ", $copies), concat!(".irp r, ", $registers), $line, ".endr", ".endr"]
        )
    };
}

/// Each copy needs the result of the one before.
macro_rules! chained {
    ($line:expr) => {
        Some(repeated!(48, "8", $line))
    };
}

/// Eight chains side by side in the integer registers.
macro_rules! integers {
    ($line:expr) => {
        Some(repeated!(6, "8,9,10,11,12,13,14,15", $line))
    };
}

/// Twelve chains side by side in the vector registers.
macro_rules! vectors {
    ($line:expr) => {
        Some(repeated!(4, "0,1,2,3,4,5,6,7,8,9,10,11", $line))
    };
}

struct Row {
    classes: &'static [Class],
    latency: Option<Kernel>,
    throughput: Option<Kernel>,
}

macro_rules! row {
    ($classes:expr, $side_by_side:ident, $line:expr) => {
        Row { classes: &$classes, latency: chained!($line), throughput: $side_by_side!($line) }
    };
    ($classes:expr, $latency:expr, $throughput:expr,) => {
        Row { classes: &$classes, latency: $latency, throughput: $throughput }
    };
}

/// A division whose quotient has half as many bits as its registers, and feeds the next unless `$restart` sets it.
macro_rules! division {
    ($restart:literal, $divisor:literal) => {
        Some(kernel!(
            ["mov r8d, 0x7fff", "mov r9d, 0x7fffffff", "mov r10, r9", "imul r10, r10", "mov r11d, 0x3fff0001"]
            [".rept 48", $restart, "xor edx, edx", concat!("div ", $divisor), ".endr"]
        ))
    };
}

/// The instructions of every x86-64 processor.
fn baseline() -> Vec<Row> {
    vec![
        row!([Alu], integers, r"add r\r, rcx"),
        row!([Shift], integers, r"ror r\r, 3"),
        row!([Select], integers, r"cmovz r\r, rcx"),
        row!([ComplexLea], integers, r"lea r\r, [r\r + 4 * rcx + 8]"),
        row!([ScaledLea], integers, r"lea r\r, [rcx + 4 * r\r]"),
        row!([Mul], integers, r"imul r\r, rcx"),
        row!([Div], division!("or rax, r10", "r9"), division!("mov rax, r10", "r9"),),
        row!([Div32], division!("or eax, r11d", "r8d"), division!("mov eax, r11d", "r8d"),),
        row!([Load, LoadNarrow], chained!("mov r8, [r8 + 64]"), integers!(r"mov r\r, [rdi + 8 * \r]"),),
        row!([FloatLoad], None, vectors!(r"movaps xmm\r, [rdi + 16 * \r]"),),
        row!([Store], None, integers!(r"mov [rdi + 8 * \r + 64], rcx"),),
        row!([FloatStore], None, vectors!(r"movaps [rdi + 16 * \r + 128], xmm15"),),
        row!([FloatAdd32, FloatAdd64], vectors, r"addsd xmm\r, xmm15"),
        row!([FloatMul32, FloatMul64], vectors, r"mulsd xmm\r, xmm15"),
        row!([FloatDiv32], vectors, r"divss xmm\r, xmm14"),
        row!([FloatDiv64], vectors, r"divsd xmm\r, xmm15"),
        row!([FloatSqrt32], vectors, r"sqrtss xmm\r, xmm\r"),
        row!([FloatSqrt64], vectors, r"sqrtsd xmm\r, xmm\r"),
        row!([VectorLogic], vectors, r"pand xmm\r, xmm15"),
        row!([VectorAlu], vectors, r"paddd xmm\r, xmm15"),
        row!([VectorShift], vectors, r"pslld xmm\r, 1"),
        row!([VectorMul], vectors, r"pmuludq xmm\r, xmm15"),
        row!([Shuffle], vectors, r"shufps xmm\r, xmm15, 27"),
    ]
}

/// Those of the later instructions that this processor has.
fn extensions() -> impl Iterator<Item = Row> {
    let rows = [
        (is_x86_feature_detected!("popcnt"), row!([Count], integers, r"popcnt r\r, r\r")),
        (is_x86_feature_detected!("sse4.2"), row!([Crc], integers, r"crc32 r\r, rcx")),
        (is_x86_feature_detected!("bmi2"), row!([BitDeposit], integers, r"pdep r\r, r\r, rdi")),
        (is_x86_feature_detected!("aes"), row!([Crypto], vectors, r"aesenc xmm\r, xmm15")),
        (is_x86_feature_detected!("pclmulqdq"), row!([CarrylessMul], vectors, r"pclmulqdq xmm\r, xmm15, 0")),
        (is_x86_feature_detected!("fma"), row!([FloatFma32, FloatFma64], vectors, r"vfmadd231sd xmm\r, xmm15, xmm15")),
    ];
    rows.into_iter().filter_map(|(present, row)| present.then_some(row))
}

/// Enters the probes, and returns what reads their results.
pub fn enter(race: &mut Race) -> impl Fn(&Race) -> Vec<Operation> + use<> {
    // Numbers so near 1 that a chain stays normal, in either precision, and with long mantissas, which no divider
    // can cut short.
    let start = 1.37_f64.to_bits();
    let (single, double) = (1.000_001_1_f32.to_bits().into(), 1.000_000_001_1_f64.to_bits());
    let words = [start, start, single, single, double, double];
    // SAFETY: the instructions were detected, and address the first 512 bytes of their page.
    let mut enter = |kernel: Option<Kernel>| Some(race.enter(unsafe { Probe::new(kernel?, COPIES, &words) }));
    let rows = baseline().into_iter().chain(extensions());
    let lanes: Vec<_> = rows.map(|row| (row.classes, enter(row.latency), enter(row.throughput))).collect();
    move |race| {
        let mut operations = Vec::new();
        for &(classes, latency, throughput) in &lanes {
            // A division's chain also runs through the `or` that restores its dividend.
            let latency = latency.map(|lane| race.cycles(lane) - f64::from(matches!(classes, [Div | Div32])));
            let interval = throughput.map(|lane| race.cycles(lane));
            operations.extend(classes.iter().map(|&class| Operation { class, latency, interval }));
        }
        operations
    }
}
