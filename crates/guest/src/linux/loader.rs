//! Maps an executable and its dynamic loader, and builds the initial stack.
//!
//! No address depends on the host or on the size of the environment: the stack pointer is a constant, and the
//! argument vectors and strings grow upwards from it.

use std::ffi::CString;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use whyslow_isa::Isa;

use super::abi::Cpu;
use super::exec::Command;
use super::paths::{c_string, find_in_sysroot};
use super::time::TICKS_PER_SECOND;
use super::{Process, riscv, x86};
use crate::elf::Elf;
use crate::memory::{Backing, Region};
use crate::{LoadError, Memory, Protection};

const PAGE: u64 = Memory::PAGE;
const MIB: u64 = 1 << 20;
const STRINGS: Range<u64> = Memory::SIZE - 8 * MIB..Memory::SIZE - PAGE;
/// `argc`, `argv`, `envp` and the auxiliary vector.
const VECTORS: Range<u64> = STRINGS.start - MIB..STRINGS.start - PAGE;
pub(super) const INITIAL_STACK_POINTER: u64 = VECTORS.start;
pub(super) const DEFAULT_STACK: u64 = 8 * MIB;
const LARGEST_STACK: u64 = 1024 * MIB;
pub(super) const SIGNAL_RETURN_PAGE: u64 = VECTORS.start - LARGEST_STACK - 128 * MIB;
/// Where `mmap` places things, from the top down.
pub(super) const MAPPING_AREA: Range<u64> = 0x1_0000..SIGNAL_RETURN_PAGE;
const POSITION_INDEPENDENT_BASE: u64 = 0x2a_aaa0_0000;
const PROGRAM_HEADER_BYTES: u64 = 56;

/// What a process remembers of the program that it runs.
#[derive(Default)]
pub(super) struct Image {
    pub path: PathBuf,
    /// From the start of the heap to the program break.
    pub heap: Range<u64>,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    /// The system calls so far, and the number of the one before the current one.
    pub calls: u64,
    pub previous_call: u64,
    pub auxiliary_vector: Vec<[u64; 2]>,
}

/// The checked files of a program, opened before `exec` gives up the old one.
pub(super) struct Executable {
    program: Object,
    interpreter: Option<Object>,
}

struct Object {
    path: PathBuf,
    elf: Elf,
}

impl Executable {
    /// Sets `sysroot` if it was unset and the program needs one.
    pub fn open(path: &Path, sysroot: &mut Option<PathBuf>) -> Result<Self, LoadError> {
        let program = Object::open(path)?;
        let Some(interpreter) = &program.elf.interpreter else { return Ok(Self { program, interpreter: None }) };
        let roots: Vec<PathBuf> = match sysroot {
            Some(root) => vec![root.clone()],
            None if program.elf.isa == Isa::X86_64 => vec!["/".into()],
            None => riscv::USUAL_SYSROOTS.map(PathBuf::from).into(),
        };
        let Some((root, found)) = roots.iter().find_map(|root| Some((root, find_in_sysroot(root, interpreter)?)))
        else {
            let searched = roots.iter().map(|root| root.display().to_string()).collect::<Vec<_>>().join(" or ");
            let (path, interpreter) = (path.into(), interpreter.clone());
            return Err(match program.elf.isa {
                Isa::X86_64 => LoadError::MissingLoader { path, interpreter, searched },
                _ => LoadError::MissingSysroot { path, interpreter, searched },
            });
        };
        *sysroot = Some(root.clone()).filter(|root| root != Path::new("/"));
        let loader = Object::open(&found)?;
        if loader.elf.isa != program.elf.isa {
            let defect = format!("its loader {} is built for {}", found.display(), loader.elf.isa);
            return Err(LoadError::Malformed { path: path.into(), defect });
        }
        Ok(Self { interpreter: Some(loader), program })
    }

    pub fn isa(&self) -> Isa {
        self.program.elf.isa
    }
}

