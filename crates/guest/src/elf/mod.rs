//! Reads what a loader needs from an ELF file, and says what is wrong with a file that cannot run.

mod kind;
mod search;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, ReadCache, ReadRef};
use whyslow_isa::{Isa, Xlen};

pub use self::kind::ProgramKind;
pub use self::search::locate;
pub(crate) use self::search::privilege_of;
use crate::{LoadError, script};

/// A file that whyslow can run.
#[derive(Clone, Debug)]
pub struct Program {
    /// The executable, or the script.
    pub path: PathBuf,
    /// As the user gave it, for `argv[0]`.
    pub name: OsString,
    pub isa: Isa,
    pub kind: ProgramKind,
}

/// A loadable segment. Its file bytes are known to lie inside the file, and its addresses do not wrap.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub address: u64,
    pub physical_address: u64,
    pub memory_size: u64,
    pub file_offset: u64,
    pub file_size: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
}

/// The checked headers of an executable or shared object.
#[derive(Debug)]
pub(crate) struct Elf {
    pub file: File,
    pub isa: Isa,
    pub entry: u64,
    /// `ET_DYN`: the loader chooses where it goes.
    pub position_independent: bool,
    pub segments: Vec<Segment>,
    pub interpreter: Option<PathBuf>,
    /// Where the program headers lie in the file.
    pub program_headers: Range<u64>,
    pub program_header_count: u64,
    pub executable_stack: bool,
    /// Has a dynamic section, or a note that only Linux toolchains write.
    marked_for_linux: bool,
}

/// Finds the program that a user calls `name`, checks that it can run, and tells which kind it is.
pub fn inspect(name: impl AsRef<Path>) -> Result<Program, LoadError> {
    let name = name.as_ref();
    let found = search::locate(name)?;
    let interpreter = script::interpreters(&found)?.pop();
    let path = interpreter.as_ref().map_or(found.as_path(), |interpreter| &interpreter.path);
    let elf = Elf::open(path)?;
    if elf.isa == Isa::X86_64 {
        if !cfg!(target_arch = "x86_64") {
            return Err(LoadError::NeedsX86Host { path: path.into() });
        }
        if let Some(what) = privilege_of(path) {
            return Err(LoadError::Privileged { path: path.into(), what });
        }
    }
    if elf.position_independent && elf.entry == 0 {
        let (what, remedy) = ("a shared library", "run a program that uses it");
        return Err(LoadError::NotExecutable { path: path.into(), what, remedy });
    }
    let kind = ProgramKind::of(&elf).map_err(|cause| LoadError::Unreadable { path: path.into(), cause })?;
    if kind == ProgramKind::Linux && elf.isa == Isa::Rv32 {
        return Err(LoadError::Rv32Linux { path: path.into() });
    }
    Ok(Program { path: found, name: name.into(), isa: elf.isa, kind })
}

/// `slli x0, x0, 31; ebreak; srai x0, x0, 7`
pub(crate) const SEMIHOSTING_CALL: [u8; 12] = *b"\x13\x10\xf0\x01\x73\x00\x10\x00\x13\x50\x70\x40";

