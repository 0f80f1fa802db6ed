//! Prepares to start a program with the shim loaded.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs, io};

use crate::fatbin::NO_PTX_REMEDY;
use crate::{Binary, Runtime};

const MODE_VARIABLE: &str = "WHYSLOW_GPU_ON";

/// What the shim does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It stands in for the runtime, and kernels run on the CPU.
    Cpu,
    /// It watches the real runtime.
    Runtime,
    /// It watches the driver, for the SASS level.
    Driver,
}

impl Mode {
    const NAMES: [(Mode, &str); 3] = [(Mode::Cpu, "cpu"), (Mode::Runtime, "device"), (Mode::Driver, "driver")];

    pub fn from_environment() -> Mode {
        let name = env::var_os(MODE_VARIABLE).unwrap_or_default();
        Self::NAMES.into_iter().find(|each| name == each.1).map_or(Mode::Cpu, |(mode, _)| mode)
    }
}

const PLACEHOLDERS: [(&str, &[u8]); 2] = [
    ("libcudart.so.12", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.12"))),
    ("libcudart.so.13", include_bytes!(concat!(env!("OUT_DIR"), "/libcudart.so.13"))),
];

/// Refuses a program whose kernels the shim could not reach. One without kernels passes: it may load or start others.
pub fn check_program(path: &Path, mode: Mode, needs_ptx: bool) -> Result<(), String> {
    let Some(binary) = Binary::open(path).filter(Binary::has_gpu_code) else { return Ok(()) };
    let name = path.display();
    if !binary.is_dynamic() {
        return Err(format!(
            "{name} is linked statically, so nothing can be loaded into it; link it without `-static`"
        ));
    }
    if mode != Mode::Driver && matches!(binary.runtime(), Runtime::Stripped) {
        return Err(Runtime::explain_stripped(path));
    }
    if needs_ptx && !binary.has_ptx().map_err(|error| format!("{name}: {error}"))? {
        return Err(format!("{name} holds machine code for a GPU, but no PTX; {NO_PTX_REMEDY}"));
    }
    Ok(())
}

impl Runtime {
    pub fn explain_stripped(path: &Path) -> String {
        format!(
            "{} has the CUDA runtime linked in and its symbols stripped, so its launches cannot be seen; \
             keep its symbols, or link it with `-cudart shared`",
            path.display()
        )
    }
}

/// The variables that load the shim into a program and its children. `scratch` must outlive them.
pub fn environment(shim: &Path, scratch: &Path, mode: Mode) -> io::Result<Vec<(&'static str, OsString)>> {
    let folder = std::path::absolute(scratch)?.join("libraries");
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        let reason = format!("the loader cannot name {}; set TMPDIR to a path without ` :;$`", folder.display());
        return Err(io::Error::other(reason));
    }
    fs::create_dir_all(&folder)?;
    // The shim's own path may hold any character.
    let link = folder.join("libwhyslow_cuda_shim.so");
    symlink(std::path::absolute(shim)?, &link)?;

    let mut variables = vec![(MODE_VARIABLE, Mode::NAMES[mode as usize].1.into()), appended("LD_PRELOAD", &link)];
    if mode == Mode::Cpu {
        for (name, bytes) in PLACEHOLDERS {
            fs::write(folder.join(name), bytes)?;
        }
        variables.push(appended("LD_LIBRARY_PATH", &folder));
    }
    Ok(variables)
}

fn appended(variable: &'static str, path: &Path) -> (&'static str, OsString) {
    let mut value = env::var_os(variable).unwrap_or_default();
    if !value.is_empty() {
        value.push(":");
    }
    value.push(path);
    (variable, value)
}
