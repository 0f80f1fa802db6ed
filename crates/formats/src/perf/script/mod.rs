//! The text that `perf script` prints.

mod stack;
mod syntax;

use std::io::Read;

use rustc_hash::FxHashMap;
use whyslow_profile::Profile;

use self::stack::Stack;
use self::syntax::{Header, header, is_tabbed_frame, source_line};
use super::recording::{Recording, Sample};
use crate::error::{Cause, Fault, excerpt};
use crate::limits;
use crate::lines::{Line, each_line, number, words};

/// The keys of `--header` that are worth showing.
const FACTS: [(&str, &str); 4] =
    [("hostname", "host"), ("os release", "kernel"), ("arch", "architecture"), ("cpudesc", "CPU")];

/// Whether a file with these first lines, none of them blank, is from `perf script`.
pub fn is_script(lines: &[&[u8]]) -> bool {
    let is_evidence = |line: &&[u8]| {
        let header = header(line);
        let is_event = !header.event.is_empty() && !header.event.contains(&b';') && !header.command.contains(&b';');
        let has_count = header.period.is_some() || header.thread.is_some();
        let ends_in_microseconds =
            line.last_chunk::<7>().is_some_and(|end| end[6] == b':' && number(&end[..6], 10).is_some());
        is_tabbed_frame(line)
            || header.record.is_some()
            || (header.time.is_some() && (is_event || has_count || header.frame.is_some() || ends_in_microseconds))
            || (is_event && has_count && line.ends_with(b":"))
            || (header.frame.is_some() && !line.contains(&b';') && (has_count || line.starts_with(b" ")))
    };
    let has_preamble = lines.iter().take(2).any(|line| line.starts_with(b"# captured on"));
    has_preamble || lines.iter().filter(|line| !line.starts_with(b"#")).take(4).any(is_evidence)
}

/// Whether the samples among these lines have times. A title or a comment above them is then not taken for one.
pub fn is_timed(lines: &[&[u8]]) -> bool {
    lines.iter().any(|line| header(line).time.is_some())
}

/// What is known of a sample before its frames.
#[derive(Clone, Copy)]
struct Opened {
    time: u64,
    period: u64,
    lane: u32,
    event: u16,
    /// The one frame was on the header's line.
    is_flat: bool,
}

struct Reader {
    recording: Recording,
    stack: Stack,
    opened: Option<Opened>,
    events: FxHashMap<Box<[u8]>, u16>,
    /// The periods that `--header` gives, by event.
    fixed_periods: FxHashMap<Box<[u8]>, u64>,
    /// Which of thread, time and event the first header had. Other lines without them are no headers.
    layout: Option<[bool; 3]>,
    is_timed: bool,
    /// The lines that follow belong to a record that is no sample.
    is_skipping: bool,
    stray_lines: u64,
}

pub fn read_script(text: impl Read, is_timed: bool) -> Result<Profile, Fault> {
    let mut reader = Reader {
        recording: Recording::new("perf script"),
        stack: Stack::default(),
        opened: None,
        events: FxHashMap::default(),
        fixed_periods: FxHashMap::default(),
        layout: None,
        is_timed,
        is_skipping: false,
        stray_lines: 0,
    };
    let (bytes, end) = each_line(text, |line| reader.line(&line))?;
    reader.close().map_err(|cause| cause.at(end))?;
    if reader.stray_lines > 0 {
        let warning = format!("lines that are neither a sample nor a frame were skipped: {}", reader.stray_lines);
        reader.recording.tree.run.warnings.push(warning);
    }
    reader.recording.finish(bytes).map_err(|cause| cause.at(end))
}

impl Reader {
    fn line(&mut self, line: &Line) -> Result<(), Cause> {
        match line.text {
            // Only where samples have no header does a blank line mean anything.
            [] if self.layout.is_none() => self.close(),
            // Source code from `-F +srccode`.
            [] | [b'|', ..] => Ok(()),
            [b'#'] => Ok(()),
            [b'#', b' ', comment @ ..] => {
                self.comment(&String::from_utf8_lossy(comment));
                Ok(())
            }
            [b'\t', ..] => self.frame(line),
            text => match source_line(text).filter(|_| !self.stack.is_empty() && header(text).time.is_none()) {
                Some((file, number, inlined)) => {
                    self.stack.place(self.recording.tree.text(file), number, inlined);
                    Ok(())
                }
                None => self.header(line),
            },
        }
    }

