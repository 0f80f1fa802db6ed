//! Loads rewritten cubins beside the program's own modules. They share variables as instrumented PTX does.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Arc, Weak};
use std::{ptr, slice};

use whyslow_cuda::driver::{Handle, ModernDriver, jit_option};
use whyslow_gpu::{Loader, ModuleId};
use whyslow_sass::Cubin;

use super::images::{Code, Image};
use crate::device::gpu::{Gpu, ask, c_name};
use crate::device::modules::{Constant, warn_if_static};
use crate::study;

/// `CU_JIT_INPUT_PTX`.
const INPUT_IS_PTX: c_int = 1;

#[derive(Default)]
pub struct Modules {
    /// In the order of their [`ModuleId`]s, each with the program's module.
    known: Vec<(Weak<Image>, Handle)>,
    /// By the address of the image, which no other can have while it is known.
    numbers: HashMap<usize, ModuleId>,
    /// Rewritten kernels, with the constants to copy before they run.
    twins: Vec<(Handle, Arc<[Constant]>)>,
}

impl Modules {
    /// Makes an image known to the session.
    pub fn add(&mut self, image: &Arc<Image>, module: Handle) -> ModuleId {
        let id = *self.numbers.entry(Arc::as_ptr(image) as usize).or_insert_with(|| {
            self.known.push((Arc::downgrade(image), module));
            study::with(|session| session.add_cubin(image.hash())).unwrap_or(ModuleId(self.known.len() - 1))
        });
        // A library gets another module after a reset.
        self.known[id.0].1 = module;
        id
    }

    pub fn twin(&self, number: usize) -> (Handle, Arc<[Constant]>) {
        self.twins[number].clone()
    }
}

impl Gpu {
    /// Has the driver assemble PTX, as it did for the program.
    fn assemble(&self, ptx: &str) -> Result<Vec<u8>, String> {
        let (driver, modern, action, ptx) = (self.driver, ModernDriver::get()?, "assemble its PTX", c_name(ptx));
        let (text, none) = (ptx.as_bytes_with_nul(), ptr::null_mut());
        let (mut option, mut value) = (jit_option::LINE_INFORMATION, 1);
        // SAFETY: The text has the length given, and the result is copied before its owner is destroyed.
        unsafe {
            let linker = ask(driver, action, |linker| (modern.cuLinkCreate_v2)(1, &mut option, &mut value, linker))?;
            let added = (modern.cuLinkAddData_v2)(
                linker,
                INPUT_IS_PTX,
                text.as_ptr(),
                text.len(),
                ptr::null(),
                0,
                ptr::null_mut(),
                none,
            );
            let (mut start, mut length) = (ptr::null(), 0);
            let linked = driver
                .check(action, added)
                .and_then(|()| driver.check(action, (modern.cuLinkComplete)(linker, &mut start, &mut length)));
            let cubin = linked.map(|()| slice::from_raw_parts(start, length).to_vec());
            _ = (modern.cuLinkDestroy)(linker);
            cubin
        }
    }
}

impl Loader for Gpu {
    fn cubin(&mut self, module: ModuleId) -> Result<Cubin, String> {
        let (image, original) = &self.rewritten.known[module.0];
        let mut cubin =
            Cubin::parse(match image.upgrade().ok_or("its module was unloaded")?.code(self.architecture)? {
                Code::Machine(bytes) => bytes,
                Code::Ptx(ptx) => self.assemble(&ptx)?,
            })?;
        let mut addresses = HashMap::new();
        for variable in cubin.variables().filter(|variable| !variable.is_constant) {
            // The driver need not name what only the compiler refers to, such as strings. Those are never written.
            match self.variable(*original, variable.name)? {
                Some((address, _)) => _ = addresses.insert(variable.name.to_owned(), address),
                None => warn_if_static(variable.name),
            }
        }
        cubin.bind(|name| addresses.get(name).copied())?;
        Ok(cubin)
    }

    fn load(&mut self, module: ModuleId, kernel: &str, cubin: &Cubin) -> Result<usize, String> {
        let (driver, image, none) = (self.driver, cubin.bytes().as_ptr().cast(), ptr::null_mut());
        // SAFETY: The image is a whole cubin, which the driver copies.
        let load = |handle| unsafe { (driver.cuModuleLoadDataEx)(handle, image, 0, ptr::null_mut(), none) };
        let (handle, original) =
            (ask(driver, "load it once it was rewritten", load)?, self.rewritten.known[module.0].1);
        let mut constants = Vec::new();
        for variable in cubin.variables().filter(|variable| variable.is_constant) {
            let both = self.variable(original, variable.name)?.zip(self.variable(handle, variable.name)?);
            constants.extend(both.map(|((programs, bytes), (own, _))| Constant { own, programs, bytes }));
        }
        self.rewritten.twins.push((self.function(handle, kernel)?, constants.into()));
        Ok(self.rewritten.twins.len() - 1)
    }

    fn load_variables(&mut self, ptx: &str, names: &[String]) -> Result<Vec<u64>, String> {
        let module = self.compile(ptx, None)?;
        let address =
            |name: &String| Ok(self.variable(module, name)?.ok_or(format!("the driver cannot find {name}"))?.0);
        names.iter().map(address).collect()
    }
}