impl Object {
    fn open(path: &Path) -> Result<Self, LoadError> {
        let elf = Elf::open(path)?;
        if elf.isa == Isa::Rv32 {
            return Err(LoadError::Rv32Linux { path: path.into() });
        }
        let limit = MAPPING_AREA.end - if elf.position_independent { POSITION_INDEPENDENT_BASE } else { 0 };
        for segment in &elf.segments {
            let defect = if segment.address + segment.memory_size > limit {
                "a segment lies beyond the 256 GiB address space"
            } else if segment.file_size > 0 && segment.address % PAGE != segment.file_offset % PAGE {
                "a segment's address and file offset are not aligned alike"
            } else {
                continue;
            };
            return Err(LoadError::Malformed { path: path.into(), defect: defect.into() });
        }
        Ok(Self { path: path.canonicalize().unwrap_or(path.into()), elf })
    }

    fn end(&self) -> u64 {
        let ends = self.elf.segments.iter().map(|segment| segment.address + segment.memory_size);
        ends.max().unwrap_or(0).next_multiple_of(PAGE)
    }

    /// The link-time address of the program headers.
    fn program_headers(&self) -> u64 {
        let offset = self.elf.program_headers.start;
        let mut segments = self.elf.segments.iter();
        let holder = segments.find(|it| (it.file_offset..it.file_offset + it.file_size).contains(&offset));
        holder.map_or(0, |segment| segment.address + offset - segment.file_offset)
    }
}

impl Command {
    /// Whether the initial stack has room for it.
    pub(super) fn fits_on_stack(&self) -> bool {
        let strings = || self.arguments.iter().chain(&self.environment).chain([&self.path]);
        let bytes: usize = strings().map(|string| string.as_bytes_with_nul().len()).sum();
        bytes as u64 + PAGE <= STRINGS.end - STRINGS.start
            && 8 * strings().count() as u64 + PAGE <= VECTORS.end - VECTORS.start
    }
}

impl Process {
    /// Fills an empty address space and returns the first thread's registers.
    pub(super) fn load(&mut self, executable: &Executable, command: &Command) -> Result<Cpu, LoadError> {
        if !command.fits_on_stack() {
            return Err(LoadError::ArgumentsTooLong);
        }
        self.map_and_start(executable, command).map_err(LoadError::Memory)
    }

    fn map_and_start(
        &mut self,
        Executable { program, interpreter }: &Executable,
        command: &Command,
    ) -> io::Result<Cpu> {
        let bias = self.map_object(program, POSITION_INDEPENDENT_BASE)?;
        let program_entry = program.elf.entry.wrapping_add(bias);
        let (interpreter_bias, entry) = match interpreter {
            Some(loader) => {
                let bias = self.map_object(loader, MAPPING_AREA.end - loader.end())?;
                (bias, loader.elf.entry.wrapping_add(bias))
            }
            None => (0, program_entry),
        };
        let mut auxiliary_vector = if self.is_x86() {
            x86::AUXILIARY_VECTOR.into()
        } else {
            let code = bytemuck::bytes_of(&riscv::SIGNAL_RETURN_CODE);
            self.map_filled(SIGNAL_RETURN_PAGE..SIGNAL_RETURN_PAGE + PAGE, "[vdso]", code, Protection::READ_EXECUTE)?;
            vec![[libc::AT_HWCAP, riscv::HARDWARE_CAPABILITIES]]
        };

        // SAFETY: these calls have no preconditions.
        let ids = unsafe { [libc::getuid(), libc::geteuid(), libc::getgid(), libc::getegid()] }.map(u64::from);
        auxiliary_vector.extend([
            [libc::AT_PAGESZ, PAGE],
            [libc::AT_CLKTCK, TICKS_PER_SECOND],
            [libc::AT_PHDR, program.program_headers() + bias],
            [libc::AT_PHENT, PROGRAM_HEADER_BYTES],
            [libc::AT_PHNUM, program.elf.program_header_count],
            [libc::AT_BASE, interpreter_bias],
            [libc::AT_FLAGS, 0],
            [libc::AT_ENTRY, program_entry],
            [libc::AT_UID, ids[0]],
            [libc::AT_EUID, ids[1]],
            [libc::AT_GID, ids[2]],
            [libc::AT_EGID, ids[3]],
            [libc::AT_SECURE, 0],
        ]);
        let heap = program.end() + bias;
        self.image = Image { path: program.path.clone(), heap: heap..heap, auxiliary_vector, ..Image::default() };
        self.build_stack(command, if program.elf.executable_stack { Protection::ALL } else { Protection::READ_WRITE })?;
        Ok(Cpu::initial(self.isa, entry, INITIAL_STACK_POINTER))
    }

