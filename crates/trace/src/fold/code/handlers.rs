//! Recognises the start of a trap handler by its code, for the first time that a trace without marks enters it.

use rustc_hash::FxHashSet;

use super::decode::{Flow, Hint};
use super::{Code, PlacementId, SiteId};

/// Instructions looked at.
const REACH: usize = 400;

/// What the code does on its way from an address, stepping over calls.
#[derive(Default)]
struct Paths {
    returns: bool,
    returns_from_trap: bool,
    reads_trap: bool,
}

impl Code {
    /// Whether a handler surely starts here, so that even a call or return that seems to lead here was interrupted.
    pub fn opens_handler(&mut self, site: SiteId) -> bool {
        let detail = self.details[site];
        let known = detail.opens_handler.or((detail.hint == Hint::SwapsScratch).then_some(true));
        let opens = known.unwrap_or_else(|| {
            let opening = self.opening(detail.placement, detail.pc);
            let is_start = self.is_entry(site) || self.sites[site].flow == Flow::Jump;
            opening == Hint::SwapsScratch
                || (opening == Hint::Store && is_start && {
                    let paths = self.paths(detail.placement, detail.pc);
                    paths.returns_from_trap && !paths.returns
                })
        });
        self.details[site].opens_handler = Some(opens);
        opens
    }

    /// Whether a handler may start here, given that no instruction led here.
    pub fn may_open_handler(&mut self, site: SiteId) -> bool {
        let (placement, pc) = (self.details[site].placement, self.details[site].pc);
        let follows_end = || {
            let ends = |flow: Flow| !flow.can_fall_through() && !flow.is_call();
            self.before(placement, pc, |before| ends(before.flow) || before.hint == Hint::Nop).is_some()
        };
        let is_start = self.is_entry(site) || self.sites[site].flow == Flow::Jump || follows_end();
        self.opens_handler(site)
            || (is_start && {
                let paths = self.paths(placement, pc);
                paths.returns_from_trap || paths.reads_trap
            })
    }

    /// The first thing that the code at `pc` does to memory or to a scratch register.
    fn opening(&self, placement: PlacementId, mut pc: u64) -> Hint {
        for _ in 0..6 {
            let Some(decoded) = self.decode(placement, pc) else { break };
            pc = match (decoded.hint, decoded.flow, decoded.offset) {
                (Hint::None | Hint::Nop | Hint::ReadsTrap, Flow::Next, _) => self.offset(pc, decoded.length.into()),
                (_, Flow::Jump, Some(offset)) => self.offset(pc, offset),
                (hint, ..) => return hint,
            };
        }
        Hint::None
    }

    fn paths(&self, placement: PlacementId, start: u64) -> Paths {
        let (mut paths, mut seen, mut open) = (Paths::default(), FxHashSet::default(), vec![start]);
        let function = |pc| self.in_file(placement, pc).map(|(at, pc)| self.programs[at].image.function_at(pc).entry);
        while let Some(pc) = open.pop().filter(|_| seen.len() < REACH) {
            let Some(decoded) = self.decode(placement, pc).filter(|_| seen.insert(pc)) else { continue };
            paths.returns |= decoded.flow == Flow::Return;
            paths.returns_from_trap |= decoded.flow == Flow::TrapReturn;
            paths.reads_trap |= decoded.hint == Hint::ReadsTrap;
            open.extend(decoded.offset.filter(|_| !decoded.flow.is_call()).map(|offset| self.offset(pc, offset)));
            let next = self.offset(pc, decoded.length.into());
            // A call that ends its function does not return.
            if decoded.flow.can_fall_through() || (decoded.flow.is_call() && function(next) == function(pc)) {
                open.push(next);
            }
        }
        paths
    }
}
