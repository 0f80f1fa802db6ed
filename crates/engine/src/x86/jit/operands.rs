//! Copies a guest's instruction, rewriting the operands that the host cannot take as they are: stolen registers,
//! addresses relative to `rip`, and the thread segments.

use iced_x86::Code::*;
use iced_x86::{Instruction, MemoryOperand, Mnemonic, OpAccess, OpKind, Register};

use super::context::{SCRATCH, SPARE, field, home, is_stolen};
use super::emitter::Emitter;
use crate::x64::{at, indexed, resized};
use crate::x86::probes::{self, Address};

/// An address, and an operand that names it until [`SCRATCH`] changes.
pub type Resolved = (Address, MemoryOperand);

fn has_memory(insn: &Instruction) -> bool {
    insn.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn is_awkward(insn: &Instruction) -> bool {
    let Address { segment, base, index, .. } = Address::of(insn);
    has_memory(insn)
        && (insn.is_ip_rel_memory_operand() || segment != Register::None || is_stolen(base) || is_stolen(index))
}

fn registers(insn: &Instruction) -> impl Iterator<Item = (u32, Register)> {
    (0..insn.op_count()).filter(|&op| insn.op_kind(op) == OpKind::Register).map(|op| (op, insn.op_register(op)))
}

/// Whether it names extended state by a mask in `eax`.
fn moves_state(insn: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(insn.mnemonic(), Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 | Xrstor | Xrstor64)
}

fn set_memory(insn: &mut Instruction, operand: MemoryOperand) {
    insn.set_segment_prefix(Register::None);
    insn.set_memory_base(operand.base);
    insn.set_memory_index(operand.index);
    insn.set_memory_index_scale(operand.scale);
    insn.set_memory_displacement64(operand.displacement as u64);
    insn.set_memory_displ_size(operand.displ_size);
    insn.set_code(match insn.code() {
        Mov_AL_moffs8 => Mov_r8_rm8,
        Mov_AX_moffs16 => Mov_r16_rm16,
        Mov_EAX_moffs32 => Mov_r32_rm32,
        Mov_RAX_moffs64 => Mov_r64_rm64,
        Mov_moffs8_AL => Mov_rm8_r8,
        Mov_moffs16_AX => Mov_rm16_r16,
        Mov_moffs32_EAX => Mov_rm32_r32,
        Mov_moffs64_RAX => Mov_rm64_r64,
        code => code,
    });
}

/// `insn` with its one stolen register replaced by that register's home, if it has a form that does the same there.
fn with_home(insn: &Instruction) -> Option<Instruction> {
    let mut stolen = registers(insn).filter(|&(_, register)| is_stolen(register));
    let (op, register) = stolen.next().filter(|_| stolen.next().is_none() && !has_memory(insn))?;
    // A write of 32 bits would not clear the upper half in memory.
    let code = match (op, insn.code()) {
        (0, code @ (Add_rm64_imm8 | Add_rm64_imm32 | Add_rm64_r64 | Sub_rm64_imm8 | Sub_rm64_imm32 | Sub_rm64_r64)) => {
            code
        }
        (0, code @ (Cmp_rm64_imm8 | Cmp_rm64_imm32 | Cmp_rm64_r64 | Cmp_rm32_imm8 | Cmp_rm32_imm32 | Cmp_rm32_r32)) => {
            code
        }
        (0, code @ (Cmp_rm8_imm8 | Test_rm8_imm8 | Test_rm32_imm32)) => code,
        (1, code @ (Movsxd_r64_rm32 | Movzx_r32_rm8 | Movzx_r32_rm16)) => code,
        (1, Add_rm64_r64) => Add_r64_rm64,
        (1, Add_rm32_r32) => Add_r32_rm32,
        (1, Sub_rm64_r64) => Sub_r64_rm64,
        (1, Sub_rm32_r32) => Sub_r32_rm32,
        (1, Cmp_rm64_r64) => Cmp_r64_rm64,
        (1, Cmp_rm32_r32) => Cmp_r32_rm32,
        _ => return None,
    };
    let mut copy = *insn;
    copy.set_code(code);
    copy.set_op_kind(op, OpKind::Memory);
    set_memory(&mut copy, home(register));
    Some(copy)
}

impl Emitter<'_> {
    /// A host register with the guest's value of `register`, which is `spare` if that was stolen.
    pub fn value_of(&mut self, register: Register, spare: Register) -> Register {
        if !is_stolen(register) {
            return register;
        }
        self.op2(Mov_r64_rm64, spare, home(register));
        resized(spare, register.size())
    }

    /// An operand for `address`. It may rely on [`SCRATCH`], and clobber [`SPARE`]. The flags stay.
    pub fn resolve(&mut self, address: Address) -> MemoryOperand {
        let Address { segment, base, index, scale, displacement } = address;
        let segment_base = if segment == Register::FS { field!(fs_base) } else { field!(gs_base) };
        let operand = match i32::try_from(displacement as i64) {
            Ok(offset) if address.is_absolute() && segment != Register::None => {
                self.op2(Mov_r64_rm64, SCRATCH, segment_base);
                return at(SCRATCH, offset);
            }
            Err(_) if address.is_absolute() => {
                self.jit.asm.constant(SCRATCH, displacement);
                at(SCRATCH, 0)
            }
            _ => {
                let spare = if is_stolen(base) { SPARE } else { SCRATCH };
                let operand =
                    indexed(self.value_of(base, SCRATCH), self.value_of(index, spare), scale, displacement as i32);
                if !(is_stolen(base) && is_stolen(index)) { operand } else { self.in_scratch(operand) }
            }
        };
        if segment == Register::None {
            return operand;
        }
        // A gather keeps its vector of indices.
        let lanes = if index.is_vector_register() { (index, scale) } else { (Register::None, 1) };
        self.in_scratch(if index.is_vector_register() {
            MemoryOperand { index: Register::None, scale: 1, ..operand }
        } else {
            operand
        });
        self.op2(Mov_r64_rm64, SPARE, segment_base);
        self.in_scratch(indexed(SCRATCH, SPARE, 1, 0));
        indexed(SCRATCH, lanes.0, lanes.1, 0)
    }

    fn in_scratch(&mut self, operand: MemoryOperand) -> MemoryOperand {
        if operand != at(SCRATCH, 0) {
            self.op2(Lea_r64_m, SCRATCH, operand);
        }
        at(SCRATCH, 0)
    }

    /// The memory operand of `insn`, reusing the `latest` address that was resolved if it is the same.
    pub fn operand_of(&mut self, insn: &Instruction, latest: Option<Resolved>) -> MemoryOperand {
        let address = Address::of(insn);
        match latest {
            Some((resolved, operand)) if resolved == address => operand,
            _ => self.resolve(address),
        }
    }

    /// Emits instruction `index` of the block, whose original is `bytes`.
    pub fn copy(&mut self, index: usize, original: &Instruction, bytes: &[u8], latest: Option<Resolved>) {
        if matches!(original.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) || self.copy_move(index, original) {
            return;
        }
        if moves_state(original) {
            return self.move_state(index, *original);
        }
        let is_awkward = is_awkward(original);
        if !is_awkward && !registers(original).any(|(_, register)| is_stolen(register)) {
            self.may_fault(index, Register::None);
            return self.jit.asm.bytes(bytes);
        }

        let mut insn = *original;
        let mut free = vec![SCRATCH, SPARE];
        let mut borrowed = Register::None;
        if is_awkward {
            let mut operand = self.operand_of(original, latest);
            let is_high_byte = |(_, register): (u32, Register)| (Register::AH..=Register::BH).contains(&register);
            if registers(original).any(is_high_byte) {
                // No instruction can name both a high byte and one of our registers.
                borrowed = self.borrow(original);
                self.op2(Lea_r64_m, borrowed, operand);
                operand = at(borrowed, 0);
            } else if original.stack_pointer_increment() > 0 {
                operand = self.in_scratch(operand);
            }
            free.retain(|&register| [operand.base, operand.index].iter().all(|used| used.full_register() != register));
            set_memory(&mut insn, operand);
        }

        // Each stolen register, the one that stands in for it, and whether it is read and written.
        let mut stand_ins: Vec<(Register, Register, bool, bool)> = Vec::new();
        let info = self.jit.factory.info(original);
        let accesses: [OpAccess; 5] = std::array::from_fn(|op| info.op_access(op as u32));
        for (op, register) in registers(original).filter(|&(_, register)| is_stolen(register)) {
            let (guest, access) = (register.full_register(), accesses[op as usize]);
            let at = stand_ins.iter().position(|entry| entry.0 == guest).unwrap_or_else(|| {
                let host = free.pop().unwrap_or_else(|| {
                    borrowed = self.borrow(original);
                    borrowed
                });
                stand_ins.push((guest, host, false, false));
                stand_ins.len() - 1
            });
            let (_, host, reads, writes) = &mut stand_ins[at];
            let is_overwritten = matches!(access, OpAccess::Write | OpAccess::None) && register.size() >= 4;
            *reads |= !is_overwritten;
            *writes |= probes::writes(access);
            insn.set_op_register(op, resized(*host, register.size()));
        }
        for &(guest, host, ..) in stand_ins.iter().filter(|entry| entry.2) {
            self.op2(Mov_r64_rm64, host, home(guest));
        }
        self.rewritten(index, &insn, borrowed);
        for &(guest, host, ..) in stand_ins.iter().filter(|entry| entry.3) {
            self.op2(Mov_rm64_r64, home(guest), host);
        }
        if borrowed != Register::None {
            self.op2(Mov_r64_rm64, borrowed, field!(spill));
        }
    }

    fn rewritten(&mut self, index: usize, insn: &Instruction, borrowed: Register) {
        self.may_fault(index, borrowed);
        self.jit.asm.instruction(insn).expect("an instruction that decodes can be encoded with other registers");
    }

    /// Frees a register that `insn` does not name. Those that it may use implicitly are not candidates.
    fn borrow(&mut self, insn: &Instruction) -> Register {
        let is_named = |candidate| {
            let mut named =
                registers(insn).map(|(_, register)| register).chain([insn.memory_base(), insn.memory_index()]);
            named.any(|register| register.full_register() == candidate)
        };
        let candidates = [Register::RSI, Register::RDI, Register::RBP];
        let register = candidates.into_iter().find(|&candidate| !is_named(candidate)).unwrap_or(Register::RSI);
        self.op2(Mov_rm64_r64, field!(spill), register);
        register
    }

    /// The commonest uses of stolen registers and of `rip` need no stand-in. False if `insn` is none of them.
    fn copy_move(&mut self, index: usize, insn: &Instruction) -> bool {
        let (to, from) = (insn.op0_register(), insn.op1_register());
        let between_registers = insn.op0_kind() == OpKind::Register && insn.op1_kind() == OpKind::Register;
        match insn.code() {
            Mov_r64_rm64 | Mov_rm64_r64 if between_registers && is_stolen(to) => {
                let from = self.value_of(from, SPARE);
                self.op2(Mov_rm64_r64, home(to), from);
            }
            Mov_r64_rm64 | Mov_rm64_r64 if between_registers && is_stolen(from) => {
                self.op2(Mov_r64_rm64, to, home(from))
            }
            Mov_r32_rm32 | Mov_rm32_r32 if between_registers && is_stolen(from) && !is_stolen(to) => {
                self.op2(Mov_r32_rm32, to, home(from));
            }
            Lea_r64_m if insn.is_ip_rel_memory_operand() && !is_stolen(to) => {
                self.jit.asm.constant(to, insn.ip_rel_memory_address());
            }
            Push_r64 if is_stolen(to) => {
                self.may_fault(index, Register::None);
                self.op1(Push_rm64, home(to));
            }
            Pop_r64 if is_stolen(to) => {
                self.may_fault(index, Register::None);
                self.op1(Pop_rm64, home(to));
            }
            _ => {
                let Some(in_memory) = with_home(insn) else { return false };
                self.rewritten(index, &in_memory, Register::None);
            }
        }
        true
    }

    /// The guest has made room only for the state that it was told of.
    fn move_state(&mut self, index: usize, mut insn: Instruction) {
        self.save_flags();
        let operand = self.operand_of(&insn, None);
        set_memory(&mut insn, self.in_scratch(operand));
        self.op2(Mov_rm64_r64, field!(spill), Register::RAX);
        self.op2(And_EAX_imm32, Register::EAX, self.jit.xcr0 as i32);
        self.rewritten(index, &insn, Register::RAX);
        self.op2(Mov_r64_rm64, Register::RAX, field!(spill));
    }
}
