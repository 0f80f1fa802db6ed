//! Input at the limits and past them, under caps on memory and processor time.

use std::fs::File;

use crate::tools::repository;
use crate::{OWN_FAILURE, Place, assert_ends};

const CAPPED: [&str; 3] = ["prlimit", "--data=500000000", "--cpu=10"];

#[test]
fn a_huge_file_that_was_named_by_mistake_is_refused() {
    let place = Place::new();
    File::create(place.path("huge")).unwrap().set_len(20 << 30).unwrap();
    for (line, failure) in [
        ("run IN/huge", OWN_FAILURE),
        ("run -m IN/huge IN/brief", OWN_FAILURE),
        ("sweep --space IN/huge IN/brief", 1),
        ("system IN/huge", OWN_FAILURE),
        ("trace --elf IN/brief IN/huge", 1),
        ("gpu --on cpu --handler IN/huge IN/victim", OWN_FAILURE),
        ("record --counters IN/huge true", OWN_FAILURE),
        ("report IN/huge", 1),
        ("rtl probe -o OUT IN/huge", 1),
        ("rtl probe -o OUT IN/probes.toml --design IN/huge", 1),
        ("machine show IN/huge", 1),
    ] {
        let said = assert_ends(&mut place.under(&CAPPED, line), failure, &["huge"]);
        assert!(!said.contains("memory"), "{line}\n{said}");
    }
}

#[test]
fn numbers_past_a_limit_are_refused() {
    let place = Place::new();
    for (line, failure, limit) in [
        ("run --set l1d.size=1024G -m rocket IN/main.c", OWN_FAILURE, "to 1G"),
        ("sweep --vary ops.mul.latency=1..1000000000000 IN/brief", 1, "more than 10000 values"),
        ("sweep --vary ops.mul.latency=1..250 --vary ops.div.latency=1..250 IN/brief", 1, "10000 points"),
        ("system IN/brief.toml --set cores.cpu.count=1000000000", OWN_FAILURE, "1 to 32"),
        ("machine fit --vary ops.mul.latency=1..1000000000000 --elf IN/brief IN/trace", 1, "1 to 250"),
        ("gpu --study faults --injections 1000001 IN/victim", 2, "1000000"),
        ("gpu --study faults --timeout 1e19 IN/victim", 2, "a year"),
    ] {
        assert_ends(&mut place.under(&CAPPED, line), failure, &[limit]);
    }
}

/// The kernel moves the low addresses at random, so one start would prove little.
#[test]
fn the_largest_system_always_starts() {
    let place = Place::new();
    for _ in 0..12 {
        let mut system = place.whyslow("system --for 1us --set cores.cpu.count=32");
        assert_ends(system.arg(repository().join("examples/sharing/system.toml")), 0, &[]);
    }
}

/// As when a testbench prints the wrong signal. Each line looks like a trap whose return is to be searched for.
#[test]
fn a_trace_of_random_addresses_ends_in_a_verdict() {
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(1));
    let commit = |cycle| format!("{cycle} {:x} 00000013\n", 0x1000_0000 + 4 * random.u32(..1 << 26));
    place.write("random", &(0..60_000).map(commit).collect::<String>());
    let mut trace = place.under(&["prlimit", "--cpu=20"], "trace --elf IN/brief IN/random");
    assert_ends(&mut trace, 1, &["does not match the trace"]);
}
