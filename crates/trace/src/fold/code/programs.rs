//! The ELF files, and the code in them.

use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use object::elf::{PF_X, SHF_EXECINSTR};
use object::{
    Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SectionFlags, SegmentFlags,
};
use rustc_hash::FxHashMap;
use whyslow_isa::Isa;
use whyslow_symbols::{Debuginfod, Image};

use super::decode::{self, Decoded};
use super::relocatable::{self, Linked};
use crate::fold::FoldError;

pub const PAGE: u64 = 4096;
/// Linux moves its kernel, in physical and in virtual memory, by multiples of this.
const KERNEL_ALIGNMENT: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Runs where it was linked.
    Fixed,
    /// A position-independent program or library.
    Movable,
    Kernel,
    Module,
}

/// How well the trace fits a program, in distinct instructions.
#[derive(Default)]
pub struct Agreement {
    pub seen: u64,
    /// Those that the trace has only ever left for a place where they cannot lead.
    pub unexplained: u64,
    /// Those whose bytes the trace gave.
    pub compared: u64,
    pub different: u64,
    /// An address, the trace's word and the file's.
    pub first_difference: Option<(u64, u32, u32)>,
    pub gaps: u64,
}

pub struct Program {
    pub path: String,
    pub image: Image,
    pub isa: Isa,
    pub kind: Kind,
    /// Where a stack begins.
    pub entries: Vec<u64>,
    /// The address that `FILE@ADDRESS` moves.
    pub base: u64,
    /// The stretches of addresses that are loaded in one piece. Only a module has several.
    pub parts: Vec<Range<u64>>,
    pub is_linux: bool,
    pub agreement: Agreement,
    pub warnings: Vec<String>,
    file: Mmap,
    /// Sorted addresses of code, and its offsets in the file.
    code: Vec<(Range<u64>, usize)>,
    /// The addresses that a module's loader writes to, and whether the file holds the right target already.
    relocated: FxHashMap<u64, bool>,
    _linked: Option<tempfile::TempDir>,
}

/// Whether `address` is in the part of the address space that an operating system keeps for itself.
pub fn is_upper(isa: Isa, address: u64) -> bool {
    address >= if isa == Isa::Rv32 { 0xc000_0000 } else { 1 << 63 }
}

fn map(path: &Path) -> std::io::Result<Mmap> {
    // SAFETY: the mapping is read-only. Like every debugger, we rely on nobody rewriting the file in place.
    unsafe { Mmap::map(&std::fs::File::open(path)?) }
}

