//! Which instructions, or cycles, turn counting on and off, change the region, end the run, or start a call that is timed.

use whyslow_isa::Isa;
use whyslow_stacks::{Stacks, Trigger, TriggerError};
use whyslow_symbols::nearest_names;

use crate::callgrind::Rules;
use crate::functions::FunctionMap;
use crate::regions::{Regions, may_be_request};

/// The triggers that watch one instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    start: bool,
    stop: bool,
    until: bool,
    pub may_be_request: bool,
    /// It starts a function that one of Callgrind's options names.
    pub has_hook: bool,
}

struct Watch {
    trigger: Trigger,
    /// Where it is in memory now, sorted.
    addresses: Vec<u64>,
    was_found: bool,
    fired: bool,
}

impl Watch {
    fn new(trigger: Trigger) -> Self {
        Self { trigger, addresses: Vec::new(), was_found: false, fired: false }
    }

    fn resolve(&mut self, functions: &FunctionMap) {
        self.addresses.clear();
        match &self.trigger {
            Trigger::Function(name) => {
                for (module, range) in functions.mapped() {
                    let entries = module.image.find(name).into_iter().map(|entry| entry.wrapping_add(module.bias));
                    self.addresses.extend(entries.filter(|entry| range.contains(entry)));
                }
            }
            &Trigger::Address(address) => {
                self.addresses.push(address);
                self.addresses.extend(functions.modules().first().map(|program| address.wrapping_add(program.bias)));
            }
            Trigger::Cycle(_) | Trigger::Instruction { .. } => {}
        }
        self.addresses.sort_unstable();
        self.was_found |= !self.addresses.is_empty();
    }

    fn matches(&self, pc: u64, bits: u32) -> bool {
        match self.trigger {
            Trigger::Instruction { value, mask } => bits & mask == value,
            _ => self.addresses.binary_search(&pc).is_ok(),
        }
    }

    fn pending_cycle(&self) -> Option<u64> {
        match self.trigger {
            Trigger::Cycle(cycle) if !self.fired => Some(cycle),
            _ => None,
        }
    }

    fn check(&self, functions: &FunctionMap) -> Result<(), TriggerError> {
        match &self.trigger {
            Trigger::Function(name) if !self.was_found => Err(TriggerError::UnknownFunction {
                name: name.clone(),
                nearest: nearest_names(name, functions.names()),
            }),
            _ => Ok(()),
        }
    }
}

/// The triggers of a run. They act on all of a process's threads.
pub struct Triggers {
    start: Option<Watch>,
    stop: Option<Watch>,
    until: Option<Watch>,
    timed: Vec<Watch>,
    pub regions: Regions,
    follows_requests: bool,
    pub follows_heap: bool,
}

impl Triggers {
    pub fn new(start: Option<Trigger>, stop: Option<Trigger>) -> Self {
        let [start, stop] = [start, stop].map(|trigger| trigger.map(Watch::new));
        let regions = Regions::new(None);
        Self { start, stop, until: None, timed: Vec::new(), regions, follows_requests: false, follows_heap: false }
    }

    /// The program's requests, by Callgrind's `rules` if there are any, and perhaps its allocators.
    pub fn following(self, rules: Option<Rules>, follows_heap: bool) -> Self {
        Self { regions: Regions::new(rules), follows_requests: true, follows_heap, ..self }
    }

    pub fn until(self, until: Option<Trigger>) -> Self {
        Self { until: until.map(Watch::new), ..self }
    }

    pub fn timing(self, functions: &[String]) -> Self {
        Self { timed: functions.iter().map(|name| Watch::new(Trigger::Function(name.clone()))).collect(), ..self }
    }

    /// Only the first process ends at `--until`.
    pub fn enter_child(&mut self) {
        self.until = None;
        self.regions.enter_child();
    }

    pub fn is_over(&self) -> bool {
        self.until.as_ref().is_some_and(|watch| watch.fired)
    }

    /// Whether they need the running total of cycles.
    pub fn need_cycles(&self) -> bool {
        self.next_cycle().is_some() || !self.timed.is_empty()
    }

    /// The timed functions that start at `pc`, by their indices.
    pub fn timed_at(&self, pc: u64) -> impl Iterator<Item = usize> {
        self.timed.iter().enumerate().filter_map(move |(index, watch)| watch.matches(pc, 0).then_some(index))
    }

    fn watches(&self) -> impl Iterator<Item = &Watch> {
        self.start.iter().chain(&self.stop).chain(&self.until)
    }

