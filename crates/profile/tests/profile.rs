//! The file, merging and the walks, on random profiles.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use fastrand::Rng;
use whyslow_profile::{Defect, Error, Exit, Location, Metric, MetricKind, NodeId, Profile, ProfileBuilder, RunDetails};

const HEADER: usize = 12;

fn metrics() -> Vec<Metric> {
    vec![Metric::new("cycles", MetricKind::Modelled), Metric::new("instructions", MetricKind::Counted)]
}

fn random_profile(seed: u64, nodes: usize) -> Profile {
    let mut rng = Rng::with_seed(seed);
    let mut builder = ProfileBuilder::new(metrics());
    let mut added: Vec<NodeId> = Vec::new();
    for _ in 0..nodes {
        let function = builder.function(&format!("f{}", rng.u8(..6)), "a.out", "a.c");
        let file = builder.string(["", "a.c", "b.h"][rng.usize(..3)]);
        let address = [0, 0x1000, u64::MAX][rng.usize(..3)];
        let location = builder.location(Location { function, file, line: rng.u32(..3), address, inlined: rng.bool() });
        let node = builder.node(added.get(rng.usize(..=added.len())).copied(), location);
        builder.add(node, &[rng.u64(..1 << 40), rng.u64(..3)]);
        builder.add_calls(node, function, rng.u64(..3));
        builder.instruction("a.out", address, "nop");
        added.push(node);
    }
    builder.run(RunDetails {
        command: vec!["a.out".to_owned(), String::new()],
        exit: [None, Some(Exit::Code(0)), Some(Exit::Signal(11))][rng.usize(..3)],
        warnings: vec!["always".to_owned(), format!("seed {seed}")],
        repeatable: seed.is_multiple_of(2),
        inputs_fingerprint: rng.u64(..),
        threads: 2,
        processes: 1,
        host_seconds: rng.f64(),
        ..RunDetails::default()
    });
    builder.finish()
}

/// Cycles by stack, with each frame spelled out by `describe`.
fn stacks(profile: &Profile, describe: fn(&Profile, &Location) -> String) -> BTreeMap<Vec<String>, u64> {
    let mut stacks = BTreeMap::new();
    for (leaf, _) in profile.nodes() {
        let stack = profile.stack(leaf).map(|node| describe(profile, profile.location_of(node))).collect();
        *stacks.entry(stack).or_default() += profile.self_costs(0)[leaf.index()];
    }
    stacks
}

fn name(profile: &Profile, at: &Location) -> String {
    format!("{} {}", profile.function_name(at.function), at.inlined)
}

fn place(profile: &Profile, at: &Location) -> String {
    format!("{} {}:{} {}", name(profile, at), profile.string(at.file), at.line, at.address)
}

fn saved(profile: &Profile) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("profile");
    profile.save(&path).unwrap();
    fs::read(path).unwrap()
}

fn load(bytes: &[u8]) -> Result<Profile, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Profile::load(file.path())
}

