//! Copying and filling memory, with the checks that the real runtime makes.

use std::ffi::c_int;
use std::ptr;

use super::state::{Runtime, call};
use crate::abi::Code;

/// `cudaExtent`. The width is in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// `cudaPitchedPtr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pitched {
    pub address: u64,
    pub pitch: u64,
    pub width: u64,
    /// Rows in a slice.
    pub height: u64,
}

/// One side of `cudaMemcpy3DParms`.
#[repr(C)]
pub struct Place {
    array: usize,
    position: [u64; 3],
    memory: Pitched,
}

/// `cudaMemcpy3DParms`.
#[repr(C)]
pub struct Copy3d {
    source: Place,
    target: Place,
    extent: Extent,
    direction: Direction,
}

/// `cudaMemcpyKind`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Direction(c_int);

impl Direction {
    const TO_DEVICE: Direction = Direction(1);
    const TO_HOST: Direction = Direction(2);
    const WITHIN_DEVICE: Direction = Direction(3);
    const INFERRED: Direction = Direction(4);

    /// Whether the source and the target must be the device's.
    fn sides(self) -> Result<[bool; 2], Code> {
        match self {
            Direction(0) | Direction::INFERRED => Ok([false, false]),
            Direction::TO_DEVICE => Ok([false, true]),
            Direction::TO_HOST => Ok([true, false]),
            Direction::WITHIN_DEVICE => Ok([true, true]),
            _ => Err(Code::INVALID_DIRECTION),
        }
    }
}

impl Extent {
    fn plane(width: u64, height: u64) -> Extent {
        Extent { width, height, depth: 1 }
    }

    fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }

    fn rows(self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.depth).flat_map(move |z| (0..self.height).map(move |y| (y, z)))
    }
}

impl Pitched {
    fn plane(address: u64, pitch: u64) -> Pitched {
        Pitched { address, pitch, width: pitch, height: 0 }
    }

    /// An address that overflows lies in no allocation.
    fn at(self, [x, y, z]: [u64; 3]) -> u64 {
        let row = z.saturating_mul(self.height).saturating_add(y);
        self.address.saturating_add(row.saturating_mul(self.pitch)).saturating_add(x)
    }
}

impl Runtime {
    fn check_bounds(&self, memory: Pitched, extent: Extent, must_be_device: bool) -> Result<(), Code> {
        if extent.width > memory.pitch {
            return Err(Code::INVALID_PITCH);
        }
        let end = memory.at([extent.width, extent.height - 1, extent.depth - 1]);
        let fits = match self.device.allocation(memory.address) {
            Some(allocation) => end <= allocation.end,
            None => !must_be_device && memory.address != 0 && end < u64::MAX,
        };
        if fits && (extent.depth == 1 || extent.height <= memory.height) { Ok(()) } else { Err(Code::INVALID_VALUE) }
    }

    fn copy_rows(&self, target: Pitched, source: Pitched, extent: Extent, direction: Direction) -> Result<(), Code> {
        let [from_device, to_device] = direction.sides()?;
        if extent.is_empty() {
            return Ok(());
        }
        self.check_bounds(source, extent, from_device)?;
        self.check_bounds(target, extent, to_device)?;
        for (y, z) in extent.rows() {
            // SAFETY: Device memory has been checked, the program answers for its own, and no kernel is running.
            unsafe {
                ptr::copy(source.at([0, y, z]) as *const u8, target.at([0, y, z]) as *mut u8, extent.width as usize)
            };
        }
        Ok(())
    }

    fn copy_bytes(&self, target: u64, source: u64, bytes: u64, direction: Direction) -> Result<(), Code> {
        self.copy_rows(Pitched::plane(target, bytes), Pitched::plane(source, bytes), Extent::plane(bytes, 1), direction)
    }

    /// `usual` is the direction between the host and the variable.
    fn in_variable(&mut self, symbol: usize, offset: u64, bytes: u64, directions: [Direction; 2]) -> Result<u64, Code> {
        let [given, usual] = directions;
        let range = self.variable(symbol)?;
        if ![usual, Direction::WITHIN_DEVICE, Direction::INFERRED].contains(&given) {
            return Err(Code::INVALID_DIRECTION);
        }
        let fits = offset.saturating_add(bytes) <= range.end - range.start;
        if fits { Ok(range.start + offset) } else { Err(Code::INVALID_VALUE) }
    }
}

pub extern "C" fn copy(target: u64, source: u64, bytes: u64, direction: Direction) -> Code {
    call(|runtime| runtime.copy_bytes(target, source, bytes, direction))
}

pub extern "C" fn copy_peer(target: u64, target_device: c_int, source: u64, source_device: c_int, bytes: u64) -> Code {
    call(|runtime| match (target_device, source_device) {
        (0, 0) => runtime.copy_bytes(target, source, bytes, Direction::WITHIN_DEVICE),
        _ => Err(Code::INVALID_DEVICE),
    })
}

pub extern "C" fn copy_2d(
    target: u64,
    target_pitch: u64,
    source: u64,
    source_pitch: u64,
    width: u64,
    height: u64,
    direction: Direction,
) -> Code {
    let (target, source) = (Pitched::plane(target, target_pitch), Pitched::plane(source, source_pitch));
    call(|runtime| runtime.copy_rows(target, source, Extent::plane(width, height), direction))
}

pub extern "C" fn copy_3d(copy: Option<&Copy3d>) -> Code {
    call(|runtime| {
        // No call makes an array.
        let copy = copy.filter(|copy| copy.source.array == 0 && copy.target.array == 0).ok_or(Code::INVALID_VALUE)?;
        let corner = |place: &Place| Pitched { address: place.memory.at(place.position), ..place.memory };
        runtime.copy_rows(corner(&copy.target), corner(&copy.source), copy.extent, copy.direction)
    })
}

pub extern "C" fn copy_to_symbol(symbol: usize, source: u64, bytes: u64, offset: u64, direction: Direction) -> Code {
    call(|runtime| {
        let target = runtime.in_variable(symbol, offset, bytes, [direction, Direction::TO_DEVICE])?;
        runtime.copy_bytes(target, source, bytes, direction)
    })
}

pub extern "C" fn copy_from_symbol(target: u64, symbol: usize, bytes: u64, offset: u64, direction: Direction) -> Code {
    call(|runtime| {
        let source = runtime.in_variable(symbol, offset, bytes, [direction, Direction::TO_HOST])?;
        runtime.copy_bytes(target, source, bytes, direction)
    })
}

pub extern "C" fn fill(address: u64, value: c_int, bytes: u64) -> Code {
    fill_2d(address, bytes, value, bytes, 1)
}

pub extern "C" fn fill_2d(address: u64, pitch: u64, value: c_int, width: u64, height: u64) -> Code {
    fill_3d(Pitched::plane(address, pitch), value, Extent::plane(width, height))
}

pub extern "C" fn fill_3d(memory: Pitched, value: c_int, extent: Extent) -> Code {
    call(|runtime| {
        if extent.is_empty() {
            return Ok(());
        }
        runtime.check_bounds(memory, extent, true).map_err(|_| Code::INVALID_VALUE)?;
        for (y, z) in extent.rows() {
            runtime
                .device
                .bytes(memory.at([0, y, z]), extent.width)
                .map_err(|_| Code::INVALID_VALUE)?
                .fill(value as u8);
        }
        Ok(())
    })
}
