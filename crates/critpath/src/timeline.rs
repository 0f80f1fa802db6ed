//! The edges of the graph: from the times of earlier nodes to those of the next.

mod resources;

use resources::{Loads, Ring, Server};

use crate::Category::{Bmisp, Bw, Dl1, Dmiss, Imiss, Win};
use crate::clock::{Clock, Masks};
use crate::node::{NO_RESULT, NO_SOURCE, Node, SPARE_LINKS, flag};
use crate::ports::NO_PORT;
use crate::shape::{IDEAL_WINDOW_FACTOR, Shape};

/// The idealised window frees its entries in this many batches for each real window's worth.
const BATCHES_PER_WINDOW: usize = 4;
/// How many cycles fetch can run ahead of a stalled dispatch.
const FETCH_LEAD: u16 = 4;
/// Even with ideal queues, dispatch stops once stores are this many cycles behind.
const LONGEST_STORE_BACKLOG: u16 = 8192;

/// The times that every node reads. They are apart from the rest so that they can stay in the host's registers.
#[derive(Clone, Copy)]
pub struct Now<T> {
    pub dispatch: T,
    pub commit: T,
    slots: usize,
}

/// When one node passed each stage.
#[derive(Clone, Copy)]
pub struct Passage<T> {
    /// What the back end alone would have made of `dispatch`.
    pub room: T,
    pub dispatch: T,
    pub issue: T,
    pub result: T,
    pub commit: T,
}

/// The times that later nodes can depend on.
pub struct Timeline<T> {
    shape: Shape,
    /// When the current block was fetched.
    fetch: T,
    /// When the front end is back on the right path.
    redirect: T,
    /// When the last store left its queue.
    drain: T,
    /// Longer than need be, so that no index is out of range.
    registers: Box<[T; 256]>,
    links: Box<[T]>,
    dispatches: Ring<T>,
    commits: Ring<T>,
    load_queue: Ring<T>,
    store_queue: Ring<T>,
    ideal_window: Ring<T>,
    loads: usize,
    stores: usize,
    /// The slots in a batch of the idealised window, and the last slot of this one.
    batch: usize,
    batch_end: usize,
    ports: Box<[Server<T>; NO_PORT as usize]>,
    misses: Box<[Server<T>]>,
    miss_loads: Loads,
    /// When the watched set can take another miss.
    set_free: T,
    bus: Server<T>,
    /// Bytes that have crossed the bus in a cycle not yet counted.
    bus_bytes: u32,
}

/// How many batches before the current one must have committed.
fn ideal_batches(shape: &Shape) -> usize {
    IDEAL_WINDOW_FACTOR * shape.window / shape.window.div_ceil(BATCHES_PER_WINDOW) - 1
}

impl<T: Copy> Now<T> {
    pub fn new(start: T) -> Self {
        Self { dispatch: start, commit: start, slots: 0 }
    }
}

impl<T: Copy> Timeline<T> {
    pub fn new(shape: &Shape, origin: T, start: T) -> Self {
        let batch = shape.window.div_ceil(BATCHES_PER_WINDOW);
        Self {
            shape: shape.clone(),
            fetch: start,
            redirect: origin,
            drain: origin,
            registers: Box::new([origin; _]),
            links: vec![origin; usize::from(SPARE_LINKS) + 2].into(),
            dispatches: Ring::new(shape.dispatch_width, origin),
            commits: Ring::new(shape.window.max(shape.commit_width), origin),
            load_queue: Ring::new(shape.load_queue, origin),
            store_queue: Ring::new(shape.store_queue, origin),
            ideal_window: Ring::new(ideal_batches(shape), origin),
            loads: 0,
            stores: 0,
            batch,
            batch_end: batch,
            ports: Box::new([Server::new(origin); _]),
            misses: vec![Server::new(origin); shape.outstanding_misses].into(),
            miss_loads: Loads::new(shape.outstanding_misses),
            set_free: origin,
            bus: Server::new(origin),
            bus_bytes: 0,
        }
    }

