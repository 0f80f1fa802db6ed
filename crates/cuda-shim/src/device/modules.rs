//! Loads instrumented modules beside the program's own.
//!
//! A `__device__` or `__managed__` variable stays one copy: the instrumented code is given the address of the
//! program's. A `__constant__` variable lives in its module's own bank, but kernels cannot write to it, so copying it
//! before each launch comes to the same.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::sync::Arc;

use whyslow_cuda::driver::{Handle, Status, function_attribute, jit_option};
use whyslow_cuda::fatbin;
use whyslow_gpu::ModuleId;
use whyslow_sass::Architecture;
use whyslow_symbols::demangled;

use super::gpu::{Gpu, ask, c_name};
use crate::ptx::{Survey, rebind};
use crate::registry::{Image, Symbol, registry};
use crate::study;

const LOG_BYTES: usize = 4096;

pub struct Module {
    image: Arc<Image>,
    /// Of the program's own PTX, if a launch is ever replaced.
    survey: LazyCell<Survey, Box<dyn FnOnce() -> Survey + Send>>,
    instrumented: String,
    loaded: Option<Loaded>,
}

struct Loaded {
    /// The program's module.
    original: Handle,
    /// The addresses of the program's variables.
    bound: HashMap<String, u64>,
    usual: Build,
    /// For blocks that the usual build has too many registers for, by the most that a thread may have.
    squeezed: HashMap<u32, Build>,
}

/// The instrumented module, compiled one way.
struct Build {
    handle: Handle,
    constants: Arc<[Constant]>,
}

pub struct Constant {
    pub own: u64,
    pub programs: u64,
    pub bytes: usize,
}

impl Module {
    pub fn handle(&self) -> Option<Handle> {
        self.loaded.as_ref().map(|loaded| loaded.usual.handle)
    }

    pub fn forget_loaded(&mut self) {
        self.loaded = None;
    }
}

impl Gpu {
    /// Makes an image known to the session, with or without PTX.
    pub fn module_of(&mut self, image: &Arc<Image>) -> ModuleId {
        if let Some(index) = self.modules.iter().position(|module| module.image.id == image.id) {
            return ModuleId(index);
        }
        let ptx = image.ptx(|entries| fatbin::choose(entries, self.architecture)).unwrap_or_default();
        let survey = LazyCell::new(Box::new({
            let (image, ptx) = (image.clone(), ptx.clone());
            move || Survey::of(&mut image.parse(&ptx))
        }) as _);
        let (id, instrumented) = study::add_module(ptx, self.modules.len());
        self.modules.push(Module { image: image.clone(), survey, instrumented, loaded: None });
        id
    }

    /// `function` is the driver's handle of that kernel.
    pub fn load(&mut self, id: ModuleId, kernel: &Symbol, function: Handle) -> Result<(), String> {
        let module = &self.modules[id.0];
        if !module.survey.kernels.contains(&*kernel.name) {
            kernel.refuse_without_ptx();
        }
        if module.loaded.is_some() {
            return Ok(());
        }
        if module.survey.calls_through_pointers {
            study::warn(&format!(
                "{} calls functions through pointers; on a device, one that the host or an uninstrumented launch \
                 supplied is not valid in an instrumented launch, so if the program fails use `--on cpu`",
                module.image.file()
            ));
        }
        // SAFETY: `ask` passes a pointer to a local, and the runtime gave out the handle.
        let find = |module| unsafe { (self.driver.cuFuncGetModule)(module, function) };
        let original = ask(self.driver, "find a kernel's module", find)?;
        let (found, missing) = self.variables(original, &module.survey.globals)?;
        // The driver need not name what only the compiler refers to, such as strings. Those are never written.
        let registered = registered_variables(&module.image);
        for name in missing {
            if registered.contains(name) {
                return Err(explain_missing(name));
            }
            warn_if_static(name);
        }
        let usual = self.build(module, original, &found, None)?;
        self.modules[id.0].loaded = Some(Loaded { original, bound: found, usual, squeezed: HashMap::new() });
        Ok(())
    }

