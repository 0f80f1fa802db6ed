//! gem5's Exec trace.
//!
//! ```text
//!    1000: system.cpu: A0 T0 : 0x10116 @main+4    : c_addi sp, -16    : IntAlu :  D=0x7ffffffffffffe70
//!    1500: system.cpu: A0 T0 : 0x10118 @main+6. 0 : amoadd_w[l] a0, a1, (a2) : MemRead :          a micro-operation
//!    1000: system.cpu T0 : @main+4    : c_addi sp, -16    : IntAlu :                              old style
//! ```

use memchr::{memchr_iter, memrchr};
use rustc_hash::FxHashMap;
use whyslow_profile::MetricKind;

use super::{Log, Recognisable, is_padded_number};
use crate::fold::Commit;
use crate::read::Options;
use crate::read::output::{Core, Header, MAX_CORES, Output};
use crate::read::scan::Scan;

const MAX_SYMBOLS: usize = 1 << 20;

/// What lies between the tick and the address.
#[derive(Default)]
struct Who {
    cpu: String,
    thread: u64,
    /// On a wrong path, in the oldest style.
    is_squashed: bool,
}

/// Leaves `scan` at the address.
fn parse_who(scan: &mut Scan) -> Option<Who> {
    let mut who = Who::default();
    while !is_address(scan.blanks().0) {
        let word = scan.word();
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        match word {
            [] => return None,
            b":" | b"+" => {}
            b"-" => who.is_squashed = true,
            [b'T', digits @ ..] if number(digits).is_some() => who.thread = number(digits)?,
            [b'A', digits @ ..] if number(digits).is_some() => {}
            // With FmtFlag, the debug flag comes before the name.
            _ if who.cpu.is_empty() || who.cpu.starts_with("Exec") => {
                who.cpu = str::from_utf8(word.strip_suffix(b":").unwrap_or(word)).ok()?.to_owned();
            }
            _ => return None,
        }
    }
    Some(who).filter(|who| !who.cpu.is_empty())
}

#[inline(always)]
fn is_address(rest: &[u8]) -> bool {
    matches!(rest, [b'0', b'x' | b'X', ..] | [b'@', ..])
}

enum Address<'a> {
    Number(u64),
    Symbol(&'a [u8], u64),
}

/// The address, and the index of the micro-operation if it is one.
#[inline(always)]
fn parse_where(mut scan: Scan<'_>) -> Option<(Address<'_>, Option<u64>)> {
    let number = if scan.eat(b"0x") { Some(scan.hex()?) } else { None };
    let text = scan.0;
    let is_separator = |&at: &usize| at > 0 && text[at - 1] == b' ' && text.get(at + 1) == Some(&b' ');
    let place = &text[..memchr_iter(b':', text).find(is_separator)? - 1];
    let (symbol, micro) = match place.strip_suffix(b"   ") {
        Some(symbol) => (symbol, None),
        None => {
            let (symbol, index) = place.split_at(memrchr(b'.', place)?);
            (symbol, Some(Scan(&index[1..]).blanks().decimal()?))
        }
    };
    if let Some(number) = number {
        return (symbol.is_empty() || symbol.starts_with(b" @")).then_some((Address::Number(number), micro));
    }
    let symbol = symbol.strip_prefix(b"@")?;
    let offset = memrchr(b'+', symbol).and_then(|at| Some((at, Scan(&symbol[at + 1..]).decimal()?)));
    let (end, offset) = offset.unwrap_or((symbol.len(), 0));
    Some((Address::Symbol(&symbol[..end], offset), micro))
}

#[inline(always)]
fn parse_tick(scan: &mut Scan) -> Option<u64> {
    scan.blanks().decimal().filter(|_| scan.eat(b": "))
}

