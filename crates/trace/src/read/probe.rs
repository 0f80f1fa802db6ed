//! The compact trace that the host side of `whyslow rtl probe` writes. `docs/rtl.md` has its layout.

use std::mem;

use prost::encoding::decode_varint;
use whyslow_profile::{Metric, MetricKind};

use super::Problem;
use super::input::Input;
use super::output::{Core, Header, Message, Output};
use crate::fold::{Commit, Event, Mark};
use crate::probe::{MAX_EVENTS, is_identifier};

pub(super) const MAGIC: &[u8] = b"WHYTRACE ";
const MAX_HEADER_BYTES: usize = 1 << 20;
/// A tag and three numbers.
const MAX_RECORD_BYTES: usize = 31;
const BATCH: usize = 4096;
const LONG_WAIT: u8 = 31;
const KNOWN_WORDS: usize = 4096;
/// Keeps sums of cycles and of events far from overflowing.
const MAX_SUM: u64 = 1 << 56;

pub(super) fn read(input: &mut Input, output: &mut Output) -> Result<bool, Problem> {
    if !input.buffered().starts_with(MAGIC) {
        return Ok(false);
    }
    let events = read_header(input, output)?;
    let metrics = events.len();
    output.begin(Header { events, ..Header::with_cycles("a probe's trace") });
    let mut decoder = Decoder::new(output.core(None), metrics);
    let flaw = loop {
        let reserve = if input.fill_to(MAX_RECORD_BYTES) { MAX_RECORD_BYTES } else { 1 };
        let (mut bytes, mut step) = (input.buffered(), Some(Flow::More));
        while bytes.len() >= reserve && step == Some(Flow::More) {
            step = decoder.record(&mut bytes, output);
        }
        let is_exhausted = bytes.is_empty() && input.has_ended();
        input.consume(input.buffered().len() - bytes.len());
        match step {
            Some(Flow::End) if input.fill_to(1) => break Some("it goes on after its end mark".to_owned()),
            Some(Flow::End) => break None,
            _ if is_exhausted && input.is_interrupted() => break None,
            _ if is_exhausted => {
                break Some("it has no end mark, so the simulator was killed or is still running".to_owned());
            }
            None => break Some(format!("it is damaged before byte {}", input.position())),
            Some(Flow::More) => {}
        }
    };
    decoder.send(output);
    output.notes.warnings.extend(flaw.map(|flaw| format!("{flaw}; the profile covers what came before")));
    if decoder.overflows > 0 {
        let warning = format!(
            "the probe's queue overflowed {} times, which left gaps; hold the design's clock on `stall`",
            decoder.overflows
        );
        output.notes.warnings.push(warning);
    }
    Ok(true)
}

fn read_header(input: &mut Input, output: &mut Output) -> Result<Vec<Metric>, Problem> {
    let damaged = |defect: &str| Problem::Damaged(format!("its header {defect}"));
    let length = loop {
        match memchr::memmem::find(input.buffered(), b"\n\n") {
            Some(length) => break length,
            None if input.buffered().len() < MAX_HEADER_BYTES && input.fill() => {}
            None => return Err(damaged("never ends")),
        }
    };
    let mut events: Vec<Metric> = Vec::new();
    for line in String::from_utf8_lossy(&input.buffered()[..length]).lines() {
        match line.split_once(' ').unwrap_or_default() {
            ("WHYTRACE", "1") => {}
            ("WHYTRACE", _) => return Err(damaged("names a later version than 1, so upgrade whyslow")),
            ("scope", scope) => output.notes.detail = Some(format!("from {scope}")),
            ("event", name) => {
                let taken = events.iter().map(|event| event.name.as_str()).chain(["cycles", "instructions"]);
                if !is_identifier(name) || taken.into_iter().any(|taken| taken == name) || events.len() == MAX_EVENTS {
                    return Err(damaged("has an impossible list of events"));
                }
                events.push(Metric::new(name, MetricKind::Counted));
            }
            _written_by_a_later_version => {}
        }
    }
    input.consume(length + 2);
    Ok(events)
}

#[derive(PartialEq)]
enum Flow {
    More,
    End,
}

struct Decoder {
    core: Core,
    metrics: usize,
    /// The latest commit, and the mark of the next.
    last: Commit,
    known_words: Box<[u32; KNOWN_WORDS]>,
    commits: Vec<Commit>,
    events: Vec<Event>,
    /// The events before this index have their commit.
    charged: usize,
    event_sum: u64,
    overflows: u64,
}

impl Decoder {
    fn new(core: Core, metrics: usize) -> Self {
        let (last, known_words) = (Commit::default(), Box::new([0; KNOWN_WORDS]));
        Self {
            core,
            metrics,
            last,
            known_words,
            commits: Vec::new(),
            events: Vec::new(),
            charged: 0,
            event_sum: 0,
            overflows: 0,
        }
    }

    /// `None` if the record is damaged or cut off.
    #[inline]
    fn record(&mut self, bytes: &mut &[u8], output: &mut Output) -> Option<Flow> {
        let tag = *bytes.split_off_first()?;
        if tag & 3 == 3 {
            return self.note(tag >> 2, bytes, output);
        }
        let waited = if tag >> 3 == LONG_WAIT { decode_varint(bytes).ok()? } else { (tag >> 3).into() };
        let step = match tag & 3 {
            0 => 2,
            1 => 4,
            _ => decode_varint(bytes).ok().map(|zigzag| zigzag >> 1 ^ (zigzag & 1).wrapping_neg())?,
        };
        self.last.cycle = self.last.cycle.checked_add(waited).filter(|&cycle| cycle < MAX_SUM)?;
        self.last.pc = self.last.pc.wrapping_add(step);
        let word = &mut self.known_words[self.last.pc as usize / 2 % KNOWN_WORDS];
        if tag & 4 != 0 {
            *word = decode_varint(bytes).ok()?.try_into().ok()?;
        }
        self.commits.push(Commit { word: *word, mark: mem::take(&mut self.last.mark), ..self.last });
        self.charged = self.events.len();
        if self.commits.len() == BATCH {
            self.send(output);
        }
        Some(Flow::More)
    }

    fn note(&mut self, kind: u8, bytes: &mut &[u8], output: &mut Output) -> Option<Flow> {
        match kind {
            0 => return Some(Flow::End),
            1 | 2 => {
                self.overflows += u64::from(kind == 2);
                if self.last.cycle > 0 {
                    self.send(output);
                    output.send(Message::Gap(self.core));
                }
            }
            3 => self.last.mark = Mark::Trapped,
            4 => self.last.mark = Mark::Interrupted,
            5 if self.events.len() - self.charged < self.metrics => {
                let metric = decode_varint(bytes).ok().filter(|&metric| metric < self.metrics as u64)? as u32;
                let amount = decode_varint(bytes).ok()?;
                self.event_sum = self.event_sum.checked_add(amount).filter(|&sum| sum < MAX_SUM)?;
                self.events.push(Event { commit: self.commits.len() as u32, metric, amount });
            }
            _ => return None,
        }
        Some(Flow::More)
    }

    fn send(&mut self, output: &mut Output) {
        self.events.truncate(mem::take(&mut self.charged));
        let (commits, events) =
            (mem::replace(&mut self.commits, Vec::with_capacity(BATCH)), mem::take(&mut self.events));
        if !commits.is_empty() {
            output.send(Message::Commits { core: self.core, commits, events });
        }
    }
}
