//! The microbenchmarks.

mod memory;
mod operations;
mod pipeline;
mod timer;

use std::time::Duration;

use whyslow_machine::Machine;

use super::readings::Readings;
use timer::Race;

/// Takes a little over thirty `units` of time. `base` has the caches that the processor reports.
pub fn measure(base: &Machine, unit: Duration, mut progress: impl FnMut(&str)) -> Readings {
    let mut race = Race::new();
    let pipeline = pipeline::enter(&mut race);
    let operations = operations::enter(&mut race);
    let queues = pipeline::enter_queues(&mut race);
    // The core shows its whole window only while its other thread is idle, which may not be for seconds on end. So
    // the race is spread over the whole calibration.
    progress("the core");
    let mut lap = |then: Option<&str>| {
        race.run(5 * unit);
        then.map(&mut progress);
        race.hertz()
    };
    let sizes: Vec<u64> = base.l1d.iter().chain(&base.outer).map(|cache| cache.size).collect();
    let caches = memory::caches(&sizes, lap(Some("the caches")), 6 * unit);
    let translation = memory::translation(lap(Some("the TLBs")), 3 * unit);
    let memory = memory::main_memory(lap(Some("memory")), 2 * unit);
    let hertz = lap(None);
    let (operations, pipeline, queues) = (operations(&race), pipeline(&race), queues(&race));
    Readings { hertz, operations, pipeline, queues, caches, memory, translation }
}