    /// Returns what was added to the object's addresses.
    fn map_object(&mut self, object: &Object, base: u64) -> io::Result<u64> {
        let bias = if object.elf.position_independent { base } else { 0 };
        for segment in &object.elf.segments {
            let bits =
                u64::from(segment.readable) | u64::from(segment.writable) << 1 | u64::from(segment.executable) << 2;
            let protection = Protection::from_bits(bits);
            let start = segment.address + bias;
            let (file_end, end) = (start + segment.file_size, start + segment.memory_size);
            let mut zeroes_start = start - start % PAGE;
            if segment.file_size > 0 {
                let range = zeroes_start..file_end.next_multiple_of(PAGE);
                zeroes_start = range.end;
                let offset = segment.file_offset - start % PAGE;
                let backing = Backing::File { path: object.path.as_path().into(), offset, is_elf: true };
                self.map_region(Region { range, protection, shared: false, backing }, object.elf.file.as_raw_fd())?;
                if end > file_end {
                    // As in Linux, this does nothing to a read-only segment.
                    self.memory.write(file_end, &vec![0; (zeroes_start - file_end) as usize]);
                }
            }
            if end > zeroes_start {
                self.memory.map_anonymous(zeroes_start, end - zeroes_start, protection)?;
            }
        }
        Ok(bias)
    }

    fn map_filled(
        &mut self,
        range: Range<u64>,
        name: &'static str,
        bytes: &[u8],
        protection: Protection,
    ) -> io::Result<()> {
        let backing = Backing::Anonymous(name);
        self.memory
            .map(Region { range: range.clone(), protection: Protection::READ_WRITE, shared: false, backing }, -1)?;
        self.memory.write(range.start, bytes).ok_or(io::Error::from_raw_os_error(libc::E2BIG))?;
        self.memory.protect(range, protection)
    }

    fn build_stack(&mut self, command: &Command, protection: Protection) -> io::Result<()> {
        let mut strings = self.random.u128(..).to_le_bytes().to_vec();
        let mut place = |string: &CString| {
            let address = STRINGS.start + strings.len() as u64;
            strings.extend(string.as_bytes_with_nul());
            address
        };
        // On x86-64 the path comes last, so that the folder in which PATH found the program moves no other string.
        let first = place(&if self.is_x86() { c_string(x86::MACHINE) } else { command.path.clone() });
        let mut vectors = vec![command.arguments.len() as u64];
        for list in [&command.arguments, &command.environment] {
            vectors.extend(list.iter().map(&mut place).chain([0]));
        }
        let mut path = first;
        if self.is_x86() {
            path = place(&command.path);
            self.image.auxiliary_vector.push([libc::AT_PLATFORM, first]);
        }
        let bytes = |list: &[CString]| list.iter().map(|string| string.count_bytes() as u64 + 1).sum::<u64>();
        let boundary = vectors[1] + bytes(&command.arguments);
        self.image.arguments = vectors[1]..boundary;
        self.image.environment = boundary..boundary + bytes(&command.environment);
        self.image.auxiliary_vector.extend([
            [libc::AT_RANDOM, STRINGS.start],
            [libc::AT_EXECFN, path],
            [libc::AT_NULL, 0],
        ]);
        vectors.extend(self.image.auxiliary_vector.as_flattened());
        self.map_filled(STRINGS, "", &strings, Protection::READ_WRITE)?;
        self.map_filled(VECTORS, "[stack]", bytemuck::cast_slice(&vectors), protection)?;
        self.grow_stack(self.settings.stack_size())
    }

    /// Makes sure that `size` bytes below the initial stack pointer are mapped.
    pub(super) fn grow_stack(&mut self, size: u64) -> io::Result<()> {
        let Some(stack) = self.memory.regions().at(VECTORS.start) else { return Ok(()) };
        let more = VECTORS.start - size.min(LARGEST_STACK).next_multiple_of(PAGE)..stack.range.start;
        if !more.is_empty() && self.memory.regions().is_free(more.clone()) {
            self.memory.map(stack.over(more), -1)?;
        }
        Ok(())
    }
}
