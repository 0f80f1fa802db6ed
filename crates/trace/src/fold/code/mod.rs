//! The traced system's code: which file is where, its functions, and a record for each piece that has run.

mod blocks;
pub mod decode;
mod handlers;
mod placing;
pub mod programs;
mod relocatable;
mod sites;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::Isa;

use self::blocks::Blocks;
use self::decode::Decoded;
pub use self::placing::Origin;
use self::programs::{Kind, PAGE, Program};
pub use self::sites::{Arrival, Counted, Detail, Site, SiteId, Slot, Source, block_key};
use super::triggers::Triggers;
use super::{FoldError, Options};

table_index!(FunctionId, Function);
table_index!(PlacementId, Placement);

/// Entries in [`Code::recent`].
pub const RECENT: usize = 1 << 18;

/// A function that the stacks treat specially, or a frame that is no function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Stands for code that no file names.
    Nameless,
    Marker,
    /// Stands between a handler and what it interrupted.
    Trap,
    /// Linux's, which always resumes another task.
    Switch,
    /// Its task stays on its core.
    Idle,
    /// Its task never resumes.
    Dead,
    /// Its system call returns a second time, in a copy of the stack.
    Fork,
}

pub struct Function {
    pub name: String,
    pub program: Option<usize>,
    /// A link-time address.
    pub entry: u64,
    pub role: Role,
    /// What each counter in its tallies means.
    pub slots: Vec<Slot>,
    /// How many contexts repeat it in their stack.
    pub repeats: u32,
}

/// Whose code is at an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    /// No file's.
    Unknown,
    /// `bias` is run-time addresses less link-time ones, for the link-time addresses in `part`.
    File { program: usize, part: Range<u64>, bias: u64, is_user: bool },
    /// One of these, which the trace does not tell apart.
    Ambiguous(Vec<PlacementId>),
}

impl PlacementId {
    /// Unknown code that is not that of a process: firmware, or all of it if there is no operating system.
    pub const SYSTEM: Self = Self(0);
    pub const USER: Self = Self(1);

    pub fn unknown(is_user: bool) -> Self {
        if is_user { Self::USER } else { Self::SYSTEM }
    }
}

/// How PCs as traced become addresses.
#[derive(Clone, Copy)]
pub struct Width {
    unused_bits: u32,
    /// Readers may have extended the addresses of a 32-bit core, and `unused_bits` cuts that off.
    mask: u64,
    /// Words mean nothing on x86-64.
    word_mask: u32,
}

impl Width {
    #[inline]
    pub fn address(self, pc: u64) -> u64 {
        ((pc << self.unused_bits) as i64 >> self.unused_bits) as u64 & self.mask
    }

    /// The bits of an address that a PC as traced decides.
    #[inline]
    pub fn traced_bits(self) -> u64 {
        u64::MAX >> self.unused_bits & self.mask
    }

    #[inline]
    pub fn word(self, word: u32) -> u32 {
        decode::trimmed(word & self.word_mask)
    }
}

pub struct Code {
    pub isa: Isa,
    pub width: Width,
    is_width_known: bool,
    pub programs: Vec<Program>,
    pub placements: Vec<Placement>,
    pub functions: Vec<Function>,
    pub blocks: Blocks,
    pub sites: Vec<Site>,
    pub details: Vec<Detail>,
    /// By the low bits of a key, the site that last had it.
    pub recent: Box<[SiteId; RECENT]>,
    /// Where handlers start.
    pub vectors: FxHashSet<u64>,
    pub triggers: Triggers,
    /// Whether there are processes, each with an address space of its own.
    pub has_kernel: bool,
    pub is_linux: bool,
    pub is_full: bool,
    function_ids: FxHashMap<(Option<usize>, u64), FunctionId>,
    markers: FxHashMap<String, SiteId>,
    index: sites::Index,
    search: placing::Search,
}

