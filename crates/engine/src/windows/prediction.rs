//! Predicts an out-of-order core's branches, and measures what its short training costs.
//!
//! A predictor that sees only a part of the run must still learn each pattern once, and those mistakes are then scaled
//! up with the rest. They are in inverse proportion to what it sees. So a second predictor, the *novice*, sees less,
//! and the difference between the two is extrapolated to a predictor that sees everything.

use whyslow_critpath::Predictor;
use whyslow_isa::Control;
use whyslow_machine::Machine;

/// How a block was left.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// Of its last instruction.
    pub pc: u64,
    pub end: u64,
    pub control: Control,
    pub target: u64,
}

impl Transfer {
    pub fn is_taken(&self) -> bool {
        match self.control {
            Control::None | Control::Trap => false,
            Control::Branch => self.target != self.end,
            _ => true,
        }
    }
}

pub struct Prediction {
    trained: Predictor,
    /// Absent if nothing is left out of the run.
    novice: Option<Predictor>,
    /// Calls that have been seen and have not returned.
    depth: u64,
    /// For the latest transfer: 1 if only the novice was wrong, and -1 if only it was right.
    pub novice_excess: i64,
}

impl Prediction {
    /// `None` on an in-order core, whose front end says what was mispredicted.
    pub fn new(machine: &Machine, is_sampled: bool) -> Option<Self> {
        let novice = is_sampled.then(|| Predictor::new(machine)).flatten();
        Some(Self { trained: Predictor::new(machine)?, novice, depth: 0, novice_excess: 0 })
    }

    /// Some of the run has been left out.
    pub fn resume(&mut self) {
        self.depth = 0;
    }

    /// Guesses, and learns. The novice takes no part in `training`.
    #[inline]
    pub fn mispredicts(&mut self, transfer: Transfer, training: bool) -> bool {
        let (Transfer { pc, end, control, target }, taken) = (transfer, transfer.is_taken());
        let is_wrong = self.trained.mispredicts(pc, end, control, taken, target);
        if let Some(novice) = self.novice.as_mut().filter(|_| !training) {
            let excess = i64::from(novice.mispredicts(pc, end, control, taken, target)) - i64::from(is_wrong);
            // A return stack has nothing to learn.
            self.novice_excess = if control == Control::Return { 0 } else { excess };
        }
        // It would have held a call that came before tracing.
        let is_unseen = control == Control::Return && self.depth == 0;
        self.depth += u64::from(matches!(control, Control::Call | Control::IndirectCall));
        self.depth -= u64::from(control == Control::Return && !is_unseen);
        is_wrong && !is_unseen
    }
}

/// The trained predictor's needless mistakes for each further one of the novice's, given the instructions of a
/// `stratum` that each of them sees.
pub fn extrapolation(stratum: u64, trained: u64, novice: u64) -> f64 {
    let unseen = stratum.saturating_sub(trained) as f64 / stratum as f64;
    unseen * novice as f64 / (trained - novice).max(1) as f64
}

/// The mispredictions in some code.
#[derive(Clone, Copy, Default)]
pub struct Mistakes {
    /// Those that were seen.
    pub count: u64,
    /// Scaled to the run.
    pub weighted: f64,
    /// The part of those that a predictor which saw the whole run would not make.
    pub needless: f64,
}

impl Mistakes {
    /// With so many, the code's own share of needless ones counts as much as the program's.
    const HALF_TRUSTED: f64 = 10.0;

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.weighted += other.weighted;
        self.needless += other.needless;
    }

    pub fn needless_share(&self, in_program: f64) -> f64 {
        let trust = self.count as f64 / (self.count as f64 + Self::HALF_TRUSTED);
        (trust * self.needless / self.weighted.max(1.0) + (1.0 - trust) * in_program).clamp(-1.0, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_that_are_made_once_extrapolate_exactly() {
        let (stratum, trained, novice, patterns) = (1_000_000, 30_000, 12_000, 500.0);
        let scaled_up = |seen: u64| patterns * stratum as f64 / seen as f64;
        let needless = extrapolation(stratum, trained, novice) * (scaled_up(novice) - scaled_up(trained));
        assert!((scaled_up(trained) - needless - patterns).abs() < 1e-6);
        assert_eq!(extrapolation(trained, trained, novice), 0.0);
    }
}
