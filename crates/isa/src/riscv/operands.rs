//! From a RISC-V instruction to the ISA-neutral [`Op`].

use super::{FloatOp, Insn, IntOp, Kind, Precision, UnaryOp};
use crate::{Class, Control, MemoryRef, Op, Reg};

impl Insn {
    /// The instruction as a timing model sees it.
    pub fn op(&self) -> Op {
        use IntOp::{Div, Divw, Mul, Mulh, Mulhsu, Mulw, Rem, Remw};
        let (dest, sources) = self.registers();
        Op {
            len: self.len,
            dest,
            sources,
            memory: self.memory(),
            control: self.control(),
            word: match self.kind {
                Kind::Reg(op) | Kind::Imm(op) => op.is_word(),
                Kind::Unary(op) => matches!(op, UnaryOp::Clzw | UnaryOp::Ctzw | UnaryOp::Cpopw),
                _ => false,
            },
            signed: matches!(self.kind, Kind::Reg(Mul | Mulw | Mulh | Mulhsu | Div | Divw | Rem | Remw)),
            ..Op::new(self.class())
        }
    }

    fn registers(&self) -> (Option<Reg>, [Option<Reg>; 3]) {
        // Unused fields are 0, so they drop out like the zero register.
        let integer = |number: u8| (number != 0).then_some(Reg(number));
        let float = |number: u8| Some(Reg(32 + number));
        match self.kind {
            Kind::FloatLoad(_) => (float(self.rd), [integer(self.rs1), None, None]),
            Kind::FloatStore(_) => (None, [integer(self.rs1), float(self.rs2), None]),
            Kind::Float(op, _) => (
                if op.writes_integer() { integer(self.rd) } else { float(self.rd) },
                [
                    if op.reads_integer() { integer(self.rs1) } else { float(self.rs1) },
                    float(self.rs2).filter(|_| op.arity() >= 2),
                    float(self.rs3).filter(|_| op.arity() >= 3),
                ],
            ),
            Kind::Csr { immediate: true, .. } => (integer(self.rd), [None; 3]),
            _ => (integer(self.rd), [integer(self.rs1), integer(self.rs2), None]),
        }
    }

    fn class(&self) -> Class {
        match self.kind {
            Kind::Lui | Kind::Auipc | Kind::Unary(_) => Class::Alu,
            Kind::Jal => Class::Jump,
            Kind::Jalr => Class::IndirectJump,
            Kind::Branch(_) => Class::Branch,
            Kind::Load { bytes: 1 | 2, .. } => Class::LoadNarrow,
            Kind::Load { .. } => Class::Load,
            Kind::Store { .. } => Class::Store,
            Kind::Reg(op) | Kind::Imm(op) => integer_class(op),
            Kind::LoadReserved { .. } | Kind::StoreConditional { .. } | Kind::Amo { .. } => Class::Atomic,
            Kind::FloatLoad(_) => Class::FloatLoad,
            Kind::FloatStore(_) => Class::FloatStore,
            Kind::Float(op, precision) => float_class(op, precision),
            Kind::Csr { .. } => Class::Csr,
            Kind::Fence | Kind::FenceI => Class::Fence,
            Kind::Ecall | Kind::Ebreak | Kind::Mret | Kind::Wfi => Class::System,
        }
    }

    fn memory(&self) -> Option<MemoryRef> {
        let (bytes, reads, writes) = match self.kind {
            Kind::Load { bytes, .. } | Kind::LoadReserved { bytes } => (bytes, true, false),
            Kind::Store { bytes } | Kind::StoreConditional { bytes } => (bytes, false, true),
            Kind::Amo { bytes, .. } => (bytes, true, true),
            Kind::FloatLoad(precision) => (precision.bytes(), true, false),
            Kind::FloatStore(precision) => (precision.bytes(), false, true),
            _ => return None,
        };
        Some(MemoryRef { bytes, reads, writes, offset: self.imm })
    }

