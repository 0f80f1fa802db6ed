//! Counts the cycles between an instruction of fixed latency and each use of its result, along every path.
//!
//! The latencies start from those that Mesa publishes for Ampere. Where the least gap that the assembler leaves on
//! sm_90 is often seen and differs, they are that gap. A branch counts for its stall alone.

use crate::instruction::{Guard, Instruction};
use crate::opcodes::{Queue, Unit};
use crate::operands::{Access, Role};
use crate::place::File;
use crate::program::Program;
use crate::{Fault, Kind};

/// A scoreboard is not yet held in the cycle after its instruction issues.
const SCOREBOARD_DELAY: u32 = 2;
const UNIFORM_READ_DELAY: u32 = 3;

pub fn check(program: &Program, faults: &mut Vec<Fault>) {
    for index in program.reachable() {
        let producer = &program.code[index];
        if !matches!(producer.unit, None | Some(Unit::Queued(_) | Unit::Control)) {
            producer.writes.iter().for_each(|result| follow(program, index, result, faults));
        }
        if producer.unit == Some(Unit::Uniform) {
            check_uniform_reads(program, index, faults);
        }
        let held = [producer.control.written, producer.control.read].into_iter().flatten();
        let held = held.fold(0, |mask, number| mask | 1 << number);
        if held != 0 && cycles(producer) < SCOREBOARD_DELAY {
            for next in program.followers(index).filter(|&next| program.code[next].control.waits & held != 0) {
                let sentence = format!("waits for {} before that holds its scoreboard", program.quote(index));
                faults.push(program.fault(Kind::Stall, next, sentence));
            }
        }
    }
}

/// The uniform datapath reads its operands late, and a move does not go through it.
fn check_uniform_reads(program: &Program, index: usize, faults: &mut Vec<Fault>) {
    let reader = &program.code[index];
    let mut work = vec![(index, cycles(reader))];
    while let Some((last, elapsed)) = work.pop() {
        for next in program.followers(last).filter(|_| elapsed < UNIFORM_READ_DELAY) {
            let writer = &program.code[next];
            let lost = reader.reads.iter().find(|read| !read.is_predicate() && writer.writes_to(read.place));
            if let Some(lost) = lost.filter(|_| writer.unit == Some(Unit::UniformMove)) {
                let sentence = format!("writes {} before {} has read it", lost.place, program.quote(index));
                faults.push(program.fault(Kind::Stall, next, sentence));
            }
            work.push((next, elapsed + cycles(writer)));
        }
    }
}

fn cycles(instruction: &Instruction) -> u32 {
    u32::from(instruction.control.stall.max(1))
}

fn follow(program: &Program, index: usize, result: &Access, faults: &mut Vec<Fault>) {
    let producer = &program.code[index];
    let horizon = if producer.unit == Some(Unit::Matrix) { 34 } else { 14 };
    let mut work = vec![(index, 0, producer.guard)];
    while let Some((last, elapsed, mut guard)) = work.pop() {
        let elapsed = elapsed + cycles(&program.code[last]);
        if elapsed >= horizon {
            continue;
        }
        if matches!(guard, Guard::When(place, _) if program.code[last].writes_to(place)) {
            guard = Guard::Always;
        }
        for next in program.followers(last) {
            let user = &program.code[next];
            let is_met = |access: &&Access| access.place == result.place && !user.guard.excludes(guard);
            let reads =
                user.reads.iter().filter(is_met).map(|read| (read_latency(producer, result, user, read), "reads"));
            let writes = user.writes.iter().filter(is_met).map(|_| (write_latency(producer, result, user), "writes"));
            if let Some((needed, verb)) = reads.chain(writes).max().filter(|&(needed, _)| elapsed < needed) {
                let (place, earlier) = (result.place, program.quote(index));
                let sentence =
                    format!("\"{}\" {verb} {place} {elapsed} cycles after {earlier}, not {needed}", user.text);
                faults.push(program.fault(Kind::Stall, next, sentence));
            }
            if !(user.writes_to(result.place) && (user.guard == Guard::Always || user.guard == guard)) {
                work.push((next, elapsed, guard));
            }
        }
    }
}

fn is_wide(instruction: &Instruction) -> bool {
    instruction.unit == Some(Unit::Multiplier)
        && ["IMAD.WIDE", "IMAD.HI"].iter().any(|prefix| instruction.mnemonic().starts_with(prefix))
}

