//! The device that the stand-in claims to be: an sm_90's limits, without textures or clusters.
//!
//! Programs size their grids by these numbers, so they are the same on every host, except for the amount of memory.

use std::ffi::{c_int, c_uint};

use super::modules::device_architecture;
use super::state::{call, call_without_context};
use crate::abi::{Code, MOST_BLOCK, MOST_GRID, MOST_THREADS, Out, WARP};
use crate::redirect::Site;

const NAME: &str = "whyslow CPU executor";
pub const MULTIPROCESSORS: u32 = 8;
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
/// For each block, unless its kernel opts into more.
pub const USUAL_SHARED_BYTES: u32 = 48 << 10;
pub const MOST_SHARED_BYTES: u32 = 227 << 10;
pub const RESERVED_SHARED_BYTES: u32 = 1 << 10;
pub const PITCH_ALIGNMENT: u32 = 512;
const LAST_ATTRIBUTE: c_int = 147;

pub fn total_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// The value of a `cudaDeviceAttr`. Features that are not listed are absent.
fn value(attribute: c_int) -> u32 {
    match attribute {
        1 => MOST_THREADS,
        2..=4 => MOST_BLOCK[attribute as usize - 2],
        5..=7 => MOST_GRID[attribute as usize - 5],
        8 => USUAL_SHARED_BYTES,
        9 => 64 << 10, // TotalConstantMemory
        10 => WARP,
        11 => i32::MAX as u32, // MaxPitch
        12 | 82 => 65536,      // MaxRegistersPerBlock, and PerMultiprocessor
        13 | 36 => 1_000_000,  // ClockRate and MemoryClockRate, in kHz: nominal, for programs that divide by them
        14 | 30 | 51 => PITCH_ALIGNMENT,
        16 => MULTIPROCESSORS,
        37 => 512,     // GlobalMemoryBusWidth, nominal
        38 => 4 << 20, // L2CacheSize, nominal
        39 => THREADS_PER_MULTIPROCESSOR,
        75 => device_architecture() / 10,
        76 => device_architecture() % 10,
        81 => MOST_SHARED_BYTES + RESERVED_SHARED_BYTES,
        87 => 2, // SingleToDoublePrecisionPerfRatio
        97 => MOST_SHARED_BYTES,
        106 => BLOCKS_PER_MULTIPROCESSOR,
        111 => RESERVED_SHARED_BYTES,
        // GpuOverlap, CanMapHostMemory, AsyncEngineCount, UnifiedAddressing, StreamPrioritiesSupported
        15 | 19 | 40 | 41 | 78 => 1,
        // ManagedMemory, ConcurrentManagedAccess, CanUseHostPointerForRegisteredMem, CooperativeLaunch
        83 | 89 | 91 | 95 => 1,
        // HostRegisterSupported, MemoryPoolsSupported
        99 | 115 => 1,
        _ => 0,
    }
}

