//! Decides whose code is at a PC, where the address alone does not: programs that overlap, and files that move.
//!
//! A candidate is a file at an address. It earns bits of evidence for each step of the trace that its instructions
//! explain, and stops earning at one that they cannot have taken.

use rustc_hash::{FxHashMap, FxHashSet};

use super::decode::Flow;
use super::programs::{Kind, PAGE, Program};
use super::{Arrival, Code, Placement, PlacementId, SiteId, Source};
use crate::fold::queue::{Ahead, Ask, Input};

/// What other code has one chance in two to this power of earning.
const SAME_BYTES: i32 = 12;
const DIRECT_JUMP: i32 = 8;
const INDIRECT_JUMP: i32 = 3;
const SAME_LENGTH: i32 = 1;
/// Enough for a file that is known to be loaded there.
const ENOUGH_IF_PLACED: i32 = 12;
/// One that has been seen to run there may be in a loop of two instructions.
const ENOUGH_IF_SEEN: i32 = DIRECT_JUMP;
/// Enough for one of the many addresses that a search tries.
const ENOUGH_IF_FOUND: i32 = 32;
/// Enough even though the trace later leaves the file's code, as it does after `exec`.
const CERTAIN: i32 = 64;
/// Steps of the trace that are looked at before all are.
const FIRST_LOOK: usize = 256;
const SEARCHES_PER_PAGE: u8 = 4;
/// A module's code need not start a page. All other addresses are tried, up to so many in all.
const UNALIGNED_TRIES: u64 = 4 << 20;
const MAX_PLACEMENTS: usize = 1 << 14;

#[derive(Default)]
pub struct Search {
    ids: FxHashMap<Placement, PlacementId>,
    /// The files that are, or were, at known addresses. Each has a twin for when it runs as a process.
    placed: Vec<PlacementId>,
    /// Those that were seen to be in place.
    trusted: FxHashSet<PlacementId>,
    crossings: FxHashMap<(SiteId, u64), PlacementId>,
    searches: FxHashMap<u64, u8>,
    unaligned_tries: u64,
    /// Below the kernel, and not of processes.
    system_pages: FxHashSet<u64>,
    /// Of the sites at which Linux changes tasks.
    pub switch_keys: Vec<u64>,
}

impl Search {
    pub fn add(&mut self, placements: &mut Vec<Placement>, placement: Placement) -> PlacementId {
        let unused = PlacementId(placements.len() as u32);
        let id = *self.ids.entry(placement.clone()).or_insert(unused);
        if id == unused {
            self.placed.extend(matches!(placement, Placement::File { is_user: false, .. }).then_some(id));
            placements.push(placement);
        }
        id
    }
}

/// What is known of how control came to a PC.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Whose code it is expected to be.
    pub expected: Option<PlacementId>,
    /// The site before, if the same step from it always leads to the same program.
    pub crossing: Option<SiteId>,
    pub is_user: bool,
}

/// One distinct step of the trace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Clue {
    pc: u64,
    source: Source,
    next: Option<u64>,
}

#[derive(Clone, Copy)]
struct Candidate {
    program: usize,
    part: usize,
    bias: u64,
    is_placed: bool,
}

impl Code {
    pub fn note_system_page(&mut self, pc: u64) {
        self.search.system_pages.insert(pc / PAGE);
    }

    /// Whether nothing in the page of some unknown code needs telling from the rest of it.
    pub fn is_plain_page(&self, placement: PlacementId, pc: u64) -> bool {
        let overlaps = |&placed: &PlacementId| {
            let Placement::File { part, bias, .. } = &self.placements[placed] else { return false };
            [part.start, part.end - 1].iter().any(|edge| edge.wrapping_add(*bias) / PAGE == pc / PAGE)
        };
        !self.triggers.watches_page(pc)
            && (placement != PlacementId::SYSTEM || !self.search.placed.iter().any(overlaps))
    }

    /// What the instruction of `at` does, as far as that is known without deciding whose it is.
    pub fn flow_at(&self, at: &Arrival) -> Flow {
        let decoded = match at.source {
            Source::Word(0) => self.covering(at.pc, false).first().and_then(|&placement| self.decode(placement, at.pc)),
            Source::Word(word) => super::decode::decode(self.isa, &word.to_le_bytes()),
            Source::Block(..) => None,
        };
        decoded.map_or(Flow::Opaque, |decoded| decoded.flow)
    }

