//! The lines of `perf script`. Any of their fields may be left out, but they keep this order:
//!
//! ```text
//! COMMAND PID/TID [CPU] MISC DATE CLOCK TIME: PERIOD EVENT: ANYTHING IP SYMBOL+OFFSET (MODULE)
//! ```
//!
//! With a call graph the last three move to lines of their own, one for each frame. Where only a number's column can
//! tell what it is, the widths that perf pads to decide.

use memchr::memmem;

use crate::lines::{fixed_point, number, split_once};

/// With the space before it.
const ADDRESS_WIDTH: usize = 17;
const PERIOD_WIDTH: usize = 10;
/// A command has 15 bytes, so no more words than this come before the event.
const MOST_WORDS: usize = 16;

#[derive(Default, Debug, PartialEq)]
pub struct Header<'a> {
    pub command: &'a [u8],
    pub thread: Option<i32>,
    /// In nanoseconds.
    pub time: Option<u64>,
    pub period: Option<u64>,
    pub event: &'a [u8],
    /// From the address on, if the sample has no call graph.
    pub frame: Option<&'a [u8]>,
    /// From the name on, if it is some other record than a sample.
    pub record: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Default)]
struct Word<'a> {
    text: &'a [u8],
    /// Where the spaces before it begin.
    column: usize,
    end: usize,
}

impl Word<'_> {
    fn width(&self) -> usize {
        self.end - self.column
    }

    fn is_address(&self) -> bool {
        // perf pads with spaces. Simulators and `nm` pad with zeros.
        let is_padded = self.width() >= ADDRESS_WIDTH && !matches!(self.text, [b'0', _, ..]);
        is_padded && self.text.len() < ADDRESS_WIDTH && self.text.iter().all(u8::is_ascii_hexdigit)
    }

    fn time(&self) -> Option<u64> {
        let seconds = self.text.strip_suffix(b":").filter(|seconds| seconds.contains(&b'.'))?;
        fixed_point(seconds, 9)?.try_into().ok()
    }

    fn thread(&self) -> Option<i32> {
        let id = |text: &[u8]| if text == b"-1" { Some(-1) } else { number(text, 10)?.try_into().ok() };
        split_once(self.text, b'/').map_or_else(|| id(self.text), |(process, thread)| id(process).and(id(thread)))
    }

    fn is_cpu(&self) -> bool {
        matches!(self.text, [b'[', b'-', cpu @ .., b']'] | [b'[', cpu @ .., b']'] if number(cpu, 10).is_some())
    }

    /// The privilege level, or the date or time of day.
    fn is_aside(&self) -> bool {
        let is_of = |letters: &[u8]| self.text.iter().all(|letter| letters.contains(letter));
        (self.text.len() <= 4 && is_of(b"KUHGgMESp"))
            || (self.text.len() >= 8 && is_of(b"0123456789-:.") && !is_of(b"0123456789"))
    }
}

fn words_from(line: &[u8], mut column: usize) -> impl Iterator<Item = Word<'_>> {
    std::iter::from_fn(move || {
        let start = column + line[column..].iter().position(|byte| !byte.is_ascii_whitespace())?;
        let end = line[start..].iter().position(u8::is_ascii_whitespace).map_or(line.len(), |length| start + length);
        Some(Word { text: &line[start..end], column: std::mem::replace(&mut column, end), end })
    })
}

