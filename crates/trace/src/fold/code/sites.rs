//! Sites: an instruction, or straight-line code in one function, decoded once for each place where it runs.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::decode::{self, Decoded, Flow, Hint};
use super::programs::PAGE;
use super::{Code, Function, FunctionId, PlacementId, Role};
use crate::fold::triggers::Watch;
use crate::fold::{Block, Mark, Privilege};

table_index!(SiteId, Site, Detail);

/// Past so many, new code of a trace of commits is counted by the page.
const MAX_SITES: usize = 1 << 20;

impl SiteId {
    /// Nothing follows it, and no key leads to it.
    pub const NONE: Self = Self(0);
    /// In an unused place among a site's successors.
    pub const VACANT: Self = Self(u32::MAX);
}

/// The key of a block. That of a commit is its PC.
#[inline]
pub fn block_key(block: Block) -> u64 {
    1 << 62 | u64::from(block.0) << 1
}

/// What the common cases need of a site.
#[derive(Clone, Copy)]
pub struct Site {
    pub key: u64,
    /// Sites in the same function that have followed it.
    pub successors: [SiteId; 2],
    /// Its count, followed by the cycles of each instruction, and by a link if it has one.
    pub slot: u32,
    /// Of a commit, the word that traces give. Of a block, its cycles.
    pub word: u32,
    /// Where its call has returned to.
    pub back: SiteId,
    pub instructions: u16,
    pub flow: Flow,
    /// It stands for a whole page of unknown code, whose address is its key.
    pub is_page: bool,
}

impl Site {
    #[inline]
    pub fn matches(&self, key: u64, word: u32) -> bool {
        (self.key == key || (self.is_page && self.key == key & !(PAGE - 1))) && (word == 0 || word == self.word)
    }

    /// The slot that remembers where it last led.
    #[inline]
    pub fn link(&self) -> Option<usize> {
        let has_link = matches!(self.flow, Flow::Call | Flow::IndirectCall | Flow::Jump | Flow::IndirectJump);
        has_link.then(|| self.slot as usize + 1 + usize::from(self.instructions))
    }
}

/// What a trace says of the instructions at a PC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// Zero if it says nothing.
    Word(u32),
    /// They are those of a block, from this one on.
    Block(Block, u16),
}

/// Control arriving at a PC.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub pc: u64,
    pub source: Source,
    pub privilege: Privilege,
    pub mark: Mark,
}

impl Arrival {
    pub fn new(pc: u64, source: Source) -> Self {
        Self { pc, source, privilege: Privilege::Unknown, mark: Mark::None }
    }

    pub fn key(&self) -> u64 {
        match self.source {
            Source::Word(_) => self.pc,
            Source::Block(block, _) => block_key(block),
        }
    }
}

/// The rest of what is known of a site.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The run-time addresses of its first and last instructions, and of the one after.
    pub pc: u64,
    pub last: u64,
    pub next: u64,
    pub target: Option<u64>,
    /// The link-time address of `pc`.
    pub address: u64,
    pub function: FunctionId,
    pub placement: PlacementId,
    pub source: Source,
    pub privilege: Privilege,
    /// Of its first instruction.
    pub hint: Hint,
    pub watch: Watch,
    pub loads_stack: bool,
    /// It starts a function that is timed, or may mask interrupts or unmask them.
    pub is_timed: bool,
    /// It is only part of its block.
    pub is_part: bool,
    /// Whether the trace has ever left it for a place where it can lead, once it has left it.
    pub is_explained: Option<bool>,
    pub opens_handler: Option<bool>,
}

