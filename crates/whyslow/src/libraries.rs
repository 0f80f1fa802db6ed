//! The libraries that whyslow has other programs load. It carries a copy of each, so that its one file is enough.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use whyslow_compile_cache::{Built, Product, find_or_build, hash};
use whyslow_embed::shared_library;

pub static QEMU_PLUGIN: Library =
    Library { file: "libwhyslow_qemu_plugin.so", copy: shared_library!(whyslow_qemu_plugin) };
pub static CUDA_SHIM: Library = Library { file: "libwhyslow_cuda_shim.so", copy: shared_library!(whyslow_cuda_shim) };

pub struct Library {
    file: &'static str,
    copy: Option<&'static [u8]>,
}

/// A library's file, which stays at least as long as this value.
pub enum Found {
    Installed(PathBuf),
    Unpacked(Product),
}

impl Found {
    pub fn path(&self) -> &Path {
        match self {
            Self::Installed(path) => path,
            Self::Unpacked(product) => product.path(),
        }
    }
}

impl Library {
    /// The file that is installed with the program, unless it is from another build. Otherwise the copy, in the cache.
    pub fn find(&self) -> anyhow::Result<Found> {
        let file = self.file;
        let program = env::current_exe().context("cannot find whyslow's own file")?;
        // In a build folder, only the file in `deps` is always current.
        let places = ["deps", "", "../lib/whyslow"].map(|folder| program.with_file_name(folder).join(file));
        let is_ours = |path: &Path| self.copy.is_none_or(|copy| fs::read(path).is_ok_and(|bytes| bytes == copy));
        if let Some(path) = places.into_iter().find(|path| path.is_file() && is_ours(path)) {
            return Ok(Found::Installed(path));
        }
        let copy = self.copy.with_context(|| {
            format!("{file} is not beside {}; `cargo build --release` makes it: copy it there", program.display())
        })?;
        let product = find_or_build("libraries", &format!("{file} {:x}", hash(copy)), |scratch| {
            let path = scratch.join(file);
            fs::write(&path, copy).with_context(|| format!("cannot unpack {}; make room there", path.display()))?;
            Ok(Built { file: path, inputs: Vec::new() })
        })?;
        // The loader would only warn, and run the program without it.
        ensure!(
            !statvfs(product.path()).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC)),
            "{} is on a disk mounted noexec; set XDG_CACHE_HOME to a folder on another",
            product.path().display()
        );
        Ok(Found::Unpacked(product))
    }
}
