//! The finite parts of a core: queues that free their entries in order, and units that serve one operation at a time.

use crate::clock::Clock;

/// The times of the last few events of one kind.
pub struct Ring<T> {
    pub times: Box<[T]>,
    newest: usize,
}

impl<T: Copy> Ring<T> {
    /// Remembers the newest and `depth` before it.
    pub fn new(depth: usize, origin: T) -> Self {
        Self { times: vec![origin; depth + 1].into(), newest: 0 }
    }

    #[inline(always)]
    pub fn advance(&mut self, steps: bool) {
        let next = self.newest + usize::from(steps);
        self.newest = if next == self.times.len() { 0 } else { next };
    }

    /// The time `depth` before the newest.
    #[inline(always)]
    pub fn oldest(&self) -> T {
        let next = self.newest + 1;
        self.times[if next == self.times.len() { 0 } else { next }]
    }

    #[inline(always)]
    pub fn back(&self, steps: usize) -> T {
        let wrap = if self.newest < steps { self.times.len() } else { 0 };
        self.times[self.newest + wrap - steps]
    }

    #[inline(always)]
    pub fn set_newest(&mut self, time: T) {
        self.times[self.newest] = time;
    }
}

/// A port, an outstanding miss or the memory bus.
///
/// Operations claim it in program order but use it in any order, and a calendar for each scenario would not fit in
/// lanes. Two bounds stand in for one. An operation that is ready during the latest busy spell waits for its end. And
/// none starts before the unit could have served all the older ones, had each been ready when dispatched.
#[derive(Clone, Copy)]
pub struct Server<T> {
    /// The cycle before the latest busy spell.
    pub idle: T,
    pub busy_until: T,
    pub backlog_until: T,
}

impl<T: Copy> Server<T> {
    pub fn new(origin: T) -> Self {
        Self { idle: origin, busy_until: origin, backlog_until: origin }
    }

    /// When an operation that is ready at `ready` can start, if that is later.
    #[inline(always)]
    pub fn free<C: Clock<Time = T>>(&self, clock: &mut C, ready: T) -> T {
        clock.latest(C::where_later(self.busy_until, ready, self.idle), self.backlog_until)
    }

    /// Records a use from `start` to `end` by an operation that could not have started before `earliest`, and returns
    /// when its turn in the backlog begins. The caller sets when that ends.
    #[inline(always)]
    pub fn occupy<C: Clock<Time = T>>(&mut self, clock: &mut C, earliest: T, start: T, end: T) -> T {
        self.idle = clock.latest(self.idle, C::where_later(C::before(start, 1), start, self.busy_until));
        self.busy_until = clock.latest(self.busy_until, end);
        clock.latest(self.backlog_until, earliest)
    }

    pub fn times(&mut self) -> [&mut T; 3] {
        [&mut self.idle, &mut self.busy_until, &mut self.backlog_until]
    }
}

/// Binds operations to ports in turn, as a core does at dispatch.
#[derive(Clone, Copy, Default)]
pub struct Rota {
    used: u32,
}

impl Rota {
    /// One of `ports`, which are not none, that has not had its turn.
    #[inline(always)]
    pub fn pick(&mut self, ports: u32) -> usize {
        let waiting = ports & !self.used;
        let (choice, used) = if waiting == 0 { (ports, self.used & !ports) } else { (waiting, self.used) };
        let port = choice.trailing_zeros() % u32::BITS;
        self.used = used | 1 << port;
        port as usize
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