/// A run of fields of `cudaDeviceProp`, by the attributes that they repeat.
enum Fields {
    Ints(&'static [c_int]),
    /// `int`s that CUDA 13 removed.
    Before13(&'static [c_int]),
    Sizes(&'static [c_int]),
    Zeros(usize),
}

/// From `sharedMemPerBlock` to `memoryPoolsSupported`. The rest is zero.
const FIELDS: [Fields; 29] = {
    use Fields::*;
    [
        Sizes(&[8]),
        Ints(&[12, 10]),
        Sizes(&[11]),
        Ints(&[1, 2, 3, 4, 5, 6, 7]),
        Before13(&[13]),
        Sizes(&[9]),
        Ints(&[75, 76]),
        Sizes(&[14, 51]),
        Before13(&[15]),
        Ints(&[16]),
        Before13(&[17]),
        Ints(&[18, 19]),
        Before13(&[20, 69]),
        // The sizes of textures and surfaces.
        Zeros(39),
        Sizes(&[30]),
        Ints(&[31, 32, 33, 34, 50, 35, 40, 41]),
        Before13(&[36]),
        Ints(&[37, 38, 108, 39, 78, 79, 80]),
        Sizes(&[81]),
        Ints(&[82, 83, 84, 85, 86]),
        Before13(&[87]),
        Ints(&[88, 89, 90, 91, 95]),
        Before13(&[96]),
        Sizes(&[97]),
        Ints(&[100, 101, 106, 109]),
        Sizes(&[111]),
        Ints(&[99]),
        Zeros(3),
        Ints(&[115]),
    ]
};

/// `cudaDeviceProp`, which has `BYTES` bytes in this version.
fn properties<const BYTES: usize>(out: Out<[u8; BYTES]>, device: c_int, is_before_13: bool) -> Code {
    /// The name, and two identifiers.
    const TOTAL_BYTES_OFFSET: usize = 288;
    let mut bytes = NAME.as_bytes().to_vec();
    bytes.resize(TOTAL_BYTES_OFFSET, 0);
    bytes.extend(total_bytes().to_le_bytes());
    for fields in FIELDS {
        match fields {
            Fields::Before13(_) if !is_before_13 => {}
            Fields::Ints(attributes) | Fields::Before13(attributes) => {
                bytes.extend(attributes.iter().flat_map(|&attribute| value(attribute).to_le_bytes()));
            }
            Fields::Sizes(attributes) => {
                bytes.resize(bytes.len().next_multiple_of(8), 0);
                bytes.extend(attributes.iter().flat_map(|&attribute| u64::from(value(attribute)).to_le_bytes()));
            }
            Fields::Zeros(ints) => bytes.resize(bytes.len() + 4 * ints, 0),
        }
    }
    bytes.resize(BYTES, 0);
    call_without_context(|| check_device(device).and_then(|()| out.set(bytes.try_into().expect("just resized"))))
}

pub extern "C" fn properties_12(out: Out<[u8; 1032]>, device: c_int) -> Code {
    properties(out, device, true)
}

pub extern "C" fn properties_13(out: Out<[u8; 1008]>, device: c_int) -> Code {
    properties(out, device, false)
}

fn check_device(device: c_int) -> Result<(), Code> {
    if device == 0 { Ok(()) } else { Err(Code::INVALID_DEVICE) }
}

pub extern "C" fn attribute(out: Out<u32>, attribute: c_int, device: c_int) -> Code {
    call_without_context(|| {
        check_device(device)?;
        if (1..=LAST_ATTRIBUTE).contains(&attribute) { out.set(value(attribute)) } else { Err(Code::INVALID_VALUE) }
    })
}

pub extern "C" fn device_count(count: Out<c_int>) -> Code {
    call_without_context(|| count.set(1))
}

pub extern "C" fn answer_zero(answer: Out<c_int>) -> Code {
    call_without_context(|| answer.set(0))
}

pub extern "C" fn set_device(device: c_int) -> Code {
    call_without_context(|| check_device(device))
}

pub extern "C" fn bus_id(text: Out<[u8; 13]>, room: c_int, device: c_int) -> Code {
    call_without_context(|| {
        check_device(device)?;
        if room < 13 { Err(Code::INVALID_VALUE) } else { text.set(*b"0000:00:00.0\0") }
    })
}

pub extern "C" fn version(version: Out<c_int>) -> Code {
    let is_12 = Site::called().runtime.functions.contains_key("cudaGetDeviceProperties_v2");
    call_without_context(|| version.set(if is_12 { 12000 } else { 13000 }))
}

pub extern "C" fn set_flags(flags: c_uint) -> Code {
    call(|runtime| {
        runtime.context.flags = flags;
        Ok(())
    })
}

pub extern "C" fn flags(flags: Out<c_uint>) -> Code {
    const MAP_HOST: c_uint = 8;
    call(|runtime| flags.set(runtime.context.flags | MAP_HOST))
}

/// Of these the executor enforces only the heap's size. A program gets back what it set, or a GPU's usual value.
fn usual_limit(limit: c_int) -> Result<usize, Code> {
    // Stack, printf's buffer, heap, two for launches from kernels, L2 fetch and persisting L2.
    const USUAL: [usize; 7] = [1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0];
    usize::try_from(limit).ok().and_then(|limit| USUAL.get(limit).copied()).ok_or(Code::UNSUPPORTED_LIMIT)
}

pub extern "C" fn set_limit(limit: c_int, value: usize) -> Code {
    const HEAP: c_int = 2;
    call(|runtime| {
        usual_limit(limit)?;
        if limit == HEAP && !runtime.device.set_heap_bytes(value as u64) {
            return Err(Code::INVALID_VALUE);
        }
        runtime.context.limits.insert(limit, value);
        Ok(())
    })
}

pub extern "C" fn limit(value: Out<usize>, limit: c_int) -> Code {
    call(|runtime| value.set(runtime.context.limits.get(&limit).copied().unwrap_or(usual_limit(limit)?)))
}
