//! Unwinds copies of x86-64 stacks.

use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::rc::Rc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{Error, ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use object::{Object, ObjectSection, ObjectSegment};
use whyslow_symbols::Image;

/// A thread's registers, and its stack from the pointer up.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Snapshot<'a> {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    pub stack: &'a [u8],
}

impl Snapshot<'_> {
    /// The eight bytes at `address`, if they were copied.
    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.stack.get(address.checked_sub(self.sp)? as usize..)?.first_chunk()?))
    }

    /// The registers that a signal interrupted, if the kernel's `ucontext_t` is at `address`.
    fn interrupted(&self, address: u64) -> Option<UnwindRegsX86_64> {
        const USER_CODE_SEGMENT: u16 = 0x33;
        let field = |index: u64| self.word(address.checked_add(8 * index)?);
        let register = |number: u64| field(5 + number);
        let (flags, link) = (field(0)?, field(1)?);
        let is_context = flags < 8 && link == 0 && register(18)? as u16 == USER_CODE_SEGMENT;
        is_context.then(|| Some(UnwindRegsX86_64::new(register(16)?, register(15)?, register(10)?)))?
    }
}

/// Why a stack has no more frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// It is complete.
    Root,
    /// The next caller is outside the copy. The frame pointer then had this value.
    OutsideCopy(u64),
    /// The next caller could not be found.
    Lost,
}

/// Tables stay in the file where they can, since a large program's take tens of megabytes.
enum Section {
    InFile(Rc<Image>, Range<usize>),
    Unpacked(Vec<u8>),
}

impl Default for Section {
    fn default() -> Self {
        Self::Unpacked(Vec::new())
    }
}

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InFile(image, range) => &image.bytes()[range.clone()],
            Self::Unpacked(bytes) => bytes,
        }
    }
}

/// How to find the callers of one module's code. The default follows frame pointers, which JIT compilers keep.
#[derive(Default)]
pub struct UnwindTables {
    unwinder: UnwinderX86_64<Section>,
    /// Each segment's offsets in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    is_go: bool,
}

impl UnwindTables {
    /// Those of a binary.
    pub fn of(image: &Rc<Image>) -> Self {
        let Ok(file) = object::File::parse(image.bytes()) else { return Self::default() };
        let extent = |(start, size): (u64, u64)| start..start.saturating_add(size);
        let segments = file.segments().map(|segment| (extent(segment.file_range()), segment.address())).collect();
        // Go keeps frame pointers, and they also lead across its switches of stack.
        let is_go = file.section_by_name(".go.buildinfo").is_some();
        let range = |name| file.section_by_name(name).map(|section| extent((section.address(), section.size())));
        let data = |name| match file.section_by_name(name)?.uncompressed_data().ok()? {
            Cow::Owned(bytes) => Some(Section::Unpacked(bytes)),
            Cow::Borrowed([]) => None,
            Cow::Borrowed(bytes) => {
                let start = bytes.as_ptr().addr() - image.bytes().as_ptr().addr();
                Some(Section::InFile(Rc::clone(image), start..start + bytes.len()))
            }
        };
        let mut unwinder = UnwinderX86_64::new();
        if !is_go {
            let eh_frame = data(".eh_frame");
            let sections = ExplicitModuleSectionInfo {
                text_svma: range(".text"),
                got_svma: range(".got"),
                eh_frame_svma: range(".eh_frame"),
                eh_frame_hdr_svma: range(".eh_frame_hdr"),
                eh_frame_hdr: data(".eh_frame_hdr"),
                debug_frame: if eh_frame.is_none() { data(".debug_frame") } else { None },
                eh_frame,
                ..ExplicitModuleSectionInfo::default()
            };
            unwinder.add_module(Module::new(String::new(), 0..u64::from(u32::MAX), 0, sections));
        }
        Self { unwinder, segments, is_go }
    }

    /// The link-time address of an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (offsets, address) = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        Some(address.wrapping_add(offset - offsets.start))
    }
}

/// Remembers the rules that it has worked out, for all processes.
#[derive(Default)]
pub struct Unwinder {
    cache: CacheX86_64,
}

impl Unwinder {
    /// Appends the instruction, and then an address inside each call that led to it.
    ///
    /// `code_at` knows nothing of an address that holds no code. For others it gives the tables, if they are at hand,
    /// and the offset in the module.
    pub fn unwind(
        &mut self,
        snapshot: Snapshot,
        chain: &mut Vec<u64>,
        mut code_at: impl FnMut(u64) -> Option<(Option<Rc<UnwindTables>>, u64)>,
    ) -> End {
        let mut registers = UnwindRegsX86_64::new(snapshot.ip, snapshot.sp, snapshot.bp);
        let (mut code, mut is_caller) = (code_at(snapshot.ip), false);
        chain.push(snapshot.ip);
        // Each caller takes a word of the stack at least.
        for _ in 0..=snapshot.stack.len() / 8 {
            let Some((Some(tables), offset)) = code else { break };
            let (address, sp, bp) = (tables.address(offset).unwrap_or(offset), registers.sp(), registers.bp());
            let mut is_in_module =
                |address| matches!(code_at(address), Some((Some(it), _)) if Rc::ptr_eq(&it, &tables));
            if is_caller && let Some(interrupted) = snapshot.interrupted(sp) {
                (registers, is_caller) = (interrupted, false);
            } else if tables.is_go
                && !is_caller
                && let Some(caller) = snapshot.word(sp).filter(|&word| is_in_module(word))
            {
                // A leaf without a frame.
                (registers, is_caller) = (UnwindRegsX86_64::new(caller, sp + 8, bp), true);
            } else {
                let returning = FrameAddress::from_return_address(address.wrapping_add(1)).filter(|_| is_caller);
                let frame = returning.unwrap_or(FrameAddress::from_instruction_pointer(address));
                let mut read = |address| snapshot.word(address).ok_or(());
                match tables.unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read) {
                    Ok(Some(_)) => is_caller = true,
                    Ok(None) => return End::Root,
                    Err(Error::CouldNotReadStack(_)) => return End::OutsideCopy(bp),
                    // The ABI has the outermost frame clear its frame pointer.
                    Err(_) if bp == 0 => return End::Root,
                    Err(_) => break,
                }
            }
            let address = registers.ip().wrapping_sub(is_caller.into());
            code = code_at(address);
            chain.extend(code.as_ref().map(|_| address));
        }
        End::Lost
    }
}