/// Reads any line as the start of a sample.
pub fn header(line: &[u8]) -> Header<'_> {
    let (mut header, mut words, mut count) = (Header::default(), [Word::default(); MOST_WORDS], 0);
    // Where the time is, and where what follows the event begins.
    let (mut time, mut tail) = (None, 0);
    for word in words_from(line, 0).take(MOST_WORDS) {
        if word.text.starts_with(b"PERF_RECORD_") {
            header.record = Some(line[word.column..].trim_ascii_start());
            return header;
        } else if word.is_address() {
            break;
        } else if let Some(nanoseconds) = word.time().filter(|_| time.is_none()) {
            (header.time, time) = (Some(nanoseconds), Some(count));
        } else if let Some(event) = word.text.strip_suffix(b":")
            // A command may end in a colon too, but its thread or time is yet to come.
            && (time.is_some() || !words_from(line, word.end).take(4).any(|later| later.time().is_some()))
        {
            (header.event, tail) = (event, word.end);
            break;
        }
        (words[count], count, tail) = (word, count + 1, word.end);
    }
    let mut words = &words[..count];
    let period = |word: &Word| number(word.text, 10);
    if let Some(time) = time {
        header.period = words.get(time + 1).and_then(period);
        words = &words[..time];
    } else if let Some((last, before)) = words.split_last().filter(|(last, _)| last.width() >= PERIOD_WIDTH)
        && period(last).is_some()
    {
        (header.period, words) = (period(last), before);
    }
    let asides = words.iter().skip(1).rev().take(3).take_while(|word| word.is_aside()).count();
    words = &words[..words.len() - asides];
    if let Some((_, before)) = words.split_last().filter(|(last, _)| last.is_cpu()) {
        words = before;
    }
    if let Some((thread, before)) = words.split_last().and_then(|(last, before)| Some((last.thread()?, before))) {
        (header.thread, words) = (Some(thread), before);
    }
    header.command = line[..words.last().map_or(0, |word| word.end)].trim_ascii_start();
    // A data address, with its own symbol, may come before the instruction's.
    header.frame = words_from(line, tail).filter(Word::is_address).last().map(|word| &line[word.column..]);
    header
}

/// Whether this is a frame of a call graph as perf indents it, and pads its address.
pub fn is_tabbed_frame(line: &[u8]) -> bool {
    line.starts_with(b"\t")
        && words_from(line, 0).next().is_some_and(|address| address.end > 8)
        && frame(line).is_some()
}

#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub address: u64,
    /// Empty if unknown, as is the module.
    pub symbol: &'a [u8],
    pub module: Option<&'a [u8]>,
    pub inlined: bool,
}

pub fn frame(line: &[u8]) -> Option<Frame<'_>> {
    let address = words_from(line, 0).next()?;
    let mut symbol = &line[address.end..];
    if let Some(instruction) =
        [b" insn: ", b" ilen: "].into_iter().filter_map(|field| memmem::find(symbol, field)).min()
    {
        symbol = &symbol[..instruction];
    }
    // Registers and branch stacks may follow the module. Brackets in a C++ name are followed by neither.
    let is_field =
        |word: &Word| word.text.starts_with(b"ABI:") || (word.text.starts_with(b"0x") && word.text.contains(&b'/'));
    if let Some(field) = words_from(symbol, 0).find(is_field) {
        symbol = &symbol[..field.column];
    }
    let (symbol, module) = split_module(symbol.trim_ascii_end());
    let symbol = match memmem::rfind(symbol, b"+0x") {
        Some(plus) if number(&symbol[plus + 3..], 16).is_some() => &symbol[..plus],
        _ => symbol,
    };
    let known = |name| if name == b"[unknown]" || name == b"inlined" { &[][..] } else { name };
    Some(Frame {
        address: number(address.text.strip_prefix(b"0x").unwrap_or(address.text), 16)?,
        symbol: known(symbol.trim_ascii()),
        module: module.map(known),
        inlined: module == Some(b"inlined"),
    })
}

/// Splits off a last pair of brackets that has a space before it. A path may hold brackets, as in `(deleted)`.
fn split_module(text: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut depth = 0;
    let opens = |&byte: &u8| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth <= 0
    };
    match text.iter().rposition(opens) {
        Some(open @ 1..) if text.ends_with(b")") && text[open - 1] == b' ' => {
            let module = &text[open + 1..text.len() - 1];
            let offset = memmem::rfind(module, b"+0x").filter(|&plus| number(&module[plus + 3..], 16).is_some());
            (&text[..open - 1], Some(&module[..offset.unwrap_or(module.len())]))
        }
        _ => (text, None),
    }
}

