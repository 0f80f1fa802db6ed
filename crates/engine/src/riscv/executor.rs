//! Chooses between translated code and the interpreter.

use std::io;

use whyslow_guest::Memory;

use super::core::Core;
use super::interpreter::Flow;
#[cfg(target_arch = "x86_64")]
use super::jit::Jit;

/// What runs a core's quanta. Either choice gives the same results and counts.
pub enum Executor {
    Interpreter,
    #[cfg(target_arch = "x86_64")]
    Jit(Box<Jit>),
}

impl Executor {
    /// Translates where the host can, unless asked to `interpret`.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn new(core: &mut Core, interpret: bool) -> io::Result<Self> {
        #[cfg(target_arch = "x86_64")]
        if !interpret && Jit::supported() {
            let jit = Jit::new(core)?;
            core.stacks.set_foreign_resume(jit.foreign_resume());
            return Ok(Self::Jit(Box::new(jit)));
        }
        Ok(Self::Interpreter)
    }

    pub fn translates(&self) -> bool {
        !matches!(self, Self::Interpreter)
    }

    /// Runs until the quantum is over or an instruction stops. Translated code may also pause at a mark.
    pub fn run(&mut self, core: &mut Core, memory: &mut Memory) -> Flow {
        match self {
            Self::Interpreter => core.interpret(memory),
            #[cfg(target_arch = "x86_64")]
            Self::Jit(jit) => jit.run(core, memory),
        }
    }

    /// Throws away all translations, because some block is stale.
    pub fn flush(&mut self, core: &mut Core) {
        #[cfg(target_arch = "x86_64")]
        if let Self::Jit(jit) = self {
            jit.flush();
        }
        core.stacks.forget_resumes();
    }
}
