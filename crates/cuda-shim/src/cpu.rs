//! A stand-in for the CUDA runtime, over the CPU executor.
//!
//! Every call is complete when it returns, which is one of the orders that streams allow. A function that serves an
//! `Async` call too simply does not take its last argument.

mod copies;
mod kernels;
mod memory;
mod modules;
mod properties;
mod state;
mod streams;

use std::ffi::c_char;

use crate::abi::Code;
use crate::redirect::Site;
use crate::study;
use state::{call, call_without_context};

/// The function that serves a call.
pub fn replacement(name: &str) -> *const () {
    match name {
        "__cudaRegisterFatBinary" => modules::register_image as _,
        "__cudaUnregisterFatBinary" => modules::unregister_image as _,
        "__cudaRegisterFunction" => modules::register_kernel as _,
        "__cudaRegisterVar" => modules::register_variable as _,
        "__cudaRegisterManagedVar" => modules::register_managed as _,
        "__cudaInitModule" => modules::initialise as _,
        "__cudaRegisterFatBinaryEnd" | "__cudaRegisterUnifiedTable" => ignore as _,
        "cudaGetSymbolAddress" => modules::symbol_address as _,
        "cudaGetSymbolSize" => modules::symbol_size as _,

        "__cudaPushCallConfiguration" => kernels::push_configuration as _,
        "__cudaPopCallConfiguration" => kernels::pop_configuration as _,
        "__cudaGetKernel" | "cudaGetKernel" => kernels::handle as _,
        "__cudaLaunchKernel" | "cudaLaunchKernel" => kernels::launch_plain as _,
        "cudaLaunchCooperativeKernel" => kernels::launch_cooperative as _,
        "cudaLaunchKernelExC" => kernels::launch_configured as _,
        "cudaFuncGetAttributes" => kernels::attributes as _,
        "cudaFuncSetAttribute" | "cudaKernelSetAttributeForDevice" => kernels::set_attribute as _,
        "cudaFuncGetName" => kernels::name as _,
        "cudaFuncGetParamInfo" => kernels::parameter as _,
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor" | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags" => {
            kernels::resident_blocks as _
        }
        "cudaOccupancyAvailableDynamicSMemPerBlock" => kernels::available_shared_bytes as _,

        "cudaMalloc" | "cudaMallocAsync" | "cudaMallocFromPoolAsync" => memory::allocate_device as _,
        "cudaMallocManaged" => memory::allocate_managed as _,
        "cudaMallocHost" => memory::allocate_host as _,
        "cudaHostAlloc" => memory::allocate_host_with_flags as _,
        "cudaMallocPitch" => memory::allocate_pitched as _,
        "cudaMalloc3D" => memory::allocate_3d as _,
        "cudaFree" | "cudaFreeAsync" => memory::free_device as _,
        "cudaFreeHost" => memory::free_host as _,
        "cudaHostRegister" => memory::register as _,
        "cudaHostUnregister" => memory::unregister as _,
        "cudaHostGetDevicePointer" => memory::device_pointer as _,
        "cudaHostGetFlags" => memory::host_flags as _,
        "cudaPointerGetAttributes" => memory::pointer_attributes as _,
        "cudaMemGetInfo" => memory::usage as _,
        "cudaDeviceGetDefaultMemPool" | "cudaDeviceGetMemPool" | "cudaMemPoolCreate" => memory::pool as _,

        "cudaMemcpy" | "cudaMemcpyAsync" => copies::copy as _,
        "cudaMemcpy2D" | "cudaMemcpy2DAsync" => copies::copy_2d as _,
        "cudaMemcpy3D" | "cudaMemcpy3DAsync" => copies::copy_3d as _,
        "cudaMemcpyPeer" | "cudaMemcpyPeerAsync" => copies::copy_peer as _,
        "cudaMemcpyToSymbol" | "cudaMemcpyToSymbolAsync" => copies::copy_to_symbol as _,
        "cudaMemcpyFromSymbol" | "cudaMemcpyFromSymbolAsync" => copies::copy_from_symbol as _,
        "cudaMemset" | "cudaMemsetAsync" => copies::fill as _,
        "cudaMemset2D" | "cudaMemset2DAsync" => copies::fill_2d as _,
        "cudaMemset3D" | "cudaMemset3DAsync" => copies::fill_3d as _,

        "cudaStreamCreate" => streams::create as _,
        "cudaStreamCreateWithFlags" => streams::create_with_flags as _,
        "cudaStreamCreateWithPriority" => streams::create_with_priority as _,
        "cudaStreamDestroy" => streams::destroy as _,
        "cudaStreamSynchronize" | "cudaStreamQuery" | "cudaStreamAttachMemAsync" | "cudaStreamSetAttribute" => {
            streams::check as _
        }
        "cudaStreamGetFlags" => streams::flags as _,
        "cudaStreamGetPriority" => streams::priority as _,
        "cudaStreamGetId" => streams::id as _,
        // Device 0, and no capture.
        "cudaStreamGetDevice" | "cudaStreamIsCapturing" => streams::answer_zero as _,
        "cudaStreamGetCaptureInfo" | "cudaStreamGetCaptureInfo_v2" | "cudaStreamGetCaptureInfo_v3" => {
            streams::answer_zero as _
        }
        "cudaStreamWaitEvent" => streams::wait_for_event as _,
        "cudaStreamAddCallback" => streams::add_callback as _,
        "cudaLaunchHostFunc" => streams::launch_host_function as _,
        "cudaDeviceGetStreamPriorityRange" => streams::priority_range as _,
        "cudaEventCreate" => streams::create_event as _,
        "cudaEventCreateWithFlags" => streams::create_event_with_flags as _,
        "cudaEventDestroy" => streams::destroy_event as _,
        "cudaEventRecord" | "cudaEventRecordWithFlags" => streams::record_event as _,
        "cudaEventSynchronize" | "cudaEventQuery" => streams::check_event as _,
        "cudaEventElapsedTime" | "cudaEventElapsedTime_v2" => streams::elapsed as _,

        "cudaGetDeviceCount" => properties::device_count as _,
        "cudaGetDevice" | "cudaChooseDevice" | "cudaDeviceCanAccessPeer" => properties::answer_zero as _,
        "cudaDeviceGetCacheConfig" | "cudaDeviceGetSharedMemConfig" => properties::answer_zero as _,
        "cudaSetDevice" | "cudaInitDevice" => properties::set_device as _,
        "cudaGetDeviceProperties" => properties::properties_13 as _,
        "cudaGetDeviceProperties_v2" => properties::properties_12 as _,
        "cudaDeviceGetAttribute" => properties::attribute as _,
        "cudaDeviceGetPCIBusId" => properties::bus_id as _,
        "cudaRuntimeGetVersion" | "cudaDriverGetVersion" => properties::version as _,
        "cudaSetDeviceFlags" => properties::set_flags as _,
        "cudaGetDeviceFlags" => properties::flags as _,
        "cudaDeviceSetLimit" => properties::set_limit as _,
        "cudaDeviceGetLimit" => properties::limit as _,

        "cudaGetLastError" => state::take_last_error as _,
        "cudaPeekAtLastError" => state::last_error as _,
        "cudaGetErrorName" => error_name as _,
        "cudaGetErrorString" => error_string as _,
        "cudaDeviceReset" | "cudaThreadExit" => state::reset as _,
        "cudaDeviceSynchronize" | "cudaThreadSynchronize" => synchronise as _,

        // Hints about speed, which change no result.
        "cudaMemAdvise" | "cudaMemAdvise_v2" | "cudaMemPrefetchAsync" | "cudaMemPrefetchAsync_v2" => synchronise as _,
        "cudaMemPoolSetAttribute" | "cudaMemPoolTrimTo" | "cudaMemPoolDestroy" | "cudaDeviceSetMemPool" => {
            synchronise as _
        }
        "cudaDeviceSetCacheConfig" | "cudaDeviceSetSharedMemConfig" | "cudaThreadSetCacheConfig" => synchronise as _,
        "cudaFuncSetCacheConfig" | "cudaFuncSetSharedMemConfig" | "cudaCtxResetPersistingL2Cache" => synchronise as _,
        "cudaProfilerStart" | "cudaProfilerStop" | "cudaThreadExchangeStreamCaptureMode" => ignore as _,

        _ => unsupported as _,
    }
}

