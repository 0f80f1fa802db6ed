//! Reading and writing a system call's arguments in guest memory. A bad pointer is EFAULT.

use std::ffi::CString;
use std::ptr::null_mut;

use bytemuck::Pod;
use libc::{EFAULT, EINVAL, c_void, iovec};

use super::call::{Outcome, Stop, fail, require};
use crate::Memory;

const BAD_ADDRESS: Stop = Stop::Fail(EFAULT);

impl Memory {
    pub(super) fn get<T: Pod>(&self, address: u64) -> Outcome<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value)).ok_or(BAD_ADDRESS)?;
        Ok(value)
    }

    /// `None` for a null pointer.
    pub(super) fn get_optional<T: Pod>(&self, address: u64) -> Outcome<Option<T>> {
        (address != 0).then(|| self.get(address)).transpose()
    }

    /// The caller limits `count`.
    pub(super) fn get_array<T: Pod>(&self, address: u64, count: usize) -> Outcome<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read(address, bytemuck::cast_slice_mut(&mut values)).ok_or(BAD_ADDRESS)?;
        Ok(values)
    }

    pub(super) fn put<T: Pod>(&mut self, address: u64, value: T) -> Outcome<()> {
        self.put_array(address, &[value])
    }

    /// Does nothing with a null pointer.
    pub(super) fn put_optional<T: Pod>(&mut self, address: u64, value: T) -> Outcome<()> {
        if address == 0 { Ok(()) } else { self.put(address, value) }
    }

    pub(super) fn put_array<T: Pod>(&mut self, address: u64, values: &[T]) -> Outcome<()> {
        self.write(address, bytemuck::cast_slice(values)).ok_or(BAD_ADDRESS)
    }

    /// Fails with `too_long` unless the string ends within `limit` bytes.
    pub(super) fn get_string(&self, address: u64, limit: u64, too_long: i32) -> Outcome<CString> {
        let mut bytes = Vec::new();
        for offset in 0..limit {
            match std::num::NonZero::new(self.get::<u8>(address.wrapping_add(offset))?) {
                Some(byte) => bytes.push(byte),
                None => return Ok(bytes.into()),
            }
        }
        fail(too_long)
    }

    /// A pointer for the host kernel, which checks the pages itself and so cannot stray outside guest memory.
    pub(super) fn for_kernel(&self, address: u64, length: u64) -> Outcome<*mut c_void> {
        if address == 0 || length == 0 {
            return Ok(null_mut());
        }
        Ok(self.span(&(address..address.saturating_add(length))).map_err(|_| BAD_ADDRESS)?.0)
    }

    /// A buffer for the host kernel.
    pub(super) fn buffer(&self, address: u64, length: u64) -> Outcome<iovec> {
        Ok(iovec { iov_base: self.for_kernel(address, length)?, iov_len: length as usize })
    }

    /// Where the guest has such a buffer.
    pub(super) fn address_of(&self, buffer: &iovec) -> u64 {
        buffer.iov_base.addr().wrapping_sub(self.base().addr()) as u64
    }

    /// An array of `struct iovec`, as buffers for the host kernel.
    pub(super) fn buffers(&self, address: u64, count: u64) -> Outcome<Vec<iovec>> {
        require(count <= libc::UIO_MAXIOV as u64, EINVAL)?;
        let buffers = self.get_array::<[u64; 2]>(address, count as usize)?;
        buffers.into_iter().map(|[start, length]| self.buffer(start, length)).collect()
    }
}
