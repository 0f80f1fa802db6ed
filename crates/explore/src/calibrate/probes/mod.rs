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
    progress("the core");
    let mut race = Race::new();
    let pipeline = pipeline::enter(&mut race);
    let operations = operations::enter(&mut race);
    let queues = pipeline::enter_queues(&mut race);
    // The core shows its whole window only while its other thread is idle, which may not be for seconds on end. So
    // the race is spread over the whole calibration.
    let mut race_before = |part: &str| {
        race.run(5 * unit);
        progress(part);
    };
    let sizes: Vec<u64> = base.l1d.iter().chain(&base.outer).map(|cache| cache.size).collect();
    race_before("the caches");
    let caches = memory::caches(&sizes, 6 * unit);
    race_before("the TLBs");
    let translation = memory::translation(3 * unit);
    race_before("memory");
    let memory = memory::main_memory(2 * unit);
    race.run(5 * unit);
    let hertz = race.hertz();
    let (operations, pipeline, queues) = (operations(&race), pipeline(&race), queues(&race));
    Readings { hertz, operations, pipeline, queues, caches, memory, translation }
}
