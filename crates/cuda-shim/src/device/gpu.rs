//! The one context whose launches are studied.

use std::ffi::{CStr, CString, c_int};
use std::sync::Mutex;

use whyslow_cuda::driver::{Driver, Handle, Status, device_attribute};
use whyslow_gpu::{Backend, Executor, ModuleId, Session, Target};

use super::modules::Module;
use super::sass;
use super::timing::Timer;
use crate::study;

pub struct Gpu {
    pub driver: &'static Driver,
    pub device: c_int,
    /// `None` after a reset, until the next launch.
    pub context: Option<Handle>,
    pub architecture: u32,
    /// In the order of their [`ModuleId`]s.
    pub modules: Vec<Module>,
    /// At the SASS level, these take their place.
    pub rewritten: sass::Modules,
    pub timer: Option<Timer>,
    /// A kernel has failed, and the driver refuses everything until a reset.
    pub has_failed: bool,
}

pub static GPU: Mutex<Option<Gpu>> = Mutex::new(None);

/// Calls a function of the driver that gives one result through its first argument.
pub fn ask<T: Default>(driver: &Driver, action: &str, call: impl FnOnce(*mut T) -> Status) -> Result<T, String> {
    let mut result = T::default();
    driver.check(action, call(&mut result)).map(|()| result)
}

pub fn c_name(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}

/// This thread's context and its device. The context is null if there is none.
fn current(driver: &Driver) -> Result<(Handle, c_int), String> {
    // SAFETY: `ask` passes pointers to locals.
    unsafe {
        let context = ask(driver, "name the context", |context| (driver.cuCtxGetCurrent)(context))?;
        let device = |device| if context == 0 { Status::SUCCESS } else { (driver.cuCtxGetDevice)(device) };
        Ok((context, ask(driver, "name the device", device)?))
    }
}

impl Gpu {
    /// Takes the device of this thread's context.
    pub fn open() -> Result<Gpu, String> {
        let driver = Driver::get()?;
        let (_, device) = current(driver)?;
        let mut gpu = Gpu {
            driver,
            device,
            context: None,
            architecture: 0,
            modules: Vec::new(),
            rewritten: sass::Modules::default(),
            timer: None,
            has_failed: false,
        };
        gpu.architecture = driver.architecture(device)?;

        let mut name = [0u8; 256];
        // SAFETY: The length is the buffer's, less one byte that stays zero.
        driver.check("name the device", unsafe { (driver.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, device) })?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let executor = Executor {
            target: Target::Device,
            name: format!("{name} (sm_{})", gpu.architecture),
            architecture: gpu.architecture,
            multiprocessors: gpu.attribute(device_attribute::MULTIPROCESSORS)?,
        };
        study::set_executor(executor);
        study::flush_at_exit(flush_at_exit);
        Ok(gpu)
    }

    pub fn is_current_device(&self) -> Result<bool, String> {
        Ok(current(self.driver)?.1 == self.device)
    }

    /// Whether this thread's context is the studied one.
    pub fn adopt_current_context(&mut self) -> Result<bool, String> {
        let (context, device) = current(self.driver)?;
        Ok(context != 0 && device == self.device && *self.context.get_or_insert(context) == context)
    }

    pub fn attribute(&self, attribute: c_int) -> Result<u32, String> {
        // SAFETY: `ask` passes a pointer to a local.
        let get = |value| unsafe { (self.driver.cuDeviceGetAttribute)(value, attribute, self.device) };
        ask(self.driver, "describe the device", get).map(|value| value as u32)
    }

    pub fn function_attribute(&self, function: Handle, attribute: c_int) -> Result<c_int, String> {
        // SAFETY: `ask` passes a pointer to a local, and the driver gave out the handle.
        ask(self.driver, "describe a kernel", |value| unsafe {
            (self.driver.cuFuncGetAttribute)(value, attribute, function)
        })
    }

    /// Does something with the session, which may use this device.
    pub fn with_session<T>(
        &mut self,
        action: impl FnOnce(&mut Session, &mut Gpu) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        study::session().as_mut().map(|session| action(session, self)).transpose()
    }

