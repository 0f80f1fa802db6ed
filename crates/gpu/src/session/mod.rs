//! The part of whyslow that lives in the profiled process.

mod counters;
pub(crate) mod draw;
mod inlining;
mod rewriting;
mod timing;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustc_hash::{FxHashMap, FxHashSet};

use self::counters::Counters;
use self::rewriting::Rewriting;
use self::timing::LaunchShape;
use crate::declarations::Shape;
use crate::filter::Filter;
use crate::plan::Plan;
use crate::ptx::{CONTROL, Control, Instrumented, Library};
use crate::results::{Event, Tally, Writer};
use crate::site::Code;
use crate::{Backend, Executor, Launch, ModuleId, PLAN_VARIABLE, names};

/// Counts are saved after a launch unless that has already taken this long, plus a share of the time so far.
const SAVING_ALLOWANCE: Duration = Duration::from_millis(100);
const SAVING_SHARE: u32 = 20;
/// 2 GiB of them.
const MOST_THREAD_WORDS: u64 = 1 << 28;

pub struct Session {
    plan: Plan,
    library: Option<Library>,
    filter: Filter,
    writer: Writer,
    executor: Option<Executor>,
    modules: Vec<Module>,
    kernels: Vec<Kernel>,
    rewriting: Rewriting,
    /// Of all kernels, of those that the patterns match, and of those that were due.
    launches: u64,
    matching_launches: u64,
    due_launches: u64,
    running: Option<Running>,
    /// The sum of the thread words of all launches.
    counted: u64,
    noted: FxHashSet<String>,
    began: Instant,
    saving: Duration,
}

#[derive(Default)]
struct Module {
    hash: u64,
    instrumented: Instrumented,
    kernels: FxHashMap<String, usize>,
    /// What its control block holds, if that is known.
    control: Vec<u64>,
}

struct Kernel {
    matches: bool,
    /// Its launches since the skipped ones.
    candidates: u64,
    tally: Tally,
    tally_at: usize,
    /// With their position among the saved numbers.
    counters: Option<(Counters, usize)>,
    shapes: FxHashMap<LaunchShape, (usize, [u64; 4])>,
}

struct Running {
    module: ModuleId,
    kernel: String,
    grid: [u32; 3],
    block: [u32; 3],
    /// Their address and number.
    thread_words: Option<(u64, usize)>,
}

fn unsaved(error: io::Error) -> String {
    format!("cannot save the counts in the temporary folder: {error}; make room there, or set TMPDIR")
}

impl Session {
    /// `None` if there is no plan: then nothing is instrumented.
    pub fn from_environment() -> Result<Option<Session>, String> {
        std::env::var_os(PLAN_VARIABLE).map(|path| Self::open(Path::new(&path))).transpose()
    }

    fn open(path: &Path) -> Result<Self, String> {
        let read = fs::read(path).and_then(|text| Ok(serde_json::from_slice::<Plan>(&text)?));
        let plan = read.map_err(|error| {
            format!("cannot read whyslow's plan {}: {error}; has this process outlived the command?", path.display())
        })?;
        Ok(Self {
            library: plan.handlers.as_deref().map(Library::new).transpose()?,
            filter: plan.filter.parse()?,
            writer: Writer::new(path.parent().unwrap_or(path)).map_err(unsaved)?,
            plan,
            executor: None,
            modules: Vec::new(),
            kernels: Vec::new(),
            rewriting: Rewriting::default(),
            launches: 0,
            matching_launches: 0,
            due_launches: 0,
            running: None,
            counted: 0,
            noted: FxHashSet::default(),
            began: Instant::now(),
            saving: Duration::ZERO,
        })
    }

    /// Whether the CPU executor should keep to one thread.
    pub fn wants_serial_blocks(&self) -> bool {
        self.plan.is_serial
    }

    pub fn set_executor(&mut self, executor: Executor) {
        self.mention(Event::Executor(executor.clone()));
        self.executor = Some(executor);
    }

    /// Whether any launch of this kernel could be profiled.
    pub fn selects(&self, kernel: &str) -> bool {
        let patterns = &self.plan.selection.kernels;
        match &self.plan.only {
            Some(only) => only.process == self.writer.process && only.kernel == kernel,
            None => patterns.is_empty() || patterns.iter().any(|pattern| names::matches(pattern, kernel)),
        }
    }

