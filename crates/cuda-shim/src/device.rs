//! Watches a program's use of the real runtime, and replaces the launches that are studied.
//!
//! Everything else, and every launch that is not chosen, runs as it would have: the real runtime, the program's own
//! machine code, and the variables of its own modules.

mod gpu;
mod launch;
mod modules;
pub mod sass;
mod timing;

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::mem::transmute_copy;
use std::sync::atomic::{AtomicUsize, Ordering};

use whyslow_cuda::driver::Handle;

use crate::abi::{Arguments, Code, Configuration, Dim3, PER_THREAD_STREAM};
use crate::redirect::Site;
use crate::registry::{Kind, Wrapper, registry};
use crate::study;
use launch::Request;

/// The function that a call goes through first, if any.
pub fn replacement(name: &str) -> Option<*const ()> {
    Some(match name {
        "__cudaRegisterFatBinary" => register_image as _,
        "__cudaUnregisterFatBinary" => unregister_image as _,
        "__cudaRegisterFunction" => register_kernel as _,
        "__cudaRegisterVar" | "__cudaRegisterManagedVar" => register_variable as _,
        "__cudaGetKernel" | "cudaGetKernel" => kernel_handle as _,
        "__cudaLaunchKernel" | "cudaLaunchKernel" | "cudaLaunchCooperativeKernel" => launch_plain as _,
        "cudaLaunchKernelExC" => launch_configured as _,
        "cudaStreamBeginCapture" | "cudaStreamBeginCaptureToGraph" => begin_capture as _,
        "cudaStreamEndCapture" => end_capture as _,
        "cudaGraphLaunch" => launch_graph as _,
        "cudaDeviceReset" | "cudaThreadExit" => reset as _,
        _ => return None,
    })
}

/// The function that the program meant to call.
///
/// # Safety
/// `F` must be a pointer to a function of its signature.
unsafe fn original<F: Copy>() -> F {
    // SAFETY: The site holds the address of that function, and the caller vouches for its type.
    unsafe { transmute_copy(&Site::called().original) }
}

unsafe extern "C" fn register_image(wrapper: &Wrapper) -> usize {
    // SAFETY: `replacement` sends only calls of this signature here.
    let handle = unsafe { original::<extern "C" fn(&Wrapper) -> usize>() }(wrapper);
    registry().add_image(handle, wrapper);
    handle
}

unsafe extern "C" fn unregister_image(handle: usize) {
    registry().remove_image(handle);
    // SAFETY: `replacement` sends only calls of this signature here.
    unsafe { original::<extern "C" fn(usize)>()(handle) }
}

/// Arguments that only the real runtime reads. Each takes a register or a slot of the stack, whatever its type.
type Word = usize;
type Name = *const c_char;

unsafe extern "C" fn register_kernel(
    handle: usize,
    host: usize,
    entry: Word,
    name: Name,
    thread_limit: Word,
    thread: Word,
    block: Word,
    block_size: Word,
    grid_size: Word,
    warp_size: Word,
) {
    type Register = extern "C" fn(usize, usize, Word, Name, Word, Word, Word, Word, Word, Word);
    // SAFETY: `replacement` sends only calls of this signature here, and nvcc passes a string literal.
    unsafe {
        original::<Register>()(
            handle,
            host,
            entry,
            name,
            thread_limit,
            thread,
            block,
            block_size,
            grid_size,
            warp_size,
        );
        registry().add_symbol(handle, host, name, Kind::Kernel);
    }
}

unsafe extern "C" fn register_variable(
    handle: usize,
    host: usize,
    address: Word,
    name: Name,
    is_extern: Word,
    bytes: Word,
    is_constant: Word,
    is_global: Word,
) {
    type Register = extern "C" fn(usize, usize, Word, Name, Word, Word, Word, Word);
    // SAFETY: `replacement` sends only calls of this signature here, and nvcc passes a string literal.
    unsafe {
        original::<Register>()(handle, host, address, name, is_extern, bytes, is_constant, is_global);
        registry().add_symbol(handle, host, name, Kind::Variable);
    }
}