extern "C" fn ignore() -> Code {
    call_without_context(|| Ok(()))
}

extern "C" fn synchronise() -> Code {
    call(|_| Ok(()))
}

extern "C" fn error_name(code: Code) -> *const c_char {
    code.texts()[0].as_ptr()
}

extern "C" fn error_string(code: Code) -> *const c_char {
    code.texts()[1].as_ptr()
}

extern "C" fn unsupported() -> ! {
    const FAMILIES: [(&[&str], &str); 7] = [
        (&["Graphics", "GL", "VDPAU", "External"], "sharing with graphics interfaces"),
        (&["Graph", "Capture", "UserObject"], "graphs; launch the kernels directly"),
        (&["Texture", "Surface", "Array", "ChannelDesc"], "textures, surfaces or arrays; use plain pointers"),
        (&["Ipc"], "memory shared between processes"),
        (&["Peer", "P2P"], "second device"),
        (&["Cluster"], "clusters of blocks"),
        (&["Library", "Driver", "ExportTable", "FuncBySymbol"], "driver API; compile the kernels into the program"),
    ];
    let name = &Site::called().name;
    let family = FAMILIES.iter().find(|(words, _)| words.iter().any(|word| name.contains(word)));
    lacks(&format!("called {name}"), family.map_or("such function", |(_, family)| family))
}

/// Refuses something that the program did.
fn lacks(deed: &str, feature: &str) -> ! {
    let (feature, remedy) = feature.split_once("; ").unwrap_or((feature, "leave that out"));
    study::refuse(&format!(
        "the program {deed}, but the runtime for the CPU has no {feature}; {remedy}, or use `--on device` with a GPU"
    ))
}
