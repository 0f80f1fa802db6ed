//! Runs a rewritten kernel in place of the program's.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;

use whyslow_cuda::driver::{Driver, Handle, ModernDriver, Status};
use whyslow_gpu::Launch;

use super::images::{Image, images};
use super::is_cooperative;
use crate::abi::Configuration;
use crate::device::gpu::{GPU, Gpu, ask};
use crate::study;

/// A kernel of the program's, in this thread's context.
pub struct Identity {
    function: Handle,
    module: Handle,
    name: String,
    image: Arc<Image>,
}

/// A launch names either a module's function, or a library's kernel that stands for one in each context.
pub fn identify(handle: Handle) -> Option<Identity> {
    let (driver, modern) = (Driver::get().ok()?, ModernDriver::get().ok()?);
    // SAFETY: `ask` passes pointers to locals, and the driver checks the kind of each handle. A name is a C string.
    unsafe {
        let module_of =
            |function| Some((function, ask(driver, "", |module| (driver.cuFuncGetModule)(module, function)).ok()?));
        let as_function = || module_of(handle).filter(|&(_, module)| images().get(module).is_some());
        let as_kernel = || {
            let library = ask(driver, "", |library| (modern.cuKernelGetLibrary)(library, handle)).ok()?;
            let found = module_of(ask(driver, "", |function| (modern.cuKernelGetFunction)(function, handle)).ok()?)?;
            images().add_alias(found.1, library);
            Some(found)
        };
        let is_kernel = images().get(handle).is_some();
        let (function, module) =
            if is_kernel { as_kernel().or_else(as_function) } else { as_function().or_else(as_kernel) }?;
        let mut name = ptr::null();
        driver.check("", (modern.cuFuncGetName)(&mut name, function)).ok()?;
        Some(Identity {
            function,
            module,
            name: CStr::from_ptr(name).to_string_lossy().into_owned(),
            image: images().get(module)?,
        })
    }
}

/// Makes the launch, or returns `None` to leave it to the driver. That also reports the program's mistakes.
pub fn study(handle: Handle, configuration: &Configuration, forward: &dyn Fn(Handle) -> Status) -> Option<Status> {
    if study::is_forked() || !configuration.has_valid_shape() || study::session().is_none() {
        return None;
    }
    let Some(identity) = identify(handle) else {
        study::warn(
            "some kernels were not counted, because their code did not pass through the driver's public functions",
        );
        return None;
    };
    let mut gpu = GPU.lock().unwrap();
    let gpu = gpu.get_or_insert_with(|| Gpu::open().unwrap_or_else(|error| study::refuse(&error)));
    let mut outcome = None;
    if !gpu.has_failed
        && let Err(error) = gpu.study_rewritten(&identity, configuration, forward, &mut outcome)
    {
        gpu.blame(&error);
    }
    if study::is_exiting() {
        gpu.flush();
    }
    outcome
}

impl Gpu {
    /// Sets `outcome` once the launch is made, so that a later error does not lead to a second one.
    fn study_rewritten(
        &mut self,
        Identity { function, module, name, image }: &Identity,
        configuration: &Configuration,
        forward: &dyn Fn(Handle) -> Status,
        outcome: &mut Option<Status>,
    ) -> Result<(), String> {
        if !self.may_study(configuration, *function)? {
            return Ok(());
        }
        let module = self.rewritten.add(image, *module);
        let launch = Launch { module, kernel: name, grid: configuration.grid.0, block: configuration.block.0 };
        let twin = self.with_session(|session, gpu| {
            session.before_rewritten_launch(gpu, &launch, is_cooperative(configuration))
        })?;
        let Some(twin) = twin.flatten() else { return Ok(()) };
        let (twin, constants) = self.rewritten.twin(twin);
        self.match_twin(twin, *function, &constants, configuration.stream)?;
        let status = forward(twin);
        *outcome = Some(status).filter(|&status| status == Status::SUCCESS);
        self.with_session(|session, gpu| session.after_launch(gpu))?;
        if let Err(error) = self.driver.check("launch it once it was rewritten", status) {
            self.with_session(|session, _| session.withdraw_launch(&launch, &error))?;
        }
        Ok(())
    }
}
