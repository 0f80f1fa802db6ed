//! The code that stands in for one instruction: its handlers, itself, and what keeps the program's state intact.

use rustc_hash::FxHashMap;

use crate::assembler::{Assembler, aim};
use crate::flow::{Live, Pending};
use crate::handler::Role;
use crate::listing::Instruction;
use crate::registers::{Condition, File, Register, Registers};
use crate::rewrite::{Call, Shards, Site, Source};
use crate::scratch::{Budget, Scratch};
use crate::word::{BYTES, SCOREBOARDS, Word};

/// What is the same for all trampolines of a kernel.
pub(crate) struct Common {
    pub budget: Budget,
    pub shards: Shards,
    /// Holds the offset of this multiprocessor's shard, if there are several.
    pub shard: Option<Register>,
    /// Uniform registers whose values depend on the path that threads have taken.
    pub changing: Registers,
    /// Registers that are in use at unknown times.
    pub asynchronous: Registers,
}

/// Where one trampoline stands.
pub(crate) struct Spot<'a> {
    pub instruction: &'a Instruction,
    pub live: Live,
    pub pending: Pending,
    /// No code has run before, so the stack pointer is not set.
    pub is_entry: bool,
    /// Nothing, or code that we cannot see, has run before.
    pub sets_shard: bool,
}

pub(crate) struct Built {
    /// The instruction's new address.
    pub moved: u32,
    pub taken: Registers,
    pub stack_bytes: u32,
}

/// A call with registers of its own.
struct Placed<'a> {
    call: &'a Call<'a>,
    inputs: Vec<Source>,
    names: FxHashMap<Register, Register>,
    /// Where the live predicates that it uses are kept, and a bit for each.
    saved_predicates: Option<(Register, u32)>,
    /// Uniform registers of the program, each with the place where it is kept.
    saved_uniform: Vec<(Register, Register)>,
    /// Uniform predicates pass through this on their way to a general register.
    passage: Option<Register>,
    barrier: Option<Register>,
    /// Holds the new value until the handler has read all of the old ones.
    output: Option<Register>,
}

fn registers_of<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Registers {
    sources.into_iter().filter_map(|source| source.register()).collect()
}

impl<'a> Placed<'a> {
    /// `copies` have taken the place of some sources. `live` is what is live where the handler runs.
    fn new(
        call: &'a Call<'a>,
        copies: &[(Source, Register)],
        live: Registers,
        common: &Common,
        scratch: &mut Scratch,
    ) -> Result<Self, String> {
        let handler = call.handler;
        let input = |(number, &source): (usize, &Source)| match copies.iter().find(|copy| copy.0 == source) {
            _ if !handler.reads(number) => Source::Constant(0),
            Some(&(_, copy)) if call.value != Some(number) => Source::Register(copy),
            _ => source,
        };
        let inputs: Vec<_> = call.inputs.iter().enumerate().map(input).collect();
        let mut busy = registers_of(&inputs)
            | copies.iter().map(|copy| copy.1).collect()
            | call.overwritten().into_iter().collect();
        let mut names = FxHashMap::default();
        for &(first, size) in &handler.groups {
            let new = scratch.take(first.file, size, &mut busy)?;
            names.extend((0..size).map(|offset| (first.plus(offset), new.plus(offset))));
        }
        let borrowed = names.values().filter(|it| it.file == File::Predicate && live.has(**it));
        let mask = borrowed.fold(0, |mask, predicate| mask | 1 << predicate.number);
        let mut take_if = |is_needed: bool, file| is_needed.then(|| scratch.take(file, 1, &mut busy)).transpose();
        let saved_predicates = take_if(mask != 0, File::General)?.map(|keeper| (keeper, mask));
        // Where its threads part, the warp may go on with threads that are elsewhere in the program.
        let exposed = if handler.diverges { live & common.changing } else { Registers::NONE };
        let mut saved_uniform = Vec::new();
        for register in exposed.iter() {
            saved_uniform.extend(take_if(true, File::General)?.map(|keeper| (register, keeper)));
        }
        let needs_passage = (exposed | registers_of(&inputs)).of(File::UniformPredicate).next().is_some();
        Ok(Placed {
            passage: take_if(needs_passage, File::Uniform)?,
            barrier: take_if(handler.diverges, File::Barrier)?,
            output: take_if(call.overwritten().is_some(), File::General)?,
            call,
            inputs,
            names,
            saved_predicates,
            saved_uniform,
        })
    }
}