/// What `-F +srcline` puts under a frame: its file and line if they are known, and whether it was inlined.
pub fn source_line(line: &[u8]) -> Option<(&[u8], u32, bool)> {
    let place = line.strip_prefix(b"  ").filter(|place| !place.starts_with(b" "))?;
    let (place, inlined) = place.strip_suffix(b" (inlined)").map_or((place, false), |place| (place, true));
    let last = |separator| place.iter().rposition(|&byte| byte == separator);
    if let Some((colon, line)) = last(b':').and_then(|colon| Some((colon, number(&place[colon + 1..], 10)?))) {
        let file = Some(&place[..colon]).filter(|&file| file != b"??");
        return Some((file.unwrap_or_default(), line.try_into().unwrap_or(0), inlined));
    }
    // `libc.so.6[1234]`, `main+18` or `??:?`
    let is_offset = |separator, end: &[u8]| {
        last(separator).and_then(|start| number(place[start + 1..].strip_suffix(end)?, 16)).is_some()
    };
    (is_offset(b'[', b"]") || is_offset(b'+', b"") || place.ends_with(b":?")).then_some((&[], 0, inlined))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers() {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        for (line, expected) in [
            ("w 23203 24515.339035:     250000 cpu-clock:", "w|23203|24515339035000|250000|cpu-clock|"),
            ("GC Thread 1 7/8 [001] 1.5: cycles:u:", "GC Thread 1|8|1500000000||cycles:u|"),
            ("pool: io 12 [000] 2.000001: 1 cycles:", "pool: io|12|2000001000|1|cycles|"),
            (":-1    -1 [003] K     2.0: cs:", ":-1|-1|2000000000||cs|"),
            ("w 9 2026-12-25 19:16:05.161479 3.0:          7 cs:", "w|9|3000000000|7|cs|"),
            ("              dd 23208  ffffffff816d92ca read", "dd|23208||||ffffffff816d92ca read"),
            ("    250000            401234 leaf", "|||250000||401234 leaf"),
            ("w     250000 cpu-clock:", "w|||250000|cpu-clock|"),
            (
                "w 5 1.0: 1 faults:     7f0012345678 buffer           401234 f (/w)",
                "w|5|1000000000|1|faults|401234 f (/w)",
            ),
            ("sh 5 [0] 1.0: sched:sched_switch: prev_comm=sh ==> add 12", "sh|5|1000000000||sched:sched_switch|"),
        ] {
            let Header { command, thread, time, period, event, frame, .. } = header(line.as_bytes());
            let numbers = [thread.map(i128::from), time.map(i128::from), period.map(i128::from)];
            let numbers = numbers.map(|number| number.map_or(String::new(), |number| number.to_string())).join("|");
            assert_eq!([text(command), numbers, text(event), text(frame.unwrap_or_default())].join("|"), expected);
        }
    }

    #[test]
    fn frames() {
        for (line, symbol, module) in [
            (
                "\t 4f0 f(int, char (*)(int)) const+0x1a (/lib/a (1).so (deleted))",
                "f(int, char (*)(int)) const",
                Some("/lib/a (1).so (deleted)"),
            ),
            ("\t 4f0 operator()(int)", "operator()(int)", None),
            ("\t 4f0 [unknown] ([unknown])", "", Some("")),
            ("\t 4f0 (/bin/w+0x4f0)", "", Some("/bin/w")),
            ("\t 4f0 leaf+0x11 (/bin/w) insn: 48 89 c2", "leaf", Some("/bin/w")),
            ("\t 4f0 leaf (/bin/w) 0x4f0/0x500/P/-/-/0  0x1/0x2/M/-/-/0", "leaf", Some("/bin/w")),
        ] {
            let expected =
                Frame { address: 0x4f0, symbol: symbol.as_bytes(), module: module.map(str::as_bytes), inlined: false };
            assert_eq!(frame(line.as_bytes()), Some(expected));
        }
    }
}
