//! Looks for two programs that would finish sooner on each other's cores.
//!
//! The busiest core bounds the run. A moved program is taken to run at the most instructions per second that a core
//! like its new one showed while it was not waiting. That is rough: only a rerun can tell.

use whyslow_profile::system::{Core, Ending, Remapping, System};

use crate::description::Description;

/// A smaller gain is within the estimate's error.
const WORTHWHILE: f64 = 0.85;

pub fn suggest(system: &System, description: &Description) -> Option<Remapping> {
    if system.ending() != Ending::Finished || description.channels.iter().any(|channel| channel.names_core) {
        return None;
    }
    let described = |core: &Core| description.cores.iter().find(|it| it.name == core.name);
    let hardware = |core: &Core| described(core).map(|it| (&it.machine.text, it.machine.clock_hz, it.ram));
    let isa = |core: &Core| described(core).map(|it| it.machine.isa);
    let is_movable = |core: &&Core| description.programs.iter().any(|it| it.name == core.program && it.is_movable);
    let busy = |core: &Core| core.cycles.saturating_sub(core.waiting_cycles) as f64 / core.clock_hz as f64;
    let moved = |from: &Core, to: &Core| {
        let alike = system.cores.iter().filter(|core| hardware(core) == hardware(to));
        from.instructions as f64 / alike.map(|core| core.instructions as f64 / busy(core)).fold(0.0, f64::max)
    };

    let slowest = system.cores.iter().max_by(|a, b| busy(a).total_cmp(&busy(b))).filter(is_movable)?;
    let after_swap = |other: &Core| {
        let unmoved = system.cores.iter().filter(|core| ![&slowest.name, &other.name].contains(&&core.name));
        unmoved.map(busy).fold(moved(slowest, other).max(moved(other, slowest)), f64::max)
    };
    let is_candidate = |core: &&Core| isa(core) == isa(slowest) && hardware(core) != hardware(slowest);
    let candidates = system.cores.iter().filter(is_movable).filter(is_candidate);
    let other = candidates.min_by(|a, b| after_swap(a).total_cmp(&after_swap(b)))?;
    (after_swap(other) < WORTHWHILE * busy(slowest)).then(|| Remapping {
        overrides: [(slowest, other), (other, slowest)]
            .map(|(from, to)| format!("programs.{}.core={}", from.program, to.name))
            .into(),
        cores: vec![slowest.name.clone(), other.name.clone()],
        nanoseconds: (system.nanoseconds as f64 * after_swap(other) / busy(slowest)) as u64,
    })
}
