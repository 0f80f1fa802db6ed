//! Types of the runtime's interface that both back ends use.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::slice;

use whyslow_cuda::driver::{Handle, LaunchAttribute, LaunchConfig};

/// `cudaError_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Code(c_int);

macro_rules! codes {
    ($($constant:ident = $number:literal, $name:literal, $meaning:literal;)*) => {
        #[allow(dead_code, reason = "programs ask for the names of codes that the stand-in never returns")]
        impl Code {
            $(pub const $constant: Code = Code($number);)*

            /// What `cudaGetErrorName` and `cudaGetErrorString` return.
            pub fn texts(self) -> [&'static CStr; 2] {
                match self.0 {
                    $($number => [$name, $meaning],)*
                    _ => [c"unrecognized error code"; 2],
                }
            }
        }
    };
}

codes! {
    SUCCESS = 0, c"cudaSuccess", c"no error";
    INVALID_VALUE = 1, c"cudaErrorInvalidValue", c"invalid argument";
    OUT_OF_MEMORY = 2, c"cudaErrorMemoryAllocation", c"out of memory";
    INITIALIZATION = 3, c"cudaErrorInitializationError", c"initialization error";
    INVALID_CONFIGURATION = 9, c"cudaErrorInvalidConfiguration", c"invalid configuration argument";
    INVALID_PITCH = 12, c"cudaErrorInvalidPitchValue", c"invalid pitch argument";
    INVALID_SYMBOL = 13, c"cudaErrorInvalidSymbol", c"invalid device symbol";
    INVALID_DIRECTION = 21, c"cudaErrorInvalidMemcpyDirection", c"invalid copy direction for memcpy";
    MISSING_CONFIGURATION = 52, c"cudaErrorMissingConfiguration", c"__global__ function call is not configured";
    INVALID_FUNCTION = 98, c"cudaErrorInvalidDeviceFunction", c"invalid device function";
    NO_DEVICE = 100, c"cudaErrorNoDevice", c"no CUDA-capable device is detected";
    INVALID_DEVICE = 101, c"cudaErrorInvalidDevice", c"invalid device ordinal";
    UNSUPPORTED_LIMIT = 215, c"cudaErrorUnsupportedLimit", c"limit is not supported on this architecture";
    INVALID_HANDLE = 400, c"cudaErrorInvalidResourceHandle", c"invalid resource handle";
    NOT_READY = 600, c"cudaErrorNotReady", c"device not ready";
    ILLEGAL_ADDRESS = 700, c"cudaErrorIllegalAddress", c"an illegal memory access was encountered";
    OUT_OF_RESOURCES = 701, c"cudaErrorLaunchOutOfResources", c"too many resources requested for launch";
    TIMEOUT = 702, c"cudaErrorLaunchTimeout", c"the launch timed out and was terminated";
    ASSERT = 710, c"cudaErrorAssert", c"device-side assert triggered";
    ALREADY_REGISTERED = 712, c"cudaErrorHostMemoryAlreadyRegistered",
        c"part or all of the requested memory range is already mapped";
    NOT_REGISTERED = 713, c"cudaErrorHostMemoryNotRegistered",
        c"pointer does not correspond to a registered memory region";
    STACK = 714, c"cudaErrorHardwareStackError", c"hardware stack error";
    ILLEGAL_INSTRUCTION = 715, c"cudaErrorIllegalInstruction", c"an illegal instruction was encountered";
    MISALIGNED = 716, c"cudaErrorMisalignedAddress", c"misaligned address";
    LAUNCH_FAILURE = 719, c"cudaErrorLaunchFailure", c"unspecified launch failure";
    COOPERATIVE_TOO_LARGE = 720, c"cudaErrorCooperativeLaunchTooLarge", c"too many blocks in cooperative launch";
    NOT_SUPPORTED = 801, c"cudaErrorNotSupported", c"operation not supported";
    UNKNOWN = 999, c"cudaErrorUnknown", c"unknown error";
}

/// `dim3`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Dim3(pub [c_uint; 3]);

impl Dim3 {
    pub fn volume(self) -> u64 {
        self.0.iter().fold(1, |volume, &side| volume.saturating_mul(side.into()))
    }
}

/// A pointer to each of a kernel's arguments.
pub type Arguments = *const *const c_void;

/// `cudaLaunchConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Configuration {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: usize,
    pub stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

impl Configuration {
    pub fn new(grid: Dim3, block: Dim3, shared_bytes: usize, stream: Handle) -> Self {
        Configuration { grid, block, shared_bytes, stream, attributes: std::ptr::null(), attribute_count: 0 }
    }

    pub fn cooperative(self) -> Self {
        static ON: LaunchAttribute = LaunchAttribute {
            id: LaunchAttribute::COOPERATIVE,
            padding: 0,
            value: [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        };
        Configuration { attributes: &ON, attribute_count: 1, ..self }
    }

    pub fn attributes(&self) -> &[LaunchAttribute] {
        if self.attributes.is_null() {
            return &[];
        }
        // SAFETY: The program promises that many attributes for the length of its call.
        unsafe { slice::from_raw_parts(self.attributes, self.attribute_count as usize) }
    }

    /// Whether every CUDA device takes a grid and a block of this shape.
    pub fn has_valid_shape(&self) -> bool {
        let within =
            |sides: Dim3, limits: [u32; 3]| sides.0.iter().zip(limits).all(|(side, most)| (1..=most).contains(side));
        within(self.grid, MOST_GRID) && within(self.block, MOST_BLOCK) && self.block.volume() <= MOST_THREADS.into()
    }
}

impl From<&LaunchConfig> for Configuration {
    fn from(&LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count }: &LaunchConfig) -> Self {
        Configuration {
            attributes,
            attribute_count,
            ..Self::new(Dim3(grid), Dim3(block), shared_bytes as usize, stream)
        }
    }
}

pub const MOST_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MOST_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MOST_THREADS: u32 = 1024;
pub const WARP: u32 = 32;
/// `cudaStreamPerThread`. The streams below it are the default ones too.
pub const PER_THREAD_STREAM: Handle = 2;

/// Where a call leaves a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn set(&self, value: T) -> Result<(), Code> {
        if self.0.is_null() {
            return Err(Code::INVALID_VALUE);
        }
        // SAFETY: These come only from the program, which promises room for a `T`.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// For a result that the program may decline.
    pub fn offer(&self, value: T) {
        _ = self.set(value);
    }
}
