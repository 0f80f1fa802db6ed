//! Lets a campaign go on past a panic, which libFuzzer would take as its end.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic};

/// Where inputs that panic are kept. Without it, the first panic ends the program.
static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::var_os("WHYSLOW_FINDINGS").map(PathBuf::from));
/// The places at which the present input has panicked, on any thread.
static PLACES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn record_panics() {
    if FOLDER.is_some() {
        panic::set_hook(Box::new(|panic| {
            let Some(place) = panic.location() else { return };
            let mut path: Vec<_> = place.file().rsplit('/').take(4).collect();
            path.reverse();
            PLACES.lock().unwrap().insert(format!("panic-{}-{}", path.join("-"), place.line()));
        }));
    }
}

/// Keeps the shortest input for each place that panics.
pub fn attempt(input: &[u8], check: fn(&[u8])) {
    let Some(folder) = &*FOLDER else { return check(input) };
    _ = panic::catch_unwind(|| check(input));
    for path in std::mem::take(&mut *PLACES.lock().unwrap()).into_iter().map(|place| folder.join(place)) {
        if !path.metadata().is_ok_and(|known| known.len() <= input.len() as u64) {
            fs::write(path, input).unwrap();
        }
    }
}
