//! Programs that cannot be studied get the cause and the remedy.

use std::fs;

use crate::profiled::Folder;
use crate::tools::{build_cuda, succeed};
use crate::{PROGRAMS, Study, build, launches, on_cpu};

/// The check before the start sees only the first program, so each case also runs behind a shell.
#[track_caller]
fn assert_refused(program: &std::path::Path, arguments: &[&str], phrases: &[&str]) {
    on_cpu(program, arguments).refused(phrases);
    on_cpu("sh", &[&["-c", r#""$0" "$@"; true"#, program.to_str().unwrap()], arguments].concat()).refused(phrases);
}

#[test]
fn machine_code_alone_is_refused() {
    let program = build_cuda(&format!("{PROGRAMS}/library.cu"), &["-gencode=arch=compute_90,code=sm_90"]);
    assert_refused(&program, &[], &["no PTX", "-arch=sm_90"]);
}

#[test]
fn a_stripped_static_runtime_is_refused() {
    let folder = Folder::new();
    succeed(folder.command("strip", "-o stripped").arg(build("api.cu", &[])));
    assert_refused(&folder.path("stripped"), &[], &["symbols stripped", "-cudart shared"]);
}

#[test]
fn damaged_gpu_code_is_refused() {
    let (folder, mut bytes) = (Folder::new(), fs::read(launches()).unwrap());
    let zstd = bytes.windows(4).rposition(|window| window == [0x28, 0xb5, 0x2f, 0xfd]).unwrap();
    bytes[zstd..][..32].fill(0xff);
    fs::copy(launches(), folder.path("damaged")).unwrap();
    fs::write(folder.path("damaged"), bytes).unwrap();
    assert_refused(&folder.path("damaged"), &["fork"], &["damaged", "rebuild it"]);
}

#[test]
fn an_unsupported_call_is_named() {
    assert_refused(&launches(), &["capture"], &["cudaStreamBeginCapture", "no graphs", "--on device"]);
}

#[test]
fn a_program_without_kernels_gets_no_profile() {
    let outcome = on_cpu("true", &[]);
    assert!(!outcome.folder.has_profile());
    outcome.refused(&["kernel"]);
}

#[test]
fn a_missing_device_is_named() {
    let mut study = crate::device::on_mock("--study time", "fork");
    study.command.env("MOCK_NO_DEVICE", "1");
    study.run().refused(&["NVIDIA's driver could not start", "cpu"]);

    // The loader stops at a file of that name that is no library, even where a driver is installed.
    let mut study = Study::new("--study branches --on device", launches(), &["fork"]);
    fs::write(study.folder.path("libcuda.so.1"), "").unwrap();
    study.command.env("LD_LIBRARY_PATH", ".");
    study.run().refused(&["NVIDIA's driver is not installed", "--on cpu"]);
}
