//! The finite parts of a core: queues that free their entries in order, and units that serve one operation at a time.

use crate::clock::Clock;

/// The times of the last few events of one kind, by their number.
pub struct Ring<T>(Box<[T]>);

impl<T: Copy> Ring<T> {
    /// An event's time lasts until that of the one `depth` after it is set.
    pub fn new(depth: usize, origin: T) -> Self {
        Self(vec![origin; depth.next_power_of_two()].into())
    }

    pub fn times(&mut self) -> &mut [T] {
        &mut self.0
    }

    /// The time of the event `steps` before `number`.
    #[inline(always)]
    pub fn before(&self, number: usize, steps: usize) -> T {
        // SAFETY: the length is not zero, and the index is at most one less.
        unsafe { *self.0.get_unchecked(number.wrapping_sub(steps) & (self.0.len() - 1)) }
    }

    #[inline(always)]
    pub fn set(&mut self, number: usize, time: T) {
        let index = number & (self.0.len() - 1);
        // SAFETY: the length is not zero, and the index is at most one less.
        unsafe { *self.0.get_unchecked_mut(index) = time }
    }
}

/// A port, an outstanding miss or the memory bus.
///
/// Operations claim it in program order but use it in any order, and a calendar for each scenario would not fit in
/// lanes. Two bounds stand in for one. An operation that is ready during the latest busy spell waits for its end. And
/// none starts before the unit could have served all the older ones, had each been ready when dispatched.
#[derive(Clone, Copy)]
pub struct Server<T> {
    busy_from: T,
    pub busy_until: T,
    pub backlog_until: T,
}

impl<T: Copy> Server<T> {
    pub fn new(origin: T) -> Self {
        Self { busy_from: origin, busy_until: origin, backlog_until: origin }
    }

    /// When an operation that is ready at `ready` can start, if that is later.
    #[inline(always)]
    pub fn free<C: Clock<Time = T>>(&self, clock: &mut C, ready: T) -> T {
        clock.latest(C::unless_later(self.busy_until, self.busy_from, ready), self.backlog_until)
    }

    /// Records a use from `start` to `end` by an operation that could not have started before `earliest`, and returns
    /// when its turn in the backlog begins. The caller sets when that ends.
    #[inline(always)]
    pub fn occupy<C: Clock<Time = T>>(&mut self, clock: &mut C, earliest: T, start: T, end: T) -> T {
        self.busy_from = clock.latest(self.busy_from, C::where_later(start, start, self.busy_until));
        self.busy_until = clock.latest(self.busy_until, end);
        clock.latest(self.backlog_until, earliest)
    }

    pub fn times(&mut self) -> [&mut T; 3] {
        [&mut self.busy_from, &mut self.busy_until, &mut self.backlog_until]
    }
}

/// Binds each miss to the slot that has been held least.
pub struct Loads(Box<[u32]>);

impl Loads {
    /// The low bits of a load are its slot's index, so that one minimum finds both.
    const INDEX_BITS: u32 = 12;

    pub fn new(slots: usize) -> Self {
        Self((0..slots.min(1 << Self::INDEX_BITS) as u32).collect())
    }

    #[inline(always)]
    pub fn pick(&mut self, cycles: u16) -> usize {
        let least = self.0.iter().fold(u32::MAX, |least, &load| least.min(load));
        let index = least % (1 << Self::INDEX_BITS);
        for load in &mut self.0 {
            let added = if *load == least { u32::from(cycles) << Self::INDEX_BITS } else { 0 };
            *load = *load - (least - index) + added;
        }
        index as usize
    }
}
