//! Follows the records, and turns each sample into a stack.

use std::rc::Rc;

use whyslow_formats::native::{End, Snapshot, UNKNOWN, UnwindTables, Unwinder};

use crate::binaries::Binaries;
use crate::events::{Events, Rate, Target};
use crate::processes::Processes;
use crate::queue::Queue;
use crate::records::{Event, Record, Sample};
use crate::tree::Tree;
use crate::{Error, procfs, signals};

/// The root of a stack whose outer frames are missing.
const TRUNCATED: &str = "[truncated]";
const GUEST: &str = "[guest]";

/// How the samples fared.
#[derive(Default)]
pub struct Tally {
    pub samples: u64,
    /// Records of any kind for which there was no room.
    pub lost: u64,
    pub throttles: u64,
    pub too_deep: u64,
}

impl Tally {
    pub fn warnings(&self) -> Vec<String> {
        let Self { samples, lost, throttles, .. } = *self;
        let lost = (lost > 0).then(|| {
            format!(
                "records were lost ({lost} are known of, beside {samples} samples kept), so totals are too low; lower -F or --stack-bytes"
            )
        });
        let throttled = (throttles > 0).then(|| {
            format!("the kernel paused sampling {throttles} times as too frequent, so totals are too low; lower -F")
        });
        lost.into_iter().chain(throttled).collect()
    }
}

pub struct Sampler {
    pub events: Events,
    pub processes: Processes,
    pub binaries: Binaries,
    pub tree: Tree,
    pub tally: Tally,
    queue: Queue,
    unwinder: Unwinder,
    frame_pointers: Rc<UnwindTables>,
    /// The kernel cuts a call chain at this many frames.
    longest_chain: usize,
}

impl Sampler {
    /// Records may wait in `queue_bytes` of memory.
    pub fn open(target: &Target, rate: Rate, in_cycles: bool, queue_bytes: usize) -> Result<Self, Error> {
        let (events, rings) = Events::open(target, rate, in_cycles)?;
        signals::survive_truncated_files();
        let (processes, binaries, tree, tally, unwinder, frame_pointers) = Default::default();
        let queue = Queue::new(rings, queue_bytes);
        let longest_chain = procfs::sysctl("perf_event_max_stack")
            .unwrap_or(perf_event_open_sys::bindings::PERF_MAX_STACK_DEPTH.into()) as usize;
        Ok(Self { events, processes, binaries, tree, tally, queue, unwinder, frame_pointers, longest_chain })
    }

    /// The records since the last call, each of which is to be [followed](Self::follow) or [added](Self::add).
    pub fn news(&self) -> Vec<Record> {
        self.queue.take()
    }

    pub fn follow(&mut self, Record { time, process, thread, event }: Record) {
        let Self { processes, binaries, .. } = self;
        match event {
            Event::Map(mapped) => processes.map(process, mapped, binaries),
            Event::Name { is_exec: true, .. } => processes.exec(process, time),
            Event::Fork { parent, parent_thread } if process != parent => {
                processes.fork(process, parent, parent_thread, time, binaries);
            }
            Event::Exit if process == thread => processes.exit(process, time),
            Event::Lost(count) => self.tally.lost += count,
            Event::Throttle => self.tally.throttles += 1,
            _ => {}
        }
        processes.sweep(time, binaries);
    }

