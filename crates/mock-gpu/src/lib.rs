//! The CPU executor behind a C interface, for the tests' mock of NVIDIA's driver
//! (`crates/whyslow/tests/programs/cuda/mock`). That calls it from one thread at a time, with valid pointers.
#![allow(clippy::missing_safety_doc, reason = "the one caller is described above")]

use std::ffi::{CStr, c_char};
use std::slice;

use whyslow_cuda::fatbin;
use whyslow_simt::{Device, Kernel, Launch, ModuleId};

#[unsafe(no_mangle)]
pub extern "C" fn mock_open() -> Box<Device> {
    Box::new(Device::new())
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_allocate(device: &mut Device, bytes: u64) -> u64 {
    device.allocate(bytes).unwrap()
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_free(device: &mut Device, address: u64) -> bool {
    device.free(address).is_ok()
}

#[unsafe(no_mangle)]
pub extern "C" fn mock_holds(device: &mut Device, address: u64, bytes: u64) -> bool {
    device.bytes(address, bytes).is_ok()
}

/// Takes a fatbin or PTX, as the driver does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mock_load(device: &mut Device, image: *const u8) -> Box<ModuleId> {
    // SAFETY: A fatbin's header gives its size, and PTX is longer than that header and ends in a zero.
    let text = unsafe {
        match fatbin::size(slice::from_raw_parts(image, fatbin::HEADER_BYTES)) {
            Ok(size) => fatbin::ptx_entries(slice::from_raw_parts(image, size)).unwrap()[0].text().unwrap(),
            Err(_) => CStr::from_ptr(image.cast()).to_str().unwrap().to_owned(),
        }
    };
    Box::new(device.load(whyslow_ptx::parse(&text).unwrap()).unwrap())
}

/// Zero if there is no such variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mock_variable(
    device: &Device,
    module: &ModuleId,
    name: *const c_char,
    bytes: &mut u64,
) -> u64 {
    // SAFETY: The name is a C string.
    let range = device.global(*module, unsafe { CStr::from_ptr(name) }.to_str().unwrap()).unwrap_or_default();
    *bytes = range.end - range.start;
    range.start
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mock_kernel(device: &Device, module: &ModuleId, name: *const c_char) -> Option<Box<Kernel>> {
    // SAFETY: The name is a C string.
    device.kernel(*module, unsafe { CStr::from_ptr(name) }.to_str().unwrap()).map(Box::new)
}

/// Whether the kernel ran to its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mock_launch(
    device: &mut Device,
    kernel: &Kernel,
    &[grid, block]: &[[u32; 3]; 2],
    shared_bytes: u32,
    arguments: *const *const u8,
) -> bool {
    let mut parameters = Vec::new();
    for (index, range) in device.signature(*kernel).unwrap().parameters.into_iter().enumerate() {
        parameters.resize(range.start, 0);
        // SAFETY: There is a pointer to a value for each parameter.
        parameters.extend(unsafe { slice::from_raw_parts(*arguments.add(index), range.len()) });
    }
    device.launch(*kernel, &Launch { grid, block, shared_bytes, parameters: &parameters, budget: None }).is_ok()
}