/// Control arrives when every result of a fixed latency is ready, and leaves likewise if `is_chained`.
pub(crate) fn build(
    out: &mut Assembler,
    common: &Common,
    Spot { instruction, live, mut pending, is_entry, sets_shard }: Spot,
    site: &Site,
    is_chained: bool,
) -> Result<Built, String> {
    pending.wait_for(instruction.word.waits());
    let own = instruction.registers();
    let is_unfinished = !instruction.has_readable_results();
    let forbidden = own.only(File::General) | pending.untracked() | common.asynchronous;
    let forbidden = forbidden | if is_unfinished { instruction.writes } else { Registers::NONE };
    let (awaited, taken) = (pending.tracked(), Registers::NONE);
    let mut scratch = Scratch { budget: &common.budget, live: live.before | live.after, awaited, forbidden, taken };

    // Handlers behind the instruction see the guard and the address that it used.
    let (mut copies, mut held): (Vec<(Source, Register)>, _) = (Vec::new(), Registers::NONE);
    for call in &site.after {
        let is_read = |&(number, _): &(usize, &Source)| call.handler.reads(number) && call.value != Some(number);
        for (_, &source) in call.inputs.iter().enumerate().filter(is_read) {
            if registers_of([&source]).meets(instruction.writes) && copies.iter().all(|copy| copy.0 != source) {
                copies.push((source, scratch.take(File::General, 1, &mut held)?));
            }
        }
    }
    let passage = registers_of(copies.iter().map(|copy| &copy.0)).of(File::UniformPredicate).next();
    let passage = passage.map(|_| scratch.take(File::Uniform, 1, &mut held)).transpose()?;
    let mut place = |calls, live| -> Result<Vec<_>, _> {
        <[Call]>::iter(calls).map(|call| Placed::new(call, &copies, live, common, &mut scratch)).collect()
    };
    let (before, after) = (place(&site.before, live.before)?, place(&site.after, live.after)?);

    let calls = || before.iter().chain(&after);
    let (spilled, frame) = (scratch.spilled(), calls().map(|it| it.call.handler.frame).max().unwrap_or(0));
    let stack_bytes = frame + 4 * spilled.len() as u32;
    let moves_stack = instruction.writes.has(Register::STACK_POINTER) && !after.is_empty();
    if stack_bytes > 0 && (!common.budget.has_stack || moves_stack && !copies.is_empty()) {
        return Err("it has no stack for a handler".to_owned());
    }
    let saved = calls().flat_map(|it| it.saved_uniform.iter().map(|saved| saved.0));
    let reads = calls().fold(saved.collect::<Registers>(), |all, it| all | registers_of(&it.inputs));
    let stack = (stack_bytes > 0).then_some(Register::STACK_POINTER);
    let writes = scratch.taken | calls().filter_map(|it| it.call.overwritten()).chain(stack).collect();
    let cycles = &out.architecture.cycles;
    let scoreboards = pending.idlest();
    let mut writer = Writer { out, common, scoreboards, spilled: &spilled, frame };
    writer.out.wait_for(
        instruction.word.waits() | pending.waits(reads | registers_of(copies.iter().map(|copy| &copy.0)), writes),
    );

    if is_entry && stack.is_some() {
        writer.displace(instruction, true);
    }
    if sets_shard {
        writer.set_shard();
    }
    let is_tensor = instruction.is(&writer.out.architecture.opcodes.tensor);
    if is_tensor && before.iter().any(|it| registers_of(&it.inputs).meets(Registers::GENERAL)) {
        writer.out.emit("nothing", &[], cycles.tensor);
    }
    writer.spill();
    for &(source, copy) in &copies {
        let last = writer.load(source, copy, passage);
        writer.out.push(last, cycles.r#move);
    }
    before.iter().for_each(|placed| writer.call(placed));
    if after.is_empty() || moves_stack {
        writer.refill();
    }
    let moved = writer.out.address();
    if after.is_empty() {
        let word = displaced(instruction, moved);
        writer.out.push(word, if is_chained { cycles.fixed } else { 0 });
    } else {
        writer.displace(instruction, instruction.writes != Registers::NONE);
        if moves_stack {
            writer.spill();
        }
        after.iter().for_each(|placed| writer.call(placed));
        writer.refill();
    }
    if !is_chained {
        out.push(out.jump(out.address(), instruction.address + BYTES), 0);
    }
    Ok(Built { moved, taken: scratch.taken, stack_bytes })
}

/// The instruction's bits for another address.
fn displaced(instruction: &Instruction, address: u32) -> Word {
    let mut word = instruction.word;
    if let Some(relative) = word.architecture.relative(&instruction.opcode) {
        word.set_distance(relative, word.distance(relative) + i64::from(instruction.address) - i64::from(address));
    }
    word
}

struct Writer<'a> {
    out: &'a mut Assembler,
    common: &'a Common,
    scoreboards: [usize; SCOREBOARDS],
    spilled: &'a [Register],
    frame: u32,
}

