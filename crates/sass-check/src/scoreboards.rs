//! Follows every unfinished read and write of the queued instructions, along every path, until a wait ends it.
//!
//! An instruction needs no scoreboard of its own if a later one in its queue has one, because a queue keeps its order.
//! A queue is trusted to do so only where the assembler's own output relies on it.

use std::collections::{BTreeMap, BTreeSet};

use crate::instruction::{Guard, Instruction};
use crate::opcodes::{Queue, Unit};
use crate::operands::{Access, number};
use crate::place::{File, Place};
use crate::program::Program;
use crate::{Fault, Kind};

/// The six that control bits name, and then `gsb0`, which only an operand names.
const SCOREBOARDS: usize = 7;
const WARP_GROUP_SCOREBOARD: u8 = 6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    place: Place,
    is_write: bool,
    queue: Queue,
    guard: Guard,
    /// A wait for any of these ends it.
    scoreboards: u8,
    /// Whether it began before the present function was called.
    is_inherited: bool,
}

#[derive(Clone, Copy)]
struct Origin {
    index: usize,
    /// How many later instructions of its queue count on each scoreboard.
    followers: [u8; SCOREBOARDS],
}

type State = Vec<(Pending, Origin)>;

/// Whether `later` reads its operands only after an instruction of `earlier` has read its own.
fn reads_in_order(earlier: Queue, later: Queue) -> bool {
    let is_memory = |queue| matches!(queue, Queue::Global | Queue::Shared);
    writes_in_order(earlier, later) || is_memory(earlier) && is_memory(later)
}

fn writes_in_order(earlier: Queue, later: Queue) -> bool {
    earlier == later && !matches!(earlier, Queue::Global | Queue::Matrix | Queue::Other)
}

fn queue_of(instruction: &Instruction) -> Option<Queue> {
    match instruction.unit {
        Some(Unit::Queued(queue)) => Some(queue),
        _ => None,
    }
}

pub fn check(program: &Program, faults: &mut Vec<Fault>) {
    let mut entering: BTreeMap<usize, State> = BTreeMap::new();
    let mut work = BTreeSet::from_iter(program.sections.iter().map(|section| section.code.start));
    let mut is_join = vec![false; program.code.len()];
    for index in program.reachable().filter(|&index| program.code[index].may_leave()) {
        program.followers(index).for_each(|next| is_join[next] = true);
    }
    let mut found = BTreeMap::new();
    while let Some(start) = work.pop_first() {
        let mut state = entering.entry(start).or_default().clone();
        let mut index = start;
        loop {
            step(program, index, &mut state, &mut found);
            if program.code[index].may_leave() || program.successors[index] != [index + 1] || is_join[index + 1] {
                break;
            }
            index += 1;
        }
        for (next, state) in exits(program, index, state) {
            let is_new = !entering.contains_key(&next);
            if merge(entering.entry(next).or_default(), state) || is_new {
                work.insert(next);
            }
        }
    }
    faults.extend(found.into_iter().map(|(index, sentence)| program.fault(Kind::Scoreboard, index, sentence)));
}

/// Where control goes from the end of a block, and what is pending there.
fn exits(program: &Program, index: usize, state: State) -> Vec<(usize, State)> {
    let mut exits = Vec::from_iter(program.successors[index].iter().map(|&next| (next, state.clone())));
    if let Some(call) = program.calls.get(&index) {
        let inherited = state.iter().map(|&(pending, origin)| (Pending { is_inherited: true, ..pending }, origin));
        exits.extend(call.callees.iter().map(|&callee| (callee, inherited.clone().collect())));
        // What a caller leaves pending comes back to that caller alone.
        exits.push((call.returns_to, state.clone()));
    }
    for caller in program.callers.get(&index).into_iter().flatten() {
        let own = state.iter().filter(|(pending, _)| !pending.is_inherited);
        exits.push((program.calls[caller].returns_to, own.copied().collect()));
    }
    exits
}

/// Keeps the worse of each. Tells whether `into` changed.
fn merge(into: &mut State, from: State) -> bool {
    let mut has_changed = false;
    for (pending, origin) in from {
        match into.binary_search_by_key(&pending, |&(known, _)| known) {
            Ok(position) => {
                for (known, new) in into[position].1.followers.iter_mut().zip(origin.followers) {
                    has_changed |= new < *known;
                    *known = new.min(*known);
                }
            }
            Err(position) => {
                into.insert(position, (pending, origin));
                has_changed = true;
            }
        }
    }
    has_changed
}

