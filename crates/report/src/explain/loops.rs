//! The explanation of a run on a VLIW machine: what its modelled compiler made of each loop.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use whyslow_profile::{FunctionId, Loop, Packets, Profile, RunDetails};

use super::{NOTABLE, WIDTH};
use crate::json::write_pretty;
use crate::source::Sources;
use crate::summary::title;
use crate::text::{BOLD, DIM, PLAIN, WARM, counted, grouped, paint, paragraph, percent, shorten};

const SHOWN_LOOPS: usize = 10;

/// Takes the place of the [`Explainer`](super::Explainer) where a compiler, not the core, orders the operations.
pub struct LoopExplainer<'a> {
    run: &'a RunDetails,
    packets: &'a Packets,
    loops: Vec<&'a Loop>,
    /// What the machine's added hardware did.
    hardware: Vec<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    cycles: u64,
    slots: u32,
    operations: u64,
    loops: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    function: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    address: String,
    cycles: u64,
    laps: u64,
    lap_operations: Option<u32>,
    lap_cycles: Option<u32>,
    start_cycles: u32,
    zero_overhead: bool,
    pipelined: bool,
    obstacle: Option<&'a str>,
    bound: Option<&'a str>,
    advice: Option<String>,
}

impl<'a> LoopExplainer<'a> {
    /// For the loops in `functions`, or all if there are none. `None` unless the run was on a VLIW machine.
    pub fn new(profile: &'a Profile, functions: &[FunctionId]) -> Option<Self> {
        let run = profile.run()?;
        let packets = run.packets.as_ref()?;
        let is_in_scope = |found: &&Loop| {
            let mut locations = profile.locations().map(|(_, location)| location);
            functions.is_empty() || locations.any(|it| it.address == found.address && functions.contains(&it.function))
        };
        let loops = packets.loops.iter().filter(is_in_scope).collect();
        Some(Self { run, packets, loops, hardware: crate::custom::lines(profile) })
    }

    /// Writes the explanation for people. Source files are looked for under `source_directory` first.
    pub fn write_text(&self, source_directory: Option<&'a Path>, colour: bool, out: &mut dyn Write) -> io::Result<()> {
        let (Packets { cycles, operations, .. }, mut sources) = (self.packets, Sources::new(source_directory));
        let styled = |indent, text: &str, style| paragraph(indent, text, WIDTH, style, colour);
        let mut text = paint(&title(self.run), BOLD, colour) + "\n";
        let opening = format!(
            "{} cycles for {} operations, with {} slots. A modelled compiler schedules this machine, so the \
             dependence graph does not apply: there is no Top-Down, slack or cost of each cause. To price a change, \
             run again with --set.",
            grouped(*cycles),
            grouped(*operations),
            self.packets.usage().trim_end_matches(" filled"),
        );
        text += &styled("", &opening, PLAIN);
        text.extend(self.hardware.iter().map(|line| styled("", &format!("{line}."), PLAIN)));
        text.extend(self.run.warnings.iter().map(|warning| styled("", &format!("warning: {warning}"), WARM)));
        let is_notable = |(at, found): &(usize, &&Loop)| *at == 0 || found.cycles as f64 >= NOTABLE * *cycles as f64;
        for (at, found) in self.loops.iter().take(SHOWN_LOOPS).enumerate().filter(is_notable) {
            let heading =
                format!("{}. Loop at {}: {} of cycles", at + 1, found.place(), percent(found.cycles, *cycles));
            text += &format!("\n{}\n", paint(&heading, BOLD, colour));
            text.extend(
                sources.line(&found.file, found.line).map(|line| styled("   ", &shorten(line.trim(), 90), DIM)),
            );
            text += &styled("   ", &format!("Schedule: {}.", found.verdict()), PLAIN);
            let counter = if found.zero_overhead { ", counted by the core" } else { "" };
            let start = counted(found.start_cycles.into(), "cycle");
            text += &styled(
                "   ",
                &format!("Ran: {}{counter}. Each start adds {start}.", counted(found.laps, "lap")),
                PLAIN,
            );
            text.extend(advice(found).map(|advice| styled("   ", &format!("Try: {advice}"), PLAIN)));
        }
        text += if self.loops.is_empty() { "\nNo loop ran here.\n" } else { "\n" };
        text += &styled("", "`whyslow report --annotate F` shows what became of each instruction.", DIM);
        out.write_all(text.as_bytes())
    }

    /// Writes every loop, for programs.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let given = |text: &'a String| Some(text.as_str()).filter(|text| !text.is_empty());
        let row = |&found: &&'a Loop| Row {
            function: &found.function,
            file: given(&found.file),
            line: Some(found.line).filter(|&line| line > 0),
            address: format!("{:#x}", found.address),
            cycles: found.cycles,
            laps: found.laps,
            lap_operations: found.lap_operations,
            lap_cycles: found.lap_cycles,
            start_cycles: found.start_cycles,
            zero_overhead: found.zero_overhead,
            pipelined: found.obstacle.is_empty(),
            obstacle: given(&found.obstacle),
            bound: given(&found.bound),
            advice: advice(found),
        };
        let &Packets { cycles, slots, operations, .. } = self.packets;
        write_pretty(&Report { cycles, slots, operations, loops: self.loops.iter().map(row).collect() }, out)
    }
}

fn advice(found: &Loop) -> Option<String> {
    let in_laps = found.laps.saturating_mul(found.lap_cycles.unwrap_or(0).into());
    let is_short = found.obstacle.is_empty() && found.cycles.saturating_sub(in_laps) > in_laps;
    let text = match (found.obstacle.as_str(), found.bound.as_str()) {
        _ if is_short => {
            "Give it more laps for each start, or see to its stalls: its laps are less than half its cycles."
        }
        ("call", _) => "Inline the callee, or move the call out of the loop.",
        ("exits", _) => "Give it one way out, and test for the rest after it.",
        ("count", _) => "Count its laps with a variable that steps by a constant to a fixed limit.",
        ("barrier", _) => "Move the division, atomic access or control register out of the loop.",
        ("branches", _) => "Shorten the conditional, move it out of the loop, or raise vliw.if_conversion.",
        ("off", _) => "Set vliw.software_pipelining.",
        _ if found.lap_cycles == Some(1) => "Unroll it, or do more in each lap: a lap takes at least a cycle.",
        (_, "recurrence") => "Shorten the chain: keep several partial results, or fuse its operations.",
        (_, "registers") => "Split the loop, unroll it less, or raise vliw.registers.",
        (_, "slots") => "Use fewer operations, fuse some, or raise vliw.slots.",
        (_, bound) => {
            let unit = bound.strip_prefix("unit ")?;
            return Some(format!("Give that unit less to do, or more slots in units.{unit}.slots."));
        }
    };
    Some(text.to_owned())
}