    /// Every time held, in runs.
    pub fn times(&mut self) -> impl Iterator<Item = &mut [T]> {
        let servers = self.ports.iter_mut().chain(&mut self.misses).chain([&mut self.bus]).flat_map(Server::times);
        let single = servers
            .chain([&mut self.fetch, &mut self.redirect, &mut self.drain, &mut self.set_free])
            .map(std::slice::from_mut);
        let rings = [
            &mut self.dispatches,
            &mut self.commits,
            &mut self.load_queue,
            &mut self.store_queue,
            &mut self.ideal_window,
        ];
        single
            .chain(rings.map(Ring::times))
            .chain([&mut self.registers[..=usize::from(NO_RESULT)], &mut self.links[..]])
    }

    #[inline(always)]
    pub fn step<C: Clock<Time = T>, const IN_ORDER: bool>(
        &mut self,
        clock: &mut C,
        now: &mut Now<T>,
        node: &Node,
        masks: &Masks<C::Span>,
    ) -> Passage<T> {
        let passage = match IN_ORDER {
            true => self.step_in_order(clock, now, node, masks),
            false => self.step_out_of_order(clock, now, node, masks),
        };
        let [a, b, c] = node.results;
        self.registers[usize::from(a)] = passage.result;
        if b != NO_RESULT {
            self.registers[usize::from(b)] = passage.result;
            self.registers[usize::from(c)] = passage.result;
        }
        passage
    }

    #[inline(always)]
    fn step_out_of_order<C: Clock<Time = T>>(
        &mut self,
        clock: &mut C,
        now: &mut Now<T>,
        node: &Node,
        masks: &Masks<C::Span>,
    ) -> Passage<T> {
        let room = self.room(clock, now, node, masks);
        let mut dispatch = clock.latest(room, now.dispatch);
        if node.has(flag::FETCHED) {
            let fetch = clock.delay(self.fetch, node.fetch_cycles.into(), masks, Bw);
            let fetch = clock.latest(fetch, C::before(now.dispatch, FETCH_LEAD));
            self.fetch = self.refetch(clock, fetch, node, masks);
            dispatch = clock.latest(dispatch, self.fetch);
        }
        let mut commit = now.commit;
        if node.has(flag::SLOT) {
            dispatch = self.within_width(clock, dispatch, now.slots, masks);
            let last_cycle = self.commits.before(now.slots, self.shape.commit_width);
            commit = clock.latest(commit, C::after(last_cycle, masks.tick));
        }

        let earliest = C::after(dispatch, C::span(1));
        let operands = self.operands(clock, node);
        let mut issue = clock.latest(earliest, operands);
        if node.has(flag::ALONE) {
            issue = clock.latest(issue, now.commit);
        }
        if node.port < NO_PORT {
            issue = self.claim_port(clock, earliest, issue, node, masks);
        }

        let mut result = clock.execute(issue, node.latency, masks, node.category);
        let mut line = C::origin();
        if node.has(flag::MISS) {
            line = self.fetch_line(clock, earliest, result, node, masks);
        }
        if node.has(flag::LOAD) && !node.has(flag::HINT) {
            let link = clock.delay(self.links[usize::from(node.reads_link)], node.forwarding.into(), masks, Dl1);
            result = clock.latest(result, line);
            result = clock.latest(result, link);
        }

        commit = clock.latest(commit, result);
        self.commits.set(now.slots, commit);
        if node.has(flag::LOAD) {
            self.load_queue.set(self.loads, commit);
        }
        if node.has(flag::STORE) {
            self.links[usize::from(node.writes_link)] = if node.has(flag::LOAD) { result } else { issue };
            let written = clock.latest(commit, line);
            let drain = clock.latest(self.drain, written);
            self.store_queue.set(self.stores, drain);
            self.drain = drain;
        }
        if node.has(flag::MISPREDICTED) {
            self.mispredict(clock, result, node, masks);
        }
        (now.dispatch, now.commit) = (dispatch, commit);
        if node.has(flag::ALONE) {
            now.dispatch = clock.latest(dispatch, result);
        }
        Passage { room, dispatch, issue, result, commit }
    }

