//! Unwinds the copies of x86-64 stacks that `--call-graph dwarf` records.

use std::ops::Range;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use whyslow_symbols::Image;

use super::event::{Event, Fields};
use super::modules::Modules;
use super::tasks::Tasks;

// perf's numbers for the registers.
const BP: u32 = 6;
const SP: u32 = 7;
const IP: u32 = 8;

/// One module's tables, and what is added to an offset in its code to give the address that they use.
type Tables = (UnwinderX86_64<Vec<u8>>, u64);

#[derive(Default)]
pub struct Unwinder {
    /// By module, so that all processes share them. `None` where the binary is not at hand.
    tables: FxHashMap<usize, Option<Tables>>,
    cache: CacheX86_64,
}

impl Unwinder {
    /// The user's instruction, and then each return address that can be found.
    pub fn unwind(&mut self, event: &Event, sample: &Fields, tasks: &Tasks, modules: &mut Modules) -> Vec<u64> {
        let [Some(ip), Some(sp), Some(bp)] = [IP, SP, BP].map(|number| event.register(sample, number)) else {
            return Vec::new();
        };
        let mut read = |address: u64| {
            let bytes = address.checked_sub(sp).and_then(|offset| sample.stack.get(offset as usize..)?.first_chunk());
            bytes.map(|&bytes| u64::from_le_bytes(bytes)).ok_or(())
        };
        let (mut registers, mut chain) = (UnwindRegsX86_64::new(ip, sp, bp), vec![ip]);
        // Each caller takes a word of the stack at least.
        while let Some(&pc) = chain.last().filter(|_| chain.len() <= sample.stack.len() / 8)
            && let Some(mapping) = tasks.mapping(sample.process, pc)
        {
            let offset = pc.wrapping_add(mapping.to_offset);
            let tables =
                self.tables.entry(mapping.module).or_insert_with(|| match modules.is_anonymous(mapping.module) {
                    // Without tables it follows frame pointers, which JIT compilers keep.
                    true => Some((UnwinderX86_64::new(), 0)),
                    false => tables(modules.image(mapping.module)?, offset),
                });
            let Some((unwinder, to_address)) = tables else { break };
            let address = offset.wrapping_add(*to_address);
            let frame = match chain.len() {
                1 => Some(FrameAddress::from_instruction_pointer(address)),
                _ => FrameAddress::from_return_address(address),
            };
            match frame.map(|frame| unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read)) {
                Some(Ok(Some(caller))) if tasks.mapping(sample.process, caller).is_some() => chain.push(caller),
                _ => break,
            }
        }
        chain
    }
}

fn tables(image: &Image, offset: u64) -> Option<Tables> {
    let file = object::File::parse(image.bytes()).ok()?;
    let range = |name| -> Option<Range<u64>> {
        file.section_by_name(name).map(|section| section.address()..section.address().saturating_add(section.size()))
    };
    let data = |name| Some(file.section_by_name(name)?.uncompressed_data().ok()?.into_owned());
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        debug_frame: data(".debug_frame"),
        ..ExplicitModuleSectionInfo::default()
    };
    let mut unwinder = UnwinderX86_64::new();
    unwinder.add_module(Module::new(String::new(), 0..u64::from(u32::MAX), 0, sections));
    Some((unwinder, image.address_of_offset(offset)?.wrapping_sub(offset)))
}
