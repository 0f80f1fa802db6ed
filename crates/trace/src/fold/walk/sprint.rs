//! The common cases: steps that have been taken before, in the same context.
//!
//! Within a function an input costs one table lookup and two additions, and no branch depends on which way the traced
//! program went. Calls, returns and tail calls follow an [`Edge`](super::tallies::Edge) or pop a frame.

use super::stack::{Frame, MAX_FRAMES, Reason};
use super::{After, Core};
use crate::fold::code::decode::Flow;
use crate::fold::code::programs::PAGE;
use crate::fold::code::{Code, Counted, RECENT, Site, SiteId, Slot, block_key};
use crate::fold::queue::Input;
use crate::fold::{Mark, Packed, Step};

/// Takes inputs until they end, or one needs a [`Walker`](super::Walker).
#[inline(always)]
pub fn sprint(code: &mut Code, core: &mut Core, inputs: &mut impl Iterator<Item = Input>) -> Option<Input> {
    if core.after != After::Retired || code.details[core.site].is_part {
        return inputs.next();
    }
    let (width, is_timed, deadline) = (code.width, core.is_timed, core.deadline);
    loop {
        let (sites, recent) = (&code.sites[..], &*code.recent);
        let counters = &mut core.tallies.all[core.tally].counters[..];
        let (mut id, mut now, mut retired) = (core.site, core.now, core.retired);
        let mut site = &sites[id.index()];
        // The input that ended the stretch, and its key, word and end if a hop may do for it.
        let (input, hop) = loop {
            let Some(input) = inputs.next() else { break (None, None) };
            match input {
                Input::Commit(commit) => {
                    let (pc, word) = (width.address(commit.pc), width.word(commit.word));
                    let end = if is_timed { commit.cycle } else { now }.wrapping_add(1);
                    if end < now || end > deadline || commit.mark != Mark::None {
                        break (Some(input), None);
                    }
                    let next = recent[Code::recent_index(pc)];
                    let found = &sites[next.index()];
                    if found.key == pc && follows(site, next) && (word == 0 || word == found.word) {
                        (id, site) = (next, found);
                    } else if !site.is_page || !site.matches(pc, word) {
                        break (Some(input), Some((pc, word, end)));
                    }
                    let Some([runs, cycles]) = counters.get_mut(site.slot as usize..site.slot as usize + 2) else {
                        break (Some(input), Some((ARRIVED, word, end)));
                    };
                    *runs = runs.wrapping_add(1);
                    *cycles = cycles.wrapping_add(end - now);
                    (now, retired) = (end, retired + 1);
                }
                Input::Step(Step::Run(block)) => {
                    let key = block_key(block);
                    let next = recent[Code::recent_index(key)];
                    let found = &sites[next.index()];
                    if now >= deadline {
                        break (Some(input), None);
                    } else if found.key != key || !follows(site, next) {
                        break (Some(input), Some((key, 0, 0)));
                    }
                    (id, site) = (next, found);
                    let Some(runs) = counters.get_mut(site.slot as usize) else {
                        break (Some(input), Some((ARRIVED, 0, 0)));
                    };
                    *runs += 1;
                    (now, retired) = (now + u64::from(site.word), retired + u64::from(site.instructions));
                }
                Input::Step(Step::Stall { instruction, cycles }) if instruction < site.instructions => {
                    let Some(sum) = counters.get_mut(site.slot as usize + 1 + usize::from(instruction)) else {
                        break (Some(input), None);
                    };
                    *sum += u64::from(cycles);
                    now += u64::from(cycles);
                }
                Input::Step(Step::Event { .. }) | Input::Event { .. } => {
                    let (instruction, metric, amount) = match input {
                        Input::Step(Step::Event { instruction, metric, amount }) => {
                            (instruction, metric.into(), amount.into())
                        }
                        Input::Event { metric, amount } => (0, metric, amount),
                        _ => unreachable!("it is one of the two"),
                    };
                    let slot = code.known_slot(Slot { site: id, instruction, counted: Counted::Event(metric) });
                    let Some(sum) = slot.and_then(|slot| counters.get_mut(slot as usize)) else {
                        break (Some(input), None);
                    };
                    *sum = sum.saturating_add(amount);
                }
                _ => break (Some(input), None),
            }
        };
        (core.site, core.now, core.retired) = (id, now, retired);
        let Some((key, word, end)) = hop else { return input };
        if key != ARRIVED && !core.hop(code, key, word) {
            return input;
        }
        let site = &code.sites[core.site];
        if let Some(Input::Commit(_)) = input {
            core.tallies.add(core.tally, site.slot as usize + 1, end - now);
            core.now = end;
        } else {
            core.now += u64::from(site.word);
        }
        core.tallies.add(core.tally, site.slot as usize, 1);
        core.retired += u64::from(site.instructions);
    }
}