    /// Counts a sample under `root`, and gives its node.
    pub fn add(&mut self, record: &Record, sample: &Sample, root: Option<u32>) -> u32 {
        let Self { processes, binaries, tree, .. } = self;
        // Inside `exec` the registers are still those of the former program.
        let ip = sample.user.first().copied().filter(|_| sample.kernel.is_empty());
        let space = processes.running(record.process, record.thread, record.time, ip, binaries).space.clone();
        let lineage = processes.lineage(record.process, record.thread);
        let is_mapped = |address: &u64| space.at(*address).is_some();

        let (mut chain, mut is_whole) = (Vec::new(), true);
        if let Some(snapshot) = sample.snapshot().filter(|_| sample.user.first().is_none_or(is_mapped)) {
            let end = self.unwinder.unwind(&snapshot, &mut chain, |address| {
                let mapping = space.at(address)?;
                let binary = mapping.module.as_ref().and_then(|file| binaries.binary(file, &lineage));
                let tables = binary.as_ref().map_or(&self.frame_pointers, |binary| &binary.tables);
                Some((Some(Rc::clone(tables)), address.wrapping_add(mapping.to_offset)))
            });
            is_whole = end == End::Root;
            if let End::OutsideCopy(bp) = end {
                let outer = beyond_copy(&snapshot, bp, &chain, &sample.user);
                chain.extend(outer.unwrap_or_default().iter().copied().take_while(is_mapped));
                is_whole = outer.is_some() && sample.user.len() + sample.kernel.len() < self.longest_chain;
                let is_full = sample.stack.len() * 2 > self.events.plan.rate.stack_bytes as usize;
                self.tally.too_deep += u64::from(!is_whole && is_full);
            }
        } else {
            chain.extend(sample.user.iter().copied().take_while(is_mapped));
            is_whole &= sample.user.len() + sample.kernel.len() < self.longest_chain;
        }

        let mut places = Vec::with_capacity(chain.len() + sample.kernel.len() + 1);
        places.extend((!is_whole).then(|| (tree.marker(TRUNCATED), 0)));
        for (address, mapping) in chain.iter().rev().filter_map(|&address| Some((address, space.at(address)?))) {
            let module = match &mapping.module {
                Some(mapped) => tree.file(&mapped.file, binaries.binary(mapped, &lineage)),
                None => tree.generated(record.process),
            };
            places.push((module, address.wrapping_add(mapping.to_offset)));
        }
        places.extend(sample.kernel.iter().rev().map(|&address| (tree.kernel(), address)));
        places.extend(sample.is_in_guest.then(|| (tree.marker(GUEST), 0)));
        let innermost = places.pop().unwrap_or_else(|| (tree.marker(UNKNOWN), 0));
        let caller = places.into_iter().fold(root, |parent, place| Some(tree.child(parent, place)));
        let leaf = tree.child(caller, innermost);
        tree.nodes[leaf as usize].samples += 1;
        tree.nodes[leaf as usize].periods += sample.period;
        self.tally.samples += 1;
        leaf
    }
}

/// The rest of the chain that the kernel found by frame pointers, if that was right about the frames before `last_bp`.
fn beyond_copy<'a>(snapshot: &Snapshot, last_bp: u64, unwound: &[u64], by_pointers: &'a [u64]) -> Option<&'a [u64]> {
    const AGREEING: usize = 3;
    let steps = snapshot.frame_pointers().take(by_pointers.len()).position(|bp| bp == last_bp)?;
    let (inner, outer) = by_pointers.split_at(steps + 1);
    (inner.last_chunk::<AGREEING>()? == unwound.last_chunk::<AGREEING>()? && !outer.is_empty()).then_some(outer)
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings as perf;

    use super::*;

    fn sampler() -> Option<Sampler> {
        let opened = Sampler::open(&Target::Children, Rate { frequency: 99, stack_bytes: 0 }, false, 1 << 20);
        opened.inspect_err(|refusal| eprintln!("skipped: {refusal}")).ok()
    }

    fn add(sampler: &mut Sampler, mode: u32, chain: &[u64]) -> u32 {
        let header = u64::from(mode) << 32 | u64::from(perf::PERF_RECORD_SAMPLE);
        let words = [&[header, 0x1000, 0, 1, 1, chain.len() as u64], chain].concat();
        let record = Record::parse(&Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes))).unwrap();
        let Event::Sample(sample) = &record.event else { unreachable!() };
        sampler.add(&record, sample, None)
    }

    #[test]
    fn time_in_a_virtual_machine_is_called_so() {
        let Some(mut sampler) = sampler() else { return };
        let (leaf, guest) = (add(&mut sampler, perf::PERF_RECORD_MISC_GUEST_USER, &[]), sampler.tree.marker(GUEST));
        assert_eq!(leaf, sampler.tree.child(None, (guest, 0)));
    }

    #[test]
    fn a_chain_is_truncated_only_at_the_kernels_present_limit() {
        for (longest_chain, markers) in [(1024, 0), (200, 1)] {
            let Some(sampler) = sampler() else { return };
            let mut sampler = Sampler { longest_chain, ..sampler };
            add(&mut sampler, perf::PERF_RECORD_MISC_KERNEL, &Vec::from_iter(1..=200));
            assert_eq!(sampler.tree.nodes.len(), 200 + markers);
        }
    }
}