unsafe extern "C" fn kernel_handle(handle: *mut usize, host: usize) -> Code {
    // SAFETY: `replacement` sends only calls of this signature here.
    let code = unsafe { original::<extern "C" fn(*mut usize, usize) -> Code>() }(handle, host);
    if code == Code::SUCCESS {
        // SAFETY: The runtime has just written there.
        registry().add_alias(unsafe { *handle }, host);
    }
    code
}

/// Adds what the name of a launching function implies.
fn as_meant(site: &Site, mut configuration: Configuration) -> Configuration {
    if configuration.stream == 0 && site.name.ends_with("_ptsz") {
        configuration.stream = PER_THREAD_STREAM;
    }
    if site.name.contains("Cooperative") { configuration.cooperative() } else { configuration }
}

/// Lets the study have a launch. `forward` makes it as the program asked.
fn intercept(host: usize, configuration: Configuration, arguments: Arguments, forward: &dyn Fn() -> Code) -> Code {
    thread_local! {
        /// Some of the runtime's launch functions call others.
        static IS_LAUNCHING: Cell<bool> = const { Cell::new(false) };
    }
    if IS_LAUNCHING.replace(true) {
        return forward();
    }
    let site = Site::called();
    let configuration = as_meant(site, configuration);
    let code = launch::study(&Request { runtime: site.runtime, host, configuration, arguments, forward });
    let code = code.unwrap_or_else(forward);
    IS_LAUNCHING.set(false);
    code
}

unsafe extern "C" fn launch_plain(
    host: usize,
    grid: Dim3,
    block: Dim3,
    arguments: Arguments,
    shared_bytes: usize,
    stream: Handle,
) -> Code {
    // SAFETY: `replacement` sends only calls of this signature here.
    let launch = unsafe { original::<extern "C" fn(usize, Dim3, Dim3, Arguments, usize, Handle) -> Code>() };
    let forward = || launch(host, grid, block, arguments, shared_bytes, stream);
    intercept(host, Configuration::new(grid, block, shared_bytes, stream), arguments, &forward)
}

unsafe extern "C" fn launch_configured(given: Option<&Configuration>, host: usize, arguments: Arguments) -> Code {
    // SAFETY: `replacement` sends only calls of this signature here.
    let launch = unsafe { original::<extern "C" fn(Option<&Configuration>, usize, Arguments) -> Code>() };
    let forward = || launch(given, host, arguments);
    given.map_or_else(forward, |configuration| intercept(host, *configuration, arguments, &forward))
}

/// Waiting for the device would spoil a capture on any stream.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);

/// The shorter of the two calls ignores the rest.
unsafe extern "C" fn begin_capture(stream: Handle, a: Word, b: Word, c: Word, d: Word, e: Word) -> Code {
    // SAFETY: `replacement` sends only calls of this signature here.
    let begin = unsafe { original::<extern "C" fn(Handle, Word, Word, Word, Word, Word) -> Code>() };
    let code = begin(stream, a, b, c, d, e);
    CAPTURES.fetch_add((code == Code::SUCCESS).into(), Ordering::Relaxed);
    code
}

unsafe extern "C" fn end_capture(stream: Handle, graph: Word) -> Code {
    // SAFETY: `replacement` sends only calls of this signature here.
    let code = unsafe { original::<extern "C" fn(Handle, Word) -> Code>() }(stream, graph);
    _ = CAPTURES.try_update(Ordering::Relaxed, Ordering::Relaxed, |captures| captures.checked_sub(1));
    code
}

unsafe extern "C" fn launch_graph(graph: Handle, stream: Handle) -> Code {
    // SAFETY: `replacement` sends only calls of this signature here.
    let code = unsafe { original::<extern "C" fn(Handle, Handle) -> Code>() }(graph, stream);
    study::warn("kernels that run in CUDA graphs are not counted; launch them directly to study them");
    code
}

unsafe extern "C" fn reset() -> c_int {
    // SAFETY: `replacement` sends only calls of this signature here.
    let reset = unsafe { original::<extern "C" fn() -> c_int>() };
    // Once a kernel has failed, the driver may not even name the device.
    gpu::before_end(|gpu| gpu.is_current_device().unwrap_or(true));
    reset()
}
