//! The bus or crossbar, and the memories behind it: who goes next, and how long each transfer takes.

use whyslow_engine::attached::MOST_CORES;
use whyslow_profile::system::Link;

use super::members;
use super::seat::Timing;
use super::shared_cache::SharedCache;
use crate::description::{Arbitration, Description};
use crate::time::{Period, Series, Ticks};

/// Always free. A core that is not queued waits for this.
pub const NO_PORT: u8 = 0;

/// Something that serves one transfer at a time.
#[derive(Default)]
struct Port {
    name: String,
    /// The seats that want it.
    queued: u32,
    last: Option<usize>,
    busy: Series,
    transfers: u64,
    contention: u64,
}

/// Where the data of a transfer is.
#[derive(Clone, Copy)]
pub enum Source {
    Memory(usize),
    /// Dirty, in another core's first level.
    Cache,
    /// There is none. The transfer only has other caches give up a line.
    Nowhere,
    /// A register that answers at once.
    Device,
}

pub struct Transfer {
    pub source: Source,
    pub port: u8,
    pub address: u64,
    pub bytes: u32,
    pub writes: bool,
    /// The core goes on as soon as it has the port.
    pub is_posted: bool,
}

pub struct Interconnect<'a> {
    description: &'a Description,
    period: Period,
    ports: Vec<Port>,
    /// By port, and of a length that any index fits.
    free_at: [u64; 256],
    /// By memory: the port that cores ask for, and the one behind the shared cache.
    memory_ports: Vec<(u8, u8)>,
    mailbox_ports: Vec<u8>,
    cache: Option<SharedCache>,
}

impl<'a> Interconnect<'a> {
    pub fn new(description: &'a Description, period: Period) -> Self {
        let mut ports = vec![Port::default()];
        let mut add = |name: &str| {
            ports.push(Port { name: name.into(), ..Port::default() });
            (ports.len() - 1) as u8
        };
        let bus = (!description.bus.is_crossbar).then(|| add("bus"));
        let l2 = description.l2.as_ref().map(|_| bus.unwrap_or_else(|| add("l2")));
        let memory_ports = (description.memories.iter())
            .map(|memory| match l2.filter(|_| memory.is_cached) {
                Some(l2) => (l2, add(&memory.name)),
                None => (bus.unwrap_or_else(|| add(&memory.name)), NO_PORT),
            })
            .collect();
        let mailbox_ports = description.channels.iter().map(|it| bus.unwrap_or_else(|| add(&it.name))).collect();
        let cache = description.l2.as_ref().map(|l2| SharedCache::new(l2, description.line));
        Self { description, period, ports, free_at: [0; 256], memory_ports, mailbox_ports, cache }
    }

    #[inline]
    pub fn port_of_memory(&self, memory: usize) -> u8 {
        self.memory_ports[memory].0
    }

    pub fn port_of_mailbox(&self, channel: usize) -> u8 {
        self.mailbox_ports[channel]
    }

    #[inline]
    pub fn free_at(&self, port: u8) -> u64 {
        self.free_at[usize::from(port)]
    }

    /// Returns when the arbiter first sees the request.
    #[inline]
    pub fn enqueue(&mut self, port: u8, seat: usize, ready: u64) -> u64 {
        self.ports[usize::from(port)].queued |= 1 << seat;
        self.period.edge(ready)
    }

    #[inline]
    pub fn withdraw(&mut self, port: u8, seat: usize) {
        self.ports[usize::from(port)].queued &= !(1 << seat);
    }

    /// Takes one of the requests that are `due` out of the queue.
    #[inline]
    pub fn arbitrate(&mut self, port: u8, now: u64, due: &[u64; MOST_CORES]) -> usize {
        let Port { queued, last, .. } = self.ports[usize::from(port)];
        let mut present = members(queued).filter(|&seat| due[seat] <= now);
        let winner = match self.description.bus.arbitration {
            Arbitration::Priority => present.next(),
            Arbitration::Oldest => present.min_by_key(|&seat| due[seat]),
            Arbitration::RoundRobin => present.min_by_key(|&seat| (Some(seat) <= last, seat)),
        };
        let winner = winner.expect("a request is due");
        self.withdraw(port, winner);
        winner
    }

