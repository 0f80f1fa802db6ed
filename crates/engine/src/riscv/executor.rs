//! Chooses between translated code and the interpreter.

use std::io;

use whyslow_guest::Memory;

use super::core::Core;
use super::interpreter::Stopped;

/// What runs a core's quanta. Either choice gives the same results and counts.
pub enum Executor {
    Interpreter,
}

impl Executor {
    /// Translates where the host can, unless asked to `interpret`.
    pub fn new(_core: &mut Core, _interpret: bool) -> io::Result<Self> {
        Ok(Self::Interpreter)
    }

    /// Runs until the quantum is over or an instruction stops.
    pub fn run(&mut self, core: &mut Core, memory: &mut Memory) -> Option<Stopped> {
        match self {
            Self::Interpreter => core.interpret(memory),
        }
    }

    /// Throws away all translations, because some block is stale.
    pub fn flush(&mut self, core: &mut Core) {
        core.stacks.forget_resumes();
    }
}
