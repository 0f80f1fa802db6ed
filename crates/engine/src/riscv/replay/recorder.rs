//! Executes a program along a traced path, and checks that the two belong together.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_guest::board::Board;
use whyslow_guest::elf::Program;
use whyslow_guest::{Event, Exception, Hart, Memory, ThreadId, World};
use whyslow_isa::riscv::{self, Insn, Kind};
use whyslow_isa::{Control, Xlen};
use whyslow_machine::{LatencyTable, Machine};

use super::{Placed, Recording, Step};
use crate::Error;
use crate::functions::FunctionMap;
use crate::riscv::block::decode_at;
use crate::riscv::interpreter::operands;
use crate::riscv::semantics::{self, Stop};

/// How far a program runs by itself to reach the start of a trace.
const LONGEST_PRELUDE: usize = 100_000_000;
/// Traps also lead where no instruction does, but to few places: a vector of handlers at most.
const MOST_HANDLERS: usize = 16;
/// Nor do they make up more than this part of a trace.
const COMMITS_PER_TRAP: usize = 20;
const CSRS: usize = 1 << 12;

/// The evidence that a trace is not of the program.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("the trace has the instruction {traced:#x} at {pc:#x}, and the program {own:#x}")]
    Word { pc: u64, traced: u32, own: u32 },
    #[error("{count} of its commits cannot follow the instruction before them, the first at {first:#x}")]
    Path { count: usize, first: u64 },
    /// Its instruction words are the program's, so the fault is the trace's own.
    #[error("commits are missing in {count} places, the first before {first:#x}")]
    Holes { count: usize, first: u64 },
    #[error("{outside} of its {commits} commits are outside the program's code, the first at {first:#x}")]
    Outside { outside: usize, commits: usize, first: u64 },
}

/// How often something happened, and where it first did.
#[derive(Default)]
struct Occurrences {
    count: usize,
    first: u64,
}

impl Occurrences {
    fn note(&mut self, pc: u64) {
        if self.count == 0 {
            self.first = pc;
        }
        self.count += 1;
    }
}

/// Takes a trace's commits in order.
pub struct Recorder {
    recording: Recording,
    xlen: Xlen,
    hart: Hart,
    /// They hold what was written to them, and do nothing.
    csrs: Vec<u64>,
    step_ids: FxHashMap<(Option<u64>, u64), u32>,
    /// The latest commit and its cycle, if the next can be timed from it.
    previous: Option<(Placed, u64)>,
    has_words: bool,
    outside: Occurrences,
    /// Branches and indirect jumps that the program would have taken another way.
    steered: Occurrences,
    unexplained: Occurrences,
    unexplained_targets: FxHashSet<u64>,
}

impl Recorder {
    /// Loads a bare-metal program into the RAM of `machine`.
    pub fn new(program: &Program, machine: &Machine) -> Result<Self, Error> {
        let mut board = Board::start(&program.path, &[] as &[&str], crate::board_layout(machine))?;
        let (mut functions, mut warnings) = (FunctionMap::new(), Vec::new());
        for event in board.take_events() {
            if let Event::ImageMapped { path, range, file_offset } = event {
                warnings.extend(functions.map_image(&path, range, file_offset).err());
            }
        }
        let memory = std::mem::replace(board.memory(), Memory::new().map_err(Error::HostMemory)?);
        Ok(Self {
            recording: Recording {
                steps: Vec::new(),
                warnings,
                path: Vec::new(),
                details: Vec::new(),
                memory,
                functions,
            },
            xlen: program.isa.xlen(),
            hart: board.hart(ThreadId::default()).clone(),
            csrs: vec![0; CSRS],
            step_ids: FxHashMap::default(),
            previous: None,
            has_words: false,
            outside: Occurrences::default(),
            steered: Occurrences::default(),
            unexplained: Occurrences::default(),
            unexplained_targets: FxHashSet::default(),
        })
    }

    /// An instruction retired. `word` is 0 if the trace lacks it.
    pub fn commit(&mut self, cycle: u64, pc: u64, word: u32) -> Result<(), Mismatch> {
        let pc = self.xlen.address(pc);
        if self.recording.path.is_empty() && pc != self.hart.pc && self.decode(pc).is_ok() {
            self.run_to(pc);
        }
        let decoded = self.decode(pc);
        match decoded {
            Ok(Insn { bits, .. }) | Err(Exception::IllegalInstruction { bits }) if bits != 0 => {
                compare(pc, word, bits)?
            }
            _ => {}
        }
        let Ok(insn) = decoded else {
            self.outside.note(pc);
            self.previous = None;
            return Ok(());
        };
        self.has_words |= word != 0;
        let to = Placed { pc, insn };
        // A wait for an interrupt says nothing about the core.
        let previous =
            self.previous.replace((to, cycle)).filter(|(from, at)| *at <= cycle && from.insn.kind != Kind::Wfi);
        let from = previous.map(|(from, _)| from);
        if let Some(from) = from.filter(|_| pc != self.hart.pc) {
            self.note_departure(from, pc);
        }
        let steps = &mut self.recording.steps;
        let id = *self.step_ids.entry((from.map(|from| from.pc), pc)).or_insert_with(|| {
            steps.push(Step { from, to, runs: 0, cycles: 0 });
            steps.len() as u32 - 1
        });
        let step = &mut steps[id as usize];
        step.runs += 1;
        step.cycles = step.cycles.saturating_add(previous.map_or(0, |(_, at)| cycle - at));
        self.recording.path.push(id);
        self.recording.details.push(if insn.op().memory.is_some() {
            semantics::effective_address(&insn, self.xlen, &self.hart)
        } else {
            let (a, b) = operands(&insn, &self.hart);
            (LatencyTable::magnitude(a) * 128 + LatencyTable::magnitude(b)) as u64
        });
        self.hart.pc = pc;
        self.execute(&insn);
        Ok(())
    }

