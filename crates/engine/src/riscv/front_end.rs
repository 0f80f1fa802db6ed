//! What the code around a block's last instruction does to prediction. It is all found when the block is planned.

use whyslow_guest::Memory;
use whyslow_isa::riscv::Insn;
use whyslow_isa::{Control, Xlen};
use whyslow_machine::runtime::{FETCH_WORD, Misses, Record, Served};
use whyslow_machine::{Beyond, Carry, Direction, Machine};

use super::block::{Block, decode_at};
use super::core::Core;

/// What the front end does down the other side of a mispredicted branch. Nothing undoes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WrongPath {
    /// The return addresses that its calls push.
    pub calls: Vec<u64>,
    /// Whether it ends by popping the return stack.
    pub returns: bool,
    /// An address in the first line that it fetches and the right path does not.
    pub line: Option<u64>,
}

/// Which of two jumps that end in one fetch word, and so have one BTB entry between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Lower,
    Upper,
}

#[derive(Clone, Debug, Default)]
pub struct FrontEnd {
    /// Indexed by whether the branch is really taken.
    pub wrong_paths: [WrongPath; 2],
    pub shared_entry: Option<Half>,
    /// Whether this is the lower of two conditional branches in a word, which gets only one prediction.
    pub shares_prediction: bool,
    /// A BTB of whole words does not answer a fetch that starts in the middle of one.
    pub hidden_from_btb: bool,
    /// The laps between mispredictions, if the block closes a loop that races. See [`Code::race_period`].
    pub race_period: Option<u8>,
}

/// What the probe of a block's first line has met.
#[repr(C)]
pub struct EntryMisses {
    pub misses: Misses,
    /// The misses that found the pipeline running, and not already emptied by a misprediction.
    pub unannounced: u64,
}

/// The cache misses of a block's wrong paths.
#[repr(C)]
pub struct WrongPathMisses {
    pub first_level: u64,
    pub last_level: u64,
}

impl FrontEnd {
    pub fn of(block: &Block, machine: &Machine, xlen: Xlen, memory: &Memory) -> Self {
        let code = Code { memory, xlen };
        let mut front_end = Self::default();
        if let (Control::Branch, Some(target)) = (block.control, block.direct_target(xlen)) {
            front_end.wrong_paths = [(target, block.end), (block.end, target)]
                .map(|(wrong, right)| code.wrong_path(block, wrong, right, machine));
        }
        if machine.predictor.btb_by_word && block.can_jump() {
            let pc = block.last_pc();
            let is_upper_half = block.last().len == 2 && !pc.is_multiple_of(FETCH_WORD);
            front_end.hidden_from_btb = is_upper_half && block.insns.len() == 1;
            // Decoding backwards may see a jump that is none. That is harmless: it never runs.
            front_end.shared_entry = if is_upper_half {
                [2, 4].into_iter().any(|len| code.has_jump(pc.wrapping_sub(len), len)).then_some(Half::Upper)
            } else {
                (!block.end.is_multiple_of(FETCH_WORD) && code.has_jump(block.end, 2)).then_some(Half::Lower)
            };
            front_end.shares_prediction = front_end.shared_entry == Some(Half::Lower)
                && block.control == Control::Branch
                && code.at(block.end).is_some_and(|upper| upper.op().control == Control::Branch);
            if front_end.hidden_from_btb && block.control == Control::Branch {
                front_end.race_period = block.direct_target(xlen).and_then(|top| code.race_period(top, pc, machine));
            }
        }
        front_end
    }

    pub fn fetches_wrong_lines(&self) -> bool {
        self.wrong_paths.iter().any(|path| path.line.is_some())
    }
}

struct Code<'a> {
    memory: &'a Memory,
    xlen: Xlen,
}