    pub fn counts_from_entry(&self) -> bool {
        self.start.is_none()
    }

    /// Finds the triggers' addresses again, after the mapped images have changed.
    pub fn resolve(&mut self, functions: &FunctionMap) {
        let watches = self.start.iter_mut().chain(&mut self.stop).chain(&mut self.until).chain(&mut self.timed);
        watches.for_each(|watch| watch.resolve(functions));
    }

    /// Refuses what can never fire. An unknown function passes if a dynamic loader may yet bring it in.
    pub fn check(&self, functions: &FunctionMap, isa: Isa) -> Result<(), TriggerError> {
        for watch in self.watches() {
            if let Trigger::Address(address) = watch.trigger
                && address % 2 == 1
                && isa != Isa::X86_64
            {
                return Err(TriggerError::OddAddress(address));
            }
        }
        if functions.modules().len() > 1 {
            return Ok(());
        }
        self.timed.iter().try_for_each(|watch| watch.check(functions)).map_err(TriggerError::for_timing)?;
        self.watches().try_for_each(|watch| watch.check(functions))
    }

    #[inline]
    pub fn mark(&self, pc: u64, bits: u32) -> Option<Mark> {
        let matches = |watch: &Option<Watch>| watch.as_ref().is_some_and(|watch| watch.matches(pc, bits));
        let (start, stop, until) = (matches(&self.start), matches(&self.stop), matches(&self.until));
        let may_be_request = self.follows_requests && may_be_request(bits);
        (start || stop || until || may_be_request).then_some(Mark {
            start,
            stop,
            until,
            may_be_request,
            has_hook: false,
        })
    }

    /// Acts just before a marked instruction runs. One that both triggers watch toggles counting.
    pub fn fire(&mut self, mark: Mark, stacks: &mut Stacks) {
        self.until.iter_mut().for_each(|watch| watch.fired |= mark.until);
        if self.is_over() {
            return stacks.set_counting(false);
        }
        let counting = stacks.is_counting();
        let (marked, watch) = if counting { (mark.stop, &mut self.stop) } else { (mark.start, &mut self.start) };
        if marked && let Some(watch) = watch {
            watch.fired = true;
            stacks.set_counting(!counting);
        }
    }

    /// The earliest cycle that a trigger still waits for.
    pub fn next_cycle(&self) -> Option<u64> {
        self.watches().filter_map(Watch::pending_cycle).min()
    }

    /// Fires the triggers that wait for a cycle up to `now`.
    pub fn reach_cycle(&mut self, now: u64, stacks: &mut Stacks) {
        while let Some(cycle) = self.next_cycle().filter(|&cycle| cycle <= now && !self.is_over()) {
            for (watch, counting) in [(&mut self.start, true), (&mut self.stop, false), (&mut self.until, false)] {
                if let Some(watch) = watch.as_mut().filter(|watch| watch.pending_cycle() == Some(cycle)) {
                    watch.fired = true;
                    stacks.set_counting(counting);
                }
            }
        }
    }

    /// What to tell the user about triggers that never fired.
    pub fn warnings(&self, functions: &FunctionMap) -> Vec<String> {
        let started = self.start.as_ref().is_none_or(|watch| watch.fired);
        let mut warnings = Vec::new();
        for (flag, watch, effect) in [
            ("--start", &self.start, "so nothing in the first process was counted"),
            ("--stop", &self.stop, "so counting went on to the end"),
            ("--until", &self.until, "so the program ran to its own end"),
        ] {
            let Some(watch) = watch.as_ref().filter(|watch| !watch.fired) else { continue };
            let trigger = &watch.trigger;
            match watch.check(functions) {
                Err(error) => warnings.push(format!("{flag} {trigger} never fired: {error}")),
                Ok(()) if flag == "--stop" && !started => {}
                Ok(()) => warnings.push(format!(
                    "{flag} {trigger} never fired, {effect}; a run without triggers shows what the program reaches"
                )),
            }
        }
        let unknown = self.timed.iter().filter_map(|watch| watch.check(functions).err());
        warnings.extend(unknown.map(|error| error.for_timing().to_string()));
        warnings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_x86_has_instructions_at_odd_addresses() {
        let triggers = Triggers::new(Some(Trigger::Address(0x11)), None);
        let check = |isa| triggers.check(&FunctionMap::new(), isa);
        assert!(check(Isa::Rv64).unwrap_err().to_string().contains("odd address"));
        assert!(check(Isa::X86_64).is_ok());
    }
}