    /// Commits are missing here.
    pub fn gap(&mut self) {
        const WARNING: &str = "it has gaps, after which the addresses of loads and stores may be wrong";
        if self.previous.take().is_some() && !self.recording.warnings.iter().any(|warning| warning == WARNING) {
            self.recording.warnings.push(WARNING.into());
        }
    }

    pub fn finish(self) -> Result<Recording, Mismatch> {
        let Self { mut recording, has_words, outside, steered, unexplained, unexplained_targets, .. } = self;
        let inside = recording.path.len();
        let Occurrences { count, first } = unexplained;
        match (has_words, count * COMMITS_PER_TRAP > inside, unexplained_targets.len() > MOST_HANDLERS) {
            (_, false, false) => {}
            (true, false, true) => recording.warnings.push(Mismatch::Holes { count, first }.to_string()),
            (true, true, _) => return Err(Mismatch::Holes { count, first }),
            (false, ..) => return Err(Mismatch::Path { count, first }),
        }
        if outside.count >= inside {
            return Err(Mismatch::Outside {
                outside: outside.count,
                commits: outside.count + inside,
                first: outside.first,
            });
        }
        if outside.count > 0 {
            let Occurrences { count, first } = outside;
            let warning = format!("left out {count} commits outside the program's code, the first at {first:#x}");
            recording.warnings.push(warning);
        }
        if steered.count > 0 {
            let (count, function) = (steered.count, recording.function_at(steered.first));
            recording.warnings.push(format!(
                "{count} branches and jumps went another way than the program's own results lead, the first in {function}; \
                 that is normal after reading a timer or a device, but some addresses of loads and stores may be wrong"
            ));
        }
        Ok(recording)
    }

    fn decode(&self, pc: u64) -> Result<Insn, Exception> {
        decode_at(pc, self.xlen, &self.recording.memory)
    }

    /// The trace went from `from` to `pc`, and execution elsewhere.
    fn note_departure(&mut self, from: Placed, pc: u64) {
        let target = self.xlen.address(from.pc.wrapping_add(from.insn.imm as u64));
        match from.insn.op().control {
            Control::Trap => {}
            Control::Branch if pc == target || pc == from.end() => self.steered.note(from.pc),
            Control::IndirectJump | Control::IndirectCall | Control::Return => self.steered.note(from.pc),
            _ => {
                self.unexplained.note(pc);
                self.unexplained_targets.insert(pc);
            }
        }
    }

    /// Runs what came before the trace, taking that to start when `pc` is first reached.
    fn run_to(&mut self, pc: u64) {
        for _ in 0..LONGEST_PRELUDE {
            let here = self.hart.pc;
            let Ok(insn) = self.decode(here) else { break };
            self.execute(&insn);
            if self.hart.pc == pc || self.hart.pc == here {
                break;
            }
        }
        let function = self.recording.function_at(pc);
        self.recording.warnings.push(if self.hart.pc == pc {
            format!("it starts in {function}, so it is taken to start on the first visit there, with empty caches")
        } else {
            format!("it starts in {function}, which the program does not reach by itself, so its data may be wrong")
        });
    }

    /// Devices read as zero, and nothing traps.
    fn execute(&mut self, insn: &Insn) {
        let Err(stop) = semantics::execute(insn, self.xlen, &mut self.hart, &mut self.recording.memory) else { return };
        let mut result = 0;
        if let (Stop::World, Kind::Csr { op, immediate }) = (stop, insn.kind) {
            let csr = &mut self.csrs[insn.imm as usize % CSRS];
            result = *csr;
            *csr = semantics::csr_update(insn, op, immediate, &self.hart, result).unwrap_or(result);
        }
        if let Some(dest) = insn.op().dest.filter(|dest| !dest.is_float()) {
            self.hart.x[usize::from(dest.0)] = result;
        }
        self.hart.pc = self.xlen.address(self.hart.pc.wrapping_add(insn.len.into()));
    }
}

fn compare(pc: u64, traced: u32, own: u32) -> Result<(), Mismatch> {
    let is_compressed = |word: u32| riscv::length(word as u16) == 2;
    // Some cores trace a compressed instruction as what it expands to.
    let agrees = if is_compressed(own) { !is_compressed(traced) || traced as u16 == own as u16 } else { traced == own };
    if agrees || traced == 0 { Ok(()) } else { Err(Mismatch::Word { pc, traced, own }) }
}
