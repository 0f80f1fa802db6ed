//! Each producer's output, after the format strings in its source.

use whyslow_trace::fold::{Commit, Mark};
use whyslow_trace::read::Format;

use crate::run::Run;

pub const TRACERV_HEADER: &str = "# Clock Domain: baseClock, Relative Frequency: 1/1 of Base Clock\n";
pub const PC_MASK: u64 = (1 << 40) - 1;

pub struct Writer {
    pub format: Format,
    pub description: &'static str,
    pub header: &'static str,
    /// With its line break.
    pub line: fn(Commit) -> String,
    pub traps: Traps,
}

/// What a format shows of an instruction that traps.
#[derive(Clone, Copy, PartialEq)]
pub enum Traps {
    AsAnyOther,
    Marked,
    /// Marked, but without its cycle.
    Undated,
    Nothing,
}

impl Writer {
    pub fn write(&self, commits: &[Commit]) -> String {
        self.header.to_owned() + &lines(commits, self.line)
    }

    /// What its log of the run holds.
    pub fn commits(&self, run: &Run) -> Vec<Commit> {
        let mut commits = if self.traps == Traps::AsAnyOther { run.unmarked() } else { run.commits.clone() };
        commits.retain(|commit| self.traps != Traps::Nothing || commit.mark == Mark::None);
        for index in 1..commits.len() {
            if self.traps == Traps::Undated && commits[index].mark == Mark::Trapped {
                commits[index].cycle = commits[index - 1].cycle;
            }
        }
        commits
    }
}

pub fn lines(commits: &[Commit], line: impl Fn(Commit) -> String) -> String {
    commits.iter().copied().map(line).collect()
}

fn short_word(word: u32) -> String {
    if word & 3 == 3 { format!("{word:08x}") } else { format!("{word:04x}") }
}

pub fn tracerv(Commit { cycle, pc, .. }: Commit) -> String {
    format!("Cycle: {cycle:016} I0: {:016x}\n", pc & PC_MASK)
}

pub fn old_tracerv(core: usize, Commit { cycle, pc, .. }: Commit) -> String {
    format!("C{core}: {:016x}, cycle: {cycle:016x}\n", pc & PC_MASK | 1 << 40)
}

pub fn rocket(hart: usize, Commit { cycle, pc, word, mark, .. }: Commit) -> String {
    let (cycle, valid) = (cycle as u32, u8::from(mark == Mark::None));
    format!(
        "C{hart}: {cycle:10} [{valid}] pc=[{pc:016x}] W[r 8={pc:016x}][1] R[r 0={:016x}] R[r10={:016x}] inst=[{word:08x}] DASM({word:08x})\n",
        0, 7
    )
}

pub fn ibex(Commit { cycle, pc, word, .. }: Commit) -> String {
    format!("{:15}\t{cycle:10}\t{pc:08x}\t{}\taddi\tx2,x2,-128\t  x2:0x80800080\n", 2 * cycle, short_word(word))
}

fn cva6_dasm(Commit { cycle, pc, word, mark, .. }: Commit) -> String {
    match mark {
        Mark::None => format!("{cycle:20} {pc:#x} M (0x{word:08x}) DASM({word:08x})\n"),
        _ => format!("Exception Cause: {:5}, DASM({word:08x}) PC={pc:016x}\n", 11),
    }
}

fn cva6_log(Commit { cycle, pc, word, mark, .. }: Commit) -> String {
    match mark {
        Mark::None => {
            format!("{:8}ns {cycle:8} M {pc:016x} 0 {word:08x} addi a0, a0, 1     a0  :{pc:016x}\n", 20 * cycle)
        }
        _ => format!("Exception @{:10}, PC: {pc:016x}, Cause: Breakpoint, \n\t\t\t\ttval: {pc:016x}\n", 20 * cycle),
    }
}

fn cva6_rvfi(commit @ Commit { pc, word, mark, .. }: Commit) -> String {
    match mark {
        Mark::None => format!("core   0: 0x{pc:016x} (0x{word:08x}) DASM({word:08x})\n{}", commit_log(commit)),
        _ => format!("ENV_CALL_MMODE exception @ 0x{pc:016x} (0x{word:08x})\n"),
    }
}

fn commit_log(Commit { pc, word, mark, .. }: Commit) -> String {
    if mark == Mark::None { format!("3 0x{pc:016x} (0x{}) x 5 0x{pc:016x}\n", short_word(word)) } else { String::new() }
}

