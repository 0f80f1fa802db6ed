//! What the RISC-V code around a block's last instruction does to prediction. It is all found when the block is planned.

use std::ops::Range;

use whyslow_isa::riscv::Insn;
use whyslow_isa::{Control, Xlen};

use super::predictor::{BtbIndex, FETCH_WORD, Predictor};
use crate::{Beyond, Carry, Direction, Machine};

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

/// The end of a block, as the predictor sees it.
#[derive(Clone, Debug)]
pub struct FrontEnd {
    pub control: Control,
    /// The address after the block.
    pub end: u64,
    pub is_backward: bool,
    /// Indexed by whether the branch is really taken.
    pub wrong_paths: Box<[WrongPath; 2]>,
    /// Whether each of those does anything, so that most need not be read.
    pub strays: [bool; 2],
    pub shared_entry: Option<Half>,
    /// Whether this is the lower of two conditional branches in a word, which gets only one prediction.
    pub shares_prediction: bool,
    /// A BTB of whole words does not answer a fetch that starts in the middle of one.
    pub hidden_from_btb: bool,
    /// The laps between mispredictions, if the block closes a loop that races. See `Code::race_period`.
    pub race_period: Option<u8>,
}

impl FrontEnd {
    /// For the block of `insns` at `start`. `at` decodes the code around it, where there is any.
    pub fn of(start: u64, insns: &[Insn], machine: &Machine, at: &dyn Fn(u64) -> Option<Insn>) -> Self {
        let code = Code { at, xlen: machine.isa.xlen() };
        let last = &insns[insns.len() - 1];
        let end = start.wrapping_add(insns.iter().map(|insn| u64::from(insn.len)).sum());
        let (pc, control) = (end.wrapping_sub(last.len.into()), last.op().control);
        let target = code.xlen.address(pc.wrapping_add(last.imm as u64));
        let mut front_end = Self { is_backward: last.imm < 0, ..Self::plain(control, end) };
        if control == Control::Branch {
            *front_end.wrong_paths =
                [(target, end), (end, target)].map(|(wrong, right)| code.wrong_path(start..end, wrong, right, machine));
        }
        let is_indirect = matches!(control, Control::IndirectJump | Control::IndirectCall | Control::Return);
        if is_indirect && machine.pipeline.branches.fetches_past_indirect {
            // The right path is not known yet. If it starts in the same line, it finds that line there.
            front_end.wrong_paths[1].line = code.wrong_path(start..end, end, start, machine).line;
        }
        front_end.strays = front_end.wrong_paths.each_ref().map(|path| *path != WrongPath::default());
        if machine.predictor.btb_by_word && control != Control::None {
            let is_upper_half = last.len == 2 && !pc.is_multiple_of(FETCH_WORD);
            front_end.hidden_from_btb = is_upper_half && insns.len() == 1;
            // Decoding backwards may see a jump that is none. That is harmless: it never runs.
            front_end.shared_entry = if is_upper_half {
                [2, 4].into_iter().any(|len| code.has_jump(pc.wrapping_sub(len), len)).then_some(Half::Upper)
            } else {
                (!end.is_multiple_of(FETCH_WORD) && code.has_jump(end, 2)).then_some(Half::Lower)
            };
            front_end.shares_prediction = front_end.shared_entry == Some(Half::Lower)
                && control == Control::Branch
                && code.at(end).is_some_and(|upper| upper.op().control == Control::Branch);
            if front_end.hidden_from_btb && control == Control::Branch {
                front_end.race_period = code.race_period(target, pc, machine);
            }
        }
        front_end
    }

    /// For a block whose surroundings do nothing to prediction.
    pub fn plain(control: Control, end: u64) -> Self {
        Self {
            control,
            end,
            is_backward: false,
            wrong_paths: Box::default(),
            strays: [false; 2],
            shared_entry: None,
            shares_prediction: false,
            hidden_from_btb: false,
            race_period: None,
        }
    }

    /// What follows if the branch is really `taken` but was not predicted so, unless that is nothing.
    #[inline]
    pub fn wrong_path(&self, taken: bool) -> Option<&WrongPath> {
        self.strays[usize::from(taken)].then(|| &self.wrong_paths[usize::from(taken)])
    }

    pub fn fetches_wrong_lines(&self) -> bool {
        self.wrong_paths.iter().any(|path| path.line.is_some())
    }
}

struct Code<'a> {
    at: &'a dyn Fn(u64) -> Option<Insn>,
    xlen: Xlen,
}

impl Code<'_> {
    fn at(&self, pc: u64) -> Option<Insn> {
        (self.at)(pc)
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
    fn wrong_path(&self, block: Range<u64>, mut pc: u64, right: u64, machine: &Machine) -> WrongPath {
        let is_other_line = |address: &u64| {
            machine.l1i.is_some_and(|cache| {
                let line = |address: u64| address / u64::from(cache.line);
                line(*address) != line(right)
                    && !(line(block.start)..=line(block.end.wrapping_sub(1))).contains(&line(*address))
            })
        };
        let mut path = WrongPath::default();
        let mut word_in_hand = (pc == block.end).then_some(block.end.wrapping_sub(1) / FETCH_WORD);
        let mut words = 0;
        while let Some(insn) = self.at(pc) {
            let end = pc.wrapping_add(insn.len.into());
            for half in [pc, end.wrapping_sub(2)] {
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

/// How well the predictor did on a block's way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foresight {
    Right,
    /// The direction was right, but the BTB lacked the target.
    TargetMiss,
    Wrong,
}

impl Predictor {
    /// Predicts the way out of a block, and learns that it was to `target`. `btb` is that of its last instruction.
    #[inline(always)]
    pub fn foresee(&mut self, block: &FrontEnd, btb: BtbIndex, taken: bool, target: u64) -> Foresight {
        let last_half = block.end.wrapping_sub(2);
        self.mispredicted = false;
        let (mut foreseen, target_known) = match block.control {
            Control::None | Control::Trap => return Foresight::Right,
            _ if !taken && block.shares_prediction && self.upper_owns(last_half) => return Foresight::Right,
            Control::Branch => (self.branch(last_half, block.is_backward, taken), !taken || self.direct_jump(btb)),
            Control::Jump | Control::Call => (true, self.direct_jump(btb)),
            Control::IndirectJump | Control::IndirectCall => (self.indirect_jump(btb, target), true),
            Control::Return => (self.return_to(target, (!block.hidden_from_btb).then_some(btb)), true),
        };
        if let Some(period) = block.race_period {
            // Only a two-byte branch races.
            foreseen &= self.race(last_half, period, taken);
        }
        if let Some(half) = block.shared_entry.filter(|_| taken) {
            foreseen &= self.claim_word(last_half, half == Half::Upper);
        }
        if matches!(block.control, Control::Call | Control::IndirectCall) {
            self.push_return(block.end);
        }
        if foreseen {
            return if target_known { Foresight::Right } else { Foresight::TargetMiss };
        }
        self.mispredicted = true;
        if let Some(path) = block.wrong_path(taken) {
            path.calls.iter().for_each(|&address| self.push_return(address));
            if path.returns {
                self.pop_return();
            }
        }
        Foresight::Wrong
    }
}
