//! Tells a file's format from its first bytes.

use std::fmt;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::excerpt;
use crate::{callgrind, folded, perf, perfetto, pprof};

/// How much of a file is looked at.
pub const HEAD_BYTES: u64 = 64 << 10;
pub const GZIP: &[u8] = b"\x1f\x8b";

const UNPACK: &str = "it is compressed or an archive, so unpack it first";
const EXPORTED: &str =
    "it is for a browser or a viewer in one, so open it there, or name the profile that it was made from";
const TRACE: &str = "it is a simulator's trace, so make a profile of it with `whyslow trace --elf PROGRAM`";
const OLD_PPROF: &str = "it is in one of pprof's older formats, so convert it with `go tool pprof -proto`";
/// What the logs of TracerV, Rocket, CVA6, Ibex, Spike and gem5 have in them, and a waveform.
const TRACE_MARKS: [&str; 8] =
    [" I0: ", "Start label: ", " pc=[", "DASM(", "Cycle\tPC\t", "core   0: ", ": system.cpu", "$timescale"];
/// Files that get mistaken for profiles.
const STRANGERS: [(&[u8], &str); 18] = [
    (b"<!doctype html>", EXPORTED),
    (b"<?xml", EXPORTED),
    (b"{\"meta\":", EXPORTED),
    (b"WHYTRACE ", TRACE),
    (b"# Clock Domain", TRACE),
    (b"\x7fELF", "it is a program, so profile it with `whyslow run`"),
    (b"PERFFILE", "it is from a perf older than 3.4, so convert it with `perf script`"),
    (b"# started on", "it is from `perf stat`, which takes no samples, so use `perf record`"),
    // The processor profiles of gperftools, then its heap profiles and Go's texts.
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0", OLD_PPROF),
    (b"heap profile:", OLD_PPROF),
    (b"goroutine profile: total", OLD_PPROF),
    (b"--- contention:", OLD_PPROF),
    (b"--- mutex:", OLD_PPROF),
    (GZIP, UNPACK),
    (b"\x28\xb5\x2f\xfd", UNPACK),
    (b"\xfd7zXZ", UNPACK),
    (b"BZh9", UNPACK),
    (b"PK\x03\x04", UNPACK),
];

/// The same for texts, by how one of their lines begins.
const STRANGE_LINES: [(&[u8], &str); 2] = [
    (b"# Total Lost Samples:", "it is from `perf report`, so name perf.data itself"),
    (b"Disassembly of section ", "it is a disassembly, so profile the program with `whyslow run`"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Whyslow,
    Pprof,
    PerfData,
    PerfScript { is_timed: bool },
    Folded(folded::Counts),
    Callgrind,
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Whyslow => "a whyslow profile",
            Self::Pprof => "pprof",
            Self::PerfData => "perf.data",
            Self::PerfScript { .. } => "`perf script` text",
            Self::Folded(_) => "folded stacks",
            Self::Callgrind => "Callgrind or Cachegrind output",
        })
    }
}

/// The text of `reader` without its byte-order mark, and as UTF-8 if that mark says UTF-16.
pub fn decoded(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// The format of the file that begins with `head`, or else why it has none.
pub fn recognise(head: &[u8]) -> Result<Format, String> {
    if head.starts_with(b"WHYSLOW\0") {
        return Ok(Format::Whyslow);
    } else if perf::is_data(head) {
        return Ok(Format::PerfData);
    } else if let Some((_, what)) = STRANGERS.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(format!("from byte 0, {what}"));
    } else if perfetto::is_export(head) {
        return Err(format!("from byte 0, {EXPORTED}"));
    } else if pprof::is_pprof(head) {
        return Ok(Format::Pprof);
    }
    let mut text = Vec::new();
    decoded(head).read_to_end(&mut text).map_err(|error| error.to_string())?;
    if text.contains(&0) {
        return Err(format!("byte 0 begins {}, as none of them does", excerpt(&head[..head.len().min(8)])));
    }
    let mut lines: Vec<_> = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).collect();
    let Some(first) = lines.iter().position(|line| !line.is_empty()) else {
        return Err("it is empty, so check that whatever wrote it succeeded".to_owned());
    };
    let opening = lines[first];
    if opening.trim_ascii().contains(&b'\r') && lines[first + 1..].iter().all(|line| line.is_empty()) {
        return Err(format!("from line {}, its lines end in CR alone, so convert it with `tr '\\r' '\\n'`", first + 1));
    }
    for (line, number) in lines.iter().zip(1..) {
        if let Some((_, what)) = STRANGE_LINES.iter().find(|(start, _)| line.starts_with(start)) {
            return Err(format!("from line {number}, {what}"));
        }
    }
    let cut_line = lines.pop_if(|_| head.len() as u64 == HEAD_BYTES);
    lines.retain(|line| !line.is_empty());
    let is_marked =
        |line: &&&[u8]| TRACE_MARKS.iter().any(|mark| memchr::memmem::find(line, mark.as_bytes()).is_some());
    let marked = lines.iter().filter(is_marked).count();
    // Some traces would pass for `perf script` text without stacks.
    let format = if callgrind::is_callgrind(&lines) {
        Some(Format::Callgrind)
    } else if 2 * marked <= lines.len() && perf::is_script(&lines) {
        Some(Format::PerfScript { is_timed: perf::is_timed(&lines) })
    } else {
        folded::counts(&lines, cut_line).map(Format::Folded)
    };
    format.ok_or_else(|| {
        let verdict = if marked > 0 { format!("and {TRACE}") } else { "which begins none of them".to_owned() };
        format!("line {} is {}, {verdict}", first + 1, excerpt(opening))
    })
}
