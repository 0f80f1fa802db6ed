//! The session's part at the SASS level: a kernel is rewritten at its first profiled launch.

use rustc_hash::FxHashMap;
use whyslow_sass::{Cubin, Shards, Tools};

use super::{Module, Session, unsaved};
use crate::plan::Plan;
use crate::ptx::{CONTROL, Control, Library};
use crate::results::Event;
use crate::sass::{Addresses, Assembled, Instrumented};
use crate::{Launch, Loader, ModuleId, names};

#[derive(Default)]
pub(super) struct Rewriting {
    assembled: Assembled,
    /// By the kernel's number, each with the reason if it cannot be.
    kernels: FxHashMap<usize, Result<Instrumented, String>>,
    /// What [`Loader::load`] gave, by the kernel's number and the most registers that it may have.
    twins: FxHashMap<(usize, u32), Result<usize, String>>,
    /// Those that handlers name, with their addresses. The control block is the first.
    variables: Vec<(String, u64)>,
}

impl Rewriting {
    /// The device's memory is being given up, and with it every address that was built into code.
    pub fn forget_addresses(&mut self) {
        self.twins.clear();
        self.variables.clear();
    }

    pub fn control(&self) -> Option<u64> {
        self.variables.first().map(|&(_, address)| address)
    }
}

impl Session {
    /// `hash` is that of the module's image.
    pub fn add_cubin(&mut self, hash: u64) -> Result<ModuleId, String> {
        self.writer.note(&Event::Module { hash, functions: Vec::new() }).map_err(unsaved)?;
        self.modules.push(Module { hash, ..Module::default() });
        Ok(ModuleId(self.modules.len() - 1))
    }

    /// Returns the kernel to launch instead, if this launch is instrumented. [`Session::after_launch`] must then follow.
    pub fn before_rewritten_launch(
        &mut self,
        loader: &mut dyn Loader,
        launch: &Launch,
        is_cooperative: bool,
    ) -> Result<Option<usize>, String> {
        let Some(index) = self.admit_alone(loader, launch)? else { return Ok(None) };
        let cubin = self.place_handlers(loader, index, launch)?;
        match self.twin(loader, index, launch, is_cooperative, cubin)? {
            Ok(twin) => self.start(loader, index, launch).map(|()| Some(twin)),
            Err(reason) => self.pass_over(index, launch, &reason).map(|()| None),
        }
    }

    /// The launch that [`Session::before_rewritten_launch`] gave a kernel for runs as it was, after all.
    pub fn withdraw_launch(&mut self, launch: &Launch, reason: &str) -> Result<(), String> {
        let index = self.kernel(launch).map_err(unsaved)?;
        self.pass_over(index, launch, reason)
    }

    fn pass_over(&mut self, index: usize, launch: &Launch, reason: &str) -> Result<(), String> {
        self.warn(&format!("{} ran as it was, uncounted: {reason}", names::readable(launch.kernel)));
        let kernel = &mut self.kernels[index];
        kernel.tally.profiled -= 1;
        kernel.tally.saved = kernel.tally.saved.min(kernel.tally.profiled);
        self.writer.put_tally(kernel.tally_at, kernel.tally).map_err(unsaved)
    }

    /// Decides where the kernel's handlers go, and gives it counters, once. Returns its cubin if that had to be read.
    fn place_handlers(
        &mut self,
        loader: &mut dyn Loader,
        index: usize,
        launch: &Launch,
    ) -> Result<Option<Cubin>, String> {
        let (library, tools) = equipment(&self.library, &self.plan)?;
        if self.rewriting.kernels.contains_key(&index) {
            return Ok(None);
        }
        let cubin = loader.cubin(launch.module);
        let kernel = match &cubin {
            Ok(cubin) => Instrumented::new(cubin, launch.kernel, library, &self.filter, tools),
            Err(reason) => Err(reason.clone()),
        };
        if let Ok(Instrumented { codes, words, .. }) = &kernel {
            self.add_counters(index, launch.module, codes.clone(), *words)?;
        }
        self.rewriting.kernels.insert(index, kernel);
        Ok(cubin.ok())
    }

    /// The kernel, rewritten for blocks of this size and loaded. The inner error concerns this kernel alone.
    fn twin(
        &mut self,
        loader: &mut dyn Loader,
        index: usize,
        launch: &Launch,
        is_cooperative: bool,
        cubin: Option<Cubin>,
    ) -> Result<Result<usize, String>, String> {
        let (library, tools) = equipment(&self.library, &self.plan)?;
        let Rewriting { assembled, kernels, twins, variables } = &mut self.rewriting;
        let (kernel, counters) = match (&kernels[&index], &mut self.kernels[index].counters) {
            (Ok(kernel), Some((counters, _))) => (kernel, counters),
            (kernel, _) => return Ok(Err(kernel.as_ref().err().cloned().unwrap_or_default())),
        };
        let most_registers = kernel.most_registers(launch.block.iter().product(), is_cooperative);
        if let Some(twin) = twins.get(&(index, most_registers)) {
            return Ok(twin.clone());
        }

        if variables.is_empty() {
            *variables = allocate_variables(loader, library, &self.plan)?;
        }
        let (bytes, mask) = (counters.shard_bytes() as u32, counters.shards as u32 - 1);
        let addresses = Addresses { shards: Shards { address: counters.address(loader)?, bytes, mask }, variables };
        let cubin = cubin.map_or_else(|| loader.cubin(launch.module), Ok);
        let rewritten =
            cubin.and_then(|it| Ok((kernel.rewrite(&it, (library, assembled, tools), addresses, most_registers)?, it)));
        if let Ok((rewritten, original)) = &rewritten {
            let (module, first) = (self.modules[launch.module.0].hash, kernel.codes[0].first_id);
            self.plan.keep(&format!("{module:016x}.cubin"), original.bytes())?;
            self.plan.keep(&format!("{module:016x}.{first}.{most_registers}.cubin"), rewritten.cubin.bytes())?;
        }
        let twin = rewritten.and_then(|(rewritten, _)| loader.load(launch.module, launch.kernel, &rewritten.cubin));
        Ok(twins.entry((index, most_registers)).or_insert(twin).clone())
    }
}

fn equipment<'a>(library: &'a Option<Library>, plan: &'a Plan) -> Result<(&'a Library, &'a Tools), &'static str> {
    library.as_ref().zip(plan.tools.as_ref()).ok_or("the plan lacks its tools")
}

/// Puts the control block and the handlers' own variables on the device.
fn allocate_variables(loader: &mut dyn Loader, library: &Library, plan: &Plan) -> Result<Vec<(String, u64)>, String> {
    let mut variables = vec![(CONTROL.to_owned(), loader.allocate(8 * (Control::WORDS + plan.settings.len()))?)];
    let (ptx, names) = library.variables_apart();
    if !names.is_empty() {
        let addresses = loader.load_variables(&ptx, &names)?;
        variables.extend(names.into_iter().zip(addresses));
    }
    Ok(variables)
}
