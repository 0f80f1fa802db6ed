//! The part of NVIDIA's public driver API that whyslow calls, found at run time.
#![allow(non_snake_case, reason = "the fields are named as the functions are in cuda.h")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

/// A context, module, function, stream or event.
pub type Handle = usize;

/// `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub struct Status(c_int);

impl Status {
    pub const SUCCESS: Status = Status(0);
    pub const NOT_FOUND: Status = Status(500);
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUlaunchAttribute`, and the runtime's `cudaLaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: c_int,
    pub padding: c_int,
    pub value: [c_uint; 16],
}

impl LaunchAttribute {
    pub const COOPERATIVE: c_int = 2;
    pub const CLUSTER_DIMENSION: c_int = 4;
}

/// Of `CUdevice_attribute`.
pub mod device_attribute {
    pub const MULTIPROCESSORS: i32 = 16;
    pub const THREADS_PER_MULTIPROCESSOR: i32 = 39;
    pub const MAJOR: i32 = 75;
    pub const MINOR: i32 = 76;
}

/// Of `CUfunction_attribute`.
pub mod function_attribute {
    pub const MOST_THREADS: i32 = 0;
    pub const SHARED_BYTES: i32 = 1;
    pub const LOCAL_BYTES: i32 = 3;
    pub const REGISTERS: i32 = 4;
    pub const MOST_DYNAMIC_SHARED_BYTES: i32 = 8;
    pub const CLUSTER_SIZE: [i32; 3] = [11, 12, 13];
    /// What a program can set: dynamic shared memory, its carve-out, and the size and policies of clusters.
    pub const SETTABLE: [i32; 7] = [MOST_DYNAMIC_SHARED_BYTES, 9, 11, 12, 13, 14, 15];
}

/// Of `CUjit_option`.
pub mod jit_option {
    pub const MOST_REGISTERS: i32 = 0;
    pub const ERROR_LOG: i32 = 5;
    pub const ERROR_LOG_BYTES: i32 = 6;
    pub const LINE_INFORMATION: i32 = 13;
}

macro_rules! driver {
    ($table:ident: $($name:ident($($parameter:ty),*);)*) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> Status,)*
            _library: Library,
        }

        impl $table {
            /// `version` is the first that has them all.
            fn bind(version: &str) -> Result<Self, String> {
                let (library, is_old) = (library()?, |error| format!("NVIDIA's driver is older than CUDA {version} ({error})"));
                // SAFETY: Each signature is the one in cuda.h, and the library lives as long as the pointers.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes()).map_err(is_old)?,)* _library: library }) }
            }
        }
    };
}

// Every driver since CUDA 12.0 exports these. A suffix is the one that cuda.h adds.
driver! {
    Driver:
    cuInit(c_uint);
    cuGetErrorString(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxGetDevice(*mut c_int);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxSynchronize();
    cuModuleLoadDataEx(*mut Handle, *const c_char, c_uint, *mut c_int, *mut usize);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleGetGlobal_v2(*mut u64, *mut usize, Handle, *const c_char);
    cuFuncGetModule(*mut Handle, Handle);
    cuFuncGetAttribute(*mut c_int, c_int, Handle);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Handle, c_int, usize);
    cuLaunchKernelEx(*const LaunchConfig, Handle, *const *const c_void, *const *const c_void);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemsetD8_v2(u64, u8, usize);
    cuMemcpyHtoD_v2(u64, *const u8, usize);
    cuMemcpyDtoH_v2(*mut u8, u64, usize);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuStreamIsCapturing(Handle, *mut c_int);
    cuStreamSynchronize(Handle);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
}

// What the SASS level needs besides.
driver! {
    ModernDriver:
    cuKernelGetLibrary(*mut Handle, Handle);
    cuKernelGetFunction(*mut Handle, Handle);
    cuFuncGetName(*mut *const c_char, Handle);
    cuLinkCreate_v2(c_uint, *mut c_int, *mut usize, *mut Handle);
    cuLinkAddData_v2(Handle, c_int, *const u8, usize, *const c_char, c_uint, *mut c_int, *mut usize);
    cuLinkComplete(Handle, *mut *const u8, *mut usize);
    cuLinkDestroy(Handle);
}

fn library() -> Result<Library, String> {
    // SAFETY: The driver's initialisers have no preconditions.
    unsafe { Library::new("libcuda.so.1") }.map_err(|error| format!("NVIDIA's driver is not installed ({error})"))
}

impl ModernDriver {
    pub fn get() -> Result<&'static ModernDriver, &'static str> {
        static DRIVER: OnceLock<Result<ModernDriver, String>> = OnceLock::new();
        DRIVER.get_or_init(|| ModernDriver::bind("12.5")).as_ref().map_err(String::as_str)
    }
}

impl Driver {
    /// The driver, if it is installed and has a device. Otherwise the reason.
    pub fn get() -> Result<&'static Driver, &'static str> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        DRIVER.get_or_init(Driver::open).as_ref().map_err(String::as_str)
    }

    fn open() -> Result<Driver, String> {
        let driver = Driver::bind("12.0")?;
        let mut devices = 0;
        // SAFETY: The pointer is to a local.
        unsafe {
            driver.check("start", (driver.cuInit)(0))?;
            driver.check("count devices", (driver.cuDeviceGetCount)(&mut devices))?;
        }
        if devices == 0 { Err("NVIDIA's driver finds no device".into()) } else { Ok(driver) }
    }

    /// 90 for sm_90.
    pub fn architecture(&self, device: c_int) -> Result<u32, String> {
        let (mut major, mut minor) = (0, 0);
        for (value, attribute) in [(&mut major, device_attribute::MAJOR), (&mut minor, device_attribute::MINOR)] {
            // SAFETY: The pointer is to a local.
            self.check("describe the device", unsafe { (self.cuDeviceGetAttribute)(value, attribute, device) })?;
        }
        Ok((10 * major + minor) as u32)
    }

    /// Turns a failure into "NVIDIA's driver could not ACTION: its reason".
    pub fn check(&self, action: &str, status: Status) -> Result<(), String> {
        if status == Status::SUCCESS {
            return Ok(());
        }
        Err(format!("NVIDIA's driver could not {action}: {}", self.describe(status)))
    }

    pub fn describe(&self, status: Status) -> String {
        let mut text = ptr::null();
        // SAFETY: On success the driver points `text` at a static string.
        let known =
            unsafe { ((self.cuGetErrorString)(status, &mut text) == Status::SUCCESS).then(|| CStr::from_ptr(text)) };
        format!("{} (error {})", known.unwrap_or(c"unknown").to_string_lossy(), status.0)
    }
}
