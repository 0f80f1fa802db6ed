//! Gives chosen instructions of a kernel their trampolines, and keeps the rest of the cubin true.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::assembler::Assembler;
use crate::attributes::{REGISTER_COUNT, STACK_BYTES};
use crate::cubin::Cubin;
use crate::flow::{Graph, Pending, liveness};
use crate::handler::Handler;
use crate::kernel::Kernel;
use crate::listing::Instruction;
use crate::registers::{Condition, File, Register, Registers};
use crate::scratch::Budget;
use crate::trampoline::{self, Common, Spot};
use crate::word::{BYTES, SCOREBOARDS};

/// No section is aligned to more.
const SECTION_ALIGNMENT: usize = 1024;
const STACK_ALIGNMENT: u32 = 16;

/// Where a handler's input comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Constant(u32),
    /// The low half of the address so many bytes into this multiprocessor's shard.
    Counters(u32),
    /// A predicate gives 0 or 1.
    Register(Register),
    Condition(Condition),
}

impl Source {
    pub(crate) fn register(self) -> Option<Register> {
        match self {
            Self::Register(register) | Self::Condition(Condition { register, .. }) => Some(register),
            _ => None,
        }
    }
}

pub struct Call<'a> {
    pub handler: &'a Handler,
    /// By number. Behind an instruction they are as they were before it, but for the value.
    pub inputs: Vec<Source>,
    /// The input that a handler's output overwrites, which [`Register::can_be_overwritten`] must allow.
    pub value: Option<usize>,
}

impl Call<'_> {
    pub(crate) fn overwritten(&self) -> Option<Register> {
        self.value.filter(|_| self.handler.has_output()).and_then(|number| self.inputs[number].register())
    }
}

/// The handlers of one instruction. Nothing can follow a jump, a call, a return or an exit.
#[derive(Default)]
pub struct Site<'a> {
    pub before: Vec<Call<'a>>,
    pub after: Vec<Call<'a>>,
}

/// Copies of the counters, for multiprocessors to choose from. All have the same high half of their address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shards {
    pub address: u64,
    pub bytes: u32,
    pub mask: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// That a thread may have. The kernel's own count is never too many.
    pub most_registers: u32,
    pub shards: Shards,
}

pub struct Rewritten {
    pub cubin: Cubin,
    has_stack: bool,
}

/// The keys of `sites` number the kernel's instructions, and none may be pinned.
pub fn rewrite(
    cubin: &Cubin,
    kernel: &Kernel,
    sites: &BTreeMap<usize, Site>,
    options: Options,
) -> Result<Rewritten, String> {
    let calls = || sites.values().flat_map(|site| site.before.iter().chain(&site.after));
    let attempt = |instructions| Rewriter::new(kernel, instructions, options)?.run(cubin, sites);
    // More scoreboards slow the program, so it gets them only if its own registers or its stack are needed.
    if calls().all(|call| call.overwritten().is_none())
        && let Ok(rewritten @ Rewritten { has_stack: false, .. }) = attempt(kernel.instructions.clone())
    {
        return Ok(rewritten);
    }
    let mut instructions = kernel.instructions.clone();
    let uses = |number: &usize| instructions.iter().filter(|it| it.word.raised() >> number & 1 == 1).count();
    let scoreboard = (0..SCOREBOARDS).min_by_key(uses).unwrap_or(0);
    instructions.iter_mut().for_each(|instruction| instruction.track(scoreboard));
    attempt(instructions)
}

struct Rewriter<'a> {
    kernel: &'a Kernel,
    instructions: Vec<Instruction>,
    common: Common,
}

impl<'a> Rewriter<'a> {
    fn new(kernel: &'a Kernel, instructions: Vec<Instruction>, options: Options) -> Result<Self, String> {
        let (limits, opcodes) = (&kernel.architecture.registers, &kernel.architecture.opcodes);
        let touched_by = |is_chosen: &dyn Fn(&Instruction) -> bool| {
            instructions.iter().filter(|it| is_chosen(it)).fold(Registers::NONE, |all, it| all | it.registers())
        };
        let used = touched_by(&|_| true);
        let highest = used.of(File::General).last().map_or(0, |it| u32::from(it.number) + 1);
        let paid = kernel.registers.next_multiple_of(limits.unit).min(limits.most);
        // Warps that trade registers have only the fewest for certain.
        let counts = instructions.iter().filter(|it| it.is(&opcodes.sets_register_count)).map(|it| {
            it.operands.last().and_then(|count| u32::from_str_radix(count.strip_prefix("0x")?, 16).ok()).unwrap_or(0)
        });
        let limit =
            counts.min().map_or(options.most_registers.clamp(paid, limits.most), |count| count.min(kernel.registers));
        // The assembler keeps the last uniform register for itself.
        let mut unused = Registers::ALL - used - File::Uniform.registers().last().into_iter().collect();
        let shard =
            (options.shards.mask != 0).then(|| unused.of(File::Uniform).last().ok_or("it leaves no uniform register"));
        let shard = shard.transpose()?;
        unused -= shard.into_iter().collect();

        let (mut written, mut changing) = (Registers::NONE, Registers::NONE);
        for instruction in &instructions {
            let is_constant =
                instruction.reads == Registers::NONE && ["ULDC", "ULDC.64", "UMOV"].contains(&&*instruction.opcode);
            changing |= if is_constant { instruction.writes & written } else { instruction.writes };
            written |= instruction.writes;
        }
        let first = &instructions[0];
        let budget = Budget {
            own: kernel.registers.saturating_sub(limits.reserved).max(highest),
            paid: paid.saturating_sub(limits.reserved),
            limit: limit.saturating_sub(limits.reserved),
            unused,
            has_stack: first.writes.has(Register::STACK_POINTER) && first.reads == Registers::NONE,
        };
        let changing = changing.iter().filter(|register| register.file.is_uniform()).collect();
        let asynchronous = touched_by(&|it| it.is(&opcodes.asynchronous));
        let common = Common { budget, shards: options.shards, shard, changing, asynchronous };
        Ok(Rewriter { kernel, instructions, common })
    }

