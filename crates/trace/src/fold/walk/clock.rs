//! A lane's time. It ticks where a slice of the timeline ends, a counter was read, or a trigger waits for a cycle.

use super::{After, MAX_TIME, Walker};
use crate::fold::tree::Place;
use crate::fold::triggers::Watch;

impl Walker<'_> {
    /// Prepares for something that happened in `cycle`, unless that is out of range.
    pub(super) fn reach(&mut self, cycle: u64) -> bool {
        if cycle >= MAX_TIME || self.shared.incidents.is_too_long {
            self.shared.incidents.is_too_long = true;
            return false;
        }
        self.end = cycle + 1;
        if self.core.after == After::Start {
            self.skip_to(cycle);
        } else if self.end < self.core.now {
            self.shared.incidents.steps_back += u64::from(self.core.rehearsal.is_none());
            self.core.after = After::Gap;
            self.skip_to(cycle);
        }
        true
    }

    /// Sets the clock without charging anything.
    pub(super) fn skip_to(&mut self, time: u64) {
        self.flush();
        (self.core.now, self.core.since) = (time, time);
        self.tick(time + 1);
    }

    /// Charges the time up to `end` to the present site.
    pub(super) fn spend(&mut self, end: u64) {
        let slot = self.shared.code.sites[self.core.site].slot + 1;
        loop {
            let until = end.min(self.core.deadline).max(self.core.now);
            self.add(slot, until - self.core.now);
            self.core.now = until;
            if until >= end {
                return;
            }
            self.tick(end);
        }
    }

    /// Reports where the time since the last tick went.
    pub(super) fn flush(&mut self) {
        let (shared, core) = (&mut *self.shared, &mut *self.core);
        core.use_tally(core.tally);
        for id in core.tallies.listed.drain(..) {
            let tally = &mut core.tallies.all[id];
            let (elapsed, retired) = (std::mem::take(&mut tally.elapsed), std::mem::take(&mut tally.retired));
            tally.is_listed = false;
            let context = (tally.place != Place::NONE).then(|| tally.place.context());
            if elapsed == 0 && retired == 0 {
                continue;
            }
            core.cursors.iter_mut().for_each(|cursor| cursor.add(context, elapsed));
            if let Some(context) = context {
                shared.incidents.note_charged(elapsed.max(retired));
                let weight = &mut shared.tree.contexts[context].weight;
                *weight = weight.saturating_add(elapsed);
                shared.strips.add(core.lane, core.ticked..core.now, context, [elapsed, retired]);
            }
        }
        core.ticked = core.now;
    }

    /// `horizon` is a time that the lane is known to reach.
    pub(super) fn tick(&mut self, horizon: u64) {
        self.flush();
        if self.core.rehearsal.is_some() {
            self.core.deadline = MAX_TIME;
            return;
        }
        let now = self.core.now;
        while let Some((_, watch)) = self.core.cycle_triggers.pop_if(|(time, _)| *time <= now) {
            self.fire(watch);
        }
        let (shared, core) = (&mut *self.shared, &mut *self.core);
        let reading = shared.counters.advance(core.lane, &mut core.cursors, now);
        let trigger = core.cycle_triggers.last().map_or(u64::MAX, |&(time, _)| time);
        let slice = if core.is_counting { shared.strips.end_of_slice(now, horizon) } else { u64::MAX };
        core.deadline = reading.min(trigger).min(slice).min(MAX_TIME.max(now + 1));
    }

    pub(super) fn fire(&mut self, watch: Watch) {
        if watch == Watch::NONE || self.core.rehearsal.is_some() {
            return;
        }
        let is_counting = self.shared.code.triggers.fire(watch, self.core.is_counting);
        if !self.shared.code.blocks.is_empty() {
            self.shared.triggered = Some((is_counting, self.core.cycle_triggers.len()));
        }
        self.set_counting(is_counting);
    }

    pub(super) fn set_counting(&mut self, is_counting: bool) {
        if is_counting == self.core.is_counting {
            return;
        }
        self.flush();
        self.core.is_counting = is_counting;
        self.core.tallies.epoch = self.shared.new_epoch();
        // The slice of the timeline is found at the next tick.
        self.core.deadline = self.core.now;
        if self.core.after != After::Start || !self.core.label_depths.is_empty() {
            self.settle();
        }
    }
}
