//! SiFive's core-local interruptor for one hart: `msip`, `mtimecmp` and `mtime`.

/// The bits of `mip` and `mie` that it drives.
pub(super) const SOFTWARE: u64 = 1 << 3;
pub(super) const TIMER: u64 = 1 << 7;
pub(super) const BYTES: u64 = 0xc000;

const MSIP: u64 = 0;
const MTIMECMP: u64 = 0x4000;
const MTIME: u64 = 0xbff8;
/// Firmware parks the timer by writing a huge deadline. Waiting for one would overflow the profile's cycle counts.
const NEVER: u64 = 1 << 56;

pub(super) struct Clint {
    base: Option<u64>,
    cycles_per_tick: u64,
    software_pending: bool,
    compare: u64,
    /// What writes have added to `mtime`.
    time_offset: u64,
    /// Its `mtimecmp` also answers at this hart's place.
    pub hart: u64,
    /// The bits of `mip` that a system around the board holds high.
    pub outside_lines: u64,
}

impl Clint {
    pub fn new(base: Option<u64>, cycles_per_tick: u64) -> Self {
        Self {
            base,
            cycles_per_tick: cycles_per_tick.max(1),
            software_pending: false,
            compare: u64::MAX,
            time_offset: 0,
            hart: 0,
            outside_lines: 0,
        }
    }

    pub fn time(&self, cycles: u64) -> u64 {
        (cycles / self.cycles_per_tick).wrapping_add(self.time_offset)
    }

    /// The value of `mip`.
    pub fn pending(&self, cycles: u64) -> u64 {
        let timer = u64::from(self.time(cycles) >= self.compare) * TIMER;
        (u64::from(self.software_pending) * SOFTWARE) | timer | self.outside_lines
    }

    /// Zero if the timer is pending now.
    pub fn cycles_to_timer(&self, cycles: u64) -> Option<u64> {
        let ticks = self.compare.saturating_sub(self.time(cycles));
        let wait = ticks.checked_mul(self.cycles_per_tick)?.saturating_sub(cycles % self.cycles_per_tick);
        (wait < NEVER).then_some(wait)
    }

    pub fn load(&self, address: u64, bytes: u8, cycles: u64) -> Option<u64> {
        let (register, shift, mask) = self.locate(address, bytes)?;
        Some((self.register(register, cycles)? & mask) >> shift)
    }

    pub fn store(&mut self, address: u64, bytes: u8, value: u64, cycles: u64) -> Option<()> {
        let (register, shift, mask) = self.locate(address, bytes)?;
        let value = self.register(register, cycles)? & !mask | (value << shift) & mask;
        match register {
            MSIP => self.software_pending = value & 1 == 1,
            MTIMECMP => self.compare = value,
            _ => self.time_offset = value.wrapping_sub(cycles / self.cycles_per_tick),
        }
        Some(())
    }

    fn register(&self, offset: u64, cycles: u64) -> Option<u64> {
        match offset {
            MSIP => Some(self.software_pending.into()),
            MTIMECMP => Some(self.compare),
            MTIME => Some(self.time(cycles)),
            _ => None,
        }
    }

    /// The offset of the 64-bit register that an aligned access falls in, and the shift and mask of its bits there.
    fn locate(&self, address: u64, bytes: u8) -> Option<(u64, u64, u64)> {
        let offset = address.checked_sub(self.base?).filter(|offset| offset.is_multiple_of(bytes.into()))?;
        let shift = offset % 8 * 8;
        let register = if offset - offset % 8 == MTIMECMP + 8 * self.hart { MTIMECMP } else { offset - offset % 8 };
        Some((register, shift, (u64::MAX >> (64 - 8 * bytes)) << shift))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timer_fires_on_the_cycle_that_it_predicts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut clint = Clint::new(Some(0), random.u64(1..200));
            let (now, time) = (random.u64(..100_000), random.u64(..1 << 40));
            let deadline = time + random.u64(1..1000);
            clint.store(MTIME, 8, time, now).unwrap();
            clint.store(MTIMECMP, 4, deadline, now).unwrap();
            clint.store(MTIMECMP + 4, 4, deadline >> 32, now).unwrap();
            let due = now + clint.cycles_to_timer(now).unwrap();
            assert_eq!((clint.pending(due - 1), clint.pending(due)), (0, TIMER));
            assert_eq!(clint.load(MTIME, 8, due), Some(deadline));
            assert_eq!(clint.load(MTIME + 4, 4, due), Some(deadline >> 32));
        }
    }
}