    fn frame(&mut self, line: &Line) -> Result<(), Cause> {
        if self.is_skipping {
            return Ok(());
        }
        match &mut self.opened {
            None => self.open(&Header::default())?,
            // What looked like an instruction's address was a data address.
            Some(Opened { is_flat: is_flat @ true, .. }) => {
                *is_flat = false;
                self.stack.clear();
            }
            Some(_) => {}
        }
        self.push(line, line.text)
    }

    fn push(&mut self, line: &Line, frame: &[u8]) -> Result<(), Cause> {
        match self.stack.push(&mut self.recording.tree, frame, !line.is_ended)? {
            true => Ok(()),
            false => Err(line.defect(format!("{} is not a frame", excerpt(frame.trim_ascii())))),
        }
    }

    fn header(&mut self, line: &Line) -> Result<(), Cause> {
        let header = header(line.text);
        if let Some(record) = header.record {
            if record.starts_with(b"PERF_RECORD_LOST") {
                let lost = words(record).next_back().and_then(|count| number(count, 10));
                self.recording.lost = self.recording.lost.saturating_add(lost.unwrap_or(0));
            }
            self.is_skipping = true;
            return self.close();
        }
        let fields = [header.thread.is_some(), header.time.is_some(), !header.event.is_empty()];
        let is_header = match self.layout {
            // Events may be given different fields, so one of the two that no other line has will do.
            Some([_, true, _] | [_, _, true]) => fields[1] || (fields[2] && self.layout == Some(fields)),
            Some([true, ..]) => fields[0],
            Some(_) => true,
            None if self.is_timed => fields[1] || (fields[0] && fields[2]),
            None => {
                fields.contains(&true)
                    || header.frame.is_some()
                    || header.period.is_some()
                    || words(line.text).count() == 1
            }
        };
        let is_cut = !line.is_ended && self.layout.is_some_and(|layout| layout != fields);
        let is_extra = [&b" insn:"[..], b" ilen:", b" ABI:"].iter().any(|field| line.text.starts_with(field));
        if is_extra {
            Ok(())
        } else if is_header && !is_cut {
            self.close()?;
            self.layout.get_or_insert(fields);
            self.open(&header)?;
            header.frame.map_or(Ok(()), |frame| self.push(line, frame))
        } else if self.opened.is_some() && line.text[0] == b' ' && syntax::frame(line.text).is_some() && line.is_ended {
            // An editor turned its tab into spaces.
            self.frame(line)
        } else if line.is_ended {
            // Tracepoints print what they like, and perf's own warnings get mixed in.
            self.stray_lines += 1;
            Ok(())
        } else {
            Err(line.defect(format!("{} is neither a sample nor a frame", excerpt(line.text))))
        }
    }

    fn open(&mut self, header: &Header) -> Result<(), Cause> {
        let event = match self.events.get(header.event) {
            Some(&event) => event,
            None if self.events.len() == limits::EVENTS => return Err(Cause::Events),
            None => {
                self.recording.events.push(String::from_utf8_lossy(header.event).into_owned());
                *self.events.entry(header.event.into()).or_insert(self.recording.events.len() as u16 - 1)
            }
        };
        let period = header.period.or_else(|| self.fixed_periods.get(header.event).copied()).unwrap_or(0);
        let lane = self.recording.lane(header.thread, header.command);
        self.recording.is_untimed |= header.time.is_none();
        self.is_skipping = false;
        self.opened =
            Some(Opened { time: header.time.unwrap_or(0), period, lane, event, is_flat: header.frame.is_some() });
        Ok(())
    }

    fn close(&mut self) -> Result<(), Cause> {
        if let Some(Opened { time, period, lane, event, .. }) = self.opened.take() {
            let node = self.stack.take(&mut self.recording.tree)?;
            self.recording.samples.push(Sample { time, period, node, lane, event });
        }
        Ok(())
    }

    fn comment(&mut self, comment: &str) {
        let Some((key, value)) = comment.split_once(" : ").map(|(key, value)| (key.trim(), value.trim())) else {
            return;
        };
        let tree = &mut self.recording.tree;
        if let Some(&(_, label)) = FACTS.iter().find(|&&(known, _)| known == key) {
            tree.run.facts.retain(|(earlier, _)| earlier != label);
            tree.fact(label, value);
        } else if key == "cmdline" {
            self.recording.arguments = value.split(' ').map(str::to_owned).collect();
        } else if key == "event" && !value.contains(", freq = 1") {
            let field = |name| Some(value.split_once(name)?.1.split(", ").next()?.trim());
            let period = field("sample_freq } = ").and_then(|period| period.parse().ok());
            self.fixed_periods.extend(field("name = ").map(|name| name.as_bytes().into()).zip(period));
        }
    }
}