    /// An error is the program's own if one of its kernels has failed. Otherwise whyslow cannot go on.
    pub fn blame(&mut self, error: &str) {
        if self.synchronise().is_ok() {
            study::refuse(error);
        }
        self.report_any_failure();
    }

    pub fn report_any_failure(&mut self) {
        if self.has_failed {
            return;
        }
        if let Err(failure) = self.synchronise() {
            self.has_failed = true;
            study::report_kernel_failure(&format!("{failure}; `--on cpu` names the thread and the line"));
        }
    }

    /// Works on any thread.
    pub fn flush(&mut self) {
        let Some(context) = self.context else { return };
        // SAFETY: The context is alive, because a reset would have cleared it.
        let pushed = unsafe { (self.driver.cuCtxPushCurrent_v2)(context) };
        if let Err(error) = self.driver.check("give back the last counts", pushed) {
            return study::warn(&error);
        }
        self.report_any_failure();
        if let Err(error) = self.with_session(|session, gpu| session.flush(gpu)) {
            self.blame(&error);
        }
        // SAFETY: It pops what was pushed above, into a temporary.
        _ = unsafe { (self.driver.cuCtxPopCurrent_v2)(&mut 0) };
    }
}

extern "C" fn flush_at_exit() {
    if !study::is_forked() {
        GPU.lock().unwrap().iter_mut().for_each(Gpu::flush);
    }
}

/// The end of a context destroys its modules, memory and events. `is_ours` tells whether that is the studied one.
pub fn before_end(is_ours: impl FnOnce(&Gpu) -> bool) {
    // By then all is saved, and the driver may be gone.
    if study::is_forked() || study::is_exiting() {
        return;
    }
    let mut gpu = GPU.lock().unwrap();
    let Some(gpu) = gpu.as_mut().filter(|gpu| is_ours(gpu)) else { return };
    gpu.flush();
    (gpu.context, gpu.timer, gpu.has_failed) = (None, None, false);
    gpu.modules.iter_mut().for_each(Module::forget_loaded);
}

// The driver's plain copies and fills are ordered only with the legacy stream, and may return before they are done.
// So each is followed by a wait for that stream.
impl Backend for Gpu {
    fn allocate(&mut self, bytes: usize) -> Result<u64, String> {
        let (driver, action) = (self.driver, "allocate memory for the counters");
        // SAFETY: `ask` passes a pointer to a local, and the fill covers what was allocated.
        unsafe {
            let address = ask(driver, action, |address| (driver.cuMemAlloc_v2)(address, bytes.max(1)))?;
            driver.check(action, (driver.cuMemsetD8_v2)(address, 0, bytes))?;
            driver.check(action, (driver.cuStreamSynchronize)(0)).map(|()| address)
        }
    }

    fn free(&mut self, address: u64) -> Result<(), String> {
        // SAFETY: The driver checks the address.
        self.driver.check("free the counters", unsafe { (self.driver.cuMemFree_v2)(address) })
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), String> {
        // SAFETY: The host's side is a slice, and a copy to it is done when the call returns.
        let status = unsafe { (self.driver.cuMemcpyDtoH_v2)(bytes.as_mut_ptr(), address, bytes.len()) };
        self.driver.check("read the counters", status)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), String> {
        let (driver, action) = (self.driver, "set up the handlers");
        // SAFETY: The host's side is a slice, which the driver has staged when the call returns.
        unsafe {
            driver.check(action, (driver.cuMemcpyHtoD_v2)(address, bytes.as_ptr(), bytes.len()))?;
            driver.check(action, (driver.cuStreamSynchronize)(0))
        }
    }

    fn global(&mut self, module: ModuleId, name: &str) -> Result<u64, String> {
        let found =
            self.variable(self.modules[module.0].handle().ok_or("the instrumented module is not loaded")?, name)?;
        found.map(|(address, _)| address).ok_or_else(|| format!("the instrumented module lacks {name}"))
    }

    fn synchronise(&mut self) -> Result<(), String> {
        // SAFETY: It takes no arguments.
        match unsafe { (self.driver.cuCtxSynchronize)() } {
            Status::SUCCESS => Ok(()),
            status => Err(format!("a kernel failed on the device: {}", self.driver.describe(status))),
        }
    }
}
