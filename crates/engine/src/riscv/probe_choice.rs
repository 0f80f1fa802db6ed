//! Chooses which of a block's accesses the memory model sees.

use whyslow_isa::Op;
use whyslow_isa::riscv::Insn;

use crate::processor::MAX_PROBE_SPAN;

/// The accesses worth probing, and whether each writes: of loads (or stores) that lie close together and go through
/// one unchanged base register, the lowest and the highest.
pub fn probed_ops(insns: &[Insn], ops: &[Op], line: i32) -> Vec<(usize, bool)> {
    struct Run {
        base: Option<u8>,
        write: bool,
        lowest: usize,
        highest: usize,
    }
    let mut runs: Vec<Run> = Vec::new();
    for (index, (insn, op)) in insns.iter().zip(ops).enumerate() {
        if let Some(access) = op.memory {
            let fits = |run: &&mut Run| {
                let span = insns[run.highest].imm.max(insn.imm) - insns[run.lowest].imm.min(insn.imm);
                run.base == Some(insn.rs1) && run.write == access.writes && span <= line.min(MAX_PROBE_SPAN.into())
            };
            match runs.iter_mut().find(fits) {
                Some(run) if insn.imm < insns[run.lowest].imm => run.lowest = index,
                Some(run) if insn.imm > insns[run.highest].imm => run.highest = index,
                Some(_) => {}
                None => runs.push(Run { base: Some(insn.rs1), write: access.writes, lowest: index, highest: index }),
            }
        }
        if let Some(dest) = op.dest {
            runs.iter_mut().filter(|run| run.base == Some(dest.0)).for_each(|run| run.base = None);
        }
    }
    let mut probed: Vec<_> = runs.iter().flat_map(|run| [(run.lowest, run.write), (run.highest, run.write)]).collect();
    probed.sort_unstable();
    probed.dedup();
    probed
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use whyslow_isa::{Xlen, riscv};

    use super::*;

    #[test]
    fn probed_accesses_touch_every_line_that_the_block_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut accesses, mut probes) = (0, 0);
        for _ in 0..2000 {
            let line = 16 << rng.u32(..5);
            let random_insn = |_| {
                let (base, other, offset) = (rng.u32(1..3), rng.u32(1..12), rng.i32(-80..80) as u32);
                let load = offset << 20 | base << 15 | other << 7 | 0x03;
                let store = offset >> 5 << 25 | other << 20 | base << 15 | (offset & 31) << 7 | 0x23;
                riscv::decode(if rng.bool() { load } else { store }, Xlen::Rv64).unwrap()
            };
            let insns: Vec<_> = (0..20).map(random_insn).collect();
            let ops: Vec<_> = insns.iter().map(Insn::op).collect();
            let mut registers = [(); 32].map(|()| rng.i32(0..1 << 20));
            let mut touched = Vec::new();
            for insn in &insns {
                touched.push(((registers[usize::from(insn.rs1)] + insn.imm) / line, insn.rd == 0));
                registers[usize::from(insn.rd)] = rng.i32(0..1 << 20);
            }
            let probed = probed_ops(&insns, &ops, line);
            let seen: BTreeSet<_> = probed.iter().map(|&(op, write)| (touched[op].0, write)).collect();
            assert_eq!(seen, touched.into_iter().collect());
            accesses += insns.len();
            probes += probed.len();
        }
        assert!(probes < accesses * 9 / 10, "{probes} probes for {accesses} accesses");
    }
}
