//! Splits an instruction into a load, a computation and a store, joined by temporaries.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::family::Family;
use super::usage::{Access, RBP, RCX, RDI, RSI, RSP, Regs, Usage, reg};
use crate::{Class, Control, Fusion, MemoryRef, Op, Reg};

const LOADED: Reg = Reg::TEMPORARIES[0];
const RESULT: Reg = Reg::TEMPORARIES[1];
/// Stands for the inputs that one operation has no room for.
const MERGED: Reg = Reg::TEMPORARIES[2];

/// Appends the micro-operations of `instruction`: at least one, for anything that decodes.
pub fn lower(instruction: &Instruction, factory: &mut InstructionInfoFactory, ops: &mut Vec<Op>) {
    let first = ops.len();
    let info = factory.info(instruction);
    // The decoder marks an operand as unused when the result does not depend on it.
    let clears = (1..instruction.op_count()).any(|at| info.op_access(at) == OpAccess::None);
    let control = control(instruction);
    let mut lowering = Lowering { instruction, usage: Usage::of(instruction, info), clears, ops };
    match control {
        Control::None | Control::Trap => lowering.straight(Family::of(instruction)),
        _ => lowering.transfer_control(control),
    }
    ops[first].len = instruction.len().max(1) as u8;
    let last = ops.len() - 1;
    ops[last].control = control;
}

fn control(instruction: &Instruction) -> Control {
    match instruction.flow_control() {
        FlowControl::Next | FlowControl::XbeginXabortXend => Control::None,
        FlowControl::ConditionalBranch => Control::Branch,
        FlowControl::UnconditionalBranch => Control::Jump,
        FlowControl::IndirectBranch => Control::IndirectJump,
        FlowControl::Call if instruction.is_call_near() => Control::Call,
        FlowControl::IndirectCall => Control::IndirectCall,
        FlowControl::Return if matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Retf) => Control::Return,
        FlowControl::Call | FlowControl::Return | FlowControl::Interrupt | FlowControl::Exception => Control::Trap,
    }
}

struct Lowering<'a> {
    instruction: &'a Instruction,
    usage: Usage,
    clears: bool,
    ops: &'a mut Vec<Op>,
}