    /// An in-order core dispatches a node when it can issue, and a miss stops everything.
    #[inline(always)]
    fn step_in_order<C: Clock<Time = T>>(
        &mut self,
        clock: &mut C,
        now: &mut Now<T>,
        node: &Node,
        masks: &Masks<C::Span>,
    ) -> Passage<T> {
        let operands = self.operands(clock, node);
        // `self.drain` is when the pipeline moves again.
        let mut room = clock.latest(self.drain, C::before(operands, node.late_operands.into()));
        let port = (node.port < NO_PORT).then_some(usize::from(node.port));
        if let Some(port) = port {
            room = clock.latest(room, C::only(self.ports[port].busy_until, masks.real(Bw)));
        }
        let mut dispatch = clock.latest(room, now.dispatch);
        if node.has(flag::FETCHED) {
            let next_cycle = u8::from(node.fetch_miss > 0);
            let fetch = clock.delay(now.dispatch, node.fetch_cycles.max(next_cycle).into(), masks, Bw);
            let fetch = clock.latest(fetch, self.drain);
            let fetch = self.refetch(clock, fetch, node, masks);
            dispatch = clock.latest(dispatch, fetch);
        }
        if !node.has(flag::SLOT) {
            now.dispatch = dispatch;
            return Passage { room, dispatch, issue: dispatch, result: dispatch, commit: now.commit };
        }
        now.slots += 1;
        dispatch = self.within_width(clock, dispatch, now.slots, masks);
        let next_cycle = C::after(dispatch, masks.tick);
        if let Some(port) = port {
            self.ports[port].busy_until = clock.delay(next_cycle, node.interval - 1, masks, node.category);
        }
        let issue = clock.latest(dispatch, operands);
        let mut result = clock.execute(issue, node.latency, masks, node.category);
        let mut commit = clock.latest(now.commit, next_cycle);
        if node.has(flag::ALONE) {
            commit = clock.latest(commit, result);
            self.drain = commit;
        }
        if node.miss > 0 {
            result = clock.delay(result, node.miss, masks, Dmiss);
            commit = clock.delay(commit, node.miss, masks, Dmiss);
            self.drain = clock.latest(self.drain, C::only(commit, masks.real(Dmiss)));
        }
        if node.has(flag::MISPREDICTED) {
            self.mispredict(clock, next_cycle, node, masks);
        }
        (now.dispatch, now.commit) = (dispatch, commit);
        Passage { room, dispatch, issue, result, commit }
    }

    /// When the window and the queues have an entry for `node`. Takes them.
    #[inline(always)]
    fn room<C: Clock<Time = T>>(&mut self, clock: &mut C, now: &mut Now<T>, node: &Node, masks: &Masks<C::Span>) -> T {
        let mut room = C::origin();
        if node.has(flag::SLOT) {
            now.slots += 1;
            room = self.commits.before(now.slots, self.shape.window);
        }
        if node.has(flag::LOAD) {
            self.loads += 1;
            room = clock.latest(room, self.load_queue.before(self.loads, self.shape.load_queue));
        }
        if node.has(flag::STORE) {
            self.stores += 1;
            room = clock.latest(room, self.store_queue.before(self.stores, self.shape.store_queue));
        }
        room = C::only(room, masks.real(Win));
        if now.slots == self.batch_end {
            let (number, batches) = (now.slots / self.batch, ideal_batches(&self.shape));
            self.batch_end += self.batch;
            room = clock.latest(room, self.ideal_window.before(number, batches));
            room = clock.latest(room, C::before(self.drain, LONGEST_STORE_BACKLOG));
            self.ideal_window.set(number, now.commit);
        }
        room
    }

    /// When `node` arrives, if the front end would otherwise have had it at `fetch`.
    #[inline(always)]
    fn refetch<C: Clock<Time = T>>(&self, clock: &mut C, fetch: T, node: &Node, masks: &Masks<C::Span>) -> T {
        let fetch = clock.latest(fetch, self.redirect);
        clock.delay(fetch, node.fetch_miss, masks, Imiss)
    }

    /// When slot `number` is dispatched, if nothing but the width keeps it after `time`.
    #[inline(always)]
    fn within_width<C: Clock<Time = T>>(&mut self, clock: &mut C, time: T, number: usize, masks: &Masks<C::Span>) -> T {
        let last_cycle = self.dispatches.before(number, self.shape.dispatch_width);
        let dispatch = clock.latest(time, C::after(last_cycle, masks.tick));
        self.dispatches.set(number, dispatch);
        dispatch
    }

    #[inline(always)]
    fn operands<C: Clock<Time = T>>(&self, clock: &mut C, node: &Node) -> T {
        let [a, b, c, d] = node.sources;
        let first = clock.latest(self.registers[usize::from(a)], self.registers[usize::from(b)]);
        if c == NO_SOURCE {
            return first;
        }
        let second = clock.latest(self.registers[usize::from(c)], self.registers[usize::from(d)]);
        clock.latest(first, second)
    }

