//! The SASS level. Every program reaches the GPU through the driver's public functions, whatever runtime it has, so those
//! are watched here: loading, to keep each module's code, and launching, to run a rewritten kernel in place of the program's.

mod images;
mod launch;
mod loader;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};

use whyslow_cuda::driver::{Handle, LaunchAttribute, LaunchConfig, Status};

use self::images::{Image, images};
pub use self::loader::Modules;
use super::{Word, as_meant, begin_capture, end_capture, gpu, launch_graph, original};
use crate::abi::{Configuration, Dim3};
use crate::redirect::{Site, is_redirected};

/// The function that a call to the driver goes through first, if any.
pub fn replacement(name: &str) -> Option<*const ()> {
    Some(match name {
        "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" | "cuLibraryLoadData" => load_data as _,
        "cuModuleLoad" | "cuLibraryLoadFromFile" => load_file as _,
        "cuModuleUnload" | "cuLibraryUnload" => unload as _,
        "cuGetProcAddress_v2" => find_function as _,
        "cuLibraryGetModule" | "cuLibraryGetKernel" => part_of_library as _,
        "cuKernelGetFunction" => function_of_kernel as _,
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => launch_plain as _,
        "cuLaunchKernelEx" => launch_configured as _,
        "cuStreamBeginCapture" | "cuStreamBeginCapture_v2" | "cuStreamBeginCaptureToGraph" => begin_capture as _,
        "cuStreamEndCapture" => end_capture as _,
        "cuGraphLaunch" => launch_graph as _,
        "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxReset_v2" => end_primary_context as _,
        "cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxRelease_v2" => end_primary_context as _,
        "cuCtxDestroy" | "cuCtxDestroy_v2" => destroy_context as _,
        _ => return None,
    })
}

