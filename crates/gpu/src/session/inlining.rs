//! The session's part at the PTX level: handlers are inlined into a module when it is loaded.

use super::{Module, Session, unsaved};
use crate::ptx::{self, Instrumented};
use crate::results::Event;
use crate::{Backend, Launch, ModuleId, hash, names};

impl Session {
    /// Returns the PTX to load in place of `ptx`.
    pub fn add_module(&mut self, ptx: &str) -> Result<(ModuleId, String), String> {
        let architecture = self.executor.as_ref().map_or(u32::MAX, |executor| executor.architecture);
        let (text, instrumented) = match &self.library {
            Some(library) => ptx::instrument(ptx, library, &self.filter, architecture, |name| self.selects(name))?,
            None => (ptx.to_owned(), Instrumented::default()),
        };
        let hash = hash(ptx.as_bytes());
        if !instrumented.kernels.is_empty() {
            self.plan.keep(&format!("{hash:016x}.ptx"), text.as_bytes())?;
        }
        let event = Event::Module { hash, functions: instrumented.functions.clone() };
        self.writer.note(&event).map_err(unsaved)?;
        self.modules.push(Module { hash, instrumented, ..Module::default() });
        Ok((ModuleId(self.modules.len() - 1), text))
    }

    /// Returns the entry to launch instead, if this launch is instrumented. [`Session::after_launch`] must then follow.
    pub fn before_launch(&mut self, backend: &mut dyn Backend, launch: &Launch) -> Result<Option<String>, String> {
        if self.plan.is_timed {
            return Ok(None);
        }
        let Some(index) = self.admit_alone(backend, launch)? else { return Ok(None) };
        let entry = self.prepare_counters(index, launch)?;
        self.start(backend, index, launch).map(|()| Some(entry))
    }

    /// Returns the twin's name.
    fn prepare_counters(&mut self, index: usize, launch: &Launch) -> Result<String, String> {
        let Some(twin) = self.modules[launch.module.0].instrumented.kernels.get(launch.kernel) else {
            let name = names::readable(launch.kernel);
            return Err(format!("the kernel {name} has no PTX; build with -arch=sm_XX, or leave it out with --kernel"));
        };
        let entry = twin.entry.clone();
        if self.kernels[index].counters.is_none() {
            self.add_counters(index, launch.module, vec![twin.code.clone()], twin.words)?;
        }
        Ok(entry)
    }
}