fn step(program: &Program, index: usize, state: &mut State, found: &mut BTreeMap<usize, String>) {
    let instruction = &program.code[index];
    state.retain(|(pending, _)| pending.scoreboards & instruction.control.waits == 0);
    if instruction.unit == Some(Unit::Control) && instruction.mnemonic().ends_with("DEPBAR.LE") {
        wait_for_count(instruction, state);
    }
    let is_external_call =
        instruction.may_leave() && program.calls.get(&index).is_some_and(|call| call.may_be_external);
    for (pending, origin) in state.iter() {
        let unseen = (is_external_call && pending.is_write).then_some("calls the driver with");
        if let Some(verb) = conflict(instruction, pending).or(unseen) {
            found.entry(index).or_insert_with(|| {
                let (place, earlier) = (pending.place, program.quote(origin.index));
                let doing = if pending.is_write { "write" } else { "read" };
                format!("\"{}\" {verb} {place}, which {earlier} may still {doing}", instruction.text)
            });
        }
    }
    if let Some(queue) = queue_of(instruction) {
        enqueue(instruction, index, queue, state);
    }
    for (pending, _) in state.iter_mut() {
        if matches!(pending.guard, Guard::When(place, _) if instruction.writes_to(place)) {
            pending.guard = Guard::Always;
        }
    }
}

fn conflict(instruction: &Instruction, pending: &Pending) -> Option<&'static str> {
    if instruction.guard.excludes(pending.guard) && !pending.place.is_shared_by_warp() {
        return None;
    }
    let is_accumulating = pending.queue == Queue::WarpGroup && queue_of(instruction) == Some(Queue::WarpGroup);
    if pending.is_write && !is_accumulating && instruction.reads.iter().any(|access| access.place == pending.place) {
        return Some("reads");
    }
    let in_order = if pending.is_write { writes_in_order } else { reads_in_order };
    let is_ordered = || queue_of(instruction).is_some_and(|queue| in_order(pending.queue, queue));
    (instruction.writes_to(pending.place) && !is_ordered()).then_some("writes")
}

fn enqueue(instruction: &Instruction, index: usize, queue: Queue, state: &mut State) {
    let bit = |scoreboard: Option<u8>| scoreboard.map_or(0, |number| 1 << number);
    let ends_group = instruction.text.ends_with("gsb0").then_some(WARP_GROUP_SCOREBOARD);
    let (written, read) = (bit(instruction.control.written) | bit(ends_group), bit(instruction.control.read));
    for (pending, origin) in state.iter_mut() {
        let covering = match pending.is_write {
            true if writes_in_order(pending.queue, queue) => written,
            false if reads_in_order(pending.queue, queue) => written | read,
            _ => continue,
        };
        for (number, followers) in origin.followers.iter_mut().enumerate() {
            *followers = followers.saturating_add((covering & pending.scoreboards) >> number & 1);
        }
        pending.scoreboards |= covering;
    }
    // The other files are read at issue, and the hardware guards convergence barriers itself.
    let late = if instruction.opcode().starts_with('U') { File::UniformRegister } else { File::Register };
    let is_read_late = |access: &&Access| access.place.file() == late;
    let reads = instruction.reads.iter().filter(is_read_late).map(|access| (access.place, false, written | read));
    let writes = instruction.writes.iter().filter(|access| access.place.file() != File::Barrier);
    // A generic atomic tells whether its address is global as soon as it has read it.
    let early = |access: &Access| if access.is_predicate() && instruction.opcode() == "ATOM" { read } else { 0 };
    let writes = writes.map(|access| (access.place, true, written | early(access)));
    for (place, is_write, scoreboards) in reads.chain(writes) {
        let pending = Pending { place, is_write, queue, guard: instruction.guard, scoreboards, is_inherited: false };
        state.retain(|(known, _)| *known != pending);
        state.push((pending, Origin { index, followers: [0; SCOREBOARDS] }));
    }
}

/// `DEPBAR.LE SBn, count, {others}` waits until at most `count` instructions hold one scoreboard, and none the others.
fn wait_for_count(instruction: &Instruction, state: &mut State) {
    let operands = instruction.syntax().operands;
    let digit = |text: &str| match text {
        "gsb0" => Some(usize::from(WARP_GROUP_SCOREBOARD)),
        _ => text.trim_matches(['S', 'B', '{', '}']).parse().ok().filter(|&number: &usize| number < SCOREBOARDS),
    };
    let (Guard::Always, [scoreboard, count, others @ ..]) = (instruction.guard, &operands[..]) else { return };
    let counted = digit(scoreboard).zip(number(count));
    for (number, count) in others.iter().filter_map(|other| Some((digit(other)?, 0))).chain(counted) {
        state.retain(|(pending, origin)| {
            pending.scoreboards >> number & 1 == 0 || i64::from(origin.followers[number]) < count
        });
    }
}
