//! Registers a program's GPU code, and loads it when it is first used.

use std::ffi::c_char;
use std::ops::Range;
use std::sync::Arc;

use whyslow_cuda::fatbin::{self, NO_PTX_REMEDY, Ptx};
use whyslow_gpu::ModuleId;

use super::state::{Runtime, call};
use crate::abi::{Code, Out};
use crate::registry::{Image, Kind, Symbol, Wrapper, registry};
use crate::study;

/// The device is an sm_90, unless the program has only newer PTX.
const USUAL_ARCHITECTURE: u32 = 90;

pub struct Module {
    image: Arc<Image>,
    /// Instrumented, and kept for after a reset.
    text: String,
    pub architecture: u32,
    pub loaded: whyslow_simt::ModuleId,
}

fn choose<'a>(entries: &[Ptx<'a>]) -> Option<Ptx<'a>> {
    fatbin::choose(entries, USUAL_ARCHITECTURE).or_else(|| entries.iter().min_by_key(|ptx| ptx.architecture).copied())
}

fn architecture_of(image: &Image) -> Option<u32> {
    image.units().iter().filter_map(|entries| choose(entries)).map(|ptx| ptx.architecture).max()
}

pub fn device_architecture() -> u32 {
    registry().images().filter_map(|image| architecture_of(image)).fold(USUAL_ARCHITECTURE, u32::max)
}

impl Runtime {
    /// `None` if the image has no PTX.
    fn load(&mut self, image: &Arc<Image>) -> Option<ModuleId> {
        if let Some(index) = self.modules.iter().position(|module| module.image.id == image.id) {
            return Some(ModuleId(index));
        }
        let architecture = architecture_of(image)?;
        let (id, text) = study::add_module(image.ptx(choose)?, self.modules.len());
        let loaded = self.load_text(image, &text);
        self.modules.push(Module { image: image.clone(), text, architecture, loaded });
        Some(id)
    }

    fn load_text(&mut self, image: &Image, text: &str) -> whyslow_simt::ModuleId {
        let loaded = self.device.load(image.parse(text)).unwrap_or_else(|error| image.refuse(&error.to_string()));
        let variables = registry().variables(image);
        for variable in variables.iter().filter(|variable| variable.kind == Kind::Managed) {
            let range = self.device.global(loaded, &variable.name).unwrap_or_else(|| variable.refuse_without_ptx());
            // SAFETY: The program registered this address as its pointer to the variable.
            unsafe { (variable.host as *mut u64).write(range.start) };
        }
        loaded
    }

    /// Gives a new device every module, with its variables as they began.
    pub fn reload_modules(&mut self) {
        for module in std::mem::take(&mut self.modules) {
            let loaded = self.load_text(&module.image, &module.text);
            self.modules.push(Module { loaded, ..module });
        }
    }

    pub fn module_of(&mut self, symbol: &Symbol) -> ModuleId {
        self.load(&symbol.image).unwrap_or_else(|| symbol.refuse_without_ptx())
    }

    /// Where the variable is that a host address stands for.
    pub fn variable(&mut self, host: usize) -> Result<Range<u64>, Code> {
        let symbol = registry().symbol(host);
        let Some(symbol) = symbol else { return self.managed_variable(host as u64).ok_or(Code::INVALID_SYMBOL) };
        let module = self.module_of(&symbol);
        self.device.global(self.modules[module.0].loaded, &symbol.name).ok_or(Code::INVALID_SYMBOL)
    }

    /// The `__managed__` variable around an address. Host code names one by its real address.
    pub fn managed_variable(&self, address: u64) -> Option<Range<u64>> {
        self.modules.iter().find_map(|module| {
            let variables = registry().variables(&module.image);
            let managed = variables.iter().filter(|variable| variable.kind == Kind::Managed);
            let mut ranges = managed.filter_map(|variable| self.device.global(module.loaded, &variable.name));
            ranges.find(|range| range.contains(&address))
        })
    }
}

pub extern "C" fn register_image(wrapper: &Wrapper) -> usize {
    let handle = std::ptr::from_ref(wrapper) as usize;
    registry().add_image(handle, wrapper);
    handle
}

pub extern "C" fn unregister_image(handle: usize) {
    registry().remove_image(handle);
}

pub unsafe extern "C" fn register_kernel(handle: usize, host: usize, _: usize, name: *const c_char) {
    // SAFETY: nvcc passes a string literal.
    unsafe { registry().add_symbol(handle, host, name, Kind::Kernel) }
}

pub unsafe extern "C" fn register_variable(handle: usize, host: usize, _: usize, name: *const c_char) {
    // SAFETY: nvcc passes a string literal.
    unsafe { registry().add_symbol(handle, host, name, Kind::Variable) }
}

pub unsafe extern "C" fn register_managed(handle: usize, host: usize, _: usize, name: *const c_char) {
    // SAFETY: nvcc passes a string literal.
    unsafe { registry().add_symbol(handle, host, name, Kind::Managed) }
}

/// Host code calls this before it touches a `__managed__` variable.
pub extern "C" fn initialise(handle: usize) -> bool {
    let Some(image) = registry().image(handle) else { return false };
    let load = |runtime: &mut Runtime| {
        runtime.load(&image).unwrap_or_else(|| image.refuse(&format!("it has no PTX; {NO_PTX_REMEDY}")));
        Ok(())
    };
    super::state::call_even_if_failed(load) == Code::SUCCESS
}

pub extern "C" fn symbol_address(address: Out<u64>, symbol: usize) -> Code {
    call(|runtime| address.set(runtime.variable(symbol)?.start))
}

pub extern "C" fn symbol_size(size: Out<u64>, symbol: usize) -> Code {
    call(|runtime| runtime.variable(symbol).and_then(|range| size.set(range.end - range.start)))
}
