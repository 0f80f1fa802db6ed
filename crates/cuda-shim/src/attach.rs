//! Finds each copy of the CUDA runtime as it is loaded, and redirects it before any constructor can call it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use whyslow_cuda::{Binary, Function, Mode, Runtime};

use crate::redirect::{RuntimeCopy, is_redirected, redirect};
use crate::{cpu, device, study};

/// The loader runs each file's `_init` before its constructors, and `_init` calls this function if anything defines
/// it. A constructor of ours would run after those of the program's libraries, and not at all for a later `dlopen`.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    attach();
}

/// For programs built with `-pg`, which define that function themselves.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = attach;

/// A file's load address and name.
type Loaded = (usize, PathBuf);

extern "C" fn attach() {
    /// For each file, one function that was redirected in it.
    static SEEN: Mutex<BTreeMap<Loaded, Option<usize>>> = Mutex::new(BTreeMap::new());
    // A library that does not need the C library can start before it, and then there is no environment yet.
    if env::vars_os().next().is_none() {
        return;
    }
    let mut seen = SEEN.lock().unwrap();
    let loaded = loaded_files();
    seen.retain(|file, _| loaded.contains(file));
    for file in loaded {
        // A library that was closed and opened again may be where it was, with fresh code.
        // SAFETY: The file is loaded where it was when that function was found.
        let done = seen.get(&file).is_some_and(|sample| sample.is_none_or(|address| unsafe { is_redirected(address) }));
        if !done {
            let sample = attach_to(file.0, &file.1);
            seen.insert(file, sample);
        }
    }
}

fn loaded_files() -> Vec<Loaded> {
    unsafe extern "C" fn add(file: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: The loader passes a file's description, and the vector below.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*file).dlpi_name).to_bytes());
            (*files.cast::<Vec<Loaded>>()).push(((*file).dlpi_addr as usize, name.into()));
        }
        0
    }
    let mut files: Vec<Loaded> = Vec::new();
    // SAFETY: `add` takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    files
}

/// Returns the address of a function that is now redirected.
fn attach_to(base: usize, name: &Path) -> Option<usize> {
    let is_program = name.as_os_str().is_empty();
    let path = if is_program { Path::new("/proc/self/exe") } else { name };
    let mode = Mode::from_environment();
    if mode == Mode::Driver {
        let is_driver = name.file_name()?.as_bytes().starts_with(b"libcuda.so");
        let functions = is_driver.then(|| Binary::open(path))??.driver_functions();
        return divert(path.to_owned(), base, &functions, mode);
    }
    let binary = Binary::open(path)?;
    let file = if is_program { env::current_exe().unwrap_or_else(|_| path.to_owned()) } else { path.to_owned() };
    if binary.launches_through_driver() {
        study::warn(&format!(
            "kernels that {} launches through the driver API are not counted; they need `--level sass`",
            file.display()
        ));
    }
    let functions = match binary.runtime() {
        Runtime::Here(functions) => functions,
        Runtime::Elsewhere => return None,
        Runtime::Stripped if is_program => study::refuse(&Runtime::explain_stripped(&file)),
        // NVIDIA's own libraries are like this, and a program may never call them.
        Runtime::Stripped => {
            study::warn(&Runtime::explain_stripped(&file));
            return None;
        }
    };
    divert(file, base, &functions, mode)
}

fn divert(file: PathBuf, base: usize, functions: &[Function], mode: Mode) -> Option<usize> {
    let addresses = functions.iter().map(|function| (function.name.clone(), base + function.address as usize));
    let runtime = &*Box::leak(Box::new(RuntimeCopy { file, functions: addresses.collect() }));
    if runtime.functions.contains_key("cudaBindTexture") {
        study::refuse(&format!("{} uses CUDA 11 or older; build it with CUDA 12 or 13", runtime.file.display()));
    }
    let replace = |function: &Function| {
        let name = function.name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        match mode {
            Mode::Cpu => Some(cpu::replacement(name)),
            Mode::Runtime => device::replacement(name),
            Mode::Driver => device::sass::replacement(name),
        }
    };
    let replacements: Vec<_> = functions.iter().filter_map(|function| Some((function, replace(function)?))).collect();
    // SAFETY: The addresses come from the file's symbols, and none of its code has run yet.
    if let Err(error) = unsafe { redirect(runtime, &replacements, mode != Mode::Cpu) } {
        let file = runtime.file.display();
        study::refuse(&match mode {
            Mode::Driver => format!("cannot redirect NVIDIA's driver in {file}: {error}; use `--level ptx`"),
            _ => format!("cannot redirect the CUDA runtime in {file}: {error}; try `-cudart shared` with CUDA 13"),
        });
    }
    replacements.first().map(|(function, _)| runtime.functions[&function.name])
}
