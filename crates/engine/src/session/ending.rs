//! Makes a process's profile, and hands it to whoever waits for it.

use std::io::{self, Write};
use std::path::Path;

use whyslow_profile::Profile;

use super::Session;
use crate::callgrind::{EVENTS, Ending};
use crate::processor::Books;

impl Session {
    /// The host process is about to become another program, so nobody will be left to save the profile.
    pub(super) fn save_before_leaving(&mut self, program: &Path, reason: &str) {
        let warning = format!("{} is {reason}, so it ran without being profiled", program.display());
        self.warn(warning.clone());
        self.finish_samples();
        let profile = self.profile(self.options.callgrind.is_none());
        if self.is_forked_child {
            return self.parts.save(&profile);
        }
        let message = match self.options.output.save(&self.parts.merge_into(profile)) {
            Ok(path) => format!("{warning}; the profile up to there is in {}", path.display()),
            Err(error) => error.to_string(),
        };
        // The host program must still run if stderr is closed.
        let _ = writeln!(io::stderr(), "whyslow: {message}");
    }

    /// Callgrind dumps what is left only if the program `has_ended`.
    pub(super) fn profile(&mut self, has_ended: bool) -> Profile {
        let now = self.processor.cycles();
        let Books { stacks, functions, triggers } = self.processor.books();
        stacks.reach(now);
        let mut details = self.details.clone();
        details.host_seconds = self.started.elapsed().as_secs_f64();
        details.warnings.extend(triggers.regions.finish(has_ended));
        if self.is_forked_child {
            triggers.regions.fired_hooks().for_each(|hook| self.parts.note_hook(hook));
        } else {
            details.warnings.extend(triggers.warnings(functions));
            details.warnings.extend(triggers.regions.hook_warnings(functions, |hook| self.parts.has_noted_hook(hook)));
        }
        let mut profile = self.processor.profile(&self.sampler, details);
        if let Some(riscv) = self.processor.as_riscv() {
            let patterns = self.options.analysis.patterns.then(|| riscv.core().find_patterns(self.world.memory()));
            riscv.core().report_hardware(&mut profile, patterns, self.is_forked_child);
        }
        self.save_for_callgrind(&mut profile);
        profile
    }

    /// Has the process's dumps written, and then takes their events out of the profile.
    fn save_for_callgrind(&mut self, profile: &mut Profile) {
        let Some(callgrind) = &self.options.callgrind else { return };
        let dumps = self.processor.books().triggers.regions.dumps();
        (callgrind.save)(&Ending { profile, command: &self.command, is_child: self.is_forked_child, dumps });
        profile.truncate_metrics(profile.metrics().len() - EVENTS.len());
    }
}
