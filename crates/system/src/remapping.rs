//! Looks for two programs that would finish sooner on each other's cores.
//!
//! The busiest core bounds the run. The estimate takes each core to keep the instructions per second that it showed
//! while it was not waiting, whatever it runs, so it is rough: only a rerun can tell.

use whyslow_profile::system::{Core, Ending, Remapping, System};

use crate::description::{Description, Program};

/// A smaller gain is within the estimate's error.
const WORTHWHILE: f64 = 0.85;

pub fn suggest(system: &System, description: &Description) -> Option<Remapping> {
    if system.ending() != Ending::Finished || description.channels.iter().any(|channel| channel.names_core) {
        return None;
    }
    let busy = |core: &Core| (core.cycles - core.waiting_cycles) as f64 / core.clock_hz as f64;
    let program = |core: &Core| {
        let is_it = |program: &&Program| program.name == core.program && program.is_movable;
        description.programs.iter().find(is_it)
    };
    let isa = |core: &Core| Some(description.cores[program(core)?.mapping[0]].machine.isa);
    let slowest = system.cores.iter().max_by(|a, b| busy(a).total_cmp(&busy(b)))?;
    let after_swap = |other: &Core| {
        let moved = |from: &Core, to: &Core| busy(to) * from.instructions as f64 / to.instructions.max(1) as f64;
        let unmoved = system.cores.iter().filter(|core| ![&slowest.name, &other.name].contains(&&core.name));
        unmoved.map(busy).fold(moved(slowest, other).max(moved(other, slowest)), f64::max)
    };
    let others = system.cores.iter().filter(|core| core.name != slowest.name && isa(core).is_some());
    let other =
        others.filter(|core| isa(core) == isa(slowest)).min_by(|a, b| after_swap(a).total_cmp(&after_swap(b)))?;
    (after_swap(other) < WORTHWHILE * busy(slowest)).then(|| Remapping {
        overrides: [(slowest, other), (other, slowest)]
            .map(|(from, to)| format!("programs.{}.core={}", from.program, to.name))
            .into(),
        cores: vec![slowest.name.clone(), other.name.clone()],
        nanoseconds: (system.nanoseconds as f64 * after_swap(other) / busy(slowest)) as u64,
    })
}
