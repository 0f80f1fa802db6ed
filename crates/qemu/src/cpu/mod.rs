//! One modelled core, which follows one of QEMU's CPUs. This file has what nearly every record takes.

mod detours;
mod filter;
mod misses;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use whyslow_isa::Isa;
use whyslow_machine::Direction;
use whyslow_machine::runtime::{Foresight, MemoryModel, Predictor};
use whyslow_qemu_stream::Record;
use whyslow_trace::fold::Step;

use self::filter::Filter;
use crate::blocks::{Blocks, Version};
use crate::code::NONE;
use crate::decode::{Ending, Progress, cycle_fractions};
use crate::folding::{Folding, Order};
use crate::history::History;
use crate::metrics::{self, BRANCH_MISSES, MissColumns};
use crate::tasks::{Parked, Watch};

/// What the CPUs share.
pub struct System {
    pub blocks: Blocks,
    pub folder: Folding,
    pub parked: Parked,
    pub next_ticket: u64,
    /// The CPU that may use that ticket.
    pub ticket_holder: Option<usize>,
}

pub struct Cpu {
    number: usize,
    pub instructions: u64,
    is_x86: bool,
    /// The block that it is in, or [`NONE`] at first.
    version: u32,
    progress: Progress,
    /// The instruction of that block at which QEMU left it, to repeat an access to a device.
    repeated_for_device: Option<u16>,
    /// Calls and returns so far.
    transfers: u64,
    /// That of its latest access to data. If that bypassed the TLBs, fetches are taken to do likewise.
    variety: usize,
    filter: Filter,
    /// The lines that a repeated string instruction last loaded from and stored to.
    string_lines: [u64; 2],
    fractions: u32,
    columns: MissColumns,
    memory: MemoryModel,
    predictor: Predictor,
    history: History,
    watch: Watch,
    /// Not yet folded.
    steps: Vec<Step>,
}

impl Cpu {
    /// Fails if the host refuses memory for the models.
    pub fn new(number: usize, system: &mut System) -> io::Result<Self> {
        let machine = &system.blocks.planner.machine;
        let (memory, is_x86) = (MemoryModel::unprobed(machine)?, machine.isa == Isa::X86_64);
        let direction = if is_x86 { Direction::NotTaken } else { machine.predictor.direction };
        let watch = Watch::new(&mut system.parked);
        system.folder.order(Order::Start { cpu: number, task: watch.task.identity });
        Ok(Self {
            number,
            instructions: 0,
            is_x86,
            version: NONE,
            progress: Progress::default(),
            repeated_for_device: None,
            transfers: 0,
            variety: Record(Record::UNTRANSLATED).variety(),
            filter: Filter::new(&memory, is_x86),
            string_lines: [u64::MAX; 2],
            fractions: cycle_fractions(machine.isa),
            columns: metrics::of(machine).1,
            memory,
            predictor: Predictor::unprobed(whyslow_machine::Predictor { direction, ..machine.predictor })?,
            history: History::new(machine),
            watch,
            steps: Vec::new(),
        })
    }

    /// Takes records up to a ticket that is not its to use. Returns how many.
    pub fn follow(&mut self, records: &[AtomicU64], system: &mut System) -> usize {
        let taken = if self.is_x86 { self.take::<true>(records, system) } else { self.take::<false>(records, system) };
        self.fold(system);
        taken
    }

    fn take<const X86: bool>(&mut self, records: &[AtomicU64], system: &mut System) -> usize {
        for (taken, word) in records.iter().enumerate() {
            let record = Record(word.load(Relaxed));
            if let Some(translation) = record.as_block() {
                if !self.go_as_before::<X86>(translation, &mut system.blocks) {
                    self.find_way(translation, system);
                }
            } else if record.is_plain_access() {
                // An x86 instruction may load after it has stored.
                self.progress = if X86 { self.progress.max(Progress::of(record)) } else { Progress::of(record) };
                self.access(record, record.instruction(), &system.blocks);
            } else if !self.take_unusual(record, system) {
                return taken;
            }
        }
        records.len()
    }

    fn fold(&mut self, system: &mut System) {
        system.folder.steps(self.number, &mut self.steps);
    }

    /// Goes on to the next block, if the way there is a known one.
    #[inline(always)]
    fn go_as_before<const X86: bool>(&mut self, translation: u32, blocks: &mut Blocks) -> bool {
        let code = blocks.codes.by_translation[translation as usize];
        let Some(from) = blocks.versions.get(self.version as usize) else { return false };
        if self.progress < from.last_access || code == NONE {
            return false;
        }
        let (taken, next) = if from.ending == Ending::Indirect {
            (true, blocks.codes.entries[code as usize])
        } else {
            let taken = from.links[1].code == code;
            let link = &from.links[usize::from(taken)];
            if link.code != code {
                return false;
            }
            if X86 && link.version == NONE {
                return true;
            }
            (taken, link.version)
        };
        if next == NONE {
            return false;
        }
        self.leave::<X86>(taken, next, blocks);
        self.enter(next, blocks);
        true
    }

    /// Charges the way from the current block to `next`.
    #[inline(always)]
    fn leave<const X86: bool>(&mut self, taken: bool, next: u32, blocks: &mut Blocks) {
        let target = blocks.versions[next as usize].pc();
        let from = &mut blocks.versions[self.version as usize];
        self.transfers += u64::from(from.calls_or_returns);
        let foresight = if X86 {
            self.string_lines = [u64::MAX; 2];
            if from.ending == Ending::Indirect {
                let before = std::mem::replace(&mut from.links[1].version, next);
                from.bias |= before != next && before != NONE;
            }
            let is_foreseen = self.history.foresee(from, taken, target, &mut self.predictor);
            if is_foreseen { Foresight::Right } else { Foresight::Wrong }
        } else {
            self.predictor.foresee(&from.front_end, from.btb, taken, target)
        };
        let (instruction, mut cycles) = (from.last, from.links[usize::from(taken)].cycles);
        match foresight {
            Foresight::Right => {}
            Foresight::TargetMiss => cycles += from.target_miss_penalty,
            Foresight::Wrong => {
                cycles += from.mispredict_penalties[usize::from(taken)] * self.fractions;
                self.steps.push(Step::Event { instruction, metric: BRANCH_MISSES, amount: 1 });
                if !X86 && let Some(address) = from.front_end.wrong_path(taken).and_then(|path| path.line) {
                    self.fetch_wrong_line(address, from);
                }
            }
        }
        if cycles > 0 {
            self.steps.push(Step::Stall { instruction, cycles });
        }
    }

    #[inline(always)]
    fn enter(&mut self, version: u32, blocks: &Blocks) {
        let block: &Version = &blocks.versions[version as usize];
        (self.version, self.progress) = (version, Progress::default());
        self.instructions += u64::from(block.last) + 1;
        self.steps.push(Step::Run(block.folded));
        if block.has_inner_lines || !self.filter.passes_fetch(block.physical, block.last_byte, self.variety) {
            self.fetch(blocks);
        }
    }

    #[inline(always)]
    fn access(&mut self, record: Record, instruction: u16, blocks: &Blocks) {
        self.variety = record.variety();
        if !self.filter.passes(record) {
            self.load_or_store(record, instruction, blocks);
        }
    }
}