    #[inline(always)]
    fn claim_port<C: Clock<Time = T>>(
        &mut self,
        clock: &mut C,
        earliest: T,
        ready: T,
        node: &Node,
        masks: &Masks<C::Span>,
    ) -> T {
        let port = &mut self.ports[usize::from(node.port)];
        let mut middle = ready;
        if node.interval > 1 {
            // A long operation goes before the busy spell only if most of it fits there.
            let start = clock.latest(ready, port.backlog_until);
            middle = C::after(start, C::masked(C::span(node.interval / 2), masks.real(node.category)));
        }
        let free = port.free(clock, middle);
        let issue = clock.latest(ready, C::only(free, masks.real(Bw)));
        let turn = port.occupy(clock, earliest, issue, C::after(issue, masks.tick));
        port.backlog_until = C::after(turn, masks.tick);
        if node.interval > 1 {
            let end = clock.delay(C::after(issue, masks.tick), node.interval - 1, masks, node.category);
            port.busy_until = clock.latest(port.busy_until, C::only(end, masks.real(Bw)));
            let end = clock.delay(port.backlog_until, node.interval - 1, masks, node.category);
            port.backlog_until = clock.latest(port.backlog_until, C::only(end, masks.real(Bw)));
        }
        issue
    }

    /// When the line of a miss found at `found` arrives; zero where misses are ideal.
    #[inline(always)]
    fn fetch_line<C: Clock<Time = T>>(
        &mut self,
        clock: &mut C,
        earliest: T,
        found: T,
        node: &Node,
        masks: &Masks<C::Span>,
    ) -> T {
        let real = masks.real(Dmiss);
        let slot = node.has(flag::FILLS).then(|| self.miss_loads.pick(node.miss));
        let mut start = found;
        if node.has(flag::WATCHED_SET) {
            let turn = clock.latest(self.set_free, earliest);
            let turn = C::only(turn, real);
            self.set_free = clock.delay(turn, self.shape.set_interval, masks, Dmiss);
            start = clock.latest(start, turn);
        }
        if let Some(slot) = slot {
            // Any slot would do, so a miss waits for its own only if the next is busy too.
            let next = self.misses.get(slot + 1).unwrap_or(&self.misses[0]).free(clock, start);
            let free = C::where_later(self.misses[slot].free(clock, start), next, start);
            start = clock.latest(start, C::only(free, real));
        }
        let mut sent = start;
        if node.has(flag::FROM_MEMORY) {
            self.bus_bytes += self.shape.line_bytes;
            let transfer = (self.bus_bytes / self.shape.memory_bytes_per_cycle) as u16;
            self.bus_bytes %= self.shape.memory_bytes_per_cycle;
            // The prefetcher asked for its lines ahead of the program.
            let asked = if node.has(flag::PREFETCHED) { C::origin() } else { start };
            let free = self.bus.free(clock, asked);
            sent = clock.latest(start, C::only(free, real));
            let used = if node.has(flag::PREFETCHED) { C::origin() } else { C::only(sent, real) };
            let end = clock.delay(used, transfer, masks, Dmiss);
            let turn = self.bus.occupy(clock, C::only(earliest, real), used, end);
            self.bus.backlog_until = clock.delay(turn, transfer, masks, Dmiss);
        }
        let arrival = C::only(clock.delay(sent, node.miss, masks, Dmiss), real);
        if let Some(slot) = slot {
            let turn = self.misses[slot].occupy(clock, C::only(earliest, real), C::only(start, real), arrival);
            self.misses[slot].backlog_until = clock.delay(turn, node.miss, masks, Dmiss);
        }
        self.links[usize::from(node.writes_link) + 1] = arrival;
        arrival
    }

    #[inline(always)]
    fn mispredict<C: Clock<Time = T>>(&mut self, clock: &mut C, resolved: T, node: &Node, masks: &Masks<C::Span>) {
        let shape = &self.shape;
        let penalty = if node.has(flag::INDIRECT) { shape.indirect_penalty } else { shape.mispredict_penalty };
        self.redirect = C::only(clock.delay(resolved, penalty, masks, Bmisp), masks.real(Bmisp));
    }
}
