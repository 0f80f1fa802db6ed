//! Whether the code after a block reads a register before it writes it.
//!
//! Only a use that can be seen nearby counts. A distant one is off the hot path, where a compiler could compute the
//! value again.

use whyslow_isa::riscv::Insn;
use whyslow_isa::{Control, Reg};

/// How many instructions are looked at, over all paths.
const SIGHT: usize = 256;
/// a0 and fa0.
const RESULTS: [Reg; 2] = [Reg(10), Reg(32 + 10)];

/// a0 to a7, and fa0 to fa7.
fn is_argument(register: Reg) -> bool {
    (10..18).contains(&(register.0 % 32))
}

/// `last`, at `address`, ends the block.
pub fn is_read_after(register: Reg, address: u64, last: &Insn, insn_at: &dyn Fn(u64) -> Option<Insn>) -> bool {
    let mut paths = match last.op().control {
        Control::Return => return RESULTS.contains(&register),
        Control::IndirectJump => return true,
        Control::IndirectCall | Control::Trap if is_argument(register) => return true,
        Control::Call if is_argument(register) => vec![address.wrapping_add_signed(last.imm.into())],
        _ => successors(register, address, last).collect(),
    };
    // Breadth first, so that one long path does not hide the others.
    for next in 0..SIGHT {
        let Some(&address) = paths.get(next) else { break };
        let Some(insn) = insn_at(address) else { continue };
        let op = insn.op();
        if op.inputs().any(|input| input == register) {
            return true;
        }
        for successor in successors(register, address, &insn).filter(|_| op.dest != Some(register)) {
            if !paths.contains(&successor) {
                paths.push(successor);
            }
        }
    }
    false
}

/// Where the value in `register` can go from `insn`, within its function.
fn successors(register: Reg, address: u64, insn: &Insn) -> impl Iterator<Item = u64> + use<> {
    let (falls, jumps) = match insn.op().control {
        Control::None => (true, false),
        Control::Branch => (true, true),
        Control::Jump => (false, true),
        Control::Call | Control::IndirectCall | Control::Trap => (!is_argument(register), false),
        Control::IndirectJump | Control::Return => (false, false),
    };
    let (next, target) = (address.wrapping_add(insn.len.into()), address.wrapping_add_signed(insn.imm.into()));
    falls.then_some(next).into_iter().chain(jumps.then_some(target))
}
