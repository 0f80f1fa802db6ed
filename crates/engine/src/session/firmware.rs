//! Follows what firmware does: tasks, interrupts, masking, sleep, accesses that nothing serves, and never ending.

use whyslow_guest::board::Incident;
use whyslow_stacks::Stopwatch;

use super::{Position, Session};
use crate::processor::Books;
use crate::{Detail, Options};

/// So many tasks that start in one function are shown apart.
const NAMESAKES: usize = 32;

impl Session {
    pub(super) fn number_tasks(&mut self) {
        let Books { stacks, functions, .. } = self.processor.books();
        if !self.options.is_paged() {
            stacks.number_tasks((2..=NAMESAKES).map(|number| functions.marker(&format!("[task #{number}]"))).collect());
        }
    }

    /// Interrupts are timed on every board, and calls wherever they are asked for.
    pub(super) fn start_stopwatch(&mut self) {
        let Options { worst, machine, analysis, .. } = &self.options;
        if !self.options.is_paged() || !worst.is_empty() {
            self.processor.books().stacks.stopwatch = Some(Box::new(Stopwatch::new(worst.clone())));
        }
        let is_rough = machine.out_of_order.is_some() || !analysis.ideal.is_empty();
        if is_rough && !worst.is_empty() && analysis.detail != Detail::Fast {
            self.warn("--worst counts the cycles of --detail fast, which here are not the profile's".into());
        }
    }

    /// Whether `--until` has fired, in which case the profile says so.
    pub(super) fn has_reached_its_end(&mut self) -> bool {
        let is_over = self.processor.books().triggers.is_over();
        if let Some(trigger) = self.options.until.as_ref().filter(|_| is_over) {
            self.details.facts.push(("Ended".into(), format!("at --until {trigger}")));
            self.world.flush_console();
            self.follow_events();
        }
        is_over
    }

    pub(super) fn follow_incident(&mut self, incident: Incident) {
        let (thread, now) = (self.last_thread, self.processor.cycles());
        // The instruction that stopped, or where the last quantum ended.
        let before = self.threads[&thread];
        match incident {
            Incident::Interrupt { cause, handler } => {
                let Position { pc, sp } = self.observe(thread);
                let Books { stacks, functions, .. } = self.processor.books();
                stacks.relocate(functions.target(before.pc));
                stacks.enter_interrupt(functions.marker(&format!("[{cause}]")), before.sp, functions.target(pc), sp);
                stacks.time_interrupt(handler, cause, before.pc, now);
            }
            Incident::Masked => self.processor.books().stacks.time_mask(before.pc, None, now),
            Incident::MaskedByTrap { cause, handler, from } => {
                self.processor.books().stacks.time_mask(handler, Some((cause, from)), now);
            }
            Incident::Unmasked => self.processor.books().stacks.time_unmask(now),
            Incident::Unserved { access, remedy } => {
                let (function, line) = self.processor.books().functions.source_of(before.pc);
                let line = line.unwrap_or_else(|| format!("{:#x} (build with -g for its line)", before.pc));
                self.warn(format!("the {access} at {line} in {function} faulted: {remedy}"));
            }
        }
    }

    /// A `cycle:` trigger that falls within the sleep cuts it there.
    pub(super) fn sleep(&mut self, cycles: u64) {
        let (pc, end) = (self.threads[&self.last_thread].pc, self.processor.cycles() + cycles);
        loop {
            let now = self.processor.cycles();
            let Books { stacks, functions, triggers } = self.processor.books();
            triggers.reach_cycle(now, stacks);
            if now == end || triggers.is_over() {
                return;
            }
            let until = triggers.next_cycle().map_or(end, |cycle| cycle.min(end));
            stacks.sleep(pc, functions.marker(whyslow_profile::IDLE_NODE), now..until);
            self.processor.idle(until - now);
        }
    }
}
