//! The part of whyslow that lives in the profiled process.

use crate::{Backend, Executor, Launch, ModuleId, Target, Timing};

/// Names the file that says what to instrument.
pub const PLAN_VARIABLE: &str = "WHYSLOW_GPU_PLAN";

pub struct Session {
    modules: usize,
}

impl Session {
    /// `None` if there is no plan: then nothing is instrumented.
    pub fn from_environment() -> Result<Option<Session>, String> {
        Ok(std::env::var_os(PLAN_VARIABLE).map(|_| Session { modules: 0 }))
    }

    /// `None` leaves the choice to the runtime.
    pub fn target(&self) -> Option<Target> {
        None
    }

    /// Whether the CPU executor must run one block at a time, in order, so that races end the same way in every run.
    pub fn wants_serial_blocks(&self) -> bool {
        false
    }

    /// Whether `--kernel` lets any launch of this kernel be chosen.
    pub fn selects(&self, _kernel: &str) -> bool {
        true
    }

    pub fn wants_timing(&self) -> bool {
        false
    }

    pub fn set_executor(&mut self, _executor: Executor) {}

    /// Returns the PTX to load in place of `ptx`.
    pub fn add_module(&mut self, ptx: &str) -> Result<(ModuleId, String), String> {
        self.modules += 1;
        Ok((ModuleId(self.modules - 1), ptx.to_owned()))
    }

    /// Returns the entry to launch instead, if this launch is instrumented. [`Session::after_launch`] must then follow.
    pub fn before_launch(&mut self, _backend: &mut dyn Backend, _launch: &Launch) -> Result<Option<String>, String> {
        Ok(None)
    }

    pub fn after_launch(&mut self, _backend: &mut dyn Backend) -> Result<(), String> {
        Ok(())
    }

    pub fn record_timing(&mut self, _launch: &Launch, _timing: Timing) -> Result<(), String> {
        Ok(())
    }

    /// Saves every count and frees the session's device memory. Launches may follow.
    pub fn flush(&mut self, _backend: &mut dyn Backend) -> Result<(), String> {
        Ok(())
    }

    /// Adds a warning to the profile.
    pub fn warn(&mut self, _message: &str) {}

    /// Notes that a kernel failed, through the program's own fault.
    pub fn record_kernel_failure(&mut self, _message: &str) {}

    /// Notes why whyslow cannot go on. The command prints it, and exits with status 125.
    pub fn record_refusal(&mut self, _message: &str) {}
}
