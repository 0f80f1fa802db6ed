//! Counts an edge in the slot for what the modelled predictor said, and trains that predictor.
//!
//! A counter says whether a branch will go the way that it went the first time. Most branches always do, so they need
//! no training and do not disturb those that they share counters with.

use iced_x86::Code::*;
use iced_x86::Register;
use whyslow_machine::{Direction, Machine};

use super::context::{Context, HISTORY, SCRATCH, SPARE, field, slot};
use super::dispatch::hash;
use super::emitter::Emitter;
use crate::x64::{indexed, resized};
use crate::x86::block::{Route, Way};
use crate::x86::decode::Ending;

/// The first state that expects a branch to disagree. It and state 0, which all start in, are the weak ones.
const DISAGREES: u8 = 2;

pub fn prepare(context: &mut Context, machine: &Machine) {
    let is_two_bit = matches!(machine.predictor.direction, Direction::Counters { counter_bits: 2, .. });
    let next = if is_two_bit { [[2, 0, 3, 3], [1, 1, 0, 2]] } else { [[DISAGREES; 4], [0; 4]] };
    context.next_state = [false, true].map(|agrees| {
        [0, 1, 2, 3]
            .map(|state| [next[usize::from(agrees)][usize::from(state)], u8::from((state < DISAGREES) != agrees)])
    });
}

impl Emitter<'_> {
    pub fn count(&mut self, route: &Route) {
        self.op1(Inc_rm64, slot(route.runs));
        match self.block.ending {
            Ending::Branch => self.predict_direction(route),
            ending if ending.is_indirect() && self.block.has_choice() => self.predict_target(route),
            _ => {}
        }
        if self.block.ending.is_call() {
            self.op2(Cmp_rm32_imm32, field!(return_depth), i32::from(self.blocks.machine.predictor.return_stack));
            self.op2(Adc_rm32_imm8, field!(return_depth), 0);
        }
    }

    pub fn charge_penalty(&mut self) {
        if self.jit.live_cycles {
            self.op2(Add_rm64_imm32, field!(cycles), self.block.penalty(&self.blocks.machine) as i32);
        }
    }

    /// Counts the misprediction that [`SPARE`] says there was. The address does not depend on it, since a host that does
    /// not guess past stores would hold every later load back.
    fn count_mistake(&mut self, route: &Route) {
        self.op2(Add_rm64_r64, slot(route.mispredicted()), SPARE);
        if self.jit.live_cycles {
            let (spare, penalty) = (resized(SPARE, 4), self.block.penalty(&self.blocks.machine) as i32);
            self.jit.asm.op3(Imul_r32_rm32_imm32, spare, spare, penalty);
            self.op2(Add_rm64_r64, field!(cycles), SPARE);
        }
    }

    fn predict_direction(&mut self, route: &Route) {
        let (taken, pc) = (route.way == Way::Taken, self.block.last_pc());
        let (entries, history_bits) = match self.blocks.machine.predictor.direction {
            Direction::Counters { .. } if !self.block.has_choice() => return,
            Direction::Counters { entries, history_bits, .. } => (entries, history_bits),
            fixed => {
                let is_backward = self.block.direct_target() <= pc;
                if taken == (fixed == Direction::BackwardTaken && is_backward) {
                    return;
                }
                self.op1(Inc_rm64, slot(route.mispredicted()));
                return self.charge_penalty();
            }
        };
        let [history, spare] = [HISTORY, SPARE].map(|register| resized(register, 4));
        let first = (hash(pc, 32) >> 8) % (entries - (1 << history_bits) + 1);
        let counter = field!(counters, HISTORY, 1, first as usize);
        self.op2(Movzx_r32_rm8, spare, counter);
        self.op2(Movzx_r32_rm16, spare, field!(next_state, SPARE, 2, 8 * usize::from(route.agrees)));
        self.op2(Mov_rm8_r8, counter, resized(SPARE, 1));
        self.op2(Shr_rm32_imm8, spare, 8);
        self.count_mistake(route);
        self.op2(Lea_r32_m, history, indexed(HISTORY, HISTORY, 1, taken.into()));
        self.op2(And_rm32_imm32, history, (1 << history_bits) - 1);
    }

    fn predict_target(&mut self, route: &Route) {
        let [scratch, spare] = [SCRATCH, SPARE].map(|register| resized(register, 4));
        let (target, entry) = (route.target.pc as i32, field!(targets, SCRATCH, 4, 0));
        self.op2(Mov_r32_rm32, scratch, field!(path));
        self.op2(Lea_r32_m, spare, indexed(Register::None, SCRATCH, 8, hash(route.target.pc, 8) as i32));
        self.op2(Mov_rm32_r32, field!(path), spare);
        self.op2(Xor_rm32_imm32, scratch, hash(self.block.last_pc(), 16) as i32);
        self.op2(And_rm32_imm32, scratch, self.blocks.machine.predictor.indirect_entries.max(1) as i32 - 1);
        self.op2(Xor_r32_rm32, spare, spare);
        self.op2(Cmp_rm32_imm32, entry, target);
        self.op1(Setne_rm8, resized(SPARE, 1));
        self.op2(Mov_rm32_imm32, entry, target);
        self.count_mistake(route);
    }
}
