//! Goes through the records in order of time, and turns each sample into a stack.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::NodeId;

use super::event::{Event, Fields};
use super::header::Header;
use super::modules::{self, Modules};
use super::records::{self, Record};
use super::tasks::{KERNEL_MODE, KERNEL_PROCESS, MODE, Mapping, Tasks, USER_MODE};
use crate::binaries::Binaries;
use crate::error::{Cause, Fault};
use crate::limits;
use crate::native::{Snapshot, Unwinder};
use crate::perf::recording::{Recording, Sample};

/// A call chain's entries from here up are no addresses. Each says whose the following ones are.
const FIRST_MARKER: u64 = -4095i64 as u64;
/// What follows this marker is the key of a later record.
const DEFERRED_MARKER: u64 = -640i64 as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    User,
    Kernel,
    Guest,
    Hypervisor,
}

impl Context {
    fn of_mode(misc: u16) -> Self {
        match misc & MODE {
            KERNEL_MODE => Self::Kernel,
            0 | USER_MODE => Self::User,
            3 => Self::Hypervisor,
            _ => Self::Guest,
        }
    }

    fn of_marker(marker: u64) -> Self {
        match marker.cast_signed() {
            -32 => Self::Hypervisor,
            -128 => Self::Kernel,
            -512 => Self::User,
            _ => Self::Guest,
        }
    }
}

pub struct Replay<'a> {
    header: &'a Header,
    recording: &'a mut Recording,
    tasks: Tasks<'a>,
    modules: Modules<'a>,
    unwinder: Unwinder,
    /// The sample's frames, innermost first. A caller's address is inside its call, not after it.
    frames: Vec<(Context, u64)>,
    /// The latest running count, by event id and thread.
    counts: FxHashMap<(u64, Option<i32>), u64>,
    processes: FxHashSet<i32>,
    /// Why some samples lack their user's callers.
    shortfall: Option<&'static str>,
}

impl<'a> Replay<'a> {
    pub fn new(header: &'a Header, recording: &'a mut Recording, binaries: Binaries, bytes: u64) -> Self {
        Self {
            header,
            recording,
            tasks: Tasks::new(limits::nodes(bytes)),
            modules: Modules::new(header, binaries),
            unwinder: Unwinder::default(),
            frames: Vec::new(),
            counts: FxHashMap::default(),
            processes: FxHashSet::default(),
            shortfall: None,
        }
    }