fn tick_of(line: &[u8]) -> Option<u64> {
    let mut scan = Scan(line);
    let tick = parse_tick(&mut scan)?;
    parse_who(&mut scan)?;
    parse_where(scan).map(|_| tick)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

struct Thread {
    core: Core,
    pc: Option<u64>,
    /// Its last line was a micro-operation.
    is_in_micro_operations: bool,
}

#[derive(Default)]
pub(super) struct Gem5 {
    ticks_per_cycle: u64,
    is_inferred: bool,
    has_tick_between_cycles: bool,
    threads: Vec<Thread>,
    by_name: FxHashMap<(String, u64), usize>,
    /// The latest line's text between tick and address, and its thread unless it was squashed.
    latest: (Vec<u8>, Option<usize>),
    by_text: FxHashMap<Vec<u8>, Option<usize>>,
    symbols: FxHashMap<Vec<u8>, Option<u64>>,
}

impl Gem5 {
    /// Passes the text that names the thread, and makes that the latest.
    #[cold]
    fn switch(&mut self, scan: &mut Scan, output: &mut Output) -> Option<()> {
        let text = scan.0;
        let known = memchr::memchr2_iter(b'x', b'@', text).find_map(|at| {
            let at = at.checked_sub(usize::from(text[at] == b'x')).filter(|&at| is_address(&text[at..]))?;
            Some((at, self.by_text.get(&text[..at]).copied()))
        });
        let (length, thread) = match known {
            Some((length, Some(thread))) => (length, thread),
            _ => self.learn(text, output)?,
        };
        text[..length].clone_into(&mut self.latest.0);
        self.latest.1 = thread;
        scan.0 = &text[length..];
        Some(())
    }

    fn learn(&mut self, text: &[u8], output: &mut Output) -> Option<(usize, Option<usize>)> {
        let mut scan = Scan(text);
        let Who { cpu, thread, is_squashed } = parse_who(&mut scan)?;
        parse_where(scan)?;
        let key = (cpu, thread);
        if !self.by_name.contains_key(&key) {
            (self.threads.len() < MAX_CORES).then_some(())?;
            let name = if thread == 0 { key.0.clone() } else { format!("{} thread {thread}", key.0) };
            self.by_name.insert(key.clone(), self.threads.len());
            self.threads.push(Thread { core: output.core(Some(name)), pc: None, is_in_micro_operations: false });
        }
        let (length, thread) = (text.len() - scan.0.len(), (!is_squashed).then(|| self.by_name[&key]));
        if self.by_text.len() < MAX_CORES {
            self.by_text.insert(text[..length].to_vec(), thread);
        }
        Some((length, thread))
    }

    fn resolve(&mut self, symbol: &[u8], output: &mut Output) -> Option<u64> {
        if let Some(&address) = self.symbols.get(symbol) {
            return address;
        }
        (self.symbols.len() < MAX_SYMBOLS).then_some(())?;
        let address = output.address_of(&String::from_utf8_lossy(symbol));
        self.symbols.insert(symbol.to_vec(), address);
        address
    }
}

impl Recognisable for Gem5 {
    fn recognises(line: &[u8]) -> bool {
        tick_of(line).is_some()
    }

    fn new(sample: &[&[u8]], options: &Options, output: &mut Output) -> Self {
        output.begin(Header { cycles: Some(MetricKind::Modelled), ..Header::with_cycles("a gem5 log") });
        let infer = || sample.iter().filter_map(|line| tick_of(line)).fold(0, greatest_common_divisor);
        let ticks_per_cycle = options.ticks_per_cycle.unwrap_or_else(infer).max(1);
        let is_inferred = options.ticks_per_cycle.is_none();
        let source = if is_inferred { ", inferred" } else { "" };
        output.notes.detail = Some(format!("{ticks_per_cycle} ticks a cycle{source}"));
        Self { ticks_per_cycle, is_inferred, ..Self::default() }
    }
}

impl Log for Gem5 {
    #[inline(always)]
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        let mut scan = Scan(line);
        let tick = parse_tick(&mut scan)?;
        match scan.0.strip_prefix(&self.latest.0[..]).filter(|rest| is_address(rest) && !self.latest.0.is_empty()) {
            Some(rest) => scan.0 = rest,
            None => self.switch(&mut scan, output)?,
        }
        let (address, micro) = parse_where(scan)?;
        let Some(thread) = self.latest.1 else { return Some(()) };
        let pc = match address {
            Address::Number(pc) => pc,
            Address::Symbol(symbol, offset) => self.resolve(symbol, output)?.wrapping_add(offset),
        };
        let cycle = tick / self.ticks_per_cycle;
        self.has_tick_between_cycles |= tick % self.ticks_per_cycle != 0;
        let thread = &mut self.threads[thread];
        // Micro-operations follow their instruction's own line, unless the flag ExecMacro is off.
        if thread.pc == Some(pc) && micro.is_some_and(|index| index > 0 || !thread.is_in_micro_operations) {
            output.prolong(thread.core, cycle);
        } else {
            output.push(thread.core, Commit::at(cycle, pc));
        }
        (thread.pc, thread.is_in_micro_operations) = (Some(pc), micro.is_some());
        Some(())
    }

    fn could_start(&self, rest: &[u8]) -> bool {
        is_padded_number(rest)
    }

    fn flush(&mut self, is_last: bool, output: &mut Output) {
        if !is_last {
            return;
        }
        if self.is_inferred && (self.has_tick_between_cycles || self.ticks_per_cycle == 1) {
            let warning = "its ticks do not show the clock's period, so cycles may be wrong; give --ticks-per-cycle";
            output.notes.warnings.push(warning.to_owned());
        }
        if let Some(symbol) = self.symbols.iter().filter(|(_, address)| address.is_none()).map(|(name, _)| name).min() {
            output.notes.warnings.push(format!(
                "it names symbols that the ELFs lack, such as `{}`; add their ELF, or trace with --debug-flags=Exec,-ExecSymbol",
                crate::read::error::excerpt(symbol)
            ));
        }
    }
}
