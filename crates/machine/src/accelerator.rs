//! Hardware that does the work of a function.

use crate::Origin;

/// More than this for one call means that an argument was no size.
const MOST_CYCLES: f64 = u32::MAX as f64;

/// One table under `accelerators`.
#[derive(Clone, Debug)]
pub struct Accelerator {
    pub name: String,
    /// Where it is described, for complaints that only a program can raise.
    pub origin: Origin,
    pub functions: Vec<String>,
    /// The least time from the start of one call to that of the next.
    pub interval: u32,
    pub(crate) latency: u32,
    /// The integer arguments, counted from 0, whose product is the size of a call.
    pub(crate) size_arguments: Vec<usize>,
    /// How much of that size it does in a cycle.
    pub(crate) throughput: f64,
}

impl Accelerator {
    /// The cycles of a call with these integer arguments. If they hold no size, the error has those of an empty call.
    pub fn cycles(&self, arguments: &[u64]) -> Result<u64, u64> {
        let latency = u64::from(self.latency);
        if self.size_arguments.is_empty() {
            return Ok(latency);
        }
        let factors = || self.size_arguments.iter().map(|&argument| arguments[argument] as i64 as f64);
        // A decimal throughput is not exact in binary, which must not round a whole quotient up.
        let cycles = (factors().product::<f64>() / self.throughput * (1.0 - 1e-12)).ceil();
        let is_size = factors().all(|factor| factor >= 0.0) && cycles <= MOST_CYCLES;
        if is_size { Ok(latency + cycles as u64) } else { Err(latency) }
    }
}
