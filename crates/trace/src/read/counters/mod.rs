//! FireSim's AutoCounter files.

mod listing;
mod table;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use whyslow_profile::Track;

use super::Problem;
use super::format::SAMPLE_BYTES;
use super::input::Input;
use super::output::Notes;

const MAX_COUNTERS: usize = 1 << 16;

/// Is this the start of a file with samples of counters, and nothing else?
pub(super) fn is_periodic(sample: &[u8]) -> bool {
    table::find_separator(sample).is_some() || memchr::memmem::find(sample, b"====\nPerfCounter ").is_some()
}

/// Each counter's events between samples, or its level at them.
pub(super) fn read(path: &Path, interrupt: &Arc<AtomicBool>) -> Result<(Vec<Track>, Notes), Problem> {
    let mut input = Input::open(path, interrupt)?;
    let mut notes = Notes::default();
    notes.skipped_lines = Some(0);
    input.fill_to(SAMPLE_BYTES);
    let tracks = match table::find_separator(input.buffered()) {
        Some(separator) => table::read(input.by_ref(), separator, &mut notes)?,
        None => listing::read(&mut input, &mut notes)?,
    };
    if tracks.iter().all(|track| track.points.is_empty()) {
        notes.warnings.push("it has no samples; the run may be shorter than the sampling period".to_owned());
    }
    notes.detail = Some(format!("counters: {}", tracks.len()));
    notes.conclude(input.failure.take());
    Ok((tracks, notes))
}

fn check_count(counters: usize) -> Result<(), Problem> {
    if counters > MAX_COUNTERS { Err(Problem::TooLarge("65,536 counters")) } else { Ok(()) }
}

/// What a running total of `bits` bits has gained. `None` if it fell, which no wrap explains.
fn gain(before: u64, after: u64, bits: u32) -> Option<u64> {
    let gain = after.wrapping_sub(before) & u64::MAX >> (64 - bits);
    (after >= before || bits < 64 || gain < 1 << 63).then_some(gain)
}