    pub fn is_system_page(&self, pc: u64) -> bool {
        self.search.system_pages.contains(&(pc / PAGE))
    }

    pub fn place(&mut self, origin: Origin, at: &Arrival, ahead: Ahead) -> Result<PlacementId, Ask> {
        let Origin { expected, crossing, is_user } = origin;
        if let Some(expected) = expected.filter(|&it| self.is_user(it) == is_user && self.still_holds(it, at)) {
            return Ok(expected);
        }
        if let Some(&known) = crossing.and_then(|from| self.search.crossings.get(&(from, at.pc)))
            && (known == PlacementId::unknown(is_user) || self.still_holds(known, at))
        {
            return Ok(known);
        }
        let covering = self.covering(at.pc, is_user);
        if let [only] = covering[..]
            && !is_user
            && (self.search.trusted.contains(&only) || self.program_of(only).kind != Kind::Kernel)
        {
            return Ok(only);
        }
        let searches = self.search.searches.get(&(at.pc / PAGE)).copied().unwrap_or(0);
        let may_search = searches < SEARCHES_PER_PAGE
            && self.placements.len() < MAX_PLACEMENTS
            && self.programs.iter().any(|program| self.may_move_to(program, at.pc, is_user));
        if covering.is_empty() && !may_search {
            return Ok(PlacementId::unknown(is_user));
        }
        let ahead = ahead.ok_or(Ask::Ahead)?;
        let mut candidates: Vec<_> = covering.iter().map(|&placement| self.candidate(placement)).collect();
        let mut verdict = self.judge(&candidates, at, ahead);
        if verdict.0.is_empty() && may_search {
            *self.search.searches.entry(at.pc / PAGE).or_default() += 1;
            for is_aligned in [true, false] {
                candidates = self.hypotheses(at.pc, is_user, is_aligned);
                let found = self.judge(&candidates, at, ahead);
                verdict = (found.0, verdict.1 && found.1);
                if !verdict.0.is_empty() {
                    break;
                }
            }
        }
        let (leaders, is_conclusive) = verdict;
        let mut leaders: Vec<_> = leaders.into_iter().map(|leader| self.adopt(leader, is_user)).collect();
        if leaders.is_empty() && !is_user {
            // The ELF is meant for this address, and the verdict on the whole trace will say that it does not fit.
            leaders = covering;
        }
        let placement = match leaders[..] {
            [] => PlacementId::unknown(is_user),
            [only] => {
                self.search.trusted.insert(only);
                only
            }
            _ => self.search.add(&mut self.placements, Placement::Ambiguous(leaders)),
        };
        if let Some(from) = crossing.filter(|_| is_conclusive && (is_user || placement != PlacementId::SYSTEM)) {
            self.search.crossings.insert((from, at.pc), placement);
        }
        Ok(placement)
    }

    /// Whether control, which was in `placement`, still is.
    fn still_holds(&self, placement: PlacementId, at: &Arrival) -> bool {
        match &self.placements[placement] {
            Placement::Unknown => self.known_site(placement, at).is_some() && self.covering(at.pc, false).is_empty(),
            Placement::File { is_user, .. } => self.in_file(placement, at.pc).is_some_and(|(program, _)| {
                let differs = || self.same_bytes(self.candidate(placement), at.pc, at.source).1 > 0;
                !self.programs[program].is_abandoned()
                    && (!is_user || self.known_site(placement, at).is_some() || !differs())
            }),
            Placement::Ambiguous(candidates) => {
                let code = |&candidate: &PlacementId| {
                    let (program, address) = self.in_file(candidate, at.pc)?;
                    self.programs[program].bytes(address).first_chunk::<4>()
                };
                let first = code(&candidates[0]);
                first.is_some() && candidates.iter().all(|candidate| code(candidate) == first)
            }
        }
    }

    fn program_of(&self, placement: PlacementId) -> &Program {
        &self.programs[self.candidate(placement).program]
    }

    fn candidate(&self, placement: PlacementId) -> Candidate {
        let Placement::File { program, ref part, bias, .. } = self.placements[placement] else {
            unreachable!("only files are placed")
        };
        let part = self.programs[program].parts.iter().position(|known| known == part).unwrap_or(0);
        Candidate { program, part, bias, is_placed: true }
    }

    fn adopt(&mut self, Candidate { program, part, bias, .. }: Candidate, is_user: bool) -> PlacementId {
        let part = self.programs[program].parts[part].clone();
        self.search.add(&mut self.placements, Placement::File { program, part: part.clone(), bias, is_user: false });
        self.search.add(&mut self.placements, Placement::File { program, part, bias, is_user })
    }