    /// Follows the specification's return-address hints. A coroutine switch, which pops and pushes, counts as a call.
    fn control(&self) -> Control {
        let is_link = |number: u8| number == 1 || number == 5;
        match self.kind {
            Kind::Branch(_) => Control::Branch,
            Kind::Jal if is_link(self.rd) => Control::Call,
            Kind::Jal => Control::Jump,
            Kind::Jalr if is_link(self.rd) => Control::IndirectCall,
            Kind::Jalr if is_link(self.rs1) => Control::Return,
            Kind::Jalr => Control::IndirectJump,
            Kind::Ecall | Kind::Ebreak | Kind::Mret => Control::Trap,
            _ => Control::None,
        }
    }
}

fn integer_class(op: IntOp) -> Class {
    use IntOp::*;
    match op {
        Sll | Srl | Sra | Sllw | Srlw | Sraw | SllUw | Rol | Ror | Rolw | Rorw => Class::Shift,
        Mul | Mulw => Class::Mul,
        Mulh | Mulhsu | Mulhu => Class::MulHigh,
        Div | Divu | Rem | Remu | Divw | Divuw | Remw | Remuw => Class::Div,
        _ => Class::Alu,
    }
}

fn float_class(op: FloatOp, precision: Precision) -> Class {
    let (single, double) = match op {
        FloatOp::Add | FloatOp::Sub => (Class::FloatAdd32, Class::FloatAdd64),
        FloatOp::Mul => (Class::FloatMul32, Class::FloatMul64),
        FloatOp::Madd | FloatOp::Msub | FloatOp::Nmsub | FloatOp::Nmadd => (Class::FloatFma32, Class::FloatFma64),
        FloatOp::Div => (Class::FloatDiv32, Class::FloatDiv64),
        FloatOp::Sqrt => (Class::FloatSqrt32, Class::FloatSqrt64),
        _ if op.writes_integer() => return Class::FloatToInt,
        _ if op.reads_integer() => return Class::IntToFloat,
        _ => return Class::FloatMove,
    };
    match precision {
        Precision::Single => single,
        Precision::Double => double,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Xlen;

    fn op(bits: u32, text: &str) -> Op {
        let insn = crate::riscv::decode(bits, Xlen::Rv64).unwrap();
        assert_eq!(crate::riscv::disassemble(&insn, 0), text);
        insn.op()
    }

    #[test]
    fn records_stay_small() {
        assert_eq!((size_of::<Insn>(), size_of::<Op>()), (20, 32));
    }

    #[test]
    fn registers_come_from_the_right_file() {
        let registers = |op: Op| (op.dest.map(|reg| reg.0), op.sources.map(|source| source.map(|reg| reg.0)));
        assert_eq!(registers(op(0x0005_3027, "fsd ft0, 0(a0)")), (None, [Some(10), Some(32), None]));
        assert_eq!(registers(op(0x0200_7043, "fmadd.d ft0, ft0, ft0, ft0")), (Some(32), [Some(32); 3]));
        assert_eq!(registers(op(0xc220_7553, "fcvt.l.d a0, ft0")), (Some(10), [Some(32), None, None]));
        assert_eq!(registers(op(0xf200_0053, "fmv.d.x ft0, zero")), (Some(32), [None; 3]));
        assert_eq!(registers(op(0x0022_5073, "csrrwi zero, frm, 4")), (None, [None; 3]));
    }

    #[test]
    fn link_registers_tell_calls_from_jumps() {
        for (bits, text, control) in [
            (0x0000_00ef, "jal 0x0", Control::Call),
            (0x0000_02ef, "jal t0, 0x0", Control::Call),
            (0x0000_056f, "jal a0, 0x0", Control::Jump),
            (0x8082, "ret", Control::Return),
            (0x8282, "jr t0", Control::Return),
            (0x8302, "jr t1", Control::IndirectJump),
            (0x9082, "jalr ra", Control::IndirectCall),
        ] {
            assert_eq!(op(bits, text).control, control, "{text}");
        }
    }
}