    pub fn play(mut self, records: &[Record<'a>]) -> Result<(), Fault> {
        for record in records {
            match record.kind {
                records::SAMPLE => self.sample(record)?,
                _ => self.tasks.follow(record, &mut self.modules)?,
            }
        }
        let run = &mut self.recording.tree.run;
        run.processes = self.processes.len() as u32;
        run.warnings.extend(self.modules.warnings().into_iter().chain(self.shortfall.map(str::to_owned)));
        Ok(())
    }

    fn sample(&mut self, record: &Record) -> Result<(), Fault> {
        let event = &self.header.events[usize::from(record.event)];
        let fields = event.fields(record.body)?;
        let mode = Context::of_mode(record.misc);
        self.find_frames(event, &fields, mode);
        if let Some(ip) = fields.ip.filter(|&ip| ip != 0) {
            self.begin_at(mode, ip);
        }
        let node = self.node(fields.process).map_err(|cause| record.body.fault(cause))?;
        let lane = self.recording.lane(fields.thread, fields.thread.map_or(b"", |thread| self.tasks.name(thread)));
        self.processes.insert(fields.process);
        let sample = Sample { time: record.time, period: fields.period, node, lane, event: record.event };
        let Some(counts) = event.counts(&fields) else {
            self.recording.samples.push(sample);
            return Ok(());
        };
        for (id, count) in counts {
            let before = self.counts.insert((id, fields.thread.filter(|_| event.is_inherited())), count).unwrap_or(0);
            let period = count.saturating_sub(before);
            let event = self.header.event(Some(id)).filter(|_| period > 0);
            self.recording.samples.extend(event.map(|event| Sample { period, event, ..sample }));
        }
        Ok(())
    }

    fn find_frames(&mut self, event: &Event, fields: &Fields, mode: Context) {
        self.frames.clear();
        let (mut context, mut is_caller) = (mode, false);
        for entry in fields.chain.into_iter().flat_map(|chain| chain.numbers()) {
            if entry == DEFERRED_MARKER {
                self.shortfall =
                    Some("deferred call chains are not read, so stacks end at the kernel; read `perf script`'s text");
                break;
            } else if entry >= FIRST_MARKER {
                (context, is_caller) = (Context::of_marker(entry), false);
            } else if entry != 0 {
                self.frames.push((context, entry - u64::from(is_caller)));
                is_caller = true;
            }
        }
        if self.frames.is_empty() {
            self.frames.extend(fields.ip.map(|ip| (mode, ip)));
        }
        let in_kernel = self.frames.iter().take_while(|(context, _)| *context != Context::User).count();
        if let Some(calls) = fields.calls.filter(|calls| !calls.is_empty()) {
            // The latest call's target stands in for an instruction that was not recorded.
            let innermost = self.frames.get(in_kernel).map(|&(_, ip)| ip).or(calls.numbers().nth(1));
            self.frames.truncate(in_kernel);
            self.frames.extend(innermost.into_iter().chain(calls.numbers().step_by(3)).map(|ip| (Context::User, ip)));
        } else if event.copies_stacks() && self.frames.len() <= in_kernel + 1 && !fields.stack.is_empty() {
            let chain = match self.header.architecture.as_str() {
                "x86_64" => self.unwind(event, fields),
                _ => Vec::new(),
            };
            if chain.is_empty() {
                self.shortfall =
                    Some("--call-graph dwarf is unwound only for x86-64; read `perf script`'s text for the callers");
                return;
            }
            self.frames.truncate(in_kernel);
            self.frames.extend(chain.into_iter().map(|ip| (Context::User, ip)));
        }
    }

    /// Makes the sample's own instruction the innermost frame. The chain of a precise event begins later, where the
    /// interrupt came, and one from `--user-callchains` has nothing of the kernel.
    fn begin_at(&mut self, mode: Context, ip: u64) {
        let skidded = self.frames.iter().position(|&(context, _)| context == mode).map_or(0, |first| first + 1);
        self.frames.splice(..skidded, [(mode, ip)]);
    }

    /// The user's frames, from the copy of the stack that `--call-graph dwarf` records.
    fn unwind(&mut self, event: &Event, sample: &Fields) -> Vec<u64> {
        let Some(snapshot) = Snapshot::new(|number| event.register(sample, number), sample.stack) else {
            return Vec::new();
        };
        let mut chain = Vec::new();
        self.unwinder.unwind(&snapshot, &mut chain, |address| {
            let mapping = self.tasks.mapping(sample.process, address)?;
            Some((self.modules.unwind_tables(mapping.module), address.wrapping_add(mapping.to_offset)))
        });
        chain
    }

    fn node(&mut self, process: i32) -> Result<NodeId, Cause> {
        let tree = &mut self.recording.tree;
        let (mut node, mut innermost) = (None, None);
        // Most frames are in the same mapping as their caller.
        let mut latest: Option<(Context, Mapping)> = None;
        for &(context, address) in self.frames.iter().rev() {
            let (space, otherwise) = match context {
                Context::User => (Some(process), modules::UNMAPPED),
                Context::Kernel => (Some(KERNEL_PROCESS), modules::IN_KERNEL),
                Context::Guest => (None, modules::IN_GUEST),
                Context::Hypervisor => (None, modules::IN_HYPERVISOR),
            };
            latest = latest.filter(|(was, mapping)| *was == context && (mapping.start..mapping.end).contains(&address));
            latest = latest.or_else(|| Some((context, self.tasks.mapping(space?, address)?)));
            let (module, to_offset) = latest.map_or((otherwise, 0), |(_, mapping)| (mapping.module, mapping.to_offset));
            for &level in self.modules.locate(tree, module, address.wrapping_add(to_offset)) {
                node = Some(tree.child(node, level)?);
            }
            innermost = Some(module);
        }
        self.modules.hit(innermost.unwrap_or(modules::UNMAPPED));
        node.map_or_else(|| tree.leaf([]), Ok)
    }
}