    fn covering(&self, pc: u64, is_user: bool) -> Vec<PlacementId> {
        let covers = |&placement: &PlacementId| {
            let program = self.in_file(placement, pc).map(|(program, _)| &self.programs[program]);
            program.is_some_and(|program| !(program.is_abandoned() || is_user && program.is_patched()))
        };
        let mut covering: Vec<_> = self.search.placed.iter().copied().filter(covers).collect();
        // Firmware and a kernel at its physical address outrank a process that has used the same addresses.
        if !is_user && covering.iter().any(|placement| self.search.trusted.contains(placement)) && self.has_kernel {
            covering.retain(|placement| self.search.trusted.contains(placement));
        }
        covering
    }

    fn may_move_to(&self, program: &Program, pc: u64, is_user: bool) -> bool {
        !program.is_abandoned()
            && match program.kind {
                Kind::Fixed => false,
                Kind::Movable => !self.is_upper(pc),
                Kind::Kernel | Kind::Module => !is_user,
            }
    }

    /// Every way to put some code of a movable file at `pc`.
    fn hypotheses(&mut self, pc: u64, is_user: bool, is_aligned: bool) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for (index, program) in self.programs.iter().enumerate() {
            let may_be_unaligned = program.kind == Kind::Module && self.is_upper(pc);
            let step = match program.alignment().filter(|_| self.may_move_to(program, pc, is_user)) {
                Some(alignment) if is_aligned => alignment,
                Some(_) if may_be_unaligned && self.search.unaligned_tries < UNALIGNED_TRIES => 2,
                _ => continue,
            };
            for (part, range) in program.parts.iter().enumerate() {
                // Sections may lie far apart.
                let addresses = program.code_in(range).flat_map(|code| {
                    (code.start.saturating_add(pc.wrapping_sub(code.start) % step)..code.end).step_by(step as usize)
                });
                let biases = addresses.map(|address| pc.wrapping_sub(address));
                let candidate = |bias| Candidate { program: index, part, bias, is_placed: false };
                candidates.extend(biases.take(UNALIGNED_TRIES as usize).map(candidate));
            }
        }
        self.search.unaligned_tries += if is_aligned { 0 } else { candidates.len() as u64 };
        candidates
    }

    /// The candidates that explain the trace best, and whether more of it could change that.
    fn judge(&self, candidates: &[Candidate], at: &Arrival, ahead: &[Input]) -> (Vec<Candidate>, bool) {
        let mut contenders = candidates.to_vec();
        for limit in [FIRST_LOOK, usize::MAX] {
            if contenders.is_empty() {
                break;
            }
            let (clues, has_more) = self.clues(at, ahead, limit);
            let mut scores: Vec<_> = contenders.iter().map(|&it| (it, self.score(it, &clues))).collect();
            scores.retain(|&(_, (bits, is_alive))| is_alive || bits >= CERTAIN);
            let best = scores.iter().map(|&(_, score)| score).max();
            let is_clear = scores.len() == 1 && best.is_some_and(|(bits, _)| bits >= CERTAIN);
            contenders = scores.iter().map(|&(candidate, _)| candidate).collect();
            if is_clear || !has_more || scores.is_empty() {
                let is_enough = |candidate: &Candidate, bits| {
                    let program = &self.programs[candidate.program];
                    let starts = program.entries.contains(&at.pc.wrapping_sub(candidate.bias));
                    let enough = if program.agreement.seen > 0 { ENOUGH_IF_SEEN } else { ENOUGH_IF_PLACED };
                    if candidate.is_placed { starts || bits >= enough } else { bits >= ENOUGH_IF_FOUND }
                };
                let leading = scores.iter().filter(|(it, score)| Some(*score) == best && is_enough(it, score.0));
                let leaders: Vec<_> = leading.map(|&(candidate, _)| candidate).collect();
                let is_conclusive = scores.is_empty() || leaders.len() == 1;
                return (leaders, is_conclusive);
            }
        }
        (Vec::new(), true)
    }

    /// The distinct steps that the same task takes on the same side of the kernel, and whether `limit` cut them short.
    fn clues(&self, first: &Arrival, ahead: &[Input], limit: usize) -> (Vec<Clue>, bool) {
        const NEAR: u64 = 16;
        let (mut clues, mut seen, mut steps) = (Vec::new(), FxHashSet::default(), 0);
        let mut add = |from: &Arrival, next| {
            let clue = Clue { pc: from.pc, source: from.source, next };
            clues.extend(seen.insert(clue).then_some(clue));
        };
        let (mut previous, mut is_away) = (*first, false);
        for input in ahead.iter().take_while(|input| !matches!(input, Input::Gap | Input::Task(_))) {
            let Some(at) = self.arrival(input) else { continue };
            let is_near = || at.pc.wrapping_sub(previous.pc) <= self.extent(&previous) + NEAR;
            if self.search.switch_keys.contains(&at.key()) || steps == limit {
                break;
            } else if self.is_upper(at.pc) != self.is_upper(first.pc) {
                is_away = true;
            } else if is_away && !self.is_linux && !is_near() {
                break;
            } else if self.vectors.contains(&at.pc) || (is_away && self.is_system_page(at.pc) && !is_near()) {
                is_away = true;
            } else if !is_away || self.has_kernel || is_near() {
                add(&previous, (!is_away && previous.mark == crate::fold::Mark::None).then_some(at.pc));
                (previous, is_away, steps) = (at, false, steps + 1);
            }
        }
        add(&previous, None);
        (clues, steps == limit)
    }

    fn extent(&self, at: &Arrival) -> u64 {
        let Source::Block(block, _) = at.source else { return 0 };
        self.blocks.get(block, self.blocks.length(block) - 1).0.wrapping_sub(at.pc)
    }

    /// How many of the instructions that the trace gives at `pc` the candidate has, and how many it has not.
    fn same_bytes(&self, candidate: Candidate, pc: u64, source: Source) -> (i32, i32) {
        let has = |pc: u64, bytes: &[u8]| self.programs[candidate.program].has(pc.wrapping_sub(candidate.bias), bytes);
        let count = |(same, other), has| (same + i32::from(has == Some(true)), other + i32::from(has == Some(false)));
        match source {
            Source::Word(0) => (0, 0),
            Source::Word(word) => count((0, 0), has(pc, &word.to_le_bytes()[..if word & 3 == 3 { 4 } else { 2 }])),
            Source::Block(block, first) => {
                let instructions = (first..self.blocks.length(block)).map(|index| self.blocks.get(block, index));
                instructions.map(|(pc, instruction)| has(pc, instruction.bytes)).fold((0, 0), count)
            }
        }
    }

    /// Its bits, and whether it lasted to the end.
    fn score(&self, candidate: Candidate, clues: &[Clue]) -> (i32, bool) {
        let program = &self.programs[candidate.program];
        let part = &program.parts[candidate.part];
        let inside = |pc: u64| Some(pc.wrapping_sub(candidate.bias)).filter(|address| part.contains(address));
        let mut bits = 0;
        for &Clue { pc, source, next } in clues {
            let Some(address) = inside(pc) else { continue };
            let (earned, contradictions) = match (source, program.decode(address), next) {
                (Source::Word(0), None, _) => (0, 1),
                (Source::Word(0), _, None) => (0, 0),
                (Source::Word(0), Some(decoded), Some(next)) => {
                    let step = next.wrapping_sub(pc) as i64;
                    let is_open = decoded.offset.is_none() && !matches!(decoded.flow, Flow::Next | Flow::Wait);
                    match decoded.flow {
                        flow if step == decoded.length.into() && flow.can_fall_through() => (SAME_LENGTH, 0),
                        _ if decoded.offset == Some(step) => (DIRECT_JUMP, 0),
                        Flow::Unknown if (1..=4).contains(&step) => (0, 1),
                        // A trap to a handler that is not known yet, or a retry.
                        Flow::Unknown | Flow::SystemCall | Flow::Break => (0, 0),
                        _ if is_open && !(1..=4).contains(&step) => (INDIRECT_JUMP, 0),
                        _ if inside(next).is_none() || step == 0 => (0, 0),
                        _ => (0, 1),
                    }
                }
                _ => {
                    let (same, other) = self.same_bytes(candidate, pc, source);
                    (same * SAME_BYTES, other)
                }
            };
            if contradictions > 0 && !program.is_patched() {
                return (bits, false);
            }
            bits += earned - contradictions * SAME_BYTES;
            // A patch may be the very first thing that a kernel runs, but one of many guesses gets no such credit.
            if bits < if candidate.is_placed { -2 * SAME_BYTES } else { 0 } {
                return (bits, false);
            }
        }
        (bits, true)
    }
}