impl Code {
    pub fn new(options: &Options) -> Result<Self, FoldError> {
        let (mut programs, mut placements) = (Vec::<Program>::new(), vec![Placement::Unknown; 2]);
        let mut search = placing::Search::default();
        for elf in &options.elfs {
            let known = programs.iter().position(|program| program.path == elf.path.display().to_string());
            let index = known.unwrap_or(programs.len());
            if known.is_none() {
                programs.push(Program::open(&elf.path)?);
            }
            let program = &programs[index];
            let base = |address: u64| program.base - if address.is_multiple_of(PAGE) { program.base % PAGE } else { 0 };
            let is_placed = program.kind != Kind::Module && (program.kind != Kind::Movable || program.base != 0);
            let bias = elf.address.map(|address| address.wrapping_sub(base(address))).or(is_placed.then_some(0));
            if let Some((bias, part)) = bias.zip(program.parts.first().cloned()) {
                search.add(&mut placements, Placement::File { program: index, part, bias, is_user: false });
            }
        }
        // Firmware and a kernel of one width can run programs of another, but their PCs would not tell.
        let isa = options.isa.or(programs.first().map(|program| program.isa)).unwrap_or(Isa::Rv64);
        if let Some(other) = programs.iter().find(|program| program.isa != isa) {
            let reason = format!("it is for {}, and the rest is {isa}", other.isa);
            return Err(FoldError::Elf { path: other.path.clone().into(), reason });
        }
        let bits = options.pc_bits.unwrap_or(64).clamp(1, 64);
        let mut code = Self {
            isa,
            width: Width {
                unused_bits: if isa == Isa::Rv32 { 0 } else { 64 - bits },
                mask: isa.xlen().address(u64::MAX),
                word_mask: if isa == Isa::X86_64 { 0 } else { u32::MAX },
            },
            is_width_known: options.pc_bits.is_some() || isa == Isa::Rv32,
            triggers: Triggers::new(options, &programs, isa)?,
            has_kernel: programs.iter().any(Program::is_patched),
            is_linux: programs.iter().any(|program| program.is_linux),
            is_full: false,
            programs,
            placements,
            search,
            functions: Vec::new(),
            blocks: Blocks::new(),
            sites: Vec::new(),
            details: Vec::new(),
            recent: vec![SiteId::NONE; RECENT].try_into().expect("it has that length"),
            vectors: FxHashSet::default(),
            function_ids: FxHashMap::default(),
            markers: FxHashMap::default(),
            index: sites::Index::default(),
        };
        assert_eq!(code.marker("", Role::Marker), SiteId::NONE);
        Ok(code)
    }

    /// Few keys are odd, and a dense table stays in the host's cache.
    #[inline]
    pub fn recent_index(key: u64) -> usize {
        (key >> 1) as usize % RECENT
    }

    /// Takes a PC of the width that Sv39, Sv48 or Sv57 needs, and which lacks only its sign to lie where kernels are
    /// linked, to show the width of all.
    pub fn learn_width(&mut self, pc: u64) {
        let bits = 64 - pc.leading_zeros();
        if !self.is_width_known && matches!(bits, 39 | 40 | 48 | 49 | 57 | 58) && (pc >> 31).count_ones() == bits - 31 {
            (self.width.unused_bits, self.is_width_known) = (64 - bits, true);
        }
    }

    /// The address `offset` bytes from `pc`.
    pub fn offset(&self, pc: u64, offset: i64) -> u64 {
        pc.wrapping_add_signed(offset) & self.width.mask
    }

    pub fn is_upper(&self, pc: u64) -> bool {
        (self.isa != Isa::Rv32 || self.has_kernel) && programs::is_upper(self.isa, pc)
    }

    pub fn is_user(&self, placement: PlacementId) -> bool {
        match &self.placements[placement] {
            Placement::Unknown => placement == PlacementId::USER,
            Placement::File { is_user, .. } => *is_user,
            Placement::Ambiguous(candidates) => self.is_user(candidates[0]),
        }
    }

