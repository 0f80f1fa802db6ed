//! What to make of a system's run, in sentences that the terminal and the page share.

use whyslow_profile::system::{Core, Ending, FalseSharing, Place, System};

use super::{span, time};
use crate::text::{percent, ratio};

/// Less than this share of all cycles is not worth a word.
const NOTABLE: f64 = 0.002;
/// A core or a link that is at least this busy limits the run.
const SATURATED: f64 = 0.8;
/// Cores that lose this share of their time have a problem.
const HEAVY: f64 = 0.1;
const FRAMES: usize = 3;

/// Why the run stopped, unless it simply finished.
pub fn ending(system: &System) -> Option<String> {
    let after = time(system.nanoseconds);
    Some(match system.ending() {
        Ending::Finished => return None,
        Ending::Deadlock => format!("Deadlock after {after}: no core can go on."),
        Ending::Limit => format!("Stopped after {after}, as --for asks."),
        Ending::Interrupted => format!("Interrupted after {after}."),
        Ending::Failure => {
            let core = system.cores.iter().find(|core| core.status.is_some_and(|status| status != 0))?;
            format!("Stopped after {after}, when {} ended with status {}.", core.program, core.status?)
        }
    })
}

/// The innermost frame, which may be a library's, and then those that have lines.
pub fn telling_frames(stack: &[Place]) -> impl Iterator<Item = &Place> {
    let outermost = stack.iter().position(|place| place.function == "main").unwrap_or(stack.len());
    let callers = stack.iter().take(outermost + 1).skip(1).filter(|place| place.line > 0);
    stack.first().into_iter().chain(callers).take(FRAMES)
}

fn working_cycles(system: &System) -> u64 {
    system.cores.iter().map(|core| core.cycles.saturating_sub(core.waiting_cycles)).fold(0, u64::saturating_add)
}

pub fn notable_sharing(system: &System) -> impl Iterator<Item = &FalseSharing> {
    system.false_sharing.iter().filter(|shared| ratio(shared.cycles, working_cycles(system)) >= Some(NOTABLE))
}

pub fn advice(system: &System) -> Vec<String> {
    if system.ending() == Ending::Deadlock {
        let has_ended = system.cores.iter().any(|core| core.status.is_some());
        let hint = "If a program is meant to outlast the others, give it `background = true`.";
        return has_ended.then(|| hint.to_owned()).into_iter().collect();
    }
    [sharing(system), contention(system), imbalance(system), remapping(system)].into_iter().flatten().collect()
}

fn sharing(system: &System) -> Option<String> {
    let cycles = notable_sharing(system).map(|shared| shared.cycles).reduce(u64::saturating_add)?;
    Some(format!(
        "False sharing takes {} of the cores' working time. Give each core's variables a cache line of their own.",
        percent(cycles, working_cycles(system))
    ))
}

fn contention(system: &System) -> Option<String> {
    let cycles = system.cores.iter().map(|core| core.contention_cycles).fold(0, u64::saturating_add);
    let link = system.links.iter().max_by_key(|link| link.contention_nanoseconds)?;
    (ratio(cycles, working_cycles(system))? >= HEAVY).then(|| {
        format!(
            "The cores spend {} of their working time behind one another, mostly at `{}`, which is {} busy. Move data \
             into local RAM or a cache, widen the bus, or spread the data over the ports of a crossbar.",
            percent(cycles, working_cycles(system)),
            link.name,
            percent(link.busy_nanoseconds, system.nanoseconds)
        )
    })
}

fn imbalance(system: &System) -> Option<String> {
    let working =
        |core: &Core| ratio(core.cycles.saturating_sub(core.waiting_cycles), span(system, core)).unwrap_or(0.0);
    let busiest = system.cores.iter().max_by(|a, b| working(a).total_cmp(&working(b)))?;
    let others = system.cores.iter().filter(|core| core.name != busiest.name);
    let next = others.map(working).reduce(f64::max)?;
    (working(busiest) >= SATURATED && next < SATURATED * working(busiest)).then(|| {
        format!(
            "{} on {} sets the pace: it works for {:.0}% of the run, and no other core for more than {:.0}%.",
            busiest.program,
            busiest.name,
            100.0 * working(busiest),
            100.0 * next
        )
    })
}

fn remapping(system: &System) -> Option<String> {
    let remapping = system.remapping.as_ref()?;
    let core = |index: usize| system.cores.iter().find(|core| Some(&core.name) == remapping.cores.get(index));
    let (slowest, other) = (core(0)?, core(1)?);
    Some(format!(
        "Try {} on {}, and {} on {}. At the rates that such cores showed, the run would take about {}; only a \
         rerun can tell.",
        slowest.program,
        other.name,
        other.program,
        slowest.name,
        time(remapping.nanoseconds)
    ))
}