/// Does our own work, unless this call is part of that: we use the same functions as the program.
fn outermost<T>(action: impl FnOnce() -> T) -> Option<T> {
    thread_local! {
        static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    (!IS_INSIDE.replace(true)).then(|| {
        let result = action();
        IS_INSIDE.set(false);
        result
    })
}

/// The longest signature. The shorter ones ignore the rest.
type Load<T> = extern "C" fn(*mut Handle, T, Word, Word, Word, Word, Word, Word) -> Status;

macro_rules! loading {
    ($name:ident, $source:ty, $keep:path) => {
        unsafe extern "C" fn $name(
            handle: *mut Handle,
            source: $source,
            a: Word,
            b: Word,
            c: Word,
            d: Word,
            e: Word,
            f: Word,
        ) -> Status {
            // SAFETY: `replacement` sends only calls of this signature here.
            let status = unsafe { original::<Load<$source>>() }(handle, source, a, b, c, d, e, f);
            if status == Status::SUCCESS {
                // SAFETY: The driver has just accepted the source, and written the handle.
                outermost(|| unsafe { images().add(*handle, $keep(source)) });
            }
            status
        }
    };
}

loading!(load_data, *const u8, Image::from_memory);
loading!(load_file, *const c_char, Image::from_file);

unsafe extern "C" fn unload(handle: Handle) -> Status {
    // SAFETY: `replacement` sends only calls of this signature here.
    let unload = unsafe { original::<extern "C" fn(Handle) -> Status>() };
    outermost(|| images().remove(handle));
    unload(handle)
}

/// Only a kernel has a name.
unsafe extern "C" fn part_of_library(part: *mut Handle, library: Handle, name: Word) -> Status {
    // SAFETY: `replacement` sends only calls of this signature here.
    let status = unsafe { original::<extern "C" fn(*mut Handle, Handle, Word) -> Status>() }(part, library, name);
    if status == Status::SUCCESS {
        // SAFETY: The driver has just written there.
        outermost(|| images().add_alias(unsafe { *part }, library));
    }
    status
}

/// Runtimes get the driver's functions from here, and must get the ones that are watched.
unsafe extern "C" fn find_function(
    name: *const c_char,
    function: *mut usize,
    version: c_int,
    flags: u64,
    result: Word,
) -> Status {
    const PER_THREAD_STREAMS: u64 = 2;
    let site = Site::called();
    // SAFETY: `replacement` sends only calls of this signature here.
    let find = unsafe { original::<extern "C" fn(*const c_char, *mut usize, c_int, u64, Word) -> Status>() };
    let status = find(name, function, version, flags, result);
    // SAFETY: The driver has just read the name, and written the address of a function or null.
    unsafe {
        if status == Status::SUCCESS && *function != 0 && !is_redirected(*function) {
            let name = CStr::from_ptr(name).to_string_lossy();
            let streams = if flags & PER_THREAD_STREAMS != 0 { "_ptsz" } else { "" };
            let names =
                [format!("{name}_v2{streams}"), format!("{name}{streams}"), format!("{name}_v2"), name.into_owned()];
            let exported = names.iter().find_map(|name| site.runtime.functions.get(name).copied());
            exported.filter(|&it| is_redirected(it)).into_iter().for_each(|it| *function = it);
        }
    }
    status
}

unsafe extern "C" fn function_of_kernel(function: *mut Handle, kernel: Handle) -> Status {
    // SAFETY: `replacement` sends only calls of this signature here.
    let status = unsafe { original::<extern "C" fn(*mut Handle, Handle) -> Status>() }(function, kernel);
    if status == Status::SUCCESS {
        outermost(|| launch::identify(kernel));
    }
    status
}

/// `forward` makes the launch with the given kernel.
fn intercept(site: &Site, kernel: Handle, configuration: Configuration, forward: &dyn Fn(Handle) -> Status) -> Status {
    let configuration = as_meant(site, configuration);
    outermost(|| launch::study(kernel, &configuration, forward)).flatten().unwrap_or_else(|| forward(kernel))
}

/// A cooperative launch has no `extra`, and ignores it.
unsafe extern "C" fn launch_plain(
    kernel: Handle,
    x: c_uint,
    y: c_uint,
    z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: Word,
    extra: Word,
) -> Status {
    type Launch =
        extern "C" fn(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, Word, Word) -> Status;
    // SAFETY: `replacement` sends only calls of this signature here.
    let launch = unsafe { original::<Launch>() };
    let forward = |kernel| launch(kernel, x, y, z, block_x, block_y, block_z, shared_bytes, stream, arguments, extra);
    let configuration =
        Configuration::new(Dim3([x, y, z]), Dim3([block_x, block_y, block_z]), shared_bytes as usize, stream);
    intercept(Site::called(), kernel, configuration, &forward)
}

unsafe extern "C" fn launch_configured(
    given: Option<&LaunchConfig>,
    kernel: Handle,
    arguments: Word,
    extra: Word,
) -> Status {
    // SAFETY: `replacement` sends only calls of this signature here.
    let launch = unsafe { original::<extern "C" fn(Option<&LaunchConfig>, Handle, Word, Word) -> Status>() };
    let forward = |kernel| launch(given, kernel, arguments, extra);
    given.map_or_else(|| forward(kernel), |given| intercept(Site::called(), kernel, given.into(), &forward))
}

fn is_cooperative(configuration: &Configuration) -> bool {
    configuration.attributes().iter().any(|it| it.id == LaunchAttribute::COOPERATIVE && it.value[0] != 0)
}

/// A release that is not the last leaves the context alive. That costs only a second rewriting.
unsafe extern "C" fn end_primary_context(device: c_int) -> Status {
    // SAFETY: `replacement` sends only calls of this signature here.
    let end = unsafe { original::<extern "C" fn(c_int) -> Status>() };
    outermost(|| gpu::before_end(|gpu| gpu.device == device));
    end(device)
}

unsafe extern "C" fn destroy_context(context: Handle) -> Status {
    // SAFETY: `replacement` sends only calls of this signature here.
    let destroy = unsafe { original::<extern "C" fn(Handle) -> Status>() };
    outermost(|| gpu::before_end(|gpu| gpu.context == Some(context)));
    destroy(context)
}