impl Detail {
    /// Whether arriving at it takes more than counting.
    pub fn is_special(&self) -> bool {
        self.watch != Watch::NONE || self.loads_stack || self.is_timed || self.is_part
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counted {
    Runs,
    Cycles,
    Link,
    /// Runs in which this instruction, and those after it, did not retire.
    Cuts,
    Event(u32),
}

/// What one counter of a tally counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    pub site: SiteId,
    /// Counted from the site's first.
    pub instruction: u16,
    pub counted: Counted,
}

#[derive(Default)]
pub struct Index {
    sites: FxHashMap<(PlacementId, u64, Source), SiteId>,
    /// A file that is loaded at many addresses has one set of counters: by function, link-time address and word.
    shared_slots: FxHashMap<(FunctionId, u64, u32), u32>,
    rare_slots: FxHashMap<Slot, u32>,
    recent_events: RecentEvents,
}

/// Keys and slots of events, in order of site. The hash table scatters a loop's events, and each then misses the cache.
struct RecentEvents(Box<[Cell<(u64, u32)>; RECENT_EVENTS]>);

const RECENT_EVENTS: usize = 1 << 15;

impl Default for RecentEvents {
    fn default() -> Self {
        Self(vec![Cell::new((u64::MAX, 0)); RECENT_EVENTS].try_into().expect("it has that length"))
    }
}

impl Code {
    /// The site of a frame that no instruction is in.
    pub fn marker(&mut self, name: &str, role: Role) -> SiteId {
        if let Some(&site) = self.markers.get(name) {
            return site;
        }
        let function = FunctionId(self.functions.len() as u32);
        let slots = Vec::new();
        self.functions.push(Function { name: name.to_owned(), program: None, entry: 0, role, slots, repeats: 0 });
        let detail =
            Detail { is_part: true, ..blank(function, PlacementId::SYSTEM, &Arrival::new(0, Source::Word(0))) };
        let site = self.add_site(detail, u64::MAX, u32::MAX, 1, Flow::Next);
        self.sites[site].instructions = 0;
        self.markers.insert(name.to_owned(), site);
        site
    }

    pub fn marker_count(&self) -> usize {
        self.markers.len()
    }

    pub fn known_site(&self, placement: PlacementId, at: &Arrival) -> Option<SiteId> {
        self.index.sites.get(&(placement, at.pc, at.source)).copied()
    }

    pub fn site(&mut self, mut placement: PlacementId, at: &Arrival) -> SiteId {
        if let Some(site) = self.known_site(placement, at) {
            return site;
        }
        let mut at = *at;
        let Source::Word(word) = at.source else { return self.block_site(placement, &at) };
        self.is_full = self.sites.len() >= MAX_SITES;
        if self.is_full {
            (placement, at.source) = (PlacementId::unknown(self.is_user(placement)), Source::Word(0));
        }
        let in_file = self.in_file(placement, at.pc);
        if self.is_full || (word == 0 && in_file.is_none() && self.is_plain_page(placement, at.pc)) {
            at.pc = if self.sites.len() >= 2 * MAX_SITES { 0 } else { at.pc - at.pc % PAGE };
            return self.known_site(placement, &at).unwrap_or_else(|| self.page_site(placement, &at));
        }
        let traced = word.to_le_bytes();
        let traced = &traced[..if word & 3 == 3 { 4 } else { 2 }];
        let is_own = in_file.is_some() && (word == 0 || self.compare(placement, at.pc, traced) == Some(true));
        let decoded = if is_own { self.decode(placement, at.pc) } else { decode::decode(self.isa, traced) };
        let decoded = decoded.filter(|_| is_own || word != 0).unwrap_or(Decoded::OPAQUE);
        let own = in_file.filter(|_| is_own).map(|(program, address)| self.programs[program].bytes(address));
        let bits = own.map_or(word, |bytes| decode::word(&bytes[..decoded.length.into()]));

        let (function, _) = self.function_at(placement, at.pc);
        let mut detail = self.blank_in_file(function, placement, &at);
        detail.watch = self.triggers.watch(in_file, at.pc, bits);
        let follows_masks = self.triggers.times_anything() && !self.has_kernel && self.isa != whyslow_isa::Isa::X86_64;
        detail.is_timed = self.triggers.timed_at(in_file).next().is_some()
            || (follows_masks && decode::status_access(self.isa.xlen(), bits).is_some());
        (detail.hint, detail.loads_stack) = (decoded.hint, decoded.hint == Hint::LoadsStack);
        let flow = self.end_with(&mut detail, at.pc, decoded);
        self.add_site(detail, at.pc, if word == 0 { bits } else { word }, 1, flow)
    }

    fn page_site(&mut self, placement: PlacementId, at: &Arrival) -> SiteId {
        let (function, _) = self.function_at(placement, at.pc);
        let last = at.pc + (PAGE - 1);
        let address = self.functions[function].entry;
        let detail = Detail { last, next: last, address, ..blank(function, placement, at) };
        let site = self.add_site(detail, at.pc, 0, 1, Flow::Opaque);
        self.sites[site].is_page = true;
        site
    }