    fn kernel(&mut self, launch: &Launch) -> io::Result<usize> {
        if let Some(&index) = self.modules[launch.module.0].kernels.get(launch.kernel) {
            return Ok(index);
        }
        let at = self.writer.reserve(Tally::WORDS)?;
        self.writer.note(&Event::Kernel { module: launch.module.0, name: launch.kernel.to_owned(), at })?;
        self.modules[launch.module.0].kernels.insert(launch.kernel.to_owned(), self.kernels.len());
        let (matches, tally, shapes) = (self.selects(launch.kernel), Tally::default(), FxHashMap::default());
        self.kernels.push(Kernel { matches, candidates: 0, tally, tally_at: at, counters: None, shapes });
        Ok(self.kernels.len() - 1)
    }

    /// Counts a launch. Returns its kernel if it is to be profiled.
    fn admit(&mut self, launch: &Launch) -> io::Result<Option<usize>> {
        let index = self.kernel(launch)?;
        let (kernel, selection) = (&mut self.kernels[index], &self.plan.selection);
        let is_due = match &self.plan.only {
            Some(only) => only.launch == self.launches,
            None if self.matching_launches < selection.skip => false,
            None => {
                kernel.candidates += 1;
                let is_sampled = (kernel.candidates - 1).is_multiple_of(self.plan.every.max(1));
                is_sampled && selection.count.is_none_or(|count| self.due_launches < count)
            }
        };
        let is_profiled = kernel.matches && is_due && (self.library.is_some() || self.plan.is_timed);
        self.launches += 1;
        self.matching_launches += u64::from(kernel.matches);
        self.due_launches += u64::from(kernel.matches && is_due);
        kernel.tally.all += 1;
        kernel.tally.profiled += u64::from(is_profiled);
        if self.plan.is_timed {
            kernel.tally.saved = kernel.tally.profiled;
        }
        self.writer.put_tally(kernel.tally_at, kernel.tally)?;
        Ok(is_profiled.then_some(index))
    }

    /// Counts a launch. If it is to be profiled, waits for the device and returns its kernel.
    fn admit_alone(&mut self, backend: &mut dyn Backend, launch: &Launch) -> Result<Option<usize>, String> {
        let Some(index) = self.admit(launch).map_err(unsaved)? else { return Ok(None) };
        // Earlier kernels must not see the handlers switched on. If one of them failed, so will this launch.
        if backend.synchronise().is_err() {
            self.kernels[index].tally.saved += 1;
            return Ok(None);
        }
        Ok(Some(index))
    }

    /// Tells the handlers of this launch.
    fn start(&mut self, backend: &mut dyn Backend, index: usize, launch: &Launch) -> Result<(), String> {
        let uses = |blank| self.library.as_ref().is_some_and(|library| library.uses(blank));
        let thread_words = uses("thread_word").then(|| allocate_thread_words(backend, launch)).transpose()?;
        let number = if uses("launch") { self.launches - 1 } else { 0 };
        let Some((counters, _)) = &mut self.kernels[index].counters else { return Ok(()) };
        let control = Control {
            counters: counters.address(backend)?,
            shard_bytes: counters.shard_bytes() as u64,
            shard_mask: counters.shards as u64 - 1,
            thread_words: thread_words.map_or(0, |(address, _)| address),
            launch: number,
        };
        self.set_control(backend, launch.module, [&control.words()[..], &self.plan.settings].concat())?;
        let Launch { module, kernel, grid, block } = *launch;
        self.running = Some(Running { module, kernel: kernel.to_owned(), grid, block, thread_words });
        Ok(())
    }

    fn add_counters(&mut self, index: usize, module: ModuleId, codes: Vec<Code>, words: usize) -> Result<(), String> {
        let stores = self.library.as_ref().map_or(&[][..], |library| &library.declarations.stores);
        let slots = self.modules[module.0].instrumented.functions.iter().chain(&codes).flat_map(|code| &code.slots);
        let masks = slots.filter_map(|slot| match stores[slot.store].shape {
            shape @ Shape::Values { .. } => Some(slot.offset..slot.offset + shape.words()),
            _ => None,
        });
        let multiprocessors = self.executor.as_ref().map_or(1, |executor| executor.multiprocessors);
        let (counters, at) =
            (Counters::new(words, masks.collect(), multiprocessors), self.writer.reserve(words).map_err(unsaved)?);
        self.kernels[index].counters = Some((counters, at));
        self.writer.note(&Event::Counters { kernel: index, codes, at, words }).map_err(unsaved)
    }

    fn set_control(&mut self, backend: &mut dyn Backend, module: ModuleId, words: Vec<u64>) -> Result<(), String> {
        if let Some(address) = self.rewriting.control() {
            backend.write(address, bytemuck::cast_slice(&words))?;
        } else if self.modules[module.0].control != words {
            let address = backend.global(module, CONTROL)?;
            backend.write(address, bytemuck::cast_slice(&words))?;
            self.modules[module.0].control = words;
        }
        Ok(())
    }