/// A file whose checksum is right, although `edit` changed its message.
fn edited(file: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut message = Vec::new();
    flate2::read::GzDecoder::new(&file[HEADER..]).read_to_end(&mut message).unwrap();
    edit(&mut message);
    let mut encoder = flate2::write::GzEncoder::new(file[..HEADER].to_vec(), flate2::Compression::none());
    encoder.write_all(&message).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_saved_profile_loads_unchanged() {
    for seed in 0..30 {
        let profile = random_profile(seed, seed as usize * 10);
        assert_eq!(load(&saved(&profile)).unwrap(), profile);
    }
}

/// `protoc` encoded the fixture from the documented schema. Never regenerate it: it stands for files that users have.
#[test]
fn version_1_still_opens() {
    let profile = Profile::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1.whyslow")).unwrap();
    assert_eq!(profile.metrics(), metrics());
    let stack = |frames: &[&str]| frames.iter().map(|&frame| frame.to_owned()).collect::<Vec<_>>();
    let (main, work, square) = ("main false a.c:9 4096", "work false a.c:4 4000", "square true a.h:1 4000");
    let expected = [(stack(&[main]), 3), (stack(&[work, main]), 0), (stack(&[square, work, main]), 700)];
    assert_eq!(stacks(&profile, place), BTreeMap::from(expected));
    assert_eq!(profile.total(1), 101);
    let call = profile.calls()[0];
    assert_eq!((call.site.index(), profile.function_name(call.callee), call.count), (0, "work", 100));
    assert_eq!(profile.instruction(profile.function(call.callee).module, 4000), Some("mul a0, a0, a0"));
    let run = RunDetails {
        command: vec!["./a.out".to_owned(), "1".to_owned()],
        machine: "rocket".to_owned(),
        clock_hz: 1_000_000_000,
        detail: "fast".to_owned(),
        exit: Some(Exit::Code(0)),
        warnings: vec!["a warning".to_owned()],
        repeatable: true,
        inputs_fingerprint: 0x0123_4567_89ab_cdef,
        threads: 2,
        processes: 1,
        host_seconds: 0.5,
        ..RunDetails::default()
    };
    assert_eq!(profile.run(), Some(&run));
    assert_eq!((profile.explanation(), profile.variances(0)), (None, None));
}

#[test]
fn unknown_sections_and_fields_are_skipped() {
    let profile = random_profile(1, 20);
    let section = b"\x32\x0b\x0a\x05later\x12\x02\xff\xff";
    let field_15 = b"\x78\x01";
    let file = edited(&saved(&profile), |message| message.extend(section.iter().chain(field_15)));
    assert_eq!(load(&file).unwrap(), profile);
}

#[test]
fn each_kind_of_bad_file_is_named() {
    let good = saved(&random_profile(2, 20));
    assert!(matches!(Profile::load(Path::new("no such profile")), Err(Error::Missing { .. })));
    assert!(matches!(load(b"\x7fELF and then some more"), Err(Error::NotAProfile { .. })));
    assert!(matches!(
        load(&[&good[..8], &[2, 0, 0, 0], &good[HEADER..]].concat()),
        Err(Error::Version { version: 2, .. })
    ));
    for length in 0..good.len() {
        assert!(load(&good[..length]).is_err(), "cut to {length} bytes");
    }
    // A second `nodes` message, which protobuf appends to the first: one node, whose parent is 100 rows back.
    let orphan = edited(&good, |message| message.extend(b"\x22\x04\x08\x64\x10\x00"));
    assert!(matches!(load(&orphan), Err(Error::Damaged { defect: Defect::Reference { table: "node", .. }, .. })));
}

#[test]
fn a_damaged_message_is_refused_or_safe_to_walk() {
    let good = saved(&random_profile(3, 12));
    let mut rng = Rng::with_seed(3);
    let mut refused = 0;
    for _ in 0..600 {
        let file = edited(&good, |message| {
            let position = rng.usize(..message.len());
            message[position] = rng.u8(..);
        });
        match load(&file) {
            Ok(profile) => {
                assert_eq!(profile.merge(&[]).unwrap().without_lines().total(0), profile.total(0));
                assert_eq!(stacks(&profile, place).values().sum::<u64>(), profile.total(0));
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 300, "only {refused} were refused");
}

#[test]
fn saving_replaces_the_file_and_leaves_nothing_else() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("profile");
    let (old, new) = (random_profile(4, 50), random_profile(5, 5));
    old.save(&path).unwrap();
    let mut reader = fs::File::open(&path).unwrap();
    new.save(&path).unwrap();
    let mut seen = Vec::new();
    reader.read_to_end(&mut seen).unwrap();
    assert_eq!(load(&seen).unwrap(), old, "a reader of the old file is undisturbed");
    assert_eq!(Profile::load(&path).unwrap(), new);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    assert!(matches!(new.save(&path.join("below a file")), Err(Error::Write { .. })));
}

#[test]
fn merging_adds_stacks_calls_and_run_details() {
    let (first, second) = (random_profile(6, 200), random_profile(7, 200));
    let merged = first.merge(&[second.clone(), first.clone()]).unwrap();
    let mut expected = BTreeMap::new();
    for (stack, cycles) in [&first, &second, &first].into_iter().flat_map(|part| stacks(part, place)) {
        *expected.entry(stack).or_default() += cycles;
    }
    assert_eq!(stacks(&merged, place), expected);
    assert_eq!(merged.nodes().len(), expected.len());
    let calls = |profile: &Profile| profile.calls().iter().map(|call| call.count).sum::<u64>();
    assert_eq!(calls(&merged), 2 * calls(&first) + calls(&second));
    let run = merged.run().unwrap();
    assert_eq!((run.threads, run.processes, run.repeatable), (6, 3, false));
    assert_eq!(run.warnings, ["always", "seed 6", "seed 7"]);

    let other = ProfileBuilder::new(metrics()[..1].to_vec()).finish();
    assert!(matches!(first.merge(&[other]), Err(Error::DifferentMetrics { .. })));
}

#[test]
fn walks_agree_with_following_parents() {
    for seed in 0..20 {
        let profile = random_profile(seed, 200);
        let outermost = profile.outermost(|location| profile.location(location).function.index());
        let mut subtrees = vec![0; profile.nodes().len()];
        let mut open = Vec::new();
        let order = profile.depth_first(|node| profile.self_costs(0)[node.index()]);
        assert_eq!(order.len(), subtrees.len());
        for (node, depth) in order {
            open.truncate(depth);
            open.push(node);
            assert!(profile.stack(node).eq(open.iter().rev().copied()));
            let function = |node| profile.location_of(node).function;
            assert_eq!(outermost[node.index()], open[..depth].iter().all(|&above| function(above) != function(node)));
            open.iter().for_each(|above| subtrees[above.index()] += profile.self_costs(0)[node.index()]);
        }
        assert_eq!(profile.subtree_costs(0), subtrees);
        let collapsed = profile.without_lines();
        assert_eq!(stacks(&collapsed, name), stacks(&profile, name));
        assert_eq!(collapsed.nodes().len(), stacks(&profile, name).len());
    }
}
