//! Turns a window into micro-ops that know their producers, with the idealised events taken out.

use std::collections::HashMap;

use whyslow_critpath::{Access, Categories, Category, Kind};
use whyslow_isa::{Class, Control, Op, Reg};
use whyslow_machine::runtime::Served;
use whyslow_machine::{Execution, Machine, OutOfOrder};

use super::trace::{Trace, Window, instructions};

const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub struct Uop {
    pub starts_instruction: bool,
    /// What fetching its instruction waits for.
    pub fetch_stall: u64,
    /// The aligned block of code in which its instruction ends.
    pub fetch_block: u64,
    pub taken: bool,
    pub calls_or_returns: bool,
    /// From its result to the next dispatch, if it was mispredicted.
    pub recovery: Option<u64>,
    pub slots: u32,
    pub ports: u32,
    pub interval: u64,
    pub latency: u64,
    pub producers: Vec<usize>,
    pub loads: bool,
    pub stores: bool,
    /// The last store to the bytes that it loads, and its latency if that is still queued.
    pub forwarded: Option<(usize, u64)>,
    /// The latest TLB miss of its page, which may be its own: the micro-op that had it, and its latency.
    pub walk: Option<(usize, u64)>,
    /// The latest miss of its line, which may be its own.
    pub fill: Option<Fill>,
}

/// A line that has to come into the first-level cache.
#[derive(Clone, Copy, Debug)]
pub struct Fill {
    /// The micro-op that missed it in program order.
    pub id: usize,
    pub latency: u64,
    pub from_memory: bool,
    pub prefetched: bool,
}

struct Decoder<'a> {
    machine: &'a Machine,
    core: &'a OutOfOrder,
    ideal: Categories,
    uops: Vec<Uop>,
    writers: [Option<usize>; Reg::COUNT],
    stored_bytes: HashMap<u64, (usize, Op)>,
    fills: HashMap<u64, Fill>,
    walks: HashMap<u64, (usize, u64)>,
}

/// Also returns how many of the micro-ops are warm-up.
pub fn decode(machine: &Machine, trace: &Trace, window: &Window, ideal: Categories) -> (Vec<Uop>, usize) {
    let core = machine.out_of_order.as_ref().expect("an out-of-order machine");
    let (stored_bytes, fills, walks) = Default::default();
    let mut decoder =
        Decoder { machine, core, ideal, uops: vec![], writers: [None; Reg::COUNT], stored_bytes, fills, walks };
    let mut warm_up = 0;
    for (index, run) in window.runs.iter().enumerate() {
        if index == window.warm_up {
            warm_up = decoder.uops.len();
        }
        let (mut end, ref block) = trace.blocks[run.block];
        let mut previous = None;
        for (ops, number) in instructions(block).zip(0..) {
            let accesses: Vec<_> = run.accesses.iter().filter(|access| access.instruction == number).collect();
            end += u64::from(ops[0].len);
            decoder.instruction(ops, end, previous, &accesses);
            previous = ops.last();
        }
        let is_direct = block[block.len() - 1].control == Control::Branch;
        let penalty = if is_direct { machine.mispredict_penalty() } else { machine.indirect_penalty() };
        let last = decoder.uops.last_mut().unwrap();
        last.taken = run.taken;
        last.recovery = (run.mispredicted && !ideal.contains(Category::Bmisp)).then_some(penalty.into());
    }
    if ideal.contains(Category::Bw) {
        decoder.uops.iter_mut().for_each(|uop| (uop.ports, uop.fetch_block, uop.calls_or_returns) = (0, 0, false));
    }
    (decoder.uops, warm_up)
}

