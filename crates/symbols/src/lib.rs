//! Turns an address in an ELF file into a function, its inlined frames and a source line.
//!
//! Callers supply a path and link-time addresses ([`Image::address_of_offset`] finds those for a mapping).
//! [`Image::function_at`] needs no debug information and answers for every address, so a profiler can cut code into
//! functions while it runs. [`Image::frames`] reads DWARF 2 to 5, compressed or not, from the file itself, from a
//! separate debug file, or from `.dwo` and `.dwp` files. [`Debuginfod`] downloads debug files, and a [`PerfMap`] names
//! code that is in no file.
//!
//! Opening only maps the file. The function table is built on first use, and DWARF is parsed one compilation unit at a
//! time. Damaged or missing debug information gives fewer names, never an error. PLT entries and the functions of
//! stripped code are recognised for RISC-V and x86-64. Unwinding is out of scope.

mod debug_file;
mod debuginfod;
mod demangle;
mod extents;
mod functions;
mod go;
mod index;
mod nearest;
mod perf_map;
mod plt;
mod riscv;
mod source;
mod symbol_table;
mod unwind_table;
mod variables;
mod x86;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use memmap2::{Mmap, UncheckedAdvice};
use object::{Object, ObjectSegment};

pub use crate::debug_file::hex;
pub use crate::debuginfod::Debuginfod;
pub use crate::demangle::full_name as demangled;
use crate::functions::FunctionTable;
use crate::index::Index;
pub use crate::nearest::nearest_names;
pub use crate::perf_map::PerfMap;
use crate::source::SourceMap;

/// Why a file could not be opened as an [`Image`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read symbols from {path}: {cause}; check that the file exists and is readable")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot read symbols from {path}: {defect}; it must be a complete ELF file")]
    Malformed { path: PathBuf, defect: String },
}

/// A stretch of addresses that belongs to one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub range: Range<u64>,
    /// Where the function starts, which for a part such as `f.cold` is outside `range`.
    pub entry: u64,
    /// Demangled. `memcpy@plt` for a stub, and `libc.so.6+0x1234` for code without a name.
    pub name: String,
    /// A PLT entry or header, which only passes a call on.
    pub is_stub: bool,
}

/// One level of the source position of an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    /// Demangled.
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    /// Zero if unknown. In all but the last frame, the line of the inlined call.
    pub line: u32,
}

/// An executable or shared library.
pub struct Image {
    elf: MappedElf,
    /// The name it was opened under, which a symbolic link may make differ from the file's own.
    name: String,
    debug_file: OnceLock<Option<MappedElf>>,
    /// The file in which `dwz` put what several debug files share.
    supplement: OnceLock<Option<MappedElf>>,
    functions: OnceLock<FunctionTable>,
    index: OnceLock<Index>,
    source: OnceLock<Option<Mutex<SourceMap>>>,
}

