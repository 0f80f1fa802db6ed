//! Runs an instrumented kernel in place of the program's.

use std::mem::transmute;
use std::ptr;
use std::sync::atomic::Ordering;

use whyslow_cuda::driver::{Handle, LaunchConfig, Status, function_attribute};
use whyslow_gpu::{Launch, ModuleId, Timing};

use super::CAPTURES;
use super::gpu::{GPU, Gpu};
use super::modules::Constant;
use crate::abi::{Arguments, Code, Configuration};
use crate::redirect::RuntimeCopy;
use crate::registry::{Symbol, registry};
use crate::study;

pub struct Request<'a> {
    pub runtime: &'a RuntimeCopy,
    pub host: usize,
    /// With a stream that means the same to the driver.
    pub configuration: Configuration,
    pub arguments: Arguments,
    /// Has the real runtime make this launch.
    pub forward: &'a dyn Fn() -> Code,
}

struct Wanted {
    is_selected: bool,
    is_timed: bool,
}

/// Makes the launch, or returns `None` to leave it to the real runtime. That also reports the program's mistakes.
pub fn study(request: &Request) -> Option<Code> {
    if study::is_forked() || !request.configuration.has_valid_shape() {
        return None;
    }
    let kernel = registry().kernel(request.host);
    let Some(kernel) = kernel else {
        study::warn("kernels that the program loads while it runs are not counted; compile them into it with nvcc");
        return None;
    };
    let wanted = study::with(|session| {
        Ok(Wanted { is_selected: session.selects(&kernel.name), is_timed: session.wants_timing() })
    })?;
    let function = programs_function(request.runtime, &kernel)?;

    let mut gpu = GPU.lock().unwrap();
    let gpu = gpu.get_or_insert_with(|| Gpu::open().unwrap_or_else(|error| study::refuse(&error)));
    let mut outcome = None;
    if !gpu.has_failed
        && let Err(error) = gpu.study(request, &kernel, function, wanted, &mut outcome)
    {
        gpu.blame(&error);
    }
    if study::is_exiting() {
        gpu.flush();
    }
    outcome
}

/// The driver's handle of a kernel. Asking for it makes the runtime start, and give this thread a context.
fn programs_function(runtime: &RuntimeCopy, kernel: &Symbol) -> Option<Handle> {
    let Some(&address) = runtime.functions.get("cudaGetFuncBySymbol") else {
        kernel.image.refuse("its CUDA runtime lacks cudaGetFuncBySymbol; link it with `-cudart shared`");
    };
    // SAFETY: That is the function's signature, and it is not redirected.
    let find: extern "C" fn(&mut Handle, usize) -> Code = unsafe { transmute(address) };
    let mut function = 0;
    if find(&mut function, kernel.host) != Code::SUCCESS {
        study::warn(&format!(
            "a launch of {} was not counted, because the runtime could not load it",
            kernel.readable()
        ));
        return None;
    }
    Some(function)
}

impl Gpu {
    /// Sets `outcome` once the launch is made, so that a later error does not lead to a second one.
    fn study(
        &mut self,
        request: &Request,
        kernel: &Symbol,
        function: Handle,
        Wanted { is_selected, is_timed }: Wanted,
        outcome: &mut Option<Code>,
    ) -> Result<(), String> {
        if !self.may_study(&request.configuration, function)? {
            return Ok(());
        }
        let module = self.module_of(&kernel.image);
        let Configuration { grid, block, .. } = request.configuration;
        let launch = Launch { module, kernel: &kernel.name, grid: grid.0, block: block.0 };
        // The session numbers every launch, selected or not.
        if is_timed {
            let timing = if is_selected { self.time(request, function, outcome)? } else { Some(Timing::default()) };
            let Some(timing) = timing else { return Ok(()) };
            return self.with_session(|session, _| session.record_timing(&launch, timing)).map(drop);
        }

        if is_selected {
            self.load(module, kernel, function)?;
        }
        let Some(twin) = self.with_session(|session, gpu| session.before_launch(gpu, &launch))?.flatten() else {
            return Ok(());
        };
        let launched = self.launch_twin(request, module, &twin, function);
        *outcome = launched.is_ok().then_some(Code::SUCCESS);
        self.with_session(|session, gpu| session.after_launch(gpu))?;
        if let Err(error) = launched {
            // If the program's own kernel cannot be launched so either, the mistake is the program's.
            if *outcome.insert((request.forward)()) == Code::SUCCESS {
                return Err(format!("{}: {error}; leave it out with `--kernel`, or use `--on cpu`", kernel.readable()));
            }
        }
        Ok(())
    }