impl Decoder<'_> {
    fn instruction<'o>(&mut self, ops: &'o [Op], end: u64, mut previous: Option<&'o Op>, accesses: &[&Access]) {
        let first = self.uops.len();
        let of_kind = |kind| accesses.iter().copied().filter(move |access| access.kind == kind);
        for op in ops {
            let execution = self.core.execution(op, previous.replace(op));
            if let Some(fused) = self.uops.last_mut().filter(|_| op.class == Class::Branch && execution.slots == 0) {
                fused.ports = self.core.timings[Class::Branch as usize].ports;
            }
            let mut own: Vec<_> = match op.memory {
                Some(memory) if memory.reads && memory.writes => of_kind(Kind::Load).take(1).map(Some).collect(),
                Some(memory) => of_kind(if memory.reads { Kind::Load } else { Kind::Store }).map(Some).collect(),
                None => Vec::new(),
            };
            own.resize(own.len().max(1), None);
            // The elements of a gather or a string do not wait for one another.
            let producers: Vec<_> = op.inputs().filter_map(|input| self.writers[usize::from(input.0)]).collect();
            for access in own {
                let mut uop = Uop { producers: producers.clone(), ..self.timed(op, execution) };
                access.into_iter().for_each(|access| self.access(&mut uop, op, access));
                self.uops.push(uop);
            }
            op.outputs().for_each(|output| self.writers[usize::from(output.0)] = Some(self.uops.len() - 1));
        }
        self.uops[first].starts_instruction = true;
        self.uops[first].fetch_block = (end - 1).checked_div(self.core.fetch_bytes.into()).unwrap_or(0);
        if !self.ideal.contains(Category::Imiss) {
            let penalty = self.machine.l1i.map_or(0, |cache| cache.miss_penalty);
            let stall = |served| self.miss_latency(penalty, served) + u64::from(served.tlb_cycles);
            self.uops[first].fetch_stall = of_kind(Kind::Fetch).map(|access| stall(access.served)).sum();
        }
    }

    fn timed(&self, op: &Op, Execution { slots, ports, latency, interval }: Execution) -> Uop {
        let is_integer = op.vector_bytes == 0 && !op.inputs().chain(op.outputs()).any(Reg::is_float);
        let category = match op.memory {
            Some(memory) => memory.reads.then_some(Category::Dl1),
            None if is_integer && latency <= 1 => Some(Category::Shalu),
            None => Some(Category::Lgalu),
        };
        let removed = category.filter(|&category| self.ideal.contains(category));
        let latency = if removed.is_some() { 0 } else { latency.into() };
        Uop {
            slots: slots.min(self.core.window),
            ports,
            calls_or_returns: matches!(op.control, Control::Call | Control::IndirectCall | Control::Return),
            interval: if removed == Some(Category::Lgalu) { 1 } else { interval.into() },
            latency,
            ..Uop::default()
        }
    }

    fn access(&mut self, uop: &mut Uop, op: &Op, &Access { address, served, .. }: &Access) {
        let (memory, id) = (op.memory.unwrap(), self.uops.len());
        (uop.loads, uop.stores) = (memory.reads && op.class != Class::Prefetch, memory.writes);
        let bytes = address..address + u64::from(memory.bytes);
        if uop.loads {
            let writer = bytes.clone().filter_map(|byte| self.stored_bytes.get(&byte)).max_by_key(|writer| writer.0);
            let latency = |store| if self.ideal.contains(Category::Dl1) { 0 } else { self.core.forwarding(store, op) };
            uop.forwarded = writer.map(|(index, store)| (*index, latency(store).into()));
        }
        if uop.stores {
            self.stored_bytes.extend(bytes.map(|byte| (byte, (id, *op))));
        }
        if let Some(cache) = self.machine.l1d.filter(|_| !self.ideal.contains(Category::Dmiss)) {
            let line = address / u64::from(cache.line);
            if served.level > 0 {
                let (latency, prefetched) = (self.miss_latency(cache.miss_penalty, served), served.prefetched);
                let is_there = prefetched && self.machine.prefetcher.as_ref().is_some_and(|it| it.fills_l1d);
                let latency = if is_there { 0 } else { latency };
                self.fills.insert(line, Fill { id, latency, from_memory: served.level == Served::MEMORY, prefetched });
            }
            if served.tlb_cycles > 0 {
                self.walks.insert(address / PAGE_BYTES, (id, served.tlb_cycles.into()));
            }
            (uop.fill, uop.walk) = (self.fills.get(&line).copied(), self.walks.get(&(address / PAGE_BYTES)).copied());
        }
    }

    /// What a line's place adds to a hit.
    fn miss_latency(&self, first_penalty: u32, served: Served) -> u64 {
        let outer = self.machine.outer.iter().map(|cache| cache.miss_penalty);
        let penalties = [first_penalty].into_iter().chain(outer).chain([self.machine.memory_latency]);
        penalties.take(if served.prefetched { 1 } else { served.level.into() }).sum::<u32>().into()
    }
}