impl Lowering<'_> {
    fn transfer_control(&mut self, control: Control) {
        let Usage { mut reads, writes, load, store, .. } = self.usage;
        if let Some(access) = store {
            self.store(access, Regs::NONE);
        }
        if let Some(access) = load {
            // A call's target may lie where it is about to push, so the load goes first.
            self.load(access, LOADED, Fusion::Micro);
            let last = self.ops.len() - 1;
            self.ops.swap(last - usize::from(store.is_some()), last);
            reads |= Regs::of(LOADED);
        }
        let class = match control {
            Control::Branch => Class::Branch,
            Control::Jump | Control::Call => Class::Jump,
            _ => Class::IndirectJump,
        };
        self.emit(blank(class), reads, writes);
    }

    fn straight(&mut self, family: Family) {
        let instruction = self.instruction;
        let Usage { reads, writes, load, store, .. } = self.usage;
        let is_locked = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
        match (family.class, load, store) {
            (Class::Nop, ..) => self.ops.push(blank(Class::Nop)),
            (Class::Prefetch, ..) => {
                self.ops.push(accessing(Class::Prefetch, Access::named_by(instruction), true, false))
            }
            (Class::Gather, Some(access), _) | (Class::Scatter, _, Some(access)) => {
                let op = accessing(family.class, access, load.is_some(), store.is_some());
                self.emit(Op { vector_bytes: self.usage.vector_bytes, ..op }, reads, writes);
            }
            (_, Some(access), Some(_)) if is_locked => {
                self.emit(accessing(Class::Atomic, access, true, true), reads, writes);
            }
            (_, Some(access), _) if instruction.mnemonic() == Mnemonic::Leave => {
                self.emit(blank(Class::Alu), Regs::of(RBP), Regs::of(RSP));
                self.load(access, RBP, Fusion::None);
            }
            _ if instruction.mnemonic() == Mnemonic::Xchg && instruction.op0_register().size() >= 4 => {
                let [a, b] = [0, 1].map(|at| Regs::of(reg(instruction.op_register(at))));
                for (from, to) in [(a, Regs::of(RESULT)), (b, a), (Regs::of(RESULT), b)] {
                    self.emit(blank(Class::Move), from, to);
                }
            }
            _ if instruction.is_string_instruction() => self.string(family),
            _ => self.load_compute_store(family),
        }
    }

    /// One iteration, and the counting of the rest.
    fn string(&mut self, family: Family) {
        let pointers = self.usage.writes & (Regs::of(RSI) | Regs::of(RDI));
        let counter = self.usage.writes & Regs::of(RCX);
        self.usage.reads = self.usage.reads - pointers - counter;
        self.usage.writes = self.usage.writes - pointers - counter;
        self.load_compute_store(family);
        if counter != Regs::NONE {
            self.emit(blank(Class::String), counter | pointers, counter | self.usage.writes & Regs::FLAGS);
        }
        for pointer in pointers {
            self.emit(blank(Class::Alu), Regs::of(pointer) | counter, Regs::of(pointer));
        }
    }

    fn load_compute_store(&mut self, family: Family) {
        let Usage { mut reads, mut writes, load, store, .. } = self.usage;
        if let Some(access) = load {
            let whole = family.transfers && reads == Regs::NONE && writes.size() == 1;
            let fusion = if whole || family.transfers && store.is_some() { Fusion::None } else { Fusion::Micro };
            self.load(access, writes.next().filter(|_| whole).unwrap_or(LOADED), fusion);
            if whole {
                return;
            }
            (reads, writes) = (reads | Regs::of(LOADED), self.usage.writes);
        }
        match store {
            Some(access) if family.transfers && writes == Regs::NONE => self.store(access, reads),
            Some(access) => {
                self.compute(family, reads, writes | Regs::of(RESULT));
                self.store(access, Regs::of(RESULT));
            }
            None => self.compute(family, reads, writes),
        }
    }

    fn compute(&mut self, family: Family, mut reads: Regs, writes: Regs) {
        let instruction = self.instruction;
        if self.ignores_operands() {
            reads = Regs::NONE;
        }
        let class = self.refine(family.class, reads, writes);
        let op = Op {
            word: instruction.op0_register().is_gpr32(),
            signed: matches!(instruction.mnemonic(), Mnemonic::Imul | Mnemonic::Idiv),
            fusion: self.fusion(class),
            vector_bytes: self.usage.vector_bytes,
            ..blank(class)
        };
        let crosses = (reads | writes).meets(Regs::FLOATS | Regs::MASKS) && has_no_path_to_integers(class);
        let (from_integer, to_integer) = (reads & Regs::GENERAL, writes & Regs::GENERAL);
        if crosses && from_integer != Regs::NONE && to_integer == Regs::NONE {
            self.emit(blank(Class::IntToFloat), from_integer, Regs::of(LOADED));
            self.emit(op, (reads - from_integer) | Regs::of(LOADED), writes);
        } else if crosses && to_integer != Regs::NONE {
            self.emit(op, reads, Regs::of(RESULT));
            self.emit(blank(Class::FloatToInt), Regs::of(RESULT), writes);
        } else {
            self.emit(op, reads, writes);
        }
    }

    /// Comparing a vector with itself gives all ones or all zeros, and cores know it.
    fn ignores_operands(&self) -> bool {
        use Mnemonic::*;
        let instruction = self.instruction;
        let last = instruction.op_count().max(2) - 1;
        matches!(
            instruction.mnemonic(),
            Pcmpeqb
                | Pcmpeqw
                | Pcmpeqd
                | Pcmpeqq
                | Pcmpgtb
                | Pcmpgtw
                | Pcmpgtd
                | Pcmpgtq
                | Vpcmpeqb
                | Vpcmpeqw
                | Vpcmpeqd
                | Vpcmpeqq
                | Vpcmpgtb
                | Vpcmpgtw
                | Vpcmpgtd
                | Vpcmpgtq
        ) && instruction.op_register(last) == instruction.op_register(last - 1)
            && !instruction.op0_register().is_k()
    }

    /// The class for these operands.
    fn refine(&self, class: Class, reads: Regs, writes: Regs) -> Class {
        let instruction = self.instruction;
        let copies = reads.size() == 1 && reads != writes && self.usage.load.is_none();
        match class {
            _ if self.clears && reads == Regs::NONE => Class::Zero,
            Class::Alu if instruction.mnemonic() == Mnemonic::Lea => lea_class(instruction),
            Class::Move if !copies => Class::Alu,
            Class::VectorMove if reads.size() > 1 && !writes.meets(Regs::of(Reg::X87)) => Class::VectorLogic,
            Class::Div if operand_bytes(instruction) < 8 => Class::Div32,
            Class::VectorLogic | Class::Mask if writes.meets(Regs::GENERAL) => Class::FloatToInt,
            Class::VectorLogic | Class::Mask if reads.meets(Regs::GENERAL) => Class::IntToFloat,
            Class::VectorAlu | Class::FloatMove if writes.meets(Regs::MASKS) => Class::VectorTest,
            Class::Permute if self.usage.vector_bytes == 16 && reads.size() == 1 => Class::Shuffle,
            // Inserting a lane from memory is a blend.
            Class::Permute if self.usage.load.is_some() && is_lane_insert(instruction) => Class::VectorLogic,
            Class::Shuffle if self.usage.vector_bytes > 16 && widens(instruction) => Class::Permute,
            _ => class,
        }
    }

    fn fusion(&self, class: Class) -> Fusion {
        use Mnemonic::*;
        let instruction = self.instruction;
        let has_immediate = !matches!(instruction.op1_kind(), OpKind::Register | OpKind::Memory);
        let too_long = self.usage.load.is_some() && (has_immediate || instruction.is_ip_rel_memory_operand());
        match instruction.mnemonic() {
            _ if class != Class::Alu || too_long || self.usage.store.is_some() => Fusion::None,
            Cmp | Test => Fusion::Compare,
            Add | Sub | And | Inc | Dec => Fusion::Arithmetic,
            _ => Fusion::None,
        }
    }

    fn load(&mut self, access: Access, dest: Reg, fusion: Fusion) {
        let class = match access.bytes {
            _ if self.usage.writes.meets(Regs::FLOATS) || self.usage.reads.meets(Regs::FLOATS) => Class::FloatLoad,
            1 | 2 => Class::LoadNarrow,
            _ => Class::Load,
        };
        self.ops.push(Op { dest: Some(dest), fusion, ..accessing(class, access, true, false) });
    }

    fn store(&mut self, access: Access, data: Regs) {
        let class = if self.usage.reads.meets(Regs::FLOATS) { Class::FloatStore } else { Class::Store };
        self.emit(accessing(class, access, false, true), data, Regs::NONE);
    }

    /// Appends `op` with these registers, and further operations for those that it has no room for.
    fn emit(&mut self, mut op: Op, mut reads: Regs, writes: Regs) {
        let is_access = op.memory.is_some();
        while reads.size() > if is_access { 3 } else { 5 } {
            let some = reads.take(3).fold(Regs::NONE, |some, reg| some | Regs::of(reg));
            self.emit(blank(Class::Alu), some | reads & Regs::of(MERGED), Regs::of(MERGED));
            reads = (reads - some) | Regs::of(MERGED);
        }
        let conditions = Regs::FLAGS | Regs::MASKS;
        let mut inputs = (reads - conditions).chain(reads & conditions);
        let sources = if is_access { &mut op.sources[1..2] } else { &mut op.sources[..] };
        sources.iter_mut().chain(&mut op.also_reads).for_each(|input| *input = inputs.next());

        let (mut flags, mut results) = (writes & Regs::FLAGS, writes - Regs::FLAGS);
        op.also_writes = [flags.next(), flags.next()];
        // The high half of a product and the like come a cycle after the main result.
        let main = if self.instruction.mnemonic() == Mnemonic::Mulx { 1 } else { 0 };
        let named = results & Regs::of(reg(self.instruction.op_register(main)));
        op.dest = named.chain(results).next();
        self.ops.push(op);
        results = results - Regs::of(op.dest);
        self.ops.extend(results.map(|result| Op {
            dest: Some(result),
            sources: [op.dest, None, None],
            ..blank(Class::Alu)
        }));
    }
}

