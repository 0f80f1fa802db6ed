//! Programs that run each arithmetic instruction, in each rounding mode, over a table of operands.

use std::fmt::Write;

use fastrand::Rng;
use whyslow_isa::riscv::{self, Insn, Kind};

use crate::program::{Program, Target, every_kind, rounding_modes};
use crate::values;

pub fn generate(target: Target, seed: u64, rows: usize) -> Program {
    let mut rng = Rng::with_seed(seed);
    let mut program = Program::new(target, 1);
    for (table, example) in every_kind(target.xlen()).into_iter().enumerate() {
        let row = |rng: &mut Rng| match example.kind {
            Kind::Float(op, precision) => Some(values::float_operands(rng, op, precision)),
            Kind::Reg(_) | Kind::Unary(_) => Some([values::integer(rng), values::integer(rng), 0]),
            _ => None,
        };
        let Some(operands) = (0..rows).map(|_| row(&mut rng)).collect::<Option<Vec<_>>>() else { continue };
        writeln!(program.data, "table{table}:").unwrap();
        for [a, b, c] in operands {
            writeln!(program.data, ".dword {a:#x}, {b:#x}, {c:#x}").unwrap();
        }
        for &rm in rounding_modes(example.kind) {
            let insn = Insn { rd: 13, rs1: 10, rs2: 11, rs3: 12, rm, ..example };
            // A static mode must ignore `frm`, so it runs under the default and under another.
            let modes = if rm == riscv::DYNAMIC_ROUNDING { vec![0, 1, 2, 3, 4] } else { vec![0, rng.u8(1..5)] };
            for frm in modes {
                sweep(&mut program, &insn, frm, table, rows);
            }
        }
    }
    program
}

/// Logs the result and the flags for each row of a table.
fn sweep(program: &mut Program, insn: &Insn, frm: u8, table: usize, rows: usize) {
    let text = riscv::disassemble(insn, 0);
    let log = program.record(16 * rows, format!("`{text}` with frm {frm} over table{table}: result and flags per row"));
    let store_result = if insn.op().dest.is_some_and(|reg| reg.is_float()) { "fsd fa3" } else { "store a3" };
    writeln!(
        program.text,
        "lla s0, table{table}; lla s1, {log}; li s2, {rows}; fsrmi {frm}
1:      load a0, 0(s0); load a1, 8(s0); fld fa0, 0(s0); fld fa1, 8(s0); fld fa2, 16(s0)
        {text}
        {store_result}, 0(s1); fsflags a4, zero; store a4, 8(s1); log_hidden_bits a3, a4, 12(s1)
        addi s0, s0, 24; addi s1, s1, 16; addi s2, s2, -1; bnez s2, 1b"
    )
    .unwrap();
}
