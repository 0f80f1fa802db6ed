//! AutoCounter's output as lines of text.
//!
//! ```text
//! Cycle 2000                                           up to FireSim 1.12
//! ============================
//! PerfCounter l2_misses: 17
//! CYCLE:         2041 [AutoCounter] l2_misses: 17      in printf mode
//! ```

use rustc_hash::FxHashMap;
use whyslow_profile::Track;

use super::{check_count, gain};
use crate::read::Problem;
use crate::read::input::Input;
use crate::read::lines::{End, Line, Lines};
use crate::read::output::Notes;
use crate::read::scan::Scan;

/// How much other output may come before the first counter.
const MAX_PREAMBLE_BYTES: u64 = 1 << 30;

#[derive(Default)]
struct Listing {
    /// Their points are the values as printed.
    tracks: Vec<Track>,
    by_name: FxHashMap<Vec<u8>, usize>,
    cycle: Option<u64>,
    is_printf: bool,
}

pub(super) fn read(input: &mut Input, notes: &mut Notes) -> Result<Vec<Track>, Problem> {
    let mut lines = Lines::new(input);
    let mut listing = Listing::default();
    while lines.take_some(|line| listing.take(line).unwrap_or_else(|| notes.skip(line.number, line.text))) {
        check_count(listing.tracks.len())?;
        if listing.tracks.is_empty() && lines.input.position() > MAX_PREAMBLE_BYTES {
            break;
        }
    }
    if listing.tracks.is_empty() {
        return Err(Problem::NotCounters);
    }
    Ok(listing.tracks.into_iter().map(|track| subtract(track, listing.is_printf)).collect())
}

impl Listing {
    fn take(&mut self, line: Line) -> Option<()> {
        // A spreadsheet adds quotes and empty cells.
        let is_padding = |byte: u8| b" \t\",;".contains(&byte);
        let end = line.text.iter().rposition(|&byte| !is_padding(byte)).map_or(0, |last| last + 1);
        let mut scan = Scan(&line.text[..end]);
        scan.take_while(is_padding);
        if scan.eat(b"CYCLE:") {
            self.cycle = Some(scan.blanks().decimal()?);
            scan.after(b"[AutoCounter]")?;
            self.is_printf = true;
        } else if scan.eat(b"Cycle") {
            self.cycle = scan.blanks().decimal();
            return self.cycle.map(drop);
        } else if !scan.eat(b"PerfCounter ") {
            return matches!(scan.peek(), None | Some(b'=' | b'#')).then_some(());
        }
        let (name, value) = scan.0.split_at(memchr::memrchr(b':', scan.0)?);
        let (name, mut value) = (name.trim_ascii(), Scan(&value[1..]));
        let (cycle, value) = (self.cycle?, value.blanks().decimal().filter(|_| value.0.is_empty())?);
        let index = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.by_name.insert(name.to_vec(), self.tracks.len());
            let name = String::from_utf8_lossy(name).into_owned();
            self.tracks.push(Track { name, description: String::new(), accumulates: true, points: Vec::new() });
            self.tracks.len() - 1
        });
        let points = &mut self.tracks[index].points;
        let follows = |&(then, before): &(u64, u64)| cycle >= then && (line.end == End::Break || value >= before);
        points.last().is_none_or(follows).then(|| points.push((cycle, value)))
    }
}

/// These files do not say which counters are running totals. Those that never fall are taken for such.
fn subtract(track: Track, is_printf: bool) -> Track {
    let befores = std::iter::once(0).chain(track.points.iter().map(|&(_, total)| total));
    let gains = befores.zip(&track.points).map(|(before, &(_, total))| gain(before, total, 64));
    let Some(gains) = gains.collect::<Option<Vec<_>>>() else { return Track { accumulates: false, ..track } };
    let cycles = track.points.iter().map(|&(cycle, _)| cycle);
    if !is_printf {
        return Track { points: cycles.zip(gains).collect(), ..track };
    }
    // A line is printed in the cycle of an event, with the total before it. The last event was at least 1.
    let mut points: Vec<(u64, u64)> = Vec::new();
    for (cycle, events) in cycles.zip(gains[1..].iter().copied().chain([1])) {
        if cycle > 0 && points.last().is_none_or(|&(last, _)| last < cycle - 1) {
            points.push((cycle - 1, if points.is_empty() { gains[0] } else { 0 }));
        }
        points.push((cycle, events));
    }
    Track { points, ..track }
}