impl Image {
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Ok(Self::new(MappedElf::open(path)?, path))
    }

    /// For a file that may be deleted, or in another mount namespace. Debug files are sought as if it were at `path`.
    pub fn of_file(file: File, path: &Path) -> Result<Self, Error> {
        let bytes = MappedElf::map(&file, path)?;
        Ok(Self::new(MappedElf { path: path.into(), bytes, file: Some(file) }, path))
    }

    fn new(elf: MappedElf, path: &Path) -> Self {
        Self {
            elf,
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            debug_file: OnceLock::new(),
            supplement: OnceLock::new(),
            functions: OnceLock::new(),
            index: OnceLock::new(),
            source: OnceLock::new(),
        }
    }

    /// Calls its nameless code after `name`, as befits a copy that is kept under another.
    pub fn called(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.elf.bytes
    }

    /// Asks `servers` for the debug files that this computer lacks, and returns warnings. It must come before any lookup.
    pub fn download_debug_files(&mut self, servers: &Debuginfod) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.dwarf_file().has_dwarf()
            && let Some(file) = self.build_id().and_then(|id| servers.find(id, &self.name, &mut warnings))
        {
            self.debug_file = Some(file).into();
        }
        if self.supplement().is_none()
            && let Some((_, id)) = debug_file::supplement_link(self.dwarf_file())
        {
            self.supplement = servers.find(id, &self.name, &mut warnings).into();
        }
        warnings
    }

    /// The link-time address of the byte at `file_offset`.
    ///
    /// A mapping starts on a page boundary, so an offset in the page where a segment begins counts as part of it. Where
    /// segments share a page, the executable one wins.
    pub fn address_of_offset(&self, file_offset: u64) -> Option<u64> {
        const PAGE: u64 = 4096;
        let file = self.elf.parse()?;
        let holding = file.segments().filter(|segment| {
            let (start, size) = segment.file_range();
            size > 0 && (start - start % PAGE..start.saturating_add(size)).contains(&file_offset)
        });
        let segment =
            holding.max_by_key(|segment| (functions::is_executable(segment), segment.file_range().0 <= file_offset))?;
        Some(segment.address().wrapping_add(file_offset).wrapping_sub(segment.file_range().0))
    }

    /// The function around `address`. The ranges that this returns partition the address space.
    pub fn function_at(&self, address: u64) -> Function {
        self.functions().function_at(address, &self.name)
    }

    /// The name of the function around `address`, in a fraction of the memory and time that [`Image::function_at`]
    /// takes. It reads no instructions, so all PLT entries share a name, and code outside the unwind table may have none.
    pub fn name_frugally(&self, address: u64) -> Option<String> {
        let files: Vec<_> = [&self.elf].into_iter().chain(self.debug_file()).collect();
        self.index.get_or_init(|| Index::build(&files)).name(&files, address, &self.name)
    }

    /// The memory that [`Image::name_frugally`] keeps.
    pub fn frugal_bytes(&self) -> usize {
        self.index.get().map_or(0, Index::bytes)
    }

    /// Takes the pages that have been read out of this process's resident set. They come back when next needed.
    pub fn release_pages(&self) {
        for elf in [&self.elf].into_iter().chain(self.debug_file.get().and_then(Option::as_ref)) {
            // SAFETY: the mapping is shared and read-only, so its pages come back from the file as they were.
            let _ = unsafe { elf.bytes.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }

    /// The entry points called `name`: mangled, demangled, or demangled without parameters. Aliases count, and so do
    /// the compiler's specialised copies, such as `name.constprop.0`.
    pub fn find(&self, name: &str) -> Vec<u64> {
        self.functions().find(name)
    }

    /// The names that [`Image::find`] accepts, in their shortest form and sorted.
    pub fn function_names(&self) -> Vec<String> {
        self.functions().short_names()
    }

    /// The source position of `address`: the function that was compiled, then each one inlined into the last. Empty
    /// without debug information.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let open = || SourceMap::open(self.dwarf_file(), self.supplement()).map(Mutex::new);
        let Some(source) = self.source.get_or_init(open) else { return Vec::new() };
        source.lock().unwrap_or_else(PoisonError::into_inner).frames(address)
    }

    /// Whether there is debug information that [`Image::frames`] has yet to open.
    pub fn has_unread_lines(&self) -> bool {
        self.source.get().is_none() && self.dwarf_file().has_dwarf()
    }

    /// The GNU build id.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf.build_id()
    }

    fn debug_file(&self) -> Option<&MappedElf> {
        self.debug_file.get_or_init(|| debug_file::find(&self.elf)).as_ref()
    }

    fn dwarf_file(&self) -> &MappedElf {
        self.debug_file().unwrap_or(&self.elf)
    }

    fn supplement(&self) -> Option<&MappedElf> {
        self.supplement.get_or_init(|| debug_file::find_supplement(self.dwarf_file())).as_ref()
    }

    fn functions(&self) -> &FunctionTable {
        self.functions.get_or_init(|| {
            let debug_file = self.debug_file().and_then(MappedElf::parse);
            self.elf.parse().map(|file| FunctionTable::build(&file, debug_file.as_ref())).unwrap_or_default()
        })
    }
}

/// A file in memory whose headers have been checked.
struct MappedElf {
    /// Canonical, so that debug files are still found after a change of directory.
    path: PathBuf,
    bytes: Mmap,
    /// Kept where `path` may not lead to it.
    file: Option<File>,
}

impl MappedElf {
    fn open(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause| Error::Unreadable { path: path.into(), cause };
        let bytes = Self::map(&File::open(path).map_err(unreadable)?, path)?;
        Ok(Self { path: path.canonicalize().map_err(unreadable)?, bytes, file: None })
    }

    fn map(file: &File, path: &Path) -> Result<Mmap, Error> {
        // SAFETY: the mapping is read-only. Like every debugger, we rely on nobody rewriting the file in place.
        let bytes = unsafe { Mmap::map(file) }.map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
        object::File::parse(&*bytes)
            .map_err(|error| Error::Malformed { path: path.into(), defect: error.to_string() })?;
        Ok(bytes)
    }

    /// Its own path if that still leads to it, since a `.dwp` file is found from there.
    fn path_to_reopen(&self) -> PathBuf {
        let identity = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        let moved = self.file.as_ref().filter(|file| identity(file.metadata()) != identity(self.path.metadata()));
        moved.map_or_else(|| self.path.clone(), |file| format!("/proc/self/fd/{}", file.as_raw_fd()).into())
    }

    /// Reads only the headers, so it is cheap to repeat.
    fn parse(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    fn has_dwarf(&self) -> bool {
        self.parse().is_some_and(|file| file.has_debug_symbols())
    }

    fn build_id(&self) -> Option<&[u8]> {
        self.parse()?.build_id().ok()?
    }
}