/// The same for packed commits that follow one in `cycle`, which it moves on. Returns those that it has not taken.
#[inline(never)]
pub fn sprint_packed<'a>(code: &mut Code, core: &mut Core, cycle: &mut u64, mut words: &'a [u64]) -> &'a [u64] {
    let is_ready = core.after == After::Retired && !code.details[core.site].is_part && core.is_timed;
    if !is_ready || core.now.checked_sub(1) != Some(*cycle) || core.now > core.deadline {
        return words;
    }
    loop {
        words = stretch(code, core, words);
        let Some((&word, rest)) = words.split_first() else { break };
        let (pc, delay) = Packed::split(word);
        if core.now + delay > core.deadline || !core.hop(code, code.width.address(pc), 0) {
            break;
        }
        let slot = code.sites[core.site].slot as usize;
        core.tallies.add(core.tally, slot + 1, delay);
        core.tallies.add(core.tally, slot, 1);
        (core.now, core.retired, words) = (core.now + delay, core.retired + 1, rest);
    }
    *cycle = core.now - 1;
    words
}

/// Takes commits while they stay in the function.
#[inline(always)]
fn stretch<'a>(code: &Code, core: &mut Core, words: &'a [u64]) -> &'a [u64] {
    let (site, room) = (&code.sites[core.site], core.deadline - core.now);
    let (counters, traced_bits) = (&mut core.tallies.all[core.tally].counters[..], code.width.traced_bits());
    let (taken, room) = if site.is_page {
        within_page(site, counters, words, traced_bits, room)
    } else {
        let (taken, room) = along_successors(&code.sites, &code.recent, counters, words, traced_bits, site, room);
        if let Some(&last) = words[..taken].last() {
            core.site = code.recent[Code::recent_index(Packed::split(last).0)];
        }
        (taken, room)
    };
    core.now = core.deadline - room;
    core.retired += taken as u64;
    &words[taken..]
}

/// Counts commits for at most `room` cycles. Returns how many, and the room left. It is a function of its own, with
/// plain arguments, so that its loop fits in the host's registers.
#[inline(never)]
fn along_successors(
    sites: &[Site],
    recent: &[SiteId; RECENT],
    counters: &mut [u64],
    words: &[u64],
    traced_bits: u64,
    first: &Site,
    mut room: u64,
) -> (usize, u64) {
    let mut site = first;
    let end = words.iter().position(|&word| {
        let (pc, delay) = Packed::split(word);
        let next = recent[Code::recent_index(pc)];
        let Some(found) = sites.get(next.index()) else { return true };
        if (found.key ^ pc) & traced_bits != 0 || !follows(site, next) || delay > room {
            return true;
        }
        let Some([runs, cycles]) = counters.get_mut(found.slot as usize..found.slot as usize + 2) else { return true };
        (*runs, *cycles) = (runs.wrapping_add(1), cycles.wrapping_add(delay));
        (site, room) = (found, room - delay);
        false
    });
    (end.unwrap_or(words.len()), room)
}

/// The same for a page of unknown code.
fn within_page(page: &Site, counters: &mut [u64], words: &[u64], traced_bits: u64, room: u64) -> (usize, u64) {
    let Some([runs, cycles]) = counters.get_mut(page.slot as usize..page.slot as usize + 2) else { return (0, room) };
    let mut left = room;
    let end = words.iter().position(|&word| {
        let (pc, delay) = Packed::split(word);
        let is_over = (page.key ^ pc) & traced_bits >= PAGE || delay > left;
        left -= if is_over { 0 } else { delay };
        is_over
    });
    let taken = end.unwrap_or(words.len());
    (*runs, *cycles) = (runs.wrapping_add(taken as u64), cycles.wrapping_add(room - left));
    (taken, left)
}

