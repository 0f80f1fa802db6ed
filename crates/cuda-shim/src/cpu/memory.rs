//! Allocation. A device address is a host address, so all kinds of memory differ only in what the program is told.

use std::ffi::{c_int, c_uint};

use super::copies::{Extent, Pitched};
use super::properties::{PITCH_ALIGNMENT, total_bytes};
use super::state::{Runtime, call};
use crate::abi::{Code, Out};

pub struct Allocation {
    bytes: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Device,
    Managed,
    /// With the flags of `cudaHostAlloc`.
    Pinned(c_uint),
    /// With the flags of `cudaHostRegister`.
    Registered(c_uint),
}

impl Runtime {
    fn allocate_for_program(&mut self, bytes: u64, kind: Kind) -> Result<u64, Code> {
        if bytes == 0 {
            return Ok(0);
        }
        if bytes > total_bytes() {
            return Err(Code::OUT_OF_MEMORY);
        }
        let start = self.device.allocate(bytes).map_err(|_| Code::OUT_OF_MEMORY)?;
        self.context.allocations.insert(start, Allocation { bytes, kind });
        Ok(start)
    }

    fn release(&mut self, address: u64, is_expected: fn(Kind) -> bool) -> Result<(), Code> {
        if address == 0 {
            return Ok(());
        }
        self.context.allocations.get(&address).filter(|each| is_expected(each.kind)).ok_or(Code::INVALID_VALUE)?;
        self.context.allocations.remove(&address);
        self.device.free(address).map_err(|_| Code::INVALID_VALUE)
    }

    /// The kind of the last allocation that overlaps these bytes.
    fn kind_at(&self, address: u64, bytes: u64) -> Option<Kind> {
        let (start, allocation) = self.context.allocations.range(..address.saturating_add(bytes)).next_back()?;
        (start + allocation.bytes > address).then_some(allocation.kind)
    }

    /// Returns the address and the pitch.
    fn allocate_rows(&mut self, width: u64, rows: u64) -> Result<(u64, u64), Code> {
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT.into()).ok_or(Code::INVALID_VALUE)?;
        Ok((self.allocate_for_program(pitch.saturating_mul(rows), Kind::Device)?, pitch))
    }
}

pub extern "C" fn allocate_device(address: Out<u64>, bytes: u64) -> Code {
    call(|runtime| address.set(runtime.allocate_for_program(bytes, Kind::Device)?))
}

pub extern "C" fn allocate_managed(address: Out<u64>, bytes: u64) -> Code {
    call(|runtime| address.set(runtime.allocate_for_program(bytes, Kind::Managed)?))
}

pub extern "C" fn allocate_host(address: Out<u64>, bytes: u64) -> Code {
    allocate_host_with_flags(address, bytes, 0)
}

pub extern "C" fn allocate_host_with_flags(address: Out<u64>, bytes: u64, flags: c_uint) -> Code {
    call(|runtime| address.set(runtime.allocate_for_program(bytes, Kind::Pinned(flags))?))
}

pub extern "C" fn allocate_pitched(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64) -> Code {
    call(|runtime| {
        let rows = runtime.allocate_rows(width, height)?;
        address.set(rows.0).and(pitch.set(rows.1))
    })
}

pub extern "C" fn allocate_3d(pitched: Out<Pitched>, extent: Extent) -> Code {
    call(|runtime| {
        let (address, pitch) = runtime.allocate_rows(extent.width, extent.height.saturating_mul(extent.depth))?;
        pitched.set(Pitched { address, pitch, width: extent.width, height: extent.height })
    })
}

pub extern "C" fn free_device(address: u64) -> Code {
    call(|runtime| runtime.release(address, |kind| matches!(kind, Kind::Device | Kind::Managed)))
}

pub extern "C" fn free_host(address: u64) -> Code {
    call(|runtime| runtime.release(address, |kind| matches!(kind, Kind::Pinned(_))))
}

pub extern "C" fn register(address: u64, bytes: u64, flags: c_uint) -> Code {
    call(|runtime| {
        match runtime.kind_at(address, bytes) {
            Some(Kind::Registered(_)) => return Err(Code::ALREADY_REGISTERED),
            None if address != 0 && bytes != 0 => {}
            _ => return Err(Code::INVALID_VALUE),
        }
        // SAFETY: The program promises to keep these bytes until it unregisters them.
        unsafe { runtime.device.register(address, bytes) }.map_err(|_| Code::INVALID_VALUE)?;
        runtime.context.allocations.insert(address, Allocation { bytes, kind: Kind::Registered(flags) });
        Ok(())
    })
}

pub extern "C" fn unregister(address: u64) -> Code {
    call(|runtime| {
        runtime.release(address, |kind| matches!(kind, Kind::Registered(_))).map_err(|_| Code::NOT_REGISTERED)
    })
}

pub extern "C" fn device_pointer(device: Out<u64>, host: u64) -> Code {
    call(|runtime| match runtime.kind_at(host, 1) {
        None | Some(Kind::Device) => Err(Code::INVALID_VALUE),
        Some(_) => device.set(host),
    })
}

pub extern "C" fn host_flags(flags: Out<c_uint>, host: u64) -> Code {
    call(|runtime| match runtime.kind_at(host, 1) {
        Some(Kind::Pinned(given) | Kind::Registered(given)) => flags.set(given),
        _ => Err(Code::INVALID_VALUE),
    })
}

/// The fields of `cudaPointerAttributes` that every version has.
#[repr(C)]
pub struct PointerAttributes {
    kind: MemoryType,
    device: c_int,
    device_address: u64,
    host_address: u64,
}

/// `cudaMemoryType`.
#[repr(C)]
enum MemoryType {
    Unregistered,
    Host,
    Device,
    Managed,
}

pub extern "C" fn pointer_attributes(attributes: Out<PointerAttributes>, address: u64) -> Code {
    const NO_DEVICE: c_int = -2;
    call(|runtime| {
        let of_variable = || {
            runtime.device.allocation(address)?;
            Some(if runtime.managed_variable(address).is_some() { Kind::Managed } else { Kind::Device })
        };
        let (kind, device, device_address, host_address) = match runtime.kind_at(address, 1).or_else(of_variable) {
            None => (MemoryType::Unregistered, NO_DEVICE, 0, address),
            Some(Kind::Pinned(_) | Kind::Registered(_)) => (MemoryType::Host, 0, address, address),
            Some(Kind::Device) => (MemoryType::Device, 0, address, 0),
            Some(Kind::Managed) => (MemoryType::Managed, 0, address, address),
        };
        attributes.set(PointerAttributes { kind, device, device_address, host_address })
    })
}

pub extern "C" fn usage(free: Out<u64>, total: Out<u64>) -> Code {
    call(|runtime| {
        let on_device =
            runtime.context.allocations.values().filter(|each| matches!(each.kind, Kind::Device | Kind::Managed));
        free.offer(total_bytes().saturating_sub(on_device.map(|each| each.bytes).sum()));
        total.offer(total_bytes());
        Ok(())
    })
}

/// All pools are one, which keeps nothing.
pub extern "C" fn pool(pool: Out<usize>) -> Code {
    call(|_| pool.set(1))
}
