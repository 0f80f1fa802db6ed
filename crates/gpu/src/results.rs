//! What each process leaves in the scratch folder: a journal that only grows, and numbers that are overwritten in place.
//!
//! Nothing is buffered, so both are as complete as they can be whenever the process dies.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::plan::Place;
use crate::site::Code;
use crate::{Executor, Timing};

const JOURNAL: &str = "journal";
const NUMBERS: &str = "numbers";

/// Each `at` is a position among the numbers. Modules and kernels are numbered as they appear.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Executor(Executor),
    Warning(String),
    KernelFailure(String),
    Refusal(String),
    Module {
        hash: u64,
        functions: Vec<Code>,
    },
    /// Its numbers are a [`Tally`].
    Kernel {
        module: usize,
        name: String,
        at: usize,
    },
    Counters {
        kernel: usize,
        /// The kernel, and the functions that were instrumented for it alone.
        codes: Vec<Code>,
        at: usize,
        words: usize,
    },
    /// Its numbers are the launches, and their total, shortest and longest time.
    Shape {
        kernel: usize,
        grid: [u32; 3],
        block: [u32; 3],
        timing: Timing,
        at: usize,
    },
    /// Each replaces any earlier place with its number.
    Drawn(Vec<(u32, Place)>),
}

/// A kernel's launches.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub all: u64,
    pub profiled: u64,
    /// Those of the profiled whose counts are in the file.
    pub saved: u64,
}

impl Tally {
    pub const WORDS: usize = 3;
}

fn folder(scratch: &Path, process: usize) -> PathBuf {
    scratch.join(format!("process-{process}"))
}

pub(crate) struct Writer {
    pub process: usize,
    journal: File,
    numbers: File,
    reserved: usize,
}

impl Writer {
    pub fn new(scratch: &Path) -> io::Result<Self> {
        let mut process = 0;
        while let Err(error) = fs::create_dir(folder(scratch, process)) {
            if error.kind() != ErrorKind::AlreadyExists {
                return Err(error);
            }
            process += 1;
        }
        let create = |name| File::create(folder(scratch, process).join(name));
        Ok(Self { process, numbers: create(NUMBERS)?, journal: create(JOURNAL)?, reserved: 0 })
    }

    pub fn note(&mut self, event: &Event) -> io::Result<()> {
        let mut line = serde_json::to_vec(event)?;
        line.push(b'\n');
        self.journal.write_all(&line)
    }

    pub fn reserve(&mut self, words: usize) -> io::Result<usize> {
        self.reserved += words;
        self.numbers.set_len(8 * self.reserved as u64)?;
        Ok(self.reserved - words)
    }

    pub fn put(&self, at: usize, words: &[u64]) -> io::Result<()> {
        self.numbers.write_all_at(bytemuck::cast_slice(words), 8 * at as u64)
    }

    pub fn put_tally(&self, at: usize, tally: Tally) -> io::Result<()> {
        self.put(at, &[tally.all, tally.profiled, tally.saved])
    }
}

/// One process's files, read back.
#[derive(Default)]
pub(crate) struct Results {
    pub executor: Option<Executor>,
    pub warnings: Vec<String>,
    pub kernel_failures: Vec<String>,
    pub refusal: Option<String>,
    /// Each one's hash and device functions.
    pub modules: Vec<(u64, Vec<Code>)>,
    pub kernels: Vec<KernelResults>,
    pub drawn: Vec<(u32, Place)>,
}

#[derive(Default)]
pub(crate) struct KernelResults {
    pub module: usize,
    pub name: String,
    pub tally: Tally,
    pub codes: Vec<Code>,
    pub counters: Vec<u64>,
    pub shapes: Vec<ShapeResults>,
}

pub(crate) struct ShapeResults {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub timing: Timing,
    pub times: [u64; 4],
}

impl Results {
    pub fn of_all(scratch: &Path) -> io::Result<Vec<Self>> {
        let folders = (0..).map(|process| folder(scratch, process)).take_while(|it| it.join(JOURNAL).exists());
        folders.map(|folder| Self::read(&folder)).collect()
    }

    fn read(folder: &Path) -> io::Result<Self> {
        let journal = fs::read(folder.join(JOURNAL))?;
        let numbers = fs::read(folder.join(NUMBERS))?;
        let numbers: Vec<u64> = numbers.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
        let mut results = Self::default();
        // A process that was killed may have left half a line.
        for line in journal.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let added = serde_json::from_slice(line).ok().and_then(|event| results.add(event, &numbers));
            added.ok_or_else(|| io::Error::other("the program has damaged them"))?;
        }
        Ok(results)
    }

    fn add(&mut self, event: Event, numbers: &[u64]) -> Option<()> {
        match event {
            Event::Executor(executor) => self.executor = Some(executor),
            Event::Warning(message) => self.warnings.push(message),
            Event::KernelFailure(message) => self.kernel_failures.push(message),
            Event::Refusal(message) => self.refusal = Some(message),
            Event::Module { hash, functions } => self.modules.push((hash, functions)),
            Event::Kernel { module, name, at } => {
                let &[all, profiled, saved] = numbers.get(at..)?.first_chunk()?;
                self.modules.get(module)?;
                let tally = Tally { all, profiled, saved };
                self.kernels.push(KernelResults { module, name, tally, ..KernelResults::default() });
            }
            Event::Counters { kernel, codes, at, words } => {
                let kernel = self.kernels.get_mut(kernel)?;
                (kernel.codes, kernel.counters) = (codes, numbers.get(at..at + words)?.to_vec());
            }
            Event::Shape { kernel, grid, block, timing, at } => {
                let times = *numbers.get(at..)?.first_chunk()?;
                self.kernels.get_mut(kernel)?.shapes.push(ShapeResults { grid, block, timing, times });
            }
            Event::Drawn(places) => self.drawn.extend(places),
        }
        Some(())
    }

    /// All the code that a kernel's counters cover.
    pub fn codes_of<'a>(&'a self, kernel: &'a KernelResults) -> impl Iterator<Item = &'a Code> {
        kernel.codes.iter().chain(self.modules[kernel.module].1.iter().filter(|_| !kernel.codes.is_empty()))
    }
}