impl Program {
    pub fn open(path: &Path) -> Result<Self, FoldError> {
        let unusable = |reason: String| FoldError::Elf { path: path.to_owned(), reason };
        let mut image = Image::open(path)?;
        let mut file = map(path).map_err(|error| unusable(error.to_string()))?;
        let parse = |bytes| object::File::parse(bytes).map_err(|error| unusable(error.to_string()));
        let is_module = parse(&*file)?.kind() == ObjectKind::Relocatable;
        let mut linked = Linked::default();
        if is_module {
            linked = relocatable::link(&file, path).map_err(|error| unusable(error.to_string()))?;
            image = Image::open(&linked.path)?;
            file = map(&linked.path).map_err(|error| unusable(error.to_string()))?;
        }
        let elf = object::File::parse(&*file).map_err(|error| unusable(error.to_string()))?;
        let isa = match elf.architecture() {
            Architecture::Riscv32 => Isa::Rv32,
            Architecture::Riscv64 => Isa::Rv64,
            Architecture::X86_64 => Isa::X86_64,
            other => return Err(unusable(format!("it is for {other:?}, and traces must be of RISC-V or x86-64"))),
        };
        let code = code_of(&elf, file.len());
        let (Some((first, _)), Some((last, _))) = (code.first(), code.last()) else {
            return Err(unusable("it holds no code; give the program itself, not only its debug file".into()));
        };
        let extent = first.start..last.end;
        let segment = elf.segments().next().map_or(extent.start, |segment| segment.address());
        // A linker may put the headers in a page before the first section, and an image for a board leaves them out.
        let sections = elf.sections().map(|section| section.address()).filter(|&address| address >= segment);
        let base = sections.min().filter(|first| first.is_multiple_of(PAGE) && elf.kind() != ObjectKind::Dynamic);
        let base = base.unwrap_or(segment);
        let is_upper = is_upper(isa, extent.start);
        let is_linux = is_upper && elf.symbols().any(|symbol| symbol.name() == Ok("__switch_to"));
        let kind = match elf.kind() {
            _ if is_module => Kind::Module,
            _ if is_linux || (is_upper && isa != Isa::Rv32) => Kind::Kernel,
            ObjectKind::Dynamic => Kind::Movable,
            _ => Kind::Fixed,
        };
        let entries = match kind {
            Kind::Module => vec![],
            // On x86-64 its header gives a physical address.
            Kind::Kernel if !extent.contains(&elf.entry()) => vec![elf.entry() | extent.start & !0x7fff_ffff],
            _ => vec![elf.entry()],
        };
        let servers = Debuginfod::from_environment(|name| std::env::var_os(name)).filter(|_| !is_module);
        let warnings = servers.map_or_else(Vec::new, |servers| image.download_debug_files(&servers));
        let Linked { parts, relocated, folder, .. } = linked;
        Ok(Self {
            path: path.display().to_string(),
            base: parts.first().map_or(base, |part| part.start),
            parts: if is_module { parts } else { vec![extent] },
            agreement: Agreement::default(),
            _linked: folder,
            image,
            isa,
            kind,
            entries,
            is_linux,
            warnings,
            file,
            code,
            relocated,
        })
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it rewrites its own code as it starts.
    pub fn is_patched(&self) -> bool {
        matches!(self.kind, Kind::Kernel | Kind::Module)
    }

    /// Whether the trace is of another program. A kernel differs from its file in places all the same.
    pub fn is_mismatch(&self) -> bool {
        let Agreement { seen, unexplained, compared, different, .. } = self.agreement;
        let one_in = if self.is_patched() { 4 } else { 12 };
        different * 4 > compared || (compared == 0 && unexplained >= 4 && unexplained * one_in > seen)
    }

    /// Whether following it any further would only find a gap at every other step.
    pub fn is_abandoned(&self) -> bool {
        self.agreement.gaps > 10_000 && self.is_mismatch()
    }

    /// What its load address is a multiple of, if that may differ from the file's.
    pub fn alignment(&self) -> Option<u64> {
        match self.kind {
            Kind::Fixed => None,
            Kind::Movable | Kind::Module => Some(PAGE),
            Kind::Kernel => Some(KERNEL_ALIGNMENT),
        }
    }

    /// The addresses of one of its parts that hold code.
    pub fn code_in(&self, part: &Range<u64>) -> impl Iterator<Item = &Range<u64>> {
        self.code.iter().map(|(range, _)| range).filter(|range| part.contains(&range.start))
    }

    /// The code from `address` to the end of its section. Empty if there is none.
    pub fn bytes(&self, address: u64) -> &[u8] {
        let index = self.code.partition_point(|(range, _)| range.end <= address);
        self.code.get(index).filter(|(range, _)| range.start <= address).map_or(&[], |(range, offset)| {
            &self.file[offset + (address - range.start) as usize..][..(range.end - address) as usize]
        })
    }

    pub fn decode(&self, address: u64) -> Option<Decoded> {
        let mut decoded = decode::decode(self.isa, self.bytes(address))?;
        if decoded.flow.is_indirect()
            && self.kind != Kind::Module
            && let Some((flow, offset)) = decode::far_transfer(self.isa, self.bytes(address.wrapping_sub(4)))
        {
            (decoded.flow, decoded.offset) = (flow, Some(offset));
        }
        if self.relocation(address, decoded.length.into()) == Some(false) {
            decoded.offset = None;
        }
        Some(decoded)
    }

    /// Whether the instruction at `address` is `traced`, unless the file cannot tell.
    pub fn has(&self, address: u64, traced: &[u8]) -> Option<bool> {
        let own = self.bytes(address);
        if self.relocation(address, traced.len() as u64).is_some() {
            return None;
        }
        let is_expanded = || decode::is_expansion(self.isa, decode::trimmed(decode::word(own)), decode::word(traced));
        Some(own.starts_with(traced) || (self.isa != Isa::X86_64 && traced.len() == 4 && is_expanded()))
    }

    fn relocation(&self, address: u64, length: u64) -> Option<bool> {
        if self.relocated.is_empty() {
            return None;
        }
        (0..length).find_map(|byte| self.relocated.get(&address.wrapping_add(byte)).copied())
    }
}

/// The executable sections, or segments in a file without section headers.
fn code_of(elf: &object::File, file_size: usize) -> Vec<(Range<u64>, usize)> {
    let sections = elf.sections().filter_map(|section| match section.flags() {
        SectionFlags::Elf { sh_flags } if sh_flags & u64::from(SHF_EXECINSTR) != 0 => {
            Some((section.address(), section.file_range()?))
        }
        _ => None,
    });
    let segments = elf.segments().filter(|_| elf.sections().next().is_none()).filter_map(|segment| {
        matches!(segment.flags(), SegmentFlags::Elf { p_flags } if p_flags & PF_X != 0)
            .then(|| (segment.address(), segment.file_range()))
    });
    let whole = |(address, (offset, size)): (u64, (u64, u64))| {
        let is_whole = size > 0 && offset.checked_add(size)? <= file_size as u64;
        is_whole.then_some((address..address.checked_add(size)?, offset as usize))
    };
    let mut code: Vec<_> = sections.chain(segments).filter_map(whole).collect();
    code.sort_by_key(|(range, _)| range.start);
    // Overlays share addresses, and the first has to stand for all.
    code.dedup_by(|later, earlier| later.0.start < earlier.0.end);
    code
}
