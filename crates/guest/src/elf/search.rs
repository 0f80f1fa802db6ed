//! Finds a program by name, and tells whether it can run without the kernel's help.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use whyslow_isa::Isa;

use super::Elf;
use crate::LoadError;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Searches PATH as a shell does, and then the working directory. A RISC-V program there comes first, since PATH
/// holds the host's programs.
pub fn locate(name: &Path) -> Result<PathBuf, LoadError> {
    if name.as_os_str().as_bytes().contains(&b'/') || Elf::open(name).is_ok_and(|elf| elf.isa != Isa::X86_64) {
        return Ok(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
    };
    let on_path = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(is_executable);
    on_path.or_else(|| name.exists().then(|| name.into())).ok_or_else(|| LoadError::NotOnPath { name: name.into() })
}

/// What makes the kernel change a process's rights when it executes `path`, if anything does.
pub(crate) fn privilege_of(path: &Path) -> Option<&'static str> {
    const SET_GID: u32 = libc::S_ISGID | libc::S_IXGRP;
    let mode = path.metadata().ok()?.permissions().mode();
    if mode & libc::S_ISUID != 0 {
        return Some("a set-uid program");
    }
    if mode & SET_GID == SET_GID {
        return Some("a set-gid program");
    }
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: both are C strings, and a length of 0 only asks for the size.
    let size = unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) };
    (size > 0).then_some("a program with file capabilities")
}
