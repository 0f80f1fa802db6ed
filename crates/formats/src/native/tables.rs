//! Finds the rule that leads from an x86-64 instruction to its caller, in `.eh_frame` or `.debug_frame`.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindSection, X86_64,
};
use object::{Object, ObjectSection, ObjectSegment};
use whyslow_symbols::Image;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The return address, and the registers that a callee must preserve.
pub const RESTORED: [Register; 7] =
    [X86_64::RA, X86_64::RBP, X86_64::RBX, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

pub struct Rule {
    /// The caller's stack pointer.
    pub frame_address: CfaRule<usize>,
    /// In the order of [`RESTORED`].
    pub registers: [Option<RegisterRule<usize>>; RESTORED.len()],
    is_of_debug_frame: bool,
}

/// The start of each function, ascending, and the offset of its description.
type Index = OnceCell<Vec<(u64, usize)>>;

/// How to find the callers of one module's code. The default has no rules, as befits generated code.
#[derive(Default)]
pub struct UnwindTables {
    /// No others have had it, unless these are empty.
    pub(super) id: u64,
    /// Tables stay in the file where they can, since a large program's take tens of megabytes.
    image: Option<Rc<Image>>,
    /// Each segment's offsets in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    bases: BaseAddresses,
    eh_frame: Range<usize>,
    eh_frame_hdr: Range<usize>,
    eh_frame_index: Index,
    debug_frame: OnceCell<Vec<u8>>,
    debug_frame_index: Index,
}

impl UnwindTables {
    /// Those of a binary.
    pub fn of(image: &Rc<Image>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let Ok(file) = object::File::parse(image.bytes()) else { return Self::default() };
        let extent = |(start, size): (u64, u64)| start..start.saturating_add(size);
        let place = |name| file.section_by_name(name).and_then(|it| it.file_range()).map(extent).unwrap_or_default();
        let [eh_frame, eh_frame_hdr] =
            [".eh_frame", ".eh_frame_hdr"].map(place).map(|it| it.start as usize..it.end as usize);
        let address = |name| file.section_by_name(name).map_or(0, |section| section.address());
        let bases =
            BaseAddresses::default().set_eh_frame(address(".eh_frame")).set_eh_frame_hdr(address(".eh_frame_hdr"));
        // Go's rules do not restore the frame pointer, which alone leads across its switches of stack.
        let is_go = file.section_by_name(".go.buildinfo").is_some();
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            image: Some(Rc::clone(image)),
            segments: file.segments().map(|segment| (extent(segment.file_range()), segment.address())).collect(),
            bases: bases.set_text(address(".text")).set_got(address(".got")),
            eh_frame,
            eh_frame_hdr,
            debug_frame: if is_go { Vec::new().into() } else { OnceCell::new() },
            ..Self::default()
        }
    }

    /// The link-time address of an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (offsets, address) = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        Some(address.wrapping_add(offset - offsets.start))
    }

    pub(super) fn are_of_binary(&self) -> bool {
        self.image.is_some()
    }

    pub(super) fn rule(&self, offset: u64, context: &mut UnwindContext<usize>) -> Option<Rule> {
        let address = self.address(offset)?;
        let mut eh_frame = EhFrame::new(self.in_file(&self.eh_frame), LittleEndian);
        eh_frame.set_address_size(8);
        let header = EhFrameHdr::new(self.in_file(&self.eh_frame_hdr), LittleEndian).parse(&self.bases, 8);
        let description = match header.as_ref().ok().and_then(|header| header.table()) {
            Some(table) => table
                .lookup(address, &self.bases)
                .ok()
                .and_then(|found| Some(found.direct().ok()?.checked_sub(self.bases.eh_frame.section?)? as usize)),
            None => self.search(&eh_frame, &self.eh_frame_index, address),
        };
        description.and_then(|it| self.read(&eh_frame, it, address, context)).or_else(|| {
            let mut debug_frame = DebugFrame::new(self.debug_frame(), LittleEndian);
            debug_frame.set_address_size(8);
            let description = self.search(&debug_frame, &self.debug_frame_index, address)?;
            Some(Rule { is_of_debug_frame: true, ..self.read(&debug_frame, description, address, context)? })
        })
    }

    /// The section that holds a rule's expressions.
    pub(super) fn section_of(&self, rule: &Rule) -> &[u8] {
        if rule.is_of_debug_frame { self.debug_frame() } else { self.in_file(&self.eh_frame) }
    }

    fn in_file(&self, place: &Range<usize>) -> &[u8] {
        self.image.as_ref().and_then(|image| image.bytes().get(place.clone())).unwrap_or_default()
    }

    fn debug_frame(&self) -> &[u8] {
        // A few bytes in the file can claim to be any number.
        const MOST_BYTES: u64 = 32 << 20;
        let unpack = || {
            let file = object::File::parse(self.image.as_ref()?.bytes()).ok()?;
            let packed = file.section_by_name(".debug_frame")?.compressed_data().ok();
            packed.filter(|it| it.uncompressed_size <= MOST_BYTES)?.decompress().ok().map(Cow::into_owned)
        };
        self.debug_frame.get_or_init(|| unpack().unwrap_or_default())
    }

    /// For a section without an index of its own.
    fn search<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S, index: &Index, address: u64) -> Option<usize> {
        let index = index.get_or_init(|| {
            let (mut entries, mut index) = (section.entries(&self.bases), Vec::new());
            while let Ok(Some(entry)) = entries.next() {
                let CieOrFde::Fde(partial) = entry else { continue };
                index.extend(partial.parse(S::cie_from_offset).map(|it| (it.initial_address(), it.offset())));
            }
            index.sort_unstable();
            index
        });
        index[..index.partition_point(|&(start, _)| start <= address)].last().map(|&(_, description)| description)
    }

    fn read<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        description: usize,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> Option<Rule> {
        let description = section.fde_from_offset(&self.bases, description.into(), S::cie_from_offset).ok();
        let description = description.filter(|description| description.contains(address))?;
        let row = description.unwind_info_for_address(section, &self.bases, context, address).ok()?;
        let registers = RESTORED.map(|register| row.register(register));
        Some(Rule { frame_address: row.cfa().clone(), registers, is_of_debug_frame: false })
    }
}
