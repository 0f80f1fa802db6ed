//! What the lanes have found, and its way into a profile.

mod assemble;
mod counters;
mod strips;
mod verdict;

pub use self::assemble::assemble;
pub use self::counters::{Counters, Cursor};
pub use self::strips::Strips;
pub use self::verdict::Incidents;

/// Divides a whole number in proportion to weights, so that the parts add up.
struct Divider {
    amount: u128,
    whole: u128,
    weighed: u128,
    given: u64,
}

impl Divider {
    /// Gives `amount` for each `whole` of weight.
    fn new(amount: u64, whole: u64) -> Self {
        Self { amount: amount.into(), whole: whole.max(1).into(), weighed: 0, given: 0 }
    }

    fn part(&mut self, weight: u64) -> u64 {
        if self.amount == self.whole {
            return weight;
        }
        self.weighed += u128::from(weight);
        let due = ((self.weighed * self.amount + self.whole / 2) / self.whole) as u64;
        due - std::mem::replace(&mut self.given, due)
    }
}
