//! The groups of one description, on all the PMUs that it fits and in all the places where they count.

use std::io;

use super::description::{ACTIVE_UNITS, CYCLES, Description};
use super::formula::Values;
use super::group::{Group, Mode, Place};
use super::metrics::Part;
use super::pmu::Pmu;
use super::scaling::{self, Tally};

/// Intel's cores have a counter for this alone.
const CHEAPEST_EVENT: &str = "instructions";

/// What a bank is to open.
pub(super) struct Plan<'a> {
    pub description: Description,
    pub groups: Vec<Vec<String>>,
    pub places: Vec<(&'a Pmu, Place)>,
    pub mode: Mode,
    /// Its PMU serves one of several kinds of core.
    pub is_hybrid: bool,
}

impl Plan<'_> {
    pub fn descriptors(&self) -> usize {
        self.places.len() * (self.groups.iter().map(Vec::len).sum::<usize>() + usize::from(self.needs_clock()))
    }

    /// Drops the events that a PMU does not have, and tells what is wrong with the first.
    pub fn drop_unknown_events(&mut self) -> Option<String> {
        let mut pmus: Vec<_> = self.places.iter().map(|&(pmu, _)| pmu).collect();
        pmus.dedup_by_key(|pmu| &pmu.name);
        let mut first = None;
        for group in &mut self.groups {
            group.retain(|event| {
                let problem = pmus.iter().find_map(|pmu| pmu.encode(&self.description.events[event]).err());
                problem.map(|it| first.get_or_insert(format!("`{event}` cannot be counted: {it}"))).is_none()
            });
        }
        self.groups.retain(|group| !group.is_empty());
        first
    }

    /// A thread's group is enabled even while the thread is on another kind of core, so that time must not scale it.
    fn needs_clock(&self) -> bool {
        self.is_hybrid && matches!(self.places.first(), Some((_, Place::Thread { .. })))
    }

    /// One group in each place, but for threads that have ended or are another user's, and CPUs that have gone.
    fn open(&self, events: &[String], mode: Mode) -> io::Result<Vec<Option<Group>>> {
        let mut groups = Vec::new();
        for places in self.places.chunk_by(|first, second| first.0.name == second.0.name) {
            let encoded = events.iter().map(|event| places[0].0.encode(&self.description.events[event]));
            let encoded: Vec<_> = encoded.collect::<Result<_, _>>().map_err(io::Error::other)?;
            for &(_, place) in places {
                groups.push(match Group::open(&encoded, place, mode) {
                    Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EACCES | libc::ENODEV)) => {
                        Err(error)
                    }
                    opened => Ok(opened?),
                });
            }
        }
        match groups.iter().any(Result::is_ok) {
            true => Ok(groups.into_iter().map(Result::ok).collect()),
            false => Err(groups.pop().and_then(Result::err).unwrap_or(io::ErrorKind::NotFound.into())),
        }
    }
}

#[derive(Debug)]
pub(super) struct Bank {
    description: Description,
    /// Each group's events, and the group in each place.
    groups: Vec<(Vec<String>, Vec<Option<Group>>)>,
    /// In each place, a pinned event: it runs for just as long as the thread is on this kind of core.
    clocks: Vec<Option<Group>>,
    is_hybrid: bool,
}

impl Bank {
    /// None if no group opens. `problems` gains the reason for each that does not.
    pub fn open(plan: Plan, problems: &mut Vec<String>) -> Option<Self> {
        let mut open = |events: &[String], mode| {
            let opened = plan.open(events, mode);
            opened.map_err(|error| problems.push(refusal(events, &error))).ok()
        };
        let mut clocks = Vec::new();
        if plan.needs_clock() {
            let event = [CHEAPEST_EVENT, CYCLES].into_iter().find(|&it| plan.description.events.contains_key(it));
            let event = event.unwrap_or(plan.groups.first()?.first()?);
            clocks = open(&[event.to_owned()], Mode { is_pinned: true, ..plan.mode })?;
        }
        let groups: Vec<_> = plan.groups.iter().filter_map(|it| Some((it.clone(), open(it, plan.mode)?))).collect();
        let Plan { description, is_hybrid, .. } = plan;
        (!groups.is_empty()).then_some(Self { description, groups, clocks, is_hybrid })
    }

    /// The metrics since the last read, and whether a group waited for the counters all that time.
    pub fn read(&mut self, facts: &Values) -> (Part, bool) {
        let read = |group: &mut Option<Group>| group.as_mut().and_then(Group::read).unwrap_or_default();
        let stays: Vec<_> = self.clocks.iter_mut().map(|clock| read(clock).running).collect();
        let tallies: Vec<_> = (self.groups.iter_mut())
            .map(|(events, groups)| Tally { events, places: groups.iter_mut().map(read).collect() }.within(&stays))
            .collect();
        let mut known = scaling::estimates(&tallies);
        let has_counts = !known.is_empty();
        let active = tallies[0].places.iter().filter(|place| place.values.iter().any(|&value| value > 0));
        known.insert(ACTIVE_UNITS.to_owned(), active.count() as f64);
        known.extend(facts.clone());
        let metrics = if has_counts { self.description.evaluate(known) } else { Values::new() };
        let nanoseconds = if self.is_hybrid { tallies.iter().map(Tally::enabled).max().unwrap_or(0) } else { 0 };
        (Part { metrics, nanoseconds }, tallies.iter().any(Tally::is_starved))
    }
}

fn refusal(events: &[String], error: &io::Error) -> String {
    let remedy = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => "; that takes CAP_PERFMON, or a lower kernel.perf_event_paranoid",
        Some(libc::EINVAL | libc::ENOSPC) => "; the CPU may lack an event, or have too few counters for them all",
        _ => "",
    };
    format!("the kernel would not count {}: {error}{remedy}", events.join(", "))
}