    /// As much of a block as lies in one function, up to the next instruction that a trigger watches.
    fn block_site(&mut self, placement: PlacementId, at: &Arrival) -> SiteId {
        let Source::Block(block, first) = at.source else { unreachable!("the caller has looked") };
        let (function, extent) = self.function_at(placement, at.pc);
        let mut detail = self.blank_in_file(function, placement, at);
        let (mut count, mut cycles, mut flow) = (0, 0u32, Flow::Next);
        for index in first..self.blocks.length(block) {
            let (pc, instruction) = self.blocks.get(block, index);
            let bytes = instruction.bytes.to_vec();
            let watch = self.triggers.watch(self.in_file(placement, pc), pc, decode::word(&bytes));
            let Some(sum) = cycles.checked_add(instruction.cycles) else { break };
            if count > 0 && (pc.wrapping_sub(at.pc) >= extent || watch != Watch::NONE) {
                break;
            }
            // Code of another mode, such as a BIOS's, decodes to other lengths.
            let length = bytes.len() as u8;
            let decoded = decode::decode(self.isa, &bytes).filter(|decoded| decoded.length == length);
            let decoded = decoded.unwrap_or(Decoded { length, flow: Flow::Unknown, ..Decoded::OPAQUE });
            if count == 0 {
                (detail.watch, detail.hint) = (watch, decoded.hint);
            }
            self.compare(placement, pc, &bytes);
            detail.loads_stack |= decoded.hint == Hint::LoadsStack;
            flow = self.end_with(&mut detail, pc, decoded);
            (count, cycles) = (count + 1, sum);
        }
        detail.is_part = count < self.blocks.length(block);
        self.add_site(detail, block_key(block), cycles, count, flow)
    }

    fn blank_in_file(&self, function: FunctionId, placement: PlacementId, at: &Arrival) -> Detail {
        let address = self.in_file(placement, at.pc).map_or(at.pc, |(_, address)| address);
        Detail { address, ..blank(function, placement, at) }
    }

    fn end_with(&self, detail: &mut Detail, pc: u64, decoded: Decoded) -> Flow {
        (detail.last, detail.next) = (pc, self.offset(pc, decoded.length.into()));
        detail.target = decoded.offset.map(|offset| self.offset(pc, offset));
        match (decoded.flow, decoded.offset) {
            (Flow::Call, None) => Flow::IndirectCall,
            (Flow::Jump, None) => Flow::IndirectJump,
            (Flow::Branch, None) => Flow::Unknown,
            (flow, _) => flow,
        }
    }

    /// Notes whether the file has the instruction that the trace has.
    fn compare(&mut self, placement: PlacementId, pc: u64, traced: &[u8]) -> Option<bool> {
        let (program, address) = self.in_file(placement, pc)?;
        let program = &mut self.programs[program];
        let is_same = program.has(address, traced)?;
        program.agreement.compared += 1;
        if !is_same {
            let own = program.bytes(address);
            let length = program.decode(address).map_or(own.len(), |decoded| decoded.length.into());
            let difference = (address, decode::word(traced), decode::word(&own[..length]));
            program.agreement.first_difference.get_or_insert(difference);
            program.agreement.different += 1;
        }
        Some(is_same)
    }

    fn add_site(&mut self, detail: Detail, key: u64, word: u32, instructions: u16, flow: Flow) -> SiteId {
        let id = SiteId(self.sites.len() as u32);
        let function = &mut self.functions[detail.function];
        let unused = function.slots.len() as u32;
        let slot = match detail.source {
            Source::Word(_) => {
                *self.index.shared_slots.entry((detail.function, detail.address, word)).or_insert(unused)
            }
            Source::Block(..) => unused,
        };
        let (successors, back) = ([SiteId::VACANT; 2], SiteId::NONE);
        let site = Site { key, successors, slot, word, back, instructions, flow, is_page: false };
        if slot == unused {
            let slot = |instruction, counted| Slot { site: id, instruction, counted };
            function.slots.push(slot(0, Counted::Runs));
            function.slots.extend((0..instructions).map(|instruction| slot(instruction, Counted::Cycles)));
            function.slots.extend(site.link().map(|_| slot(0, Counted::Link)));
        }
        if let Some(program) = function.program {
            self.programs[program].agreement.seen += u64::from(instructions);
        }
        if key != u64::MAX || detail.pc != 0 {
            self.index.sites.insert((detail.placement, detail.pc, detail.source), id);
        }
        if detail.loads_stack && function.role == Role::Switch {
            self.search.switch_keys.push(key);
        }
        self.sites.push(site);
        self.details.push(detail);
        id
    }