    fn run(mut self, cubin: &Cubin, sites: &BTreeMap<usize, Site>) -> Result<Rewritten, String> {
        let (kernel, limits) = (self.kernel, &self.kernel.architecture.registers);
        let graph =
            Graph::new(&self.instructions, kernel.functions.iter().map(|function| function.instructions.clone()));
        let (live, pending) = (liveness(&self.instructions, &graph), Pending::throughout(&self.instructions, &graph));
        let has_shard = self.common.shard.is_some();
        let sets_shard = |index: usize| {
            has_shard
                && (index == 0
                    || kernel.places[index - 1].unseen_callee.is_some() && kernel.instructions[index].is_reachable())
        };
        let is_site: Vec<bool> =
            (0..self.instructions.len()).map(|index| sites.contains_key(&index) || sets_shard(index)).collect();
        if let Some(index) = (0..is_site.len()).find(|&index| is_site[index] && kernel.places[index].pinned.is_some()) {
            return Err(format!("`{}` cannot be moved", self.instructions[index].text));
        }
        self.clear_reuse(&is_site);

        let (mut cubin, mut first, nothing) = (cubin.clone(), 0, Site::default());
        let (mut registers, mut stack_bytes) = (kernel.registers, 0);
        for instructions in self.instructions.chunk_by(|a, b| a.section == b.section) {
            let (section, end) = (instructions[0].section, first + instructions.len());
            let mut out = Assembler::new(kernel.architecture, cubin.data(section).len() as u32);
            let mut moved = FxHashMap::default();
            for (index, instruction) in (first..).zip(instructions) {
                let mut word = instruction.word;
                if is_site[index] {
                    word = out.jump(instruction.address, out.address());
                    word.stall_for(kernel.architecture.cycles.fixed);
                    let (live, pending) = (live[index], pending[index].clone());
                    let spot = Spot { instruction, live, pending, is_entry: index == 0, sets_shard: sets_shard(index) };
                    let is_chained = index + 1 < end && is_site[index + 1];
                    let built = trampoline::build(
                        &mut out,
                        &self.common,
                        spot,
                        sites.get(&index).unwrap_or(&nothing),
                        is_chained,
                    )?;
                    moved.insert(instruction.address, built.moved);
                    let needed =
                        built.taken.of(File::General).last().map_or(0, |it| u32::from(it.number) + 1 + limits.reserved);
                    registers = registers.max(needed);
                    self.common.budget.paid = registers.next_multiple_of(limits.unit) - limits.reserved;
                    stack_bytes = stack_bytes.max(built.stack_bytes);
                }
                let at = cubin.sections[section].range.start + instruction.address as usize;
                cubin.bytes[at..][..BYTES as usize].copy_from_slice(&word.bits.to_le_bytes());
            }
            let moved = |offset: u32| moved.get(&(offset / BYTES * BYTES)).map_or(offset, |new| new + offset % BYTES);
            cubin.move_listed(kernel.architecture, section, moved);
            for relocation in cubin.relocations().filter(|it| it.section == section).collect::<Vec<_>>() {
                cubin.move_relocation(&relocation, moved(relocation.offset as u32));
            }
            if !out.words.is_empty() {
                cubin = cubin.grow(section, &out.finish(SECTION_ALIGNMENT))?;
            }
            first = end;
        }
        self.declare(&mut cubin, registers, stack_bytes)?;
        Ok(Rewritten { cubin, has_stack: stack_bytes > 0 })
    }

    /// An operand that was kept for a later instruction would be stale after a trampoline.
    fn clear_reuse(&mut self, is_site: &[bool]) {
        let mut leads_to_site = false;
        for (index, instruction) in self.instructions.iter_mut().enumerate().rev() {
            leads_to_site = is_site[index] || leads_to_site && instruction.falls_through();
            if leads_to_site && instruction.text.contains(".reuse") {
                instruction.word.set(self.kernel.architecture.fields.reuse, 0);
            }
        }
    }

    fn declare(&self, cubin: &mut Cubin, registers: u32, stack_bytes: u32) -> Result<(), String> {
        let symbols = &self.kernel.symbols;
        // Other kernels may call the same functions.
        let is_affected = |symbol| symbol == symbols[0] || symbols.len() > 1;
        cubin.change_numbers(
            REGISTER_COUNT,
            |symbol, count| if is_affected(symbol) { count.max(registers) } else { count },
        );
        // A recursive kernel declares the largest number, and gets the context's whole stack.
        let more = stack_bytes.next_multiple_of(STACK_ALIGNMENT);
        cubin.change_numbers(
            STACK_BYTES,
            |symbol, bytes| if symbol == symbols[0] { bytes.saturating_add(more) } else { bytes },
        );
        for &symbol in symbols {
            let section = cubin.symbols[symbol].section;
            cubin.raise_register_limit(section, registers);
            cubin.set_registers_in_header(section, registers)?;
        }
        Ok(())
    }
}