pub fn spike_started(hart: usize, Commit { pc, word, mark, .. }: Commit) -> String {
    let trap = format!("core {hart:3}: exception trap_machine_ecall, epc 0x{pc:016x}\ncore {hart:3}: >>>>  handler\n");
    format!("core {hart:3}: 0x{pc:016x} (0x{word:08x}) c.addi  a1, -1\n{}", if mark == Mark::None { "" } else { &trap })
}

pub fn spike_retired(hart: usize, commit: Commit) -> String {
    if commit.mark == Mark::None { format!("core {hart:3}: {}", commit_log(commit)) } else { String::new() }
}

pub fn gem5(cpu: &str, Commit { cycle, pc, .. }: Commit) -> String {
    format!(
        "{:7}: {cpu}: A0 T0 : {pc:#x} @f.part.0+12    : addi a1, a2, 100           : IntAlu :  D={pc:#018x}\n",
        500 * cycle
    )
}

pub fn columns(Commit { cycle, pc, .. }: Commit) -> String {
    format!("{cycle} {pc:x}\n")
}

const fn writer(format: Format, description: &'static str, line: fn(Commit) -> String, traps: Traps) -> Writer {
    Writer { format, description, header: "", line, traps }
}

pub const WRITERS: [Writer; 17] = {
    use Format::*;
    use Traps::*;
    [
        Writer { header: TRACERV_HEADER, ..writer(TracervText, "TracerV text", tracerv, AsAnyOther) },
        writer(TracervText, "TracerV text", |commit| old_tracerv(0, commit), AsAnyOther),
        writer(TracervText, "TracerV text", |commit| format!("TRACEPORT {}", old_tracerv(0, commit)), AsAnyOther),
        writer(
            TracervText,
            "TracerV text",
            |it| format!("{:096x}{:016x}{:016x}\n", 0, it.pc | 1 << 63, it.cycle),
            AsAnyOther,
        ),
        writer(Rocket, "Rocket log", |commit| rocket(0, commit), Marked),
        writer(Rocket, "commit log", |commit| commit_log(commit) + "x5 p5 0x0000000000000007\n", Nothing),
        Writer {
            header: "Time\tCycle\tPC\tInsn\tDecoded instruction\tRegister and memory contents\n",
            ..writer(Ibex, "Ibex log", ibex, AsAnyOther)
        },
        writer(Cva6, "CVA6 log", cva6_dasm, Undated),
        writer(Cva6, "CVA6 log", cva6_log, Undated),
        writer(Cva6, "CVA6 RVFI log", cva6_rvfi, Marked),
        writer(Spike, "Spike log", |commit| spike_started(0, commit), Marked),
        writer(Spike, "Spike log", |commit| spike_retired(0, commit), Nothing),
        writer(Spike, "Spike log", |commit| spike_started(0, commit) + &spike_retired(0, commit), Marked),
        writer(Gem5, "gem5 log, 500 ticks", |commit| gem5("system.cpu", commit), AsAnyOther),
        writer(Columns, "columns", columns, AsAnyOther),
        writer(
            Columns,
            "columns",
            |it| format!("{}\t0x{:016x}\t{}\n", it.cycle, it.pc, short_word(it.word)),
            AsAnyOther,
        ),
        Writer {
            header: "cycle,pc,instruction\n",
            ..writer(Columns, "columns", |it| format!("{},{:#x},{:#010x}\n", it.cycle, it.pc, it.word), AsAnyOther)
        },
    ]
};

/// A binary TracerV trace of FireSim 1.10 or later, without its header. Empty slots keep the bits of a PC.
pub fn tracerv_records(commits: &[Commit], width: usize, slots: usize, flag: u64) -> Vec<u8> {
    let mut words = Vec::new();
    for group in commits.chunk_by(|a, b| a.cycle == b.cycle).flat_map(|cycle| cycle.chunks(slots)) {
        words.push(group[0].cycle);
        let empty = |slot| if slot < width && group[0].cycle % 3 == 0 { group[0].pc & PC_MASK } else { 0 };
        words.extend((0..slots).map(|slot| group.get(slot).map_or(empty(slot), |commit| commit.pc & PC_MASK | flag)));
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// With FireSim 1.19's layout for a one-wide core.
pub fn tracerv_binary(commits: &[Commit]) -> Vec<u8> {
    [TRACERV_HEADER.as_bytes(), &tracerv_records(commits, 1, 1, 1 << 63)].concat()
}