    /// An instrumented kernel that fits blocks of this size, and the constants to copy before it runs.
    pub fn twin(&mut self, id: ModuleId, name: &str, threads: u32) -> Result<(Handle, Arc<[Constant]>), String> {
        let module = &self.modules[id.0];
        let loaded = module.loaded.as_ref().expect("`load` comes first");
        let function = self.function(loaded.usual.handle, name)?;
        if self.function_attribute(function, function_attribute::MOST_THREADS)? as u32 >= threads {
            return Ok((function, loaded.usual.constants.clone()));
        }

        // Other architectures are taken to share out their registers in the same way.
        let registers = Architecture::newest().most_registers(threads);
        if let Some(build) = loaded.squeezed.get(&registers) {
            return Ok((self.function(build.handle, name)?, build.constants.clone()));
        }
        // The handlers' own variables must stay one copy too.
        let globals = Survey::of(&mut module.image.parse(&module.instrumented)).globals;
        let mut bound = self.variables(loaded.usual.handle, &globals)?.0;
        bound.extend(loaded.bound.clone());
        let build = self.build(module, loaded.original, &bound, Some(registers))?;
        let twin = (self.function(build.handle, name)?, build.constants.clone());
        self.modules[id.0].loaded.as_mut().expect("as above").squeezed.insert(registers, build);
        Ok(twin)
    }

    fn build(
        &self,
        module: &Module,
        original: Handle,
        bound: &HashMap<String, u64>,
        most_registers: Option<u32>,
    ) -> Result<Build, String> {
        let mut ptx = module.image.parse(&module.instrumented);
        rebind(&mut ptx, bound, &module.survey.kernels);
        let handle = self.compile(&ptx.to_string(), most_registers).map_err(|error| {
            let remedy = "use a driver as new as the program's nvcc, or `--on cpu`";
            format!("{}: {error}\n{remedy}", module.image.file())
        })?;

        // Only the constants that the host can name ever change.
        let registered = registered_variables(&module.image);
        let mut constants = Vec::new();
        for name in module.survey.constants.iter().filter(|&name| registered.contains(name)) {
            let both = self.variable(original, name)?.zip(self.variable(handle, name)?);
            let ((programs, bytes), (own, _)) = both.ok_or_else(|| explain_missing(name))?;
            constants.push(Constant { own, programs, bytes });
        }
        Ok(Build { handle, constants: constants.into() })
    }

    pub fn compile(&self, ptx: &str, most_registers: Option<u32>) -> Result<Handle, String> {
        let (ptx, mut log) = (c_name(ptx), vec![0u8; LOG_BYTES + 1]);
        let mut options = [jit_option::ERROR_LOG, jit_option::ERROR_LOG_BYTES, jit_option::MOST_REGISTERS];
        let mut values = [log.as_mut_ptr() as usize, LOG_BYTES, most_registers.unwrap_or(0) as usize];
        let count = if most_registers.is_some() { 3 } else { 2 };
        // SAFETY: The text ends in a zero, both arrays hold `count` items, and the log has the size given.
        let load = |module| unsafe {
            (self.driver.cuModuleLoadDataEx)(module, ptx.as_ptr(), count, options.as_mut_ptr(), values.as_mut_ptr())
        };
        ask(self.driver, "compile whyslow's PTX", load).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            format!("{error}\n{log}").trim_end().to_owned()
        })
    }

    pub fn function(&self, module: Handle, name: &str) -> Result<Handle, String> {
        let text = c_name(name);
        // SAFETY: `ask` passes a pointer to a local, and the driver gave out the handle.
        let find = |function| unsafe { (self.driver.cuModuleGetFunction)(function, module, text.as_ptr()) };
        ask(self.driver, "find an instrumented kernel", find)
    }

    /// A variable's address and size.
    pub fn variable(&self, module: Handle, name: &str) -> Result<Option<(u64, usize)>, String> {
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: The pointers are to locals, and the driver gave out the handle.
        match unsafe { (self.driver.cuModuleGetGlobal_v2)(&mut address, &mut bytes, module, c_name(name).as_ptr()) } {
            Status::NOT_FOUND => Ok(None),
            status => self.driver.check("find a variable", status).map(|()| Some((address, bytes))),
        }
    }

    /// The addresses of those variables that a module has, and the names of the rest.
    fn variables<'a>(
        &self,
        module: Handle,
        names: &'a [String],
    ) -> Result<(HashMap<String, u64>, Vec<&'a String>), String> {
        let (mut found, mut missing) = (HashMap::new(), Vec::new());
        for name in names {
            match self.variable(module, name)? {
                Some((address, _)) => _ = found.insert(name.clone(), address),
                None => missing.push(name),
            }
        }
        Ok((found, missing))
    }
}

fn registered_variables(image: &Image) -> HashSet<String> {
    registry().variables(image).into_iter().map(|variable| variable.name.to_string()).collect()
}

/// For a variable that the driver does not name.
pub fn warn_if_static(variable: &str) {
    if variable.starts_with("_ZZ") {
        let name = demangled(variable);
        study::warn(&format!("instrumented launches have a copy of their own of the static variable {name}"));
    }
}

fn explain_missing(variable: &str) -> String {
    format!("NVIDIA's driver cannot find the variable {}; use `--on cpu`", demangled(variable))
}