    /// The program that has code at `pc`, and the link-time address.
    pub fn in_file(&self, placement: PlacementId, pc: u64) -> Option<(usize, u64)> {
        let Placement::File { program, part, bias, .. } = &self.placements[placement] else { return None };
        let address = pc.wrapping_sub(*bias);
        (part.contains(&address) && !self.programs[*program].bytes(address).is_empty()).then_some((*program, address))
    }

    pub fn decode(&self, placement: PlacementId, pc: u64) -> Option<Decoded> {
        self.in_file(placement, pc).and_then(|(program, address)| self.programs[program].decode(address))
    }

    pub fn address_of_symbol(&self, symbol: &str) -> Option<u64> {
        let bias = |index: usize| {
            self.placements.iter().find_map(|placement| match *placement {
                Placement::File { program, bias, .. } if program == index => Some(bias),
                _ => None,
            })
        };
        let find = |(index, program): (usize, &Program)| {
            Some(program.image.find(symbol).first()?.wrapping_add(bias(index).unwrap_or(0)))
        };
        self.programs.iter().enumerate().find_map(find)
    }

    pub fn function_of(&self, site: SiteId) -> &Function {
        &self.functions[self.details[site].function]
    }

    /// Whether `site` is the first instruction of its function.
    pub fn is_entry(&self, site: SiteId) -> bool {
        let function = self.function_of(site);
        function.program.is_some() && function.entry == self.details[site].address
    }

    pub fn starts_function(&self, placement: PlacementId, pc: u64) -> bool {
        self.in_file(placement, pc)
            .is_some_and(|(program, at)| self.programs[program].image.function_at(at).entry == at)
    }

    pub fn is_nameless(&self, site: SiteId) -> bool {
        self.function_of(site).role == Role::Nameless
    }

    /// Whether a program starts at `site`.
    pub fn is_start(&self, site: SiteId) -> bool {
        let starts = |program: usize| self.programs[program].entries.contains(&self.details[site].address);
        self.function_of(site).program.is_some_and(starts)
    }

    /// The function at `pc`, and how many of its bytes follow.
    fn function_at(&mut self, placement: PlacementId, pc: u64) -> (FunctionId, u64) {
        let Some((program, address)) = self.in_file(placement, pc) else {
            let page = if self.is_full { 0 } else { pc - pc % PAGE };
            let (entry, rest) = if placement == PlacementId::SYSTEM { (page, PAGE - pc % PAGE) } else { (0, u64::MAX) };
            let name = match &self.placements[placement] {
                Placement::Ambiguous(candidates) => format!("[ambiguous: {}]", self.names(candidates)),
                _ if placement == PlacementId::USER => "[user code]".to_owned(),
                _ if self.is_full => "[code]".to_owned(),
                _ => format!("[code at {page:#x}]"),
            };
            let site = self.marker(&name, Role::Nameless);
            self.functions[self.details[site].function].entry = entry;
            return (self.details[site].function, rest);
        };
        let part = self.programs[program].image.function_at(address);
        let unused = FunctionId(self.functions.len() as u32);
        let id = *self.function_ids.entry((Some(program), part.entry)).or_insert(unused);
        if id == unused {
            let role = match part.name.as_str() {
                "__switch_to" | "__switch_to_asm" => Role::Switch,
                "do_idle" => Role::Idle,
                "do_task_dead" => Role::Dead,
                name if matches!(name.trim_start_matches('_'), "Fork" | "fork" | "libc_fork" | "vfork") => Role::Fork,
                _ => Role::Plain,
            };
            self.is_linux |= role == Role::Switch;
            let (name, entry) = (part.name, part.entry);
            self.functions.push(Function { name, program: Some(program), entry, role, slots: Vec::new(), repeats: 0 });
        }
        (id, part.range.end - address)
    }

    fn names(&self, placements: &[PlacementId]) -> String {
        let name = |&placement: &PlacementId| match self.placements[placement] {
            Placement::File { program, .. } => self.programs[program].name(),
            _ => "other code",
        };
        placements.iter().map(name).collect::<Vec<_>>().join(" or ")
    }
}
