//! Finds a block's data accesses, and chooses which of them the caches see.

use iced_x86::{Code, CodeSize, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use whyslow_isa::x86::is_repeated;

use crate::processor::MAX_PROBE_SPAN;

/// Where an access goes. One that is relative to `rip` has no base, and its whole address as the displacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// `fs`, `gs` or none: the other segments start at 0.
    pub segment: Register,
    pub base: Register,
    pub index: Register,
    pub scale: u32,
    pub displacement: u64,
}

impl Address {
    fn new(segment: Register, base: Register, index: Register, scale: u32, displacement: u64) -> Self {
        let segment = if matches!(segment, Register::FS | Register::GS) { segment } else { Register::None };
        Self { segment, base: if base.is_ip() { Register::None } else { base }, index, scale, displacement }
    }

    /// The memory operand of `insn`.
    pub fn of(insn: &Instruction) -> Self {
        let segment = if insn.mnemonic() == Mnemonic::Lea { Register::None } else { insn.memory_segment() };
        let (base, index) = (insn.memory_base(), insn.memory_index());
        // `pop` computes its address after it has moved the stack pointer.
        let popped = if base.full_register() == Register::RSP { insn.stack_pointer_increment().max(0) } else { 0 };
        let displacement = insn.memory_displacement64().wrapping_add(popped as u64);
        Self::new(segment, base, index, insn.memory_index_scale(), displacement)
    }

    pub fn is_absolute(&self) -> bool {
        (self.base, self.index) == (Register::None, Register::None)
    }
}

/// How many lines or elements an instruction accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    One,
    /// One for each active lane of a gather or scatter.
    Lanes,
    /// One for each line that a repeated string instruction covers.
    Lines,
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The instruction's index in its block.
    pub insn: usize,
    pub address: Address,
    /// A prefetch neither reads nor writes.
    pub reads: bool,
    pub writes: bool,
    pub extent: Extent,
    pub is_probed: bool,
    /// It is only the last byte of the access before it, which may lie in another line.
    pub is_tail: bool,
    /// The first instruction before which its registers already have their values.
    pub known_from: usize,
    /// The run that it is in, if any, and where. The addresses in a run differ as their offsets do.
    pub run: Option<usize>,
    pub offset: i64,
}

pub fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn add_accesses(index: usize, insn: &Instruction, info: &InstructionInfo, accesses: &mut Vec<Access>) {
    use Mnemonic::*;
    let extent = match insn {
        _ if insn.is_vsib() => Extent::Lanes,
        _ if is_repeated(insn) => Extent::Lines,
        _ => Extent::One,
    };
    let mut add = |address, reads, writes, is_tail| {
        accesses.push(Access {
            insn: index,
            address,
            reads,
            writes,
            extent,
            is_probed: extent != Extent::One,
            known_from: index,
            is_tail,
            run: None,
            offset: 0,
        });
    };
    if matches!(insn.mnemonic(), Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetch | Prefetchw) {
        return add(Address::of(insn), false, false, false);
    }
    // Only `enter` with a nesting level has more than two.
    for used in info.used_memory().iter().take(2).filter(|used| reads(used.access()) || writes(used.access())) {
        // The table of `xlat` stands for its entry, since a byte register cannot index an address.
        let index = if used.index() == Register::AL { Register::None } else { used.index() };
        let displacement = match used.address_size() {
            CodeSize::Code32 => used.displacement() as u32 as u64,
            _ => used.displacement(),
        };
        let address = Address::new(used.segment(), used.base(), index, used.scale(), displacement);
        let (reads, writes, bytes) = (reads(used.access()), writes(used.access()), used.memory_size().size() as u64);
        add(address, reads, writes, false);
        // String routines read whole vectors from any address, often past the end of their data.
        let displacement = displacement.wrapping_add(bytes).wrapping_sub(1);
        let can_be_named = address.is_absolute() || i32::try_from(displacement as i64).is_ok();
        if matches!(bytes, 32 | 64) && extent == Extent::One && can_be_named {
            add(Address { displacement, ..address }, reads, writes, true);
        }
    }
}

/// The register that `insn` adds a constant to, and that constant.
pub fn step(insn: &Instruction) -> Option<(Register, i64)> {
    use Code::*;
    let register = insn.op0_register();
    match insn.code() {
        Add_rm64_imm8 | Add_rm64_imm32 | Sub_rm64_imm8 | Sub_rm64_imm32 if register == Register::None => None,
        Add_rm64_imm8 | Add_rm64_imm32 | Add_RAX_imm32 => Some((register, insn.immediate(1) as i64)),
        Sub_rm64_imm8 | Sub_rm64_imm32 | Sub_RAX_imm32 => Some((register, -(insn.immediate(1) as i64))),
        _ if matches!(insn.mnemonic(), Mnemonic::Push | Mnemonic::Pop) && register.full_register() != Register::RSP => {
            Some((Register::RSP, insn.stack_pointer_increment().into()))
        }
        _ => None,
    }
}

/// Accesses that lie close together and go through the same registers, to which only constants have been added.
struct Run {
    /// Without its displacement. `None` once one of its registers has changed.
    address: Option<Address>,
    writes: bool,
    /// The offset and the index of the outermost accesses.
    lowest: (i64, usize),
    highest: (i64, usize),
}

