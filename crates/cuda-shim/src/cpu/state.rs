//! The stand-in's state, and how calls report errors.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex};

use whyslow_cuda::driver::Handle;
use whyslow_gpu::{Backend, Executor, ModuleId, Target};
use whyslow_simt::Device;

use super::memory::Allocation;
use super::modules::{Module, device_architecture};
use super::streams::{Event, Stream};
use crate::abi::Code;
use crate::study;

pub struct Runtime {
    pub device: Device,
    /// In the order of their [`ModuleId`]s.
    pub modules: Vec<Module>,
    /// What `cudaDeviceReset` forgets.
    pub context: Context,
}

#[derive(Default)]
pub struct Context {
    /// The program's own, by address.
    pub allocations: BTreeMap<u64, Allocation>,
    pub streams: HashMap<Handle, Stream>,
    pub events: HashMap<Handle, Event>,
    /// The dynamic shared memory that kernels have opted into.
    pub shared_limits: HashMap<usize, u32>,
    pub limits: HashMap<i32, usize>,
    pub flags: u32,
    /// Once a kernel has failed, every call fails with its code.
    pub failure: Option<(Code, String)>,
}

static RUNTIME: LazyLock<Mutex<Runtime>> = LazyLock::new(|| {
    let name = "the CPU executor".to_owned();
    study::set_executor(Executor {
        target: Target::Cpu,
        name,
        architecture: device_architecture(),
        multiprocessors: 1,
    });
    study::flush_at_exit(flush_at_exit);
    Mutex::new(Runtime { device: new_device(), modules: Vec::new(), context: Context::default() })
});

fn new_device() -> Device {
    let mut device = Device::new();
    if study::with(|session| Ok(session.wants_serial_blocks())) == Some(true) {
        device.set_threads(1);
    }
    device
}

thread_local! {
    static LAST_ERROR: Cell<Code> = const { Cell::new(Code::SUCCESS) };
}

/// Serves a call that works whatever state the device is in.
pub fn call_without_context(action: impl FnOnce() -> Result<(), Code>) -> Code {
    action().inspect_err(|&code| LAST_ERROR.set(code)).err().unwrap_or(Code::SUCCESS)
}

/// Serves a call that a failed kernel does not prevent.
pub fn call_even_if_failed(action: impl FnOnce(&mut Runtime) -> Result<(), Code>) -> Code {
    call_without_context(|| {
        if study::is_forked() {
            return Err(Code::INITIALIZATION);
        }
        action(&mut RUNTIME.lock().unwrap())
    })
}

pub fn call(action: impl FnOnce(&mut Runtime) -> Result<(), Code>) -> Code {
    call_even_if_failed(|runtime| {
        // As on a GPU, a kernel's text appears when the host next waits for it, not when it is launched.
        study::print(&runtime.device.take_output());
        runtime.check_for_failure()?;
        action(runtime)
    })
}

pub extern "C" fn last_error() -> Code {
    call_even_if_failed(|runtime| runtime.check_for_failure());
    LAST_ERROR.get()
}

pub extern "C" fn take_last_error() -> Code {
    last_error();
    LAST_ERROR.replace(Code::SUCCESS)
}

pub extern "C" fn reset() -> Code {
    call_even_if_failed(|runtime| {
        runtime.flush();
        (runtime.device, runtime.context) = (new_device(), Context::default());
        runtime.reload_modules();
        LAST_ERROR.set(Code::SUCCESS);
        Ok(())
    })
}

extern "C" fn flush_at_exit() {
    call_even_if_failed(|runtime| {
        runtime.flush();
        Ok(())
    });
}

impl Runtime {
    fn check_for_failure(&self) -> Result<(), Code> {
        self.context.failure.as_ref().map_or(Ok(()), |(code, _)| Err(*code))
    }

    pub fn flush(&mut self) {
        study::print(&self.device.take_output());
        study::with(|session| session.flush(self));
    }
}

impl Backend for Runtime {
    fn allocate(&mut self, bytes: usize) -> Result<u64, String> {
        self.device.allocate(bytes as u64).map_err(|error| error.to_string())
    }

    fn free(&mut self, address: u64) -> Result<(), String> {
        self.device.free(address).map_err(|error| error.to_string())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), String> {
        bytes.copy_from_slice(self.device.bytes(address, bytes.len() as u64).map_err(|error| error.to_string())?);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), String> {
        self.device.bytes(address, bytes.len() as u64).map_err(|error| error.to_string())?.copy_from_slice(bytes);
        Ok(())
    }

    fn global(&mut self, module: ModuleId, name: &str) -> Result<u64, String> {
        let range = self.device.global(self.modules[module.0].loaded, name);
        range.map(|range| range.start).ok_or_else(|| format!("the instrumented module lacks {name}"))
    }

    fn synchronise(&mut self) -> Result<(), String> {
        self.context.failure.as_ref().map_or(Ok(()), |(_, message)| Err(message.clone()))
    }
}
