//! Slices against a plain list of what was added, and timelines through the file and merging.

use std::collections::BTreeMap;

use whyslow_profile::{
    Axis, Location, Metric, MetricKind, Profile, ProfileBuilder, Resolution, Slices, StringId, Timeline, Track, Unit,
};

#[test]
fn slices_grow_with_the_run_and_lose_nothing() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (origin, length) = (rng.u64(..1 << 62), 1 << rng.u32(..60));
        let added: Vec<_> =
            (0..2000).map(|_| (origin + rng.u64(..length), rng.u32(..3), rng.u8(..4), rng.u64(..99))).collect();
        let mut slices = Slices::default();
        added.iter().for_each(|&(time, lane, key, weight)| slices.add(lane, time..time + 1, key, &[weight]));

        let (span, slice) = (slices.span(), slices.length());
        let count = |slice: u64| (span.end - 1) / slice - span.start / slice + 1;
        assert!(count(slice) <= 512 && (slice == 1 || count(slice / 2) > 512), "seed {seed}");
        let mut expected = BTreeMap::new();
        for (time, lane, key, weight) in added {
            *expected.entry((time - time % slice, lane, key)).or_default() += weight;
        }
        let found = slices.entries().map(|entry| ((entry.time, entry.lane, entry.key), entry.weights[0]));
        assert_eq!(found.collect::<BTreeMap<_, _>>(), expected, "seed {seed}");
    }
}

fn one_function(name: &str, times: &[u64]) -> Profile {
    let time =
        Metric { unit: Unit::Nanoseconds, description: "cpu-clock".into(), ..Metric::new("cpu", MetricKind::Measured) };
    let mut builder = ProfileBuilder::new(vec![time]);
    let function = builder.function(name, "", "");
    let location = builder.location(Location { function, file: StringId::EMPTY, line: 0, address: 0, inlined: false });
    let node = builder.node(None, location);
    let mut timeline = Timeline::new(Axis::Nanoseconds, Resolution::Nodes, vec![0]);
    timeline.lanes.push(name.into());
    timeline.tracks.push(Track {
        name: name.into(),
        description: "d".into(),
        accumulates: true,
        points: vec![(5, 9), (8, 0)],
    });
    for &time in times {
        builder.add(node, &[7]);
        timeline.slices.add(0, time..time + 7, node, &[7]);
    }
    builder.timeline(timeline);
    builder.finish()
}

#[test]
fn a_timeline_survives_the_file_and_keeps_its_lanes_apart_when_merged() {
    let merged = one_function("short", &[1001, 1010]).merge(&[one_function("long", &[1003, 60_000])]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    merged.save(&folder.path().join("merged")).unwrap();
    assert_eq!(Profile::load(&folder.path().join("merged")).unwrap(), merged);

    let timeline = merged.timeline().unwrap();
    assert_eq!((timeline.slices.span(), timeline.tracks.len()), (1001..60_007, 2));
    let entries = timeline.slices.entries().map(|entry| {
        let function = merged.function_name(merged.location_of(entry.key).function);
        assert_eq!(timeline.lanes[entry.lane as usize], function);
        (entry.time, function, entry.weights[0])
    });
    assert_eq!(entries.collect::<Vec<_>>(), [(896, "short", 14), (896, "long", 7), (59_904, "long", 7)]);
}