    /// Waits for the launch. If it failed, that is the runtime's to report, and this saves what can still be read.
    pub fn after_launch(&mut self, backend: &mut dyn Backend) -> Result<(), String> {
        let Some(running) = self.running.take() else { return Ok(()) };
        if backend.synchronise().is_err() {
            let _ = self.save(backend);
            return Ok(());
        }
        if !self.modules[running.module.0].instrumented.functions.is_empty() {
            self.set_control(backend, running.module, vec![0])?;
        }
        if let Some((address, threads)) = running.thread_words {
            self.draw(backend, &running, address, threads)?;
            backend.free(address)?;
        }
        if self.saving < SAVING_ALLOWANCE + self.began.elapsed() / SAVING_SHARE {
            self.save(backend)?;
        }
        if self.plan.only.as_ref().is_some_and(|only| only.is_last) {
            // SAFETY: this ends the process and touches no memory. Exit handlers would call back into the runtime.
            unsafe { libc::_exit(0) }
        }
        Ok(())
    }

    fn draw(
        &mut self,
        backend: &mut dyn Backend,
        running: &Running,
        address: u64,
        threads: usize,
    ) -> Result<(), String> {
        let Some(draw) = &self.plan.draw else { return Ok(()) };
        let mut words = vec![0u64; threads];
        backend.read(address, bytemuck::cast_slice_mut(&mut words))?;
        let launch =
            Launch { module: running.module, kernel: &running.kernel, grid: running.grid, block: running.block };
        let places = draw::places(draw, &launch, self.launches - 1, &words, &mut self.counted);
        if places.is_empty() { Ok(()) } else { self.writer.note(&Event::Drawn(places)).map_err(unsaved) }
    }

    fn save(&mut self, backend: &mut dyn Backend) -> Result<(), String> {
        let began = Instant::now();
        for kernel in self.kernels.iter_mut().filter(|kernel| kernel.tally.saved < kernel.tally.profiled) {
            let Some((counters, at)) = &kernel.counters else { continue };
            self.writer.put(*at, &counters.totals(backend)?).map_err(unsaved)?;
            kernel.tally.saved = kernel.tally.profiled;
            self.writer.put_tally(kernel.tally_at, kernel.tally).map_err(unsaved)?;
        }
        self.saving += began.elapsed();
        Ok(())
    }

    /// Saves every count and frees the session's device memory. Launches may follow.
    pub fn flush(&mut self, backend: &mut dyn Backend) -> Result<(), String> {
        // After a failed kernel a device answers nothing. The profile will say which launches that lost.
        let has_failed = backend.synchronise().is_err();
        let mut outcome = self.save(backend);
        for (counters, _) in self.kernels.iter_mut().flat_map(|kernel| &mut kernel.counters) {
            outcome = outcome.and(counters.release(backend));
        }
        self.modules.iter_mut().for_each(|module| module.control.clear());
        self.rewriting.forget_addresses();
        if has_failed { Ok(()) } else { outcome }
    }

    /// Adds a warning to the profile.
    pub fn warn(&mut self, message: &str) {
        if self.noted.insert(message.to_owned()) {
            self.mention(Event::Warning(message.to_owned()));
        }
    }

    /// Notes that a kernel failed, through the program's own fault.
    pub fn record_kernel_failure(&mut self, message: &str) {
        if self.noted.insert(message.to_owned()) {
            // It will be a warning, or a cell of a table.
            self.mention(Event::KernelFailure(message.lines().map(str::trim).collect::<Vec<_>>().join(" ")));
        }
    }

    /// Notes why whyslow cannot go on. The command prints it, and exits with status 125.
    pub fn record_refusal(&mut self, message: &str) {
        self.mention(Event::Refusal(message.to_owned()));
    }

    /// For callers that can do nothing about a failure.
    fn mention(&mut self, event: Event) {
        if let Err(error) = self.writer.note(&event) {
            eprintln!("whyslow: {}. This was lost: {event:?}", unsaved(error));
        }
    }
}

fn allocate_thread_words(backend: &mut dyn Backend, launch: &Launch) -> Result<(u64, usize), String> {
    let threads = launch.grid.iter().chain(&launch.block).fold(1u64, |all, &axis| all.saturating_mul(axis.into()));
    if threads > MOST_THREAD_WORDS {
        return Err(format!(
            "a launch of {} has {threads} threads, and at most {MOST_THREAD_WORDS} can have a word each; \
             use a smaller input, or leave the kernel out with --kernel",
            names::readable(launch.kernel)
        ));
    }
    Ok((backend.allocate(8 * threads.max(1) as usize)?, threads as usize))
}