/// In place of a key: the site has been reached, and only its counters are missing. No instruction ends the address
/// space, and a commit that claims to is counted as the one before it.
const ARRIVED: u64 = u64::MAX;

/// A product, because a compiler turns two comparisons into a branch that mispredicts whenever the traced one does.
#[inline(always)]
fn follows(site: &Site, next: SiteId) -> bool {
    let [first, second] = site.successors.map(|successor| u64::from(successor.0 ^ next.0));
    first * second == 0
}

impl Core {
    /// Moves on to `key`, if the way is known.
    #[inline(always)]
    fn hop(&mut self, code: &mut Code, key: u64, word: u32) -> bool {
        let site = code.sites[self.site];
        if matches!(site.flow, Flow::Return | Flow::Opaque) && self.try_return(code, key, word) {
            return true;
        }
        let link = site.link().and_then(|slot| self.tallies.all[self.tally].counters.get(slot));
        let mut index = link.map_or(0, |&index| index as usize);
        if self.tallies.edges[index].key != key || index == 0 {
            let Some(found) = self.look_up(code, key) else { return self.try_successors(code, key, word) };
            index = found;
        }
        let edge = &mut self.tallies.edges[index];
        let is_held = if edge.is_call { self.stack.frames.len() >= MAX_FRAMES } else { self.stack.switching.is_some() };
        if edge.to == SiteId::NONE || is_held || (word != 0 && word != code.sites[edge.to].word) {
            return false;
        }
        edge.count += 1;
        let (to, tally) = (edge.to, edge.tally);
        if edge.is_call {
            let (place, epoch) = (self.tallies.all[self.tally].place, self.tallies.epoch);
            self.stack.frames.push(Frame { site: self.site, reason: Reason::Call, place, epoch, tally: self.tally });
        }
        self.site = to;
        self.use_tally(tally);
        true
    }

    #[inline(always)]
    fn try_return(&mut self, code: &Code, key: u64, word: u32) -> bool {
        let Some(&Frame { site, reason: Reason::Call, epoch, tally, .. }) = self.stack.frames.last() else {
            return false;
        };
        let mut back = code.sites[site].back;
        if back == SiteId::NONE || epoch != self.tallies.epoch {
            return false;
        }
        if !code.sites[back].matches(key, word) {
            // A source may have several blocks for one address.
            let other = code.recent[Code::recent_index(key)];
            let place = |site: SiteId| (code.details[site].pc, code.details[site].placement);
            if other == SiteId::NONE || !code.sites[other].matches(key, word) || place(other) != place(back) {
                return false;
            }
            back = other;
        }
        self.stack.frames.pop();
        self.site = back;
        self.use_tally(tally);
        true
    }

    /// Finds an edge that the site's link does not name, and makes it do so.
    #[inline]
    fn look_up(&mut self, code: &Code, key: u64) -> Option<usize> {
        let site = &code.sites[self.site];
        // The frame comes first, and is out of date.
        if site.flow == Flow::Return && self.stack.frames.last().is_some_and(|top| top.returns_to(code, key)) {
            return None;
        }
        let index = *self.tallies.edge_index.get(&(self.tally, self.site, key))?;
        if let Some(slot) = site.link() {
            *self.tallies.counter(self.tally, slot) = index.into();
        }
        Some(index as usize)
    }

    /// For when another site has taken the successor's place among the recent ones.
    fn try_successors(&mut self, code: &mut Code, key: u64, word: u32) -> bool {
        let is_next = |next: &SiteId| *next != SiteId::VACANT && code.sites[*next].matches(key, word);
        let Some(next) = code.sites[self.site].successors.into_iter().find(is_next) else { return false };
        code.recent[Code::recent_index(key)] = next;
        self.site = next;
        true
    }
}