impl Elf {
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        let unreadable = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => LoadError::Missing { path: path.into() },
            _ => LoadError::Unreadable { path: path.into(), cause },
        };
        // Asked before opening, because opening a named pipe would block.
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            let what = if metadata.is_dir() { "a directory" } else { "a device or pipe" };
            return Err(LoadError::NotElf { path: path.into(), what, remedy: "give the path of an executable" });
        }
        let file = File::open(path).map_err(unreadable)?;
        let mut start = Vec::new();
        (&file).take(64).read_to_end(&mut start).map_err(unreadable)?;
        match identify(path, &start)? {
            Isa::Rv32 => Self::parse::<FileHeader32<LittleEndian>>(path, file, metadata.len(), Isa::Rv32),
            isa => Self::parse::<FileHeader64<LittleEndian>>(path, file, metadata.len(), isa),
        }
    }

    fn parse<H>(path: &Path, file: File, size: u64, isa: Isa) -> Result<Self, LoadError>
    where
        H: FileHeader<Endian = LittleEndian>,
    {
        let endian = LittleEndian;
        let malformed = |defect: &str| LoadError::Malformed { path: path.into(), defect: defect.into() };
        let damaged = |error: object::Error| malformed(&error.to_string());
        let require = |offset: u64, length: u64| match offset.saturating_add(length) {
            needed if length > 0 && needed > size => Err(LoadError::Truncated { path: path.into(), size, needed }),
            end => Ok(offset..end),
        };
        let not_executable = |what, remedy| Err(LoadError::NotExecutable { path: path.into(), what, remedy });

        let data = &ReadCache::new(&file);
        require(0, size_of::<H>() as u64)?;
        let header = H::parse(data).map_err(damaged)?;
        match header.e_type(endian) {
            elf::ET_EXEC | elf::ET_DYN => {}
            elf::ET_REL => return not_executable("an object file", "link it first (compile without -c)"),
            elf::ET_CORE => return not_executable("a core dump", "run the program that it came from"),
            _ => return Err(malformed("unknown file type")),
        }
        let count = u64::from(header.e_phnum(endian));
        let program_headers = require(header.e_phoff(endian).into(), count * u64::from(header.e_phentsize(endian)))?;
        let section_table_size = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
        require(header.e_shoff(endian).into(), section_table_size)?;

        let position_independent = header.e_type(endian) == elf::ET_DYN;
        let (mut segments, mut interpreter) = (Vec::new(), None);
        let (mut executable_stack, mut marked_for_linux) = (false, false);
        for entry in header.program_headers(endian, data).map_err(damaged)? {
            let flag = |bit: u32| entry.p_flags(endian) & bit != 0;
            match entry.p_type(endian) {
                elf::PT_LOAD if entry.p_memsz(endian).into() > 0 => {
                    let (file_offset, file_size) = entry.file_range(endian);
                    require(file_offset, file_size)?;
                    let segment = Segment {
                        address: entry.p_vaddr(endian).into(),
                        physical_address: entry.p_paddr(endian).into(),
                        memory_size: entry.p_memsz(endian).into(),
                        file_offset,
                        file_size,
                        readable: flag(elf::PF_R),
                        writable: flag(elf::PF_W),
                        executable: flag(elf::PF_X),
                    };
                    let highest = segment.address.max(segment.physical_address);
                    if file_size > segment.memory_size || highest.checked_add(segment.memory_size).is_none() {
                        return Err(malformed("a segment has an impossible size"));
                    }
                    segments.push(segment);
                }
                elf::PT_INTERP if entry.p_filesz(endian).into() > 0 => {
                    let name = entry.interpreter(endian, data).map_err(damaged)?;
                    interpreter = name.map(|name| PathBuf::from(&*String::from_utf8_lossy(name)));
                }
                elf::PT_DYNAMIC => marked_for_linux = true,
                elf::PT_NOTE => marked_for_linux |= has_linux_note::<H>(entry, data),
                elf::PT_GNU_STACK => executable_stack = flag(elf::PF_X),
                _ => {}
            }
        }
        if segments.is_empty() {
            return Err(malformed("it has no loadable segment"));
        }
        if segments.iter().filter(|segment| segment.executable).all(|segment| segment.file_size == 0) {
            return not_executable("a debug or data file without code", "run the program that it belongs to");
        }
        let entry = header.e_entry(endian).into();
        Ok(Self {
            file,
            isa,
            entry,
            position_independent,
            segments,
            interpreter,
            program_headers,
            program_header_count: count,
            executable_stack,
            marked_for_linux,
        })
    }

    /// The bytes that the file holds for `segment`.
    pub fn contents(&self, segment: &Segment) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; segment.file_size as usize];
        std::os::unix::fs::FileExt::read_exact_at(&self.file, &mut bytes, segment.file_offset)?;
        Ok(bytes)
    }

    /// The address of a defined symbol, or else of the section `.NAME`, which survives stripping.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let data = &ReadCache::new(&self.file);
        match self.isa.xlen() {
            Xlen::Rv32 => address_of::<FileHeader32<LittleEndian>>(data, name.as_bytes()),
            Xlen::Rv64 => address_of::<FileHeader64<LittleEndian>>(data, name.as_bytes()),
        }
    }
}

