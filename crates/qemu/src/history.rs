//! The predictor of an x86-64 core: what the translated code of `whyslow run --detail fast` does, in Rust.

use whyslow_isa::Control;
use whyslow_machine::runtime::Predictor;
use whyslow_machine::{Direction, Machine};

use crate::blocks::Version;
use crate::code::NONE;

/// A counter says whether a branch will go the way that it went the first time. States from this one on say no.
const DISAGREES: u8 = 2;

pub struct History {
    direction: Direction,
    outcomes: u32,
    counters: Vec<u8>,
    /// By whether the branch agreed, and by state.
    next_state: [[u8; 4]; 2],
    path: u32,
    targets: Vec<u32>,
}

impl History {
    pub fn new(machine: &Machine) -> Self {
        let direction = machine.predictor.direction;
        let (entries, is_two_bit) = match direction {
            Direction::Counters { entries, counter_bits, .. } => (entries, counter_bits == 2),
            Direction::NotTaken | Direction::BackwardTaken => (0, false),
        };
        Self {
            direction,
            outcomes: 0,
            counters: vec![0; entries as usize],
            next_state: if is_two_bit { [[2, 0, 3, 3], [1, 1, 0, 2]] } else { [[DISAGREES; 4], [0; 4]] },
            path: 0,
            targets: vec![0; machine.predictor.indirect_entries.max(1) as usize],
        }
    }

    /// Whether the way out of a block was foreseen. Only the return stack of `returns` is used.
    #[inline(always)]
    pub fn foresee(&mut self, block: &Version, taken: bool, target: u64, returns: &mut Predictor) -> bool {
        let (control, end) = (block.front_end.control, block.front_end.end);
        if control == Control::Branch {
            return self.branch(block, taken);
        }
        if matches!(control, Control::Call | Control::IndirectCall) {
            returns.push_return(end);
        }
        match control {
            Control::IndirectJump | Control::IndirectCall => self.jump(block, target),
            Control::Return => returns.pop_return() == target as u32,
            _ => true,
        }
    }

    #[inline(always)]
    fn branch(&mut self, block: &Version, taken: bool) -> bool {
        let Direction::Counters { entries, history_bits, .. } = self.direction else {
            return taken == (self.direction == Direction::BackwardTaken && block.front_end.is_backward);
        };
        // Until it has gone both ways, real cores do not predict it by history either.
        if block.links[usize::from(!taken)].code == NONE {
            return true;
        }
        let places = u64::from(entries - (1 << history_bits) + 1);
        let first = (u64::from(hash(block.front_end.end, 32)) * places) >> 32;
        let counter = &mut self.counters[first as usize + self.outcomes as usize];
        let (state, agrees) = (*counter, taken == block.bias);
        *counter = self.next_state[usize::from(agrees)][usize::from(state) % 4];
        self.outcomes = (self.outcomes << 1 | u32::from(taken)) & ((1 << history_bits) - 1);
        (state < DISAGREES) == agrees
    }

    #[inline(always)]
    fn jump(&mut self, block: &Version, target: u64) -> bool {
        // `bias` says that it has had a second target.
        if !block.bias {
            return true;
        }
        let entry = (self.path ^ hash(block.front_end.end, 16)) as usize & (self.targets.len() - 1);
        self.path = (self.path << 3).wrapping_add(hash(target, 8));
        std::mem::replace(&mut self.targets[entry], target as u32) == target as u32
    }
}

fn hash(address: u64, bits: u32) -> u32 {
    (address as u32).wrapping_mul(0x9e37_79b9) >> (32 - bits)
}
