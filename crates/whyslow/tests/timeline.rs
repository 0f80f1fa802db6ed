//! The timeline of `whyslow run`, on a program whose phases are known.

mod profiled;
mod tools;

use std::ops::Range;

use profiled::{Folder, LINUX_GCC};
use whyslow_profile::{Entry, NodeId, Profile};

fn profile(compiler: &str, options: &str) -> Profile {
    let folder = Folder::build(compiler, "phases.c", "-static -pthread");
    tools::succeed(&mut folder.whyslow(&format!("run {options} ./program")));
    Profile::load(&folder.path("profile.whyslow")).unwrap()
}

fn entries<'a>(profile: &'a Profile, lane: u32, function: &'a str) -> impl Iterator<Item = Entry<'a, NodeId>> {
    let is_in = move |node| profile.function_name(profile.location_of(node).function) == function;
    profile.timeline().unwrap().slices.entries().filter(move |entry| entry.lane == lane && is_in(entry.key))
}

fn span(profile: &Profile, lane: u32, function: &str) -> Range<u64> {
    entries(profile, lane, function).next().unwrap().time..entries(profile, lane, function).last().unwrap().time
}

#[test]
fn phases_threads_and_changing_miss_rates_show_where_they_happened() {
    for compiler in [LINUX_GCC, "gcc"] {
        let profile = profile(compiler, "--detail fast");
        let timeline = profile.timeline().unwrap();
        assert_eq!(timeline.lanes, ["program", "worker"]);
        let (compute, walk, worker) =
            (span(&profile, 0, "compute"), span(&profile, 0, "walk"), span(&profile, 1, "compute"));
        assert!(compute.end <= walk.start && walk.end <= worker.start, "{compute:?} {walk:?} {worker:?}");

        let [instructions, misses] = ["instructions", "l1d_misses"].map(|name| profile.metric(name).unwrap());
        // The last system call may be left out.
        assert!(timeline.slices.span().start == 0 && profile.total(instructions) - timeline.slices.span().end <= 1);
        for metric in [0, instructions, misses] {
            let sum: u64 = timeline.slices.entries().map(|entry| entry.weights[metric]).sum();
            let error = sum as f64 / profile.total(metric) as f64 - 1.0;
            assert!(error.abs() < 0.05, "{compiler}: metric {metric} is off by {error}");
        }
        let dearest =
            timeline.slices.entries().filter(|entry| entry.time > worker.start).map(|entry| entry.weights[0]).max();
        assert!(dearest.unwrap() < 8 * timeline.slices.length(), "the cold code at the exit stands for much more");
        let early =
            entries(&profile, 0, "walk").filter(|entry| entry.time < walk.start + (walk.end - walk.start) * 2 / 5);
        let early_misses: u64 = early.map(|entry| entry.weights[misses]).sum();
        assert!(early_misses < 1000 && profile.total(misses) > 1_000_000, "{compiler}: {early_misses}");
    }
}

#[test]
fn only_what_triggers_let_through_is_on_the_timeline() {
    let profile = profile(LINUX_GCC, "--start func:walk --stop func:pthread_create");
    let slices = &profile.timeline().unwrap().slices;
    let length = (slices.span().end - slices.span().start) as f64;
    let counted = profile.total(profile.metric("instructions").unwrap()) as f64;
    assert!((length / counted - 1.0).abs() < 0.02, "{length} against {counted}");
    assert_eq!(profile.timeline().unwrap().lanes, ["program"]);
}