/// Reads the fields that sit at the same place in every ELF file.
fn identify(path: &Path, start: &[u8]) -> Result<Isa, LoadError> {
    const IDENTIFYING_BYTES: usize = 20;
    if start.is_empty() || !elf::ELFMAG.starts_with(&start[..start.len().min(4)]) {
        let rebuild = "build it for Linux, on x86-64 or RISC-V";
        let (what, remedy) = match start {
            [] => ("an empty file", "copy or build it again"),
            [b'#', b'!', ..] => ("a script", "give the path of an executable"),
            [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, b'#', 0, ..] => {
                ("text that begins with a byte-order mark", "if it is a script, save it as UTF-8 without one")
            }
            [b'!', b'<', b'a', b'r', b'c', b'h', b'>', ..] => ("a static library", "link it into a program first"),
            [b'M', b'Z', ..] => ("a Windows program", rebuild),
            [0xcf, 0xfa, 0xed, 0xfe, ..] => ("a macOS program", rebuild),
            _ if !start.contains(&0) && !str::from_utf8(start).is_err_and(|error| error.error_len().is_some()) => {
                ("a text file", "compile it, or begin it with a #! line")
            }
            _ => ("a file of another format", "give the linker's output, not a raw image or an archive"),
        };
        return Err(LoadError::NotElf { path: path.into(), what, remedy });
    }
    let Some(&[_, _, _, _, class, order, .., first, second]) = start.first_chunk::<IDENTIFYING_BYTES>() else {
        let needed = size_of::<FileHeader32<LittleEndian>>() as u64;
        return Err(LoadError::Truncated { path: path.into(), size: start.len() as u64, needed });
    };
    let big_endian = order == elf::ELFDATA2MSB;
    let machine = if big_endian { u16::from_be_bytes([first, second]) } else { u16::from_le_bytes([first, second]) };
    let isa = match (machine, class) {
        (elf::EM_RISCV, _) if big_endian => "big-endian RISC-V",
        (elf::EM_RISCV, elf::ELFCLASS32) => return Ok(Isa::Rv32),
        (elf::EM_RISCV, _) => return Ok(Isa::Rv64),
        (elf::EM_X86_64, elf::ELFCLASS64) => return Ok(Isa::X86_64),
        (elf::EM_X86_64 | elf::EM_386, _) => return Err(LoadError::X86With32Bits { path: path.into() }),
        (elf::EM_AARCH64, _) => "AArch64",
        (elf::EM_ARM, _) => "32-bit Arm",
        (elf::EM_PPC | elf::EM_PPC64, _) => "PowerPC",
        (elf::EM_MIPS, _) => "MIPS",
        (elf::EM_S390, _) => "IBM Z",
        (elf::EM_LOONGARCH, _) => "LoongArch",
        _ => &format!("another ISA (ELF machine {machine})"),
    };
    Err(LoadError::OtherIsa { path: path.into(), isa: isa.into() })
}

fn has_linux_note<'data, H>(entry: &H::ProgramHeader, data: impl ReadRef<'data>) -> bool
where
    H: FileHeader<Endian = LittleEndian>,
{
    let Ok(Some(notes)) = entry.notes(LittleEndian, data) else { return false };
    notes.map_while(Result::ok).any(|note| {
        note.name() == elf::ELF_NOTE_GO
            || (note.name() == elf::ELF_NOTE_GNU && note.n_type(LittleEndian) == elf::NT_GNU_ABI_TAG)
    })
}

fn address_of<'data, H>(data: impl ReadRef<'data>, name: &[u8]) -> Option<u64>
where
    H: FileHeader<Endian = LittleEndian>,
{
    let endian = LittleEndian;
    let sections = H::parse(data).ok()?.sections(endian, data).ok()?;
    let symbols = sections.symbols(endian, data, elf::SHT_SYMTAB).ok()?;
    // One read for all names: the table's own accessor would make a system call for each.
    let names = sections.section(symbols.string_section()).and_then(|names| names.data(endian, data)).unwrap_or(&[]);
    let names = object::StringTable::new(names, 0, names.len() as u64);
    let symbol = symbols.iter().find(|symbol| !symbol.is_undefined(endian) && symbol.name(endian, names) == Ok(name));
    symbol.map(|symbol| symbol.st_value(endian).into()).or_else(|| {
        let (_, section) = sections.section_by_name(endian, &[b".", name].concat())?;
        Some(section.sh_addr(endian).into())
    })
}