fn read_latency(producer: &Instruction, result: &Access, user: &Instruction, read: &Access) -> u32 {
    let (Some(from), Some(to)) = (producer.unit, user.unit) else { return 0 };
    let is_at_issue = read.role == Role::Guard || matches!(to, Unit::Queued(_) | Unit::Control | Unit::ToUniform);
    match result.place.file() {
        File::Register => register_latency(producer, result, user, read),
        File::Predicate => match (from, to) {
            (Unit::Double, _) if is_at_issue => 14,
            _ if is_at_issue => 13,
            (Unit::Double, _) => 6,
            (_, Unit::Double) => 13,
            _ if from == to => 4,
            _ => 5,
        },
        File::UniformRegister => match (from, to) {
            (Unit::ToUniform, _) => 13,
            (Unit::Uniform, Unit::Uniform) => 4,
            (Unit::Uniform, Unit::UniformMove) if user.opcode() == "ULDC" => 12,
            (Unit::Uniform, Unit::UniformMove) => 7,
            (Unit::Uniform, Unit::Control) => 10,
            (Unit::Uniform, Unit::Queued(_)) => 9,
            (Unit::Uniform, _) => 6,
            (_, Unit::UniformMove) if user.opcode() == "ULDC" => 5,
            _ if to == Unit::Control || is_wide(user) => 3,
            _ => 2,
        },
        File::UniformPredicate => match (from, to) {
            (Unit::Uniform, _) if read.role == Role::Guard => 11,
            (Unit::Uniform, Unit::Uniform) => 4,
            (Unit::Uniform, Unit::Control) => 9,
            (Unit::Uniform, _) => 6,
            _ if read.role == Role::Guard => 5,
            _ => 1,
        },
        File::Barrier => 0,
    }
}

fn register_latency(producer: &Instruction, result: &Access, user: &Instruction, read: &Access) -> u32 {
    let (Some(from), Some(to)) = (producer.unit, user.unit) else { return 0 };
    let usual = match (from, to) {
        (Unit::Matrix, _) => matrix_latency(producer),
        (Unit::Double, Unit::Double) => 8,
        (Unit::Double, Unit::Queued(Queue::Global | Queue::Shared)) => 7,
        (Unit::Double, Unit::Queued(_) | Unit::Control | Unit::ToUniform) => 6,
        (Unit::Double, _) => 10,
        (_, Unit::Matrix | Unit::Queued(Queue::Matrix | Queue::WarpGroup)) => 7,
        (_, Unit::Double) => 6,
        (_, Unit::Queued(Queue::Global | Queue::Shared)) if user.opcode() != "SYNCS" => 5,
        (_, Unit::Queued(_) | Unit::Control | Unit::ToUniform) => 4,
        (Unit::Dispatch, _) => 6,
        _ if from == to => 4,
        _ => 5,
    };
    // A wide product takes two passes: its low word comes out early, and the high word of its addend goes in late.
    let is_addend = read.role == Role::Operand(2);
    let is_low_word = result.word == 0 && producer.mnemonic().starts_with("IMAD.WIDE");
    match (is_wide(producer), is_wide(user)) {
        (true, true) if !is_addend && !is_low_word => usual + 2,
        (true, false) if is_low_word && matches!(to, Unit::Logic | Unit::Half) => usual - 2,
        (false, true) if is_addend && read.word == 1 => usual - 2,
        _ => usual,
    }
}

fn matrix_latency(producer: &Instruction) -> u32 {
    let mnemonic = producer.mnemonic();
    let is_long = ["HMMA.16816", "IMMA.16832"].iter().any(|shape| mnemonic.starts_with(shape))
        || mnemonic.starts_with("HMMA.1688") && mnemonic.contains("TF32");
    if is_long { 24 } else { 16 }
}

/// A later result must not land before an earlier one.
fn write_latency(producer: &Instruction, result: &Access, user: &Instruction) -> u32 {
    let (Some(from), Some(to)) = (producer.unit, user.unit) else { return 0 };
    match (result.place.file(), from, to) {
        _ if from == to => 1,
        (File::Register, Unit::Matrix, _) => matrix_latency(producer) - 6,
        (File::Register, Unit::Double, Unit::Logic | Unit::Multiplier | Unit::Half) => 3,
        (File::UniformRegister | File::UniformPredicate, Unit::Uniform, Unit::UniformMove) => 7,
        (File::UniformRegister, Unit::ToUniform, Unit::Uniform | Unit::UniformMove) => 4,
        (File::Register, _, Unit::Queued(_)) if producer.guard != Guard::Always => 6,
        _ => 1,
    }
}
