//! What is expected of the checker's faults.

use whyslow_sass_check::{Fault, Kind};

#[track_caller]
pub fn assert_clean(name: &str, faults: &[Fault]) {
    let first: Vec<_> = faults.iter().take(10).map(Fault::to_string).collect();
    assert!(faults.is_empty(), "{name} has {} faults: {first:#?}", faults.len());
}

/// Each phrase must be in some fault, and no fault may be of another kind.
#[track_caller]
pub fn assert_caught(faults: &[Fault], kind: Kind, phrases: &[&str]) {
    let all: Vec<_> = faults.iter().map(Fault::to_string).collect();
    assert!(faults.iter().all(|fault| fault.kind == kind), "not all {kind:?}: {all:#?}");
    for phrase in phrases {
        assert!(all.iter().any(|fault| fault.contains(phrase)), "no {phrase:?} in {all:#?}");
    }
}