    pub fn may_study(&mut self, configuration: &Configuration, function: Handle) -> Result<bool, String> {
        if !self.adopt_current_context()? {
            study::warn("only launches on the first device that was used are counted; set CUDA_VISIBLE_DEVICES to one");
            return Ok(false);
        }
        let mut capture = 0;
        // SAFETY: The pointer is to a local, and the stream is one that the program was about to use.
        let status = unsafe { (self.driver.cuStreamIsCapturing)(configuration.stream, &mut capture) };
        if capture != 0 || CAPTURES.load(Ordering::Relaxed) > 0 {
            study::warn(
                "launches made while a CUDA graph is captured are not counted; launch them directly to study them",
            );
            return Ok(false);
        }
        let most_threads = self.function_attribute(function, function_attribute::MOST_THREADS)?;
        let most_bytes = self.function_attribute(function, function_attribute::MOST_DYNAMIC_SHARED_BYTES)?;
        let fits =
            configuration.block.volume() <= most_threads as u64 && configuration.shared_bytes <= most_bytes as usize;
        if !fits || status != Status::SUCCESS {
            study::warn("a launch with too many threads, too much shared memory or a bad stream was not counted");
        }
        Ok(fits && status == Status::SUCCESS)
    }

    fn launch_twin(&mut self, request: &Request, module: ModuleId, name: &str, original: Handle) -> Result<(), String> {
        let configuration = &request.configuration;
        let (twin, constants) = self.twin(module, name, configuration.block.volume() as u32)?;
        self.match_twin(twin, original, &constants, configuration.stream)?;
        self.launch(twin, configuration, request.arguments)
    }

    /// Gives an instrumented kernel what the program has set for its own.
    pub fn match_twin(
        &self,
        twin: Handle,
        original: Handle,
        constants: &[Constant],
        stream: Handle,
    ) -> Result<(), String> {
        let driver = self.driver;
        for attribute in function_attribute::SETTABLE {
            // Older devices lack some.
            let Ok(value) = self.function_attribute(original, attribute) else { continue };
            if self.function_attribute(twin, attribute)? != value {
                // SAFETY: The driver gave out the handle. What matters of a refusal shows at the launch.
                _ = unsafe { (driver.cuFuncSetAttribute)(twin, attribute, value) };
            }
        }
        for constant in constants {
            // SAFETY: The driver gave both addresses, and the size.
            let status =
                unsafe { (driver.cuMemcpyDtoDAsync_v2)(constant.own, constant.programs, constant.bytes, stream) };
            driver.check("copy a __constant__ variable", status)?;
        }
        Ok(())
    }

    pub fn launch(&self, function: Handle, configuration: &Configuration, arguments: Arguments) -> Result<(), String> {
        let attributes = configuration.attributes();
        let configuration = LaunchConfig {
            grid: configuration.grid.0,
            block: configuration.block.0,
            shared_bytes: configuration.shared_bytes as u32,
            stream: configuration.stream,
            attributes: if attributes.is_empty() { ptr::null() } else { attributes.as_ptr() },
            attribute_count: attributes.len() as u32,
        };
        // SAFETY: The arguments are for a kernel with these parameters, and the driver copies them before it returns.
        let status = unsafe { (self.driver.cuLaunchKernelEx)(&configuration, function, arguments, ptr::null()) };
        self.driver.check("launch whyslow's kernel", status)
    }
}
