//! Planned blocks, which all CPUs share, and the links between them.

use rustc_hash::FxHashMap;
use whyslow_isa::Control;
use whyslow_machine::runtime::{BtbIndex, FrontEnd};
use whyslow_machine::{Carry, Machine};
use whyslow_qemu_stream::PAGE_BYTES;
use whyslow_trace::fold;

use crate::code::{CodeId, Codes, NONE};
use crate::decode::{Ending, Planned, Planner, Progress};
use crate::folding::Folding;

/// Versions of one address, each planned from different hazards, before the rest share the default one.
const MAX_VERSIONS: usize = 7;

/// Where a direct way out of a block last led.
#[derive(Clone, Copy)]
pub struct Link {
    pub code: CodeId,
    /// [`NONE`] if it is the next lap of a repeated string instruction.
    pub version: u32,
    /// What the way itself costs.
    pub cycles: u32,
}

/// Code at one address, planned from one entry state: all that an ordinary run of it needs.
pub struct Version {
    /// Indexed by whether a transfer is taken.
    pub links: [Link; 2],
    pub folded: fold::Block,
    pub btb: BtbIndex,
    pub front_end: FrontEnd,
    pub physical: u64,
    /// How far its last byte and its last instruction are from its first.
    pub last_byte: u16,
    pub last: u16,
    /// The instruction in which its second cache line begins.
    pub second_line: u16,
    pub has_inner_lines: bool,
    /// A run that has not come this far was cut short.
    pub last_access: Progress,
    pub ending: Ending,
    pub calls_or_returns: bool,
    /// Whether its branch was taken the first time, or its indirect jump has had a second target.
    pub bias: bool,
    pub mispredict_penalties: [u32; 2],
    pub target_miss_penalty: u32,
}

impl Version {
    #[inline(always)]
    pub fn pc(&self) -> u64 {
        self.front_end.end.wrapping_sub(u64::from(self.last_byte) + 1)
    }
}

/// The rest of a [`Version`].
pub struct Details {
    pub code: CodeId,
    pub pc: u64,
    pub target: Option<u64>,
    pub accesses: Box<[Progress]>,
    entry: Carry,
    exits: [Carry; 2],
    exit_cycles: [u32; 2],
}

pub struct Blocks {
    pub codes: Codes,
    pub versions: Vec<Version>,
    pub details: Vec<Details>,
    pub planner: Planner,
    jumps: FxHashMap<u64, BtbIndex>,
}

impl Blocks {
    pub fn new(machine: Machine, shares_translations: bool) -> Self {
        let mut codes = Codes::default();
        codes.shares_translations = shares_translations;
        let planner = Planner::new(machine);
        Self { codes, versions: Vec::new(), details: Vec::new(), planner, jumps: FxHashMap::default() }
    }

    /// The address of one of a version's instructions, or of its end.
    pub fn address_of(&self, version: u32, instruction: u16) -> u64 {
        let details = &self.details[version as usize];
        let lengths = self.codes.all[details.code as usize].lengths.iter().take(instruction.into());
        details.pc.wrapping_add(lengths.map(|&length| u64::from(length)).sum())
    }

    /// The instruction of a version that holds the byte at this offset.
    pub fn instruction_at(&self, version: u32, offset: u64) -> u16 {
        instruction_at(&self.codes.all[self.details[version as usize].code as usize].lengths, offset)
    }

    /// Links a way out of `from` to `code`, which is at `pc`.
    pub fn link(&mut self, from: u32, taken: bool, code: CodeId, pc: u64, folder: &mut Folding) -> Link {
        let way = usize::from(taken);
        let details = &self.details[from as usize];
        let (mut carry, mut cycles) = (details.exits[way].clone(), details.exit_cycles[way]);
        let versions = self.codes.all[code as usize].versions.iter().map(|&version| &self.details[version as usize]);
        if versions.filter(|version| version.pc == pc && version.entry != carry).count() >= MAX_VERSIONS {
            cycles += std::mem::take(&mut carry).drain();
        }
        let link = Link { code, version: self.version(code, pc, carry, folder), cycles };
        let from = &mut self.versions[from as usize];
        if from.links.iter().all(|link| link.code == NONE) {
            from.bias = taken;
        }
        from.links[way] = link;
        link
    }

    /// The version of `code` at `pc` for these hazards, planned on first use.
    pub fn version(&mut self, id: CodeId, pc: u64, entry: Carry, folder: &mut Folding) -> u32 {
        let code = &mut self.codes.all[id as usize];
        let fits = |details: &Details| details.pc == pc && details.entry == entry;
        if let Some(&known) = code.versions.iter().rfind(|&&version| fits(&self.details[version as usize])) {
            return known;
        }
        let Planned { costs, accesses, ending, front_end, target, edges, is_handler } =
            self.planner.plan(pc, &code.lengths, &code.bytes, &entry);
        code.is_handler |= is_handler;
        code.versions.push(self.versions.len() as u32);
        let line = self.planner.machine.l1i.map_or(PAGE_BYTES, |cache| cache.line.into());
        let last_byte = costs.iter().map(|cost| u16::from(cost.length)).sum::<u16>().saturating_sub(1);
        let fresh = BtbIndex(self.jumps.len() as u32);
        self.versions.push(Version {
            links: edges.each_ref().map(|edge| Link { code: NONE, version: NONE, cycles: edge.cycles }),
            btb: if front_end.control == Control::None {
                fresh
            } else {
                *self.jumps.entry(front_end.end).or_insert(fresh)
            },
            physical: code.physical,
            last_byte,
            second_line: instruction_at(&code.lengths, line - code.physical % line),
            has_inner_lines: code.physical % line + u64::from(last_byte) >= 2 * line,
            last: costs.len() as u16 - 1,
            folded: folder.block(pc, &code.bytes, costs, front_end.control == Control::Branch),
            last_access: accesses.last().copied().unwrap_or_default(),
            ending,
            calls_or_returns: matches!(front_end.control, Control::Call | Control::IndirectCall | Control::Return),
            bias: false,
            mispredict_penalties: edges.each_ref().map(|edge| edge.mispredict_penalty),
            target_miss_penalty: edges[1].target_miss_penalty,
            front_end,
        });
        let (exit_cycles, exits) = (edges.each_ref().map(|edge| edge.cycles), edges.map(|edge| edge.carry));
        self.details.push(Details { code: id, pc, target, accesses: accesses.into(), entry, exits, exit_cycles });
        self.versions.len() as u32 - 1
    }
}

fn instruction_at(lengths: &[u8], offset: u64) -> u16 {
    let mut end = 0;
    let before = lengths.iter().take_while(|&&length| {
        end += u64::from(length);
        end <= offset
    });
    before.count() as u16
}
