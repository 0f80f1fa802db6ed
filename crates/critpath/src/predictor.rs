//! The branch predictor of an out-of-order core: TAGE for directions, tagged histories for targets, and a return stack.

mod directions;
mod history;
mod targets;

use directions::Directions;
use history::History;
use targets::Targets;
use whyslow_isa::Control;
use whyslow_machine::Machine;

/// Guesses where each branch goes, and learns from where it went.
pub struct Predictor {
    directions: Directions,
    targets: Targets,
    history: History,
    /// Circular, so that a deep call overwrites the oldest.
    returns: Box<[u64]>,
    top: usize,
}

impl Predictor {
    /// None for an in-order machine, whose predictor is part of its schedule.
    pub fn new(machine: &Machine) -> Option<Self> {
        let tage = &machine.out_of_order.as_ref()?.tage;
        Some(Self {
            directions: Directions::new(tage),
            targets: Targets::new(machine.predictor.indirect_entries),
            returns: vec![0; machine.predictor.return_stack.into()].into(),
            history: History::default(),
            top: 0,
        })
    }

    /// Whether the instruction at `pc`, which `next` follows in memory, is guessed wrong. `target` is where it went.
    #[inline]
    pub fn mispredicts(&mut self, pc: u64, next: u64, control: Control, taken: bool, target: u64) -> bool {
        let wrong = match control {
            Control::None | Control::Trap => return false,
            Control::Branch => self.directions.guess_and_learn(&self.history, pc, taken) != taken,
            Control::Jump | Control::Call => false,
            Control::IndirectJump | Control::IndirectCall => {
                self.targets.guess_and_learn(&self.history, pc, target) != target
            }
            Control::Return => self.returns.get(self.top) != Some(&target),
        };
        self.follow(pc, next, control, taken, target);
        wrong
    }

    /// Updates the histories and the return stack but no table. This is several times cheaper, and enough to resume
    /// after a gap once the tables are trained.
    #[inline]
    pub fn follow(&mut self, pc: u64, next: u64, control: Control, taken: bool, target: u64) {
        let depth = self.returns.len();
        match control {
            Control::Call | Control::IndirectCall if depth > 0 => {
                self.top = if self.top + 1 == depth { 0 } else { self.top + 1 };
                self.returns[self.top] = next;
            }
            Control::Return if depth > 0 => self.top = self.top.checked_sub(1).unwrap_or(depth - 1),
            Control::None | Control::Trap => return,
            _ => {}
        }
        // As in real cores, a branch that falls through leaves no mark.
        if taken || control != Control::Branch {
            self.history.push(pc, target);
        }
    }
}
