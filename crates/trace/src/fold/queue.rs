//! Holds a lane's input back while a question waits for more of it.
//!
//! Which task resumed, who called the function in which a trace begins, and whose code is at an address, all show only
//! in what comes next. So the lane stops there, and goes on once enough has been queued. Nothing is charged on a guess.

use super::code::{Arrival, Code, Source};
use super::{Commit, Mark, Step};

/// How much input an answer may look at.
pub const LOOK_AHEAD: usize = 1 << 17;

#[derive(Clone, Copy)]
pub enum Input {
    Commit(Commit),
    Step(Step),
    /// Of the latest commit.
    Event {
        metric: u32,
        amount: u64,
    },
    Repeat(u64),
    Gap,
    WaitUntil(u64),
    Task(u64),
    /// How much all lanes had been given when what follows was.
    Stamp(u64),
}

/// Why a lane cannot take its next input yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    Ahead,
    /// It resumes a task that another lane, which is waiting, may not have put aside yet.
    Turn,
}

/// The input after the one at hand, if that is to be answered now.
pub type Ahead<'a> = Option<&'a [Input]>;

#[derive(Default)]
pub struct Queue {
    inputs: Vec<Input>,
    taken: usize,
    /// About the first input. There is one if there is any input.
    pub question: Option<Ask>,
    /// What the lane's time will be, for a source of blocks.
    pub horizon: u64,
}

impl Queue {
    pub fn waiting(&self) -> &[Input] {
        &self.inputs[self.taken..]
    }

    /// Takes inputs until it is full.
    #[inline]
    pub fn fill(&mut self, inputs: impl Iterator<Item = Input>) {
        if self.taken >= 2 * LOOK_AHEAD {
            self.inputs.drain(..std::mem::take(&mut self.taken));
        }
        let before = self.inputs.len();
        self.inputs.extend(inputs.take((2 * LOOK_AHEAD).saturating_sub(before - self.taken)));
    }

    pub fn push(&mut self, input: Input) {
        self.inputs.push(input);
    }

    /// Adds the time of the inputs from this one on.
    pub fn advance_horizon(&mut self, code: &Code, first: usize) {
        for input in self.inputs[self.taken + first..].iter().take_while(|_| !code.blocks.is_empty()) {
            match *input {
                Input::Step(Step::Run(block)) => self.horizon += code.blocks.cycles(block),
                Input::Step(Step::Stall { cycles, .. }) => self.horizon += u64::from(cycles),
                Input::WaitUntil(time) => self.horizon = self.horizon.max(time),
                _ => {}
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.waiting().len() >= 2 * LOOK_AHEAD
    }

    pub fn leave(&mut self, count: usize) {
        self.taken = self.inputs.len() - count;
        if count == 0 {
            self.inputs.clear();
            self.taken = 0;
        }
    }
}

impl Code {
    /// Where `input` takes control, if it runs anything.
    #[inline]
    pub fn arrival(&self, input: &Input) -> Option<Arrival> {
        match *input {
            Input::Commit(Commit { pc, word, privilege, mark, .. }) => {
                // What did not retire may not even have been fetched.
                let is_unsure = matches!(mark, Mark::Trapped | Mark::Interrupted);
                let source = Source::Word(if is_unsure { 0 } else { self.width.word(word) });
                Some(Arrival { pc: self.width.address(pc), source, privilege, mark })
            }
            Input::Step(Step::Run(block)) => Some(Arrival::new(self.blocks.get(block, 0).0, Source::Block(block, 0))),
            _ => None,
        }
    }
}