impl Code<'_> {
    fn at(&self, pc: u64) -> Option<Insn> {
        decode_at(pc, self.xlen, self.memory).ok()
    }

    fn has_jump(&self, pc: u64, len: u64) -> bool {
        self.at(pc).is_some_and(|insn| {
            u64::from(insn.len) == len && !matches!(insn.op().control, Control::None | Control::Trap)
        })
    }

    /// A loop that ends with two branches in one word, as string routines do, writes "not taken" and a cycle later
    /// "taken" to one counter. Fetch gains on execution with every lap, and may come to read the counter just then.
    /// That misprediction starts the chase afresh. This finds after how many laps, for a straight loop from `top` to
    /// the branch at `closing`.
    fn race_period(&self, top: u64, closing: u64, machine: &Machine) -> Option<u8> {
        let predictor = &machine.predictor;
        let words = (top < closing).then(|| (closing / FETCH_WORD - top / FETCH_WORD + 1) as u32)?;
        if words > predictor.run_ahead_words
            || !matches!(predictor.direction, Direction::Counters { counter_bits: 1, .. })
        {
            return None;
        }
        let (mut ops, mut pc) = (Vec::new(), top);
        while pc < closing {
            let op = self.at(pc)?.op();
            pc += u64::from(op.len);
            if op.control != if pc == closing { Control::Branch } else { Control::None } {
                return None;
            }
            ops.push(op);
        }
        let body: u32 = machine
            .plan_within(top, &ops, &Carry::default(), Beyond { target: None, op_at: &|_| None })
            .cycles
            .iter()
            .sum();
        // Cycle 0 looks up the first word after a misprediction, and the closing branch takes one cycle.
        let read_at = |lap: u32| words - 1 + lap * words;
        let written_at = |lap: u32| body + lap * (body + 1) + predictor.update_delay;
        let collides = |lap: u32| {
            (1..=lap.min(predictor.run_ahead_words / words)).any(|ahead| read_at(lap) == written_at(lap - ahead))
        };
        (1..=predictor.run_ahead_words).find(|&lap| collides(lap)).map(|lap| lap as u8 + 1)
    }

    /// Follows the code from `pc` instead of from `right`. Only backward branches are taken on the way.
    fn wrong_path(&self, block: &Block, mut pc: u64, right: u64, machine: &Machine) -> WrongPath {
        let is_other_line = |address: &u64| {
            machine.l1i.is_some_and(|cache| {
                let line = |address: u64| address / u64::from(cache.line);
                line(*address) != line(right) && !(line(block.pc)..=line(block.end - 1)).contains(&line(*address))
            })
        };
        let mut path = WrongPath::default();
        let mut word_in_hand = (pc == block.end).then_some((block.end - 1) / FETCH_WORD);
        let mut words = 0;
        while let Some(insn) = self.at(pc) {
            let end = pc + u64::from(insn.len);
            for half in [pc, end - 2] {
                words += u32::from(word_in_hand.replace(half / FETCH_WORD) != Some(half / FETCH_WORD));
                if words > machine.predictor.wrong_path_words || machine.predictor.wrong_path_words == 0 {
                    return path;
                }
                path.line = path.line.or(Some(half).filter(is_other_line));
            }
            let control = insn.op().control;
            if matches!(control, Control::Call | Control::IndirectCall) {
                path.calls.push(end);
            }
            pc = match control {
                Control::None | Control::Trap => end,
                Control::Branch if insn.imm > 0 => end,
                Control::Branch | Control::Jump | Control::Call => {
                    word_in_hand = None;
                    self.xlen.address(pc.wrapping_add(insn.imm as u64))
                }
                Control::Return => return WrongPath { returns: true, ..path },
                Control::IndirectJump | Control::IndirectCall => break,
            };
        }
        path
    }
}

impl Core {
    /// Probes the first line of a block.
    pub fn fetch_entry(&mut self, address: u64, entry: &mut EntryMisses) -> Served {
        let before = entry.misses.first_level;
        let served = self.memory_model.serve(address, Record::FETCH, &mut entry.misses);
        self.cycles += u64::from(served.stall);
        if !self.predictor.mispredicted {
            entry.unannounced += entry.misses.first_level - before;
        }
        served
    }

    /// The right path goes on during such a refill, so it has a penalty of its own.
    pub fn fetch_wrong_line(&mut self, address: u64, counts: &mut WrongPathMisses) {
        let mut misses = Misses::default();
        self.memory_model.fetch(address, &mut misses);
        counts.first_level += misses.first_level;
        counts.last_level += misses.last_level;
        self.cycles += misses.first_level * u64::from(self.predictor.description.wrong_path_miss_penalty);
    }
}