    /// A counter that few instructions need.
    #[inline]
    pub fn known_slot(&self, slot: Slot) -> Option<u32> {
        let look_up = || self.index.rare_slots.get(&slot).copied();
        let Counted::Event(metric @ ..=0xffff) = slot.counted else { return look_up() };
        let key = u64::from(slot.site.0) << 32 | u64::from(slot.instruction) << 16 | u64::from(metric);
        let place = 2 * slot.site.index() + metric as usize + 8 * usize::from(slot.instruction);
        let recent = &self.index.recent_events.0[place % RECENT_EVENTS];
        if recent.get().0 != key {
            recent.set((key, look_up()?));
        }
        Some(recent.get().1)
    }

    pub fn slot(&mut self, slot: Slot) -> u32 {
        let slots = &mut self.functions[self.details[slot.site].function].slots;
        *self.index.rare_slots.entry(slot).or_insert_with(|| {
            slots.push(slot);
            slots.len() as u32 - 1
        })
    }

    /// The address under which one of a site's instructions appears in the profile.
    pub fn address_of(&self, site: SiteId, instruction: u16) -> u64 {
        let detail = &self.details[site];
        let Source::Block(block, first) = detail.source else { return detail.address };
        detail.address.wrapping_add(self.blocks.get(block, first + instruction).0.wrapping_sub(detail.pc))
    }

    pub fn disassemble(&self, site: SiteId, instruction: u16) -> Option<String> {
        let (detail, address) = (&self.details[site], self.address_of(site, instruction));
        let word;
        let bytes = match detail.source {
            _ if self.sites[site].flow == Flow::Opaque || self.sites[site].instructions == 0 => return None,
            Source::Block(block, first) => self.blocks.get(block, first + instruction).1.bytes,
            Source::Word(0) => self.programs[self.function_of(site).program?].bytes(address),
            Source::Word(traced) => {
                word = traced.to_le_bytes();
                &word
            }
        };
        Some(decode::disassemble(self.isa, bytes, address))
    }

    /// Notes that the trace left `site` for a place where it can, or cannot, lead.
    pub fn note_exit(&mut self, site: SiteId, is_explained: bool) {
        let Some(program) = self.function_of(site).program else { return };
        let (verdict, agreement) = (&mut self.details[site].is_explained, &mut self.programs[program].agreement);
        match (*verdict, is_explained) {
            (None, false) => agreement.unexplained += 1,
            (Some(false), true) => agreement.unexplained -= 1,
            (Some(_), _) => return,
            (None, true) => {}
        }
        *verdict = Some(is_explained);
    }

    /// Whether `site` can lead to `pc` without a register saying so.
    pub fn leads_to(&self, site: SiteId, pc: u64) -> bool {
        let detail = &self.details[site];
        detail.target == Some(pc) || (detail.next == pc && self.sites[site].flow.can_fall_through())
    }

    /// The instruction that ends at `pc`, if `is_wanted` takes it.
    pub fn before(&self, placement: PlacementId, pc: u64, is_wanted: impl Fn(&Decoded) -> bool) -> Option<u64> {
        let lengths: &[u8] = if self.isa == whyslow_isa::Isa::X86_64 { &[5, 6, 2, 3, 7, 4, 1] } else { &[4, 2] };
        lengths.iter().find_map(|&length| {
            let start = pc.wrapping_sub(length.into());
            self.decode(placement, start)
                .filter(|decoded| decoded.length == length && is_wanted(decoded))
                .map(|_| start)
        })
    }
}

fn blank(function: FunctionId, placement: PlacementId, at: &Arrival) -> Detail {
    Detail {
        pc: at.pc,
        last: at.pc,
        next: at.pc,
        target: None,
        address: at.pc,
        function,
        placement,
        source: at.source,
        privilege: at.privilege,
        hint: Hint::None,
        watch: Watch::NONE,
        loads_stack: false,
        is_timed: false,
        is_part: false,
        is_explained: None,
        opens_handler: None,
    }
}

#[test]
fn two_sites_fit_a_cache_line() {
    assert_eq!(size_of::<Site>(), 32);
}