/// The accesses of `insns`, in order. Of each run, the lowest and the highest are probed. Loads and stores make runs
/// of their own if the caches `tell_stores`.
pub fn accesses(
    insns: &[Instruction],
    factory: &mut InstructionInfoFactory,
    line: u64,
    tell_stores: bool,
) -> Vec<Access> {
    let (mut accesses, mut runs) = (Vec::new(), Vec::<Run>::new());
    // By register: the constants that have been added to it, and the instruction after its latest change.
    let (mut added, mut settled) = ([0i64; 16], [0; 16]);
    let number = |register: Register| register.is_gpr().then(|| register.full_register().number());
    for (index, insn) in insns.iter().enumerate() {
        let (info, first) = (factory.info(insn), accesses.len());
        add_accesses(index, insn, info, &mut accesses);
        for (at, access) in accesses.iter_mut().enumerate().skip(first).filter(|(_, access)| !access.is_probed) {
            let Access { address, reads, writes, .. } = *access;
            let registers = [address.base, address.index].map(number);
            access.known_from = registers.iter().flatten().map(|&at| settled[at]).max().unwrap_or(0);
            if !reads && !writes {
                access.is_probed = true;
                continue;
            }
            let [base, index] = registers.map(|register| register.map_or(0, |at| added[at]));
            let moved = base + index * i64::from(address.scale);
            let (mut offset, mut key) =
                ((address.displacement as i64).wrapping_add(moved), Address { displacement: 0, ..address });
            access.offset = offset;
            if address.is_absolute() && address.segment == Register::None {
                (offset, key.displacement) = (0, address.displacement / line);
            }
            let fits = |run: &Run| {
                let span = run.highest.0.max(offset).abs_diff(run.lowest.0.min(offset));
                run.address == Some(key)
                    && (run.writes == writes || !tell_stores)
                    && span <= line.min(MAX_PROBE_SPAN.into())
            };
            let found = runs.iter().position(fits).unwrap_or(runs.len());
            access.run = Some(found);
            match runs.get_mut(found) {
                Some(run) if offset < run.lowest.0 => run.lowest = (offset, at),
                Some(run) if offset > run.highest.0 => run.highest = (offset, at),
                Some(_) => {}
                None => runs.push(Run { address: Some(key), writes, lowest: (offset, at), highest: (offset, at) }),
            }
        }
        let stepped = step(insn);
        for used in info.used_registers().iter().filter(|used| writes(used.access()) && used.register().is_gpr()) {
            let changed = used.register().full_register();
            settled[changed.number()] = index + 1;
            if let Some((_, amount)) = stepped.filter(|&(register, _)| register == changed) {
                added[changed.number()] += amount;
                continue;
            }
            for run in &mut runs {
                run.address
                    .take_if(|address| [address.base, address.index].map(Register::full_register).contains(&changed));
            }
        }
    }
    for (_, at) in runs.iter().flat_map(|run| [run.lowest, run.highest]) {
        accesses[at].is_probed = true;
    }
    accesses
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use iced_x86::MemoryOperand;

    use super::*;

    #[test]
    fn probed_accesses_touch_every_line_that_the_block_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut all, mut probed) = (0, 0);
        for _ in 0..2000 {
            let line = 16 << rng.u32(..5);
            let mut registers = [(); 16].map(|()| rng.u64(1 << 12..1 << 20));
            let (mut insns, mut touched) = (Vec::new(), Vec::new());
            for _ in 0..20 {
                let (base, other, offset) = (rng.usize(3..6), rng.usize(..16), rng.i64(-80..80));
                let [base_name, other_name] = [base, other].map(|number| Register::RAX + number as u32);
                let operand = MemoryOperand::with_base_displ(base_name, offset);
                let (sp, address) = (registers[4], registers[base].wrapping_add_signed(offset));
                let (insn, address, is_store) = match rng.u8(..4) {
                    0 => (Instruction::with2(Code::Mov_r64_rm64, other_name, operand), address, false),
                    1 => (Instruction::with2(Code::Mov_rm64_r64, operand, other_name), address, true),
                    2 => (Instruction::with1(Code::Push_r64, other_name), sp - 8, true),
                    _ => (Instruction::with1(Code::Pop_r64, other_name), sp, false),
                };
                let insn = insn.unwrap();
                registers[4] = sp.wrapping_add_signed(insn.stack_pointer_increment().into());
                if !is_store {
                    registers[other] = rng.u64(1 << 12..1 << 20);
                }
                insns.push(insn);
                touched.push((address / line, is_store));
            }
            let found = accesses(&insns, &mut InstructionInfoFactory::new(), line, true);
            let seen: Vec<_> = found.iter().filter(|access| access.is_probed).map(|it| touched[it.insn]).collect();
            (all, probed) = (all + found.len(), probed + seen.len());
            assert_eq!(BTreeSet::from_iter(seen), BTreeSet::from_iter(touched));
        }
        assert!(probed < all * 8 / 10, "{probed} probes for {all} accesses");
    }
}
