//! Schedules generated code, and checks the result by rules that share nothing with the scheduler.

use std::collections::HashMap;

use fastrand::Rng;
use whyslow_isa::riscv::{Cond, Insn, IntOp, Kind};
use whyslow_isa::{Class, Op};
use whyslow_machine::{Machine, Schedule};

use crate::PAPER;

fn insn(kind: Kind, [rd, rs1, rs2]: [u8; 3], imm: i32) -> Insn {
    Insn { kind, rd, rs1, rs2, rs3: 0, rm: 0, len: 4, imm, bits: 0 }
}

/// Computes in x5 to x12, and accesses four words at x20.
fn operation(random: &mut Rng) -> Insn {
    let [a, b, c] = [(); 3].map(|()| random.u8(5..=12));
    match random.u8(..6) {
        0 | 1 => insn(Kind::Load { bytes: 4, signed: true }, [a, 20, 0], 4 * random.i32(0..4)),
        2 => insn(Kind::Store { bytes: 4 }, [0, 20, a], 4 * random.i32(0..4)),
        3 => insn(Kind::Reg(IntOp::Mul), [a, b, c], 0),
        _ => insn(Kind::Reg(IntOp::Xor), [a, b, c], 0),
    }
}

fn schedule(machine: &Machine, code: &[Insn]) -> Schedule {
    machine.schedule((0..).step_by(4).zip(code.iter().copied())).unwrap()
}

/// Whether each operation can have a slot of its own, by trying every way.
fn can_seat(ops: &[Op], free: u8) -> bool {
    let Some((op, rest)) = ops.split_first() else { return true };
    let slots: &[u8] = match op.class {
        Class::Load | Class::Store => &[0, 1],
        Class::Mul => &[0, 2],
        _ => &[0, 1, 2, 3],
    };
    slots.iter().any(|slot| free >> slot & 1 != 0 && can_seat(rest, free & !(1 << slot)))
}

#[test]
fn laps_never_read_a_value_early_nor_overfill_a_packet() {
    let (mut random, mut pipelined) = (Rng::with_seed(1), 0);
    for _ in 0..1500 {
        let (load, mul, renames) = (random.u32(1..5), random.u32(1..5), random.u8(..4) > 0);
        let settings = format!(
            "vliw.software_pipelining=true vliw.hardware_loops=1 ops.load.latency={load} ops.mul.latency={mul} \
             vliw.renaming={renames} vliw.registers={}",
            random.u32(6..24)
        );
        let machine =
            Machine::parse("paper", PAPER, &settings.split(' ').map(String::from).collect::<Vec<_>>()).unwrap();
        let body: Vec<Insn> = (0..random.usize(1..24)).map(|_| operation(&mut random)).collect();
        let count = insn(Kind::Imm(IntOp::Add), [21, 21, 0], -1);
        let branch = insn(Kind::Branch(Cond::Ne), [0, 21, 0], -4 * (body.len() as i32 + 1));
        let code = [&body[..], &[count, branch, insn(Kind::Jalr, [0, 1, 0], 0)]].concat();
        let schedule = schedule(&machine, &code);
        let (found, context) = (&schedule.loops[0], format!("{settings}: {body:#?}"));
        let period = found.lap.unwrap().1;
        assert_eq!(
            schedule.plan(0, &code[..body.len() + 2]).unwrap().0.cycles.iter().sum::<u32>(),
            period,
            "{context}"
        );
        pipelined += u32::from(found.obstacle.is_none());

        // Spills lengthen a lap without moving its operations, so only a lap without them is known packet by packet.
        let is_exact = found.obstacle.is_some() || found.bound != Some(whyslow_machine::Bound::Registers);
        let (mut ready, mut written, mut read) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut packets = HashMap::<u32, Vec<Op>>::new();
        for (lap, (at, insn)) in (0..12).flat_map(|lap| body.iter().enumerate().map(move |it| (lap, it))) {
            let (op, cycle) = (insn.op(), lap * period + schedule.role(4 * at as u64).unwrap().1.unwrap().cycle);
            assert!(op.inputs().all(|register| cycle >= *ready.get(&register).unwrap_or(&0)), "{context}");
            let latency = [(Class::Load, load), (Class::Mul, mul)].into_iter().find(|it| it.0 == op.class);
            ready.extend(op.dest.map(|dest| (dest, cycle + latency.map_or(1, |it| it.1))));
            if let Some(memory) = op.memory {
                let (stored, loaded) =
                    (written.entry(memory.offset).or_insert(-1), read.entry(memory.offset).or_insert(-1));
                let cycle = i64::from(cycle);
                assert!(if memory.reads { cycle > *stored } else { cycle >= *stored.max(loaded) }, "{context}");
                let latest = if memory.reads { loaded } else { stored };
                *latest = cycle.max(*latest);
            }
            packets.entry(cycle).or_default().push(op);
        }
        assert!(!is_exact || packets.values().all(|packet| can_seat(packet, 0b1111)), "{context}");
    }
    assert!(pipelined > 300, "{pipelined}");
}

#[test]
fn any_flow_of_control_gets_a_schedule_in_which_no_loop_is_free() {
    let mut random = Rng::with_seed(2);
    let machines = ["vliw4", "dsp"].map(|name| Machine::load(name, &[]).unwrap());
    for _ in 0..4000 {
        let length = random.i32(1..30);
        let mut any = |at: i32| {
            let (distance, [a, b]) = (4 * (random.i32(-1..=length) - at), [(); 2].map(|()| random.u8(..9)));
            match random.u8(..24) {
                0..4 => insn(Kind::Branch(Cond::Ne), [0, a, b], distance),
                4 | 5 => insn(Kind::Jal, [random.u8(..5) / 4, 0, 0], distance),
                6 => insn(Kind::Jalr, [0, a, 0], 0),
                7 => insn(Kind::Reg(IntOp::Div), [a, a, b], 0),
                8..13 => insn(Kind::Imm(IntOp::Add), [a, if random.bool() { a } else { b }, 0], random.i32(-1..2)),
                13 | 14 => insn(Kind::Reg(IntOp::Add), [a, b, random.u8(..9)], 0),
                15 | 16 => insn(Kind::Load { bytes: 4, signed: true }, [a, b, 0], 0),
                _ => operation(&mut random),
            }
        };
        let code: Vec<Insn> = (0..length).map(&mut any).collect();
        for machine in &machines {
            let schedule = schedule(machine, &code);
            let cycles =
                |&address: &u64| schedule.plan(address, &code[address as usize / 4..][..1]).unwrap().0.cycles[0];
            assert!((0..length as u64).map(|at| cycles(&(4 * at))).sum::<u32>() > 0, "{code:#?}");
            for found in &schedule.loops {
                let sum: u32 = found.addresses.iter().map(cycles).sum();
                assert!(sum > 0 && found.lap.is_none_or(|lap| lap.1 == sum), "{code:#?}");
            }
        }
    }
}