    /// Holds a port for some cycles, from when it is free. Returns when that is, and how long others were in the way.
    #[inline]
    fn hold(&mut self, index: u8, seat: usize, wanted: u64, earliest: u64, cycles: u32) -> (u64, u64) {
        let (port, free_at) = (&mut self.ports[usize::from(index)], &mut self.free_at[usize::from(index)]);
        let start = earliest.max(*free_at);
        *free_at = start + self.period.ticks(cycles.into());
        port.busy.add(start..*free_at);
        let contention = if port.last.replace(seat) == Some(seat) { 0 } else { start - wanted };
        port.transfers += 1;
        port.contention += contention;
        (start, contention)
    }

    /// Times a transfer that was granted `now`, for a core whose clock has `own` period. Also says whether it missed
    /// the shared cache.
    #[inline]
    pub fn carry(&mut self, seat: usize, transfer: &Transfer, ready: u64, now: u64, own: Period) -> (Timing, bool) {
        let Description { bus, l2, memories, line, .. } = self.description;
        let beats_of = |bytes: u32| ((bytes + bus.width - 1) >> bus.width.ilog2()).max(1);
        let beats = if let Source::Nowhere = transfer.source { 1 } else { beats_of(transfer.bytes) };
        let busy_for = |memory: usize| if memories[memory].is_pipelined { 0 } else { memories[memory].latency };
        let (mut held, mut latency, mut behind) = (beats, bus.latency, None);
        match (transfer.source, l2) {
            (Source::Device, _) => {}
            (Source::Cache | Source::Nowhere, _) => latency += bus.snoop_latency,
            (Source::Memory(memory), Some(l2)) if memories[memory].is_cached => {
                (latency, behind) = (latency + l2.latency, Some(memory));
            }
            (Source::Memory(memory), _) => {
                (held, latency) = (held + busy_for(memory), latency + memories[memory].latency)
            }
        }
        let (_, mut contention) = self.hold(transfer.port, seat, self.period.edge(ready), now, held);
        let (mut data_at, mut has_missed) = (now + self.period.ticks(latency.into()), false);
        if let Some((memory, cache)) = behind.zip(self.cache.as_mut()) {
            let (port, cycles) = (self.memory_ports[memory].1, beats_of(*line) + busy_for(memory));
            let lookup = cache.access(transfer.address, transfer.writes);
            // A whole line that is written needs nothing from memory.
            has_missed = !(lookup.is_hit || transfer.writes && transfer.bytes == *line);
            if has_missed {
                let (start, in_the_way) = self.hold(port, seat, data_at, data_at, cycles);
                data_at = start + self.period.ticks(memories[memory].latency.into());
                contention += if transfer.is_posted { 0 } else { in_the_way };
            }
            if lookup.evicts_dirty {
                let free_at = self.free_at(port).max(now);
                self.hold(port, seat, free_at, free_at, cycles);
            }
        } else if let (Source::Cache, Some(cache)) = (transfer.source, &mut self.cache) {
            // The line passes the shared cache on its way, and is written into it.
            cache.access(transfer.address, true);
        }
        // The machine's own latency has one cycle for memory.
        let arrival = (data_at + self.period.ticks(beats.into())).saturating_sub(own.ticks(1));
        let done = if transfer.is_posted { now } else { arrival };
        (Timing { ready, contention, done }, has_missed)
    }

    /// The ports that carried anything in a run that lasted until `end`.
    pub fn links(&self, end: u64, ticks: Ticks) -> Vec<Link> {
        let link = |port: &Port| Link {
            name: port.name.clone(),
            transfers: port.transfers,
            busy_nanoseconds: ticks.nanos(port.busy.total.min(end)),
            contention_nanoseconds: ticks.nanos(port.contention),
            busy: port.busy.columns(end),
        };
        self.ports.iter().filter(|port| port.transfers > 0).map(link).collect()
    }
}
