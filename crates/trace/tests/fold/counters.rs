//! Counters that were read now and then, and events that came with their commits.

use whyslow_profile::{Metric, MetricKind, Profile, Track};
use whyslow_trace::fold::Event;

use crate::paper::{System, assert_folded};

const PROGRAM: &str = "main: jal load; jal store; nop\n load: ret\n store: ret";
/// `load` has cycles 101 to 108, and `store` 110 to 128.
const TRACE: &str = "main +7 load main:1 +18 store main:2";

fn track(name: &str, accumulates: bool, points: &[(u64, u64)]) -> Track {
    Track { name: name.to_owned(), description: String::new(), accumulates, points: points.to_vec() }
}

fn counted(system: &System, traces: &[&str], tracks: &[Track]) -> Profile {
    let profile = system.try_fold(|folder| {
        folder.counters(None, tracks.to_vec());
        let lanes: Vec<_> = traces.iter().map(|_| folder.lane("core")).collect();
        lanes.into_iter().zip(traces).for_each(|(lane, trace)| folder.commits(lane, system.commits(trace)));
    });
    profile.unwrap()
}

#[test]
fn an_intervals_events_go_to_its_stacks_by_their_cycles() {
    let misses = track("tile.misses", true, &[(100, 7), (110, 50), (120, 0), (130, 300), (140, 2)]);
    let tracks = [misses, track("occupancy", false, &[(110, 3), (130, 1)])];
    let profile = counted(&System::bare(PROGRAM), &[TRACE], &tracks);
    assert_folded(&profile, "tile_misses", "main 40\n main;load 40\n main;store 270\n [outside the trace] 9");
    assert_eq!(profile.metrics()[2].kind, MetricKind::Estimated);
    assert_eq!((profile.metrics().len(), &profile.timeline().unwrap().tracks[..]), (3, &tracks[..]));
}

#[test]
fn events_before_and_after_the_trace_are_not_its_own() {
    // Ten events a cycle, for 110 cycles and then for 90.
    let profile = counted(&System::bare(PROGRAM), &[TRACE], &[track("misses", true, &[(110, 1100), (200, 900)])]);
    assert_folded(&profile, "misses", "main 30\n main;load 80\n main;store 190\n [outside the trace] 1700");
}

#[test]
fn triggers_keep_only_their_share() {
    let mut system = System::bare(PROGRAM);
    system.options.start = Some("func:store".parse().unwrap());
    let profile = counted(&system, &[TRACE], &[track("misses", true, &[(100, 7), (130, 60)])]);
    assert_folded(&profile, "misses", "main 2\n main;store 38");
}

#[test]
fn events_stay_in_their_interval_however_many_cores_run_in_it() {
    let misses = track("misses", true, &[(100, 0), (110, 100), (130, 100)]);
    let profile = counted(&System::bare(PROGRAM), &[TRACE, "main +7 load main:1"], &[misses]);
    assert_folded(&profile, "misses", "main 25\n main;load 80\n main;store 95");
}

#[test]
fn a_counter_of_what_the_commits_carry_is_only_a_track() {
    let mut system = System::bare(PROGRAM);
    system.options.events = vec![Metric::new("misses", MetricKind::Counted)];
    let tracks = [track("misses", true, &[(130, 5)]), track("cycles", true, &[(130, 130)])];
    let profile = system.try_fold(|folder| {
        folder.counters(None, tracks.to_vec());
        let lane = folder.lane("core");
        folder.commits_with_events(lane, &system.commits(TRACE), &[Event { commit: 1, metric: 0, amount: 5 }]);
    });
    let profile = profile.unwrap();
    assert_folded(&profile, "misses", "main;load 5");
    assert_eq!((profile.metrics().len(), &profile.timeline().unwrap().tracks[..]), (3, &tracks[..]));
}
