//! A fatbin, or a program that may hold some.

#![no_main]

use whyslow_cuda::{Binary, fatbin};
use whyslow_fuzz::{accepted, file_of};

whyslow_fuzz::target!(check);

fn check(input: &[u8]) {
    if input.starts_with(b"\x7fELF") {
        return check_program(input);
    }
    _ = fatbin::size(input);
    let entries = accepted(fatbin::ptx_entries(input)).unwrap_or_default();
    for architecture in [75, 90, 103] {
        if let Some(ptx) = fatbin::choose(&entries, architecture) {
            assert!(ptx.architecture <= architecture);
            accepted(ptx.text());
        }
        accepted(fatbin::cubin(input, architecture));
    }
}

fn check_program(input: &[u8]) {
    let file = file_of(input);
    let Some(binary) = Binary::open(file.path()) else { return };
    accepted(binary.has_ptx());
    _ = (binary.has_gpu_code(), binary.is_dynamic(), binary.launches_through_driver(), binary.runtime());
    assert!(binary.driver_functions().is_sorted_by_key(|function| function.address));
}