fn blank(class: Class) -> Op {
    Op { len: 0, ..Op::new(class) }
}

fn accessing(class: Class, access: Access, reads: bool, writes: bool) -> Op {
    let memory = Some(MemoryRef { bytes: access.bytes, reads, writes, offset: access.offset });
    Op { sources: [access.base, None, access.index], memory, vector_bytes: access.bytes & !15, ..blank(class) }
}

/// Whether a value must pass through another unit between this class's and the integer registers.
fn has_no_path_to_integers(class: Class) -> bool {
    matches!(class, Class::Shuffle | Class::Permute | Class::FloatConvert)
}

fn lea_class(instruction: &Instruction) -> Class {
    let has_base = !matches!(instruction.memory_base(), Register::None | Register::RIP);
    let has_index = instruction.memory_index() != Register::None;
    match instruction.memory_index_scale() {
        _ if has_base && has_index && instruction.memory_displ_size() > 0 => Class::ComplexLea,
        2.. if has_index => Class::ScaledLea,
        _ => Class::Alu,
    }
}

fn operand_bytes(instruction: &Instruction) -> usize {
    match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size(),
        _ => instruction.memory_size().size(),
    }
}

fn is_lane_insert(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Vinsertf128 | Mnemonic::Vinserti128)
}

/// Whether its source is narrower than its result, as in a zero extension.
fn widens(instruction: &Instruction) -> bool {
    let source = instruction.memory_size();
    !source.is_broadcast() && source.size() < instruction.op0_register().size()
}