impl Writer<'_> {
    /// With `completes`, what follows can read its results.
    fn displace(&mut self, instruction: &Instruction, completes: bool) {
        let (mut instruction, architecture) = (instruction.clone(), self.out.architecture);
        let is_tensor = completes && instruction.is(&architecture.opcodes.tensor);
        if completes {
            instruction.track(self.scoreboards[0]);
        }
        let word = displaced(&instruction, self.out.address());
        self.out.push(word, if is_tensor { architecture.cycles.tensor } else { architecture.cycles.fixed });
        self.out.wait_for(if completes { word.raised() } else { 0 });
    }

    /// Emits an instruction of no fixed latency. Returns what to wait for.
    fn start(&mut self, mut word: Word, writes: bool) -> u8 {
        let fields = &self.out.architecture.fields;
        word.raise(if writes { fields.write_scoreboard } else { fields.read_scoreboard }, self.scoreboards[0]);
        self.out.push(word, 0);
        word.raised()
    }

    fn set_shard(&mut self) {
        let Some(shard) = self.common.shard else { return };
        let (Shards { mask, bytes, .. }, stall) = (self.common.shards, self.out.architecture.cycles.fixed);
        let waits = self.start(self.out.word("multiprocessor", &[shard]), true);
        self.out.wait_for(waits);
        self.out.push(self.out.word("uniform_mask", &[shard, shard]).with_immediate(mask), stall);
        self.out.push(self.out.word("uniform_scale", &[shard, shard]).with_immediate(bytes), stall);
    }

    /// Below the stack pointer, and below any handler's frame.
    fn move_spilled(&mut self, name: &str, writes: bool) {
        let mut waits = 0;
        for (index, &register) in (1..).zip(self.spilled) {
            let displacement = u64::from(self.frame + 4 * index).wrapping_neg();
            waits |= self.start(
                self.out.word(name, &[register]).with(self.out.architecture.fields.displacement, displacement),
                writes,
            );
        }
        self.out.wait_for(waits);
    }

    fn spill(&mut self) {
        self.move_spilled("spill", false);
    }

    fn refill(&mut self) {
        self.move_spilled("refill", true);
    }

    /// Returns the last of the instructions that put `source` in `to`, and emits any others.
    fn load(&mut self, source: Source, to: Register, passage: Option<Register>) -> Word {
        let (cycles, out) = (&self.out.architecture.cycles, &mut *self.out);
        match source {
            Source::Constant(value) => out.word("constant", &[to]).with_immediate(value),
            Source::Counters(offset) => {
                let low = out
                    .word("constant", &[to])
                    .with_immediate((self.common.shards.address as u32).wrapping_add(offset));
                let Some(shard) = self.common.shard else { return low };
                out.push(low, cycles.r#move);
                out.word("add_uniform", &[to, to, shard])
            }
            Source::Register(register) if register.file.is_predicate() => {
                self.load(Source::Condition(Condition { register, is_negated: false }), to, passage)
            }
            Source::Register(from) => {
                out.word(if from.file.is_uniform() { "copy_uniform" } else { "copy" }, &[to, from])
            }
            Source::Condition(condition) => match passage.filter(|_| condition.register.file.is_uniform()) {
                Some(passage) => {
                    out.push(
                        out.word("uniform_one_unless", &[passage]).with_condition(condition.opposite()),
                        cycles.fixed,
                    );
                    out.word("copy_uniform", &[to, passage])
                }
                None => out.word("one_unless", &[to]).with_condition(condition.opposite()),
            },
        }
    }

    fn store(&mut self, from: Register, to: Register, passage: Option<Register>) {
        let stall = self.out.architecture.cycles.fixed;
        match (to.file, passage) {
            (File::UniformPredicate, Some(passage)) => {
                self.out.emit("to_uniform", &[passage, from], stall);
                self.out.emit("uniform_test", &[to, passage], stall);
            }
            (File::Uniform, _) => self.out.emit("to_uniform", &[to, from], stall),
            (File::Predicate, _) => self.out.emit("test", &[to, from], stall),
            _ => self.out.emit("copy", &[to, from], stall),
        }
    }

    fn call(&mut self, placed: &Placed) {
        let cycles = &self.out.architecture.cycles;
        if let Some((keeper, mask)) = placed.saved_predicates {
            self.out.push(self.out.word("save_predicates", &[keeper]).with_immediate(mask), cycles.r#move);
        }
        for &(register, keeper) in &placed.saved_uniform {
            let last = self.load(Source::Register(register), keeper, placed.passage);
            self.out.push(last, cycles.r#move);
        }
        let parting = (self.out.words.len(), self.out.address());
        placed.barrier.into_iter().for_each(|barrier| self.out.emit("part", &[barrier], cycles.branch));
        self.body(placed);
        if let Some(barrier) = placed.barrier {
            self.out.emit("meet", &[barrier], cycles.branch);
            self.out.words[parting.0] = aim(self.out.words[parting.0], "BSSY", parting.1, self.out.address());
        }
        for &(register, keeper) in &placed.saved_uniform {
            self.store(keeper, register, placed.passage);
        }
        if let Some((keeper, mask)) = placed.saved_predicates {
            self.out.push(self.out.word("restore_predicates", &[keeper]).with_immediate(mask), cycles.fixed);
        }
        if let Some((from, to)) = placed.output.zip(placed.call.overwritten()) {
            self.store(from, to, None);
        }
    }

    fn body(&mut self, placed: &Placed) {
        let (steps, architecture) = (&placed.call.handler.steps, self.out.architecture);
        let name = |old: Register| placed.names.get(&old).copied().unwrap_or(old);
        let (mut addresses, mut aimed) = (Vec::new(), Vec::new());
        for (index, step) in steps.iter().enumerate() {
            addresses.push(self.out.address());
            let mut word = step.word;
            word.rename_scoreboards(&self.scoreboards);
            step.registers.iter().for_each(|&(field, old)| word.set(field, name(old).number.into()));
            let source = match step.role {
                Role::Input(number, to) => Some((placed.inputs[number], name(to))),
                Role::Output(from) => placed.output.map(|to| (Source::Register(name(from)), to)),
                Role::Aimed(ref opcode, target) => {
                    aimed.push((self.out.words.len(), self.out.address(), opcode, target));
                    None
                }
                Role::Plain => None,
            };
            let Some((source, to)) = source else {
                // The program may write a dead register next, and a write of ours must not land after that.
                self.out.push(word, if index + 1 == steps.len() { architecture.cycles.r#move } else { 0 });
                continue;
            };
            self.out.wait_for(word.waits());
            let first = self.out.words.len();
            let last = self.load(source, to, placed.passage);
            let is_followed = steps.get(index + 1).is_some_and(|next| matches!(next.role, Role::Input(..)));
            self.out.push(last, word.stall().max(if is_followed { 0 } else { architecture.cycles.r#move }));
            let skipped = usize::from(registers_of([&source]).of(File::UniformPredicate).next().is_some());
            let guard = architecture.fields.guard;
            self.out.words[first + skipped..].iter_mut().for_each(|each| each.set(guard, word.get(guard)));
        }
        for (position, address, opcode, target) in aimed {
            self.out.words[position] = aim(self.out.words[position], opcode, address, addresses[target]);
        }
    }
}
