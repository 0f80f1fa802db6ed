//! How a machine compares with commit traces, before and after it was fitted to them.

use std::io::{self, Write};
use std::ops::AddAssign;
use std::path::Path;

use serde::Serialize;

use crate::table::{Cell, Table};
use crate::text::{BOLD, WARM, base_name, counted, grouped, paint, paragraph, printable, whole_number};

const WIDTH: usize = 100;
/// Of functions, and of pairs. JSON has them all.
const ROWS: usize = 10;

/// The whole report. Its fields are the keys of the JSON, which `docs/fit.md` explains. Errors are fractions.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs)]
pub struct Fit {
    pub machine: String,
    pub machines_tried: usize,
    pub start_mean_error: f64,
    pub mean_error: f64,
    pub parameters: Vec<Tuned>,
    pub traces: Vec<TraceCycles>,
    /// Those that disagree, the worst first.
    pub functions: Vec<FunctionCycles>,
    pub pairs: Vec<PairCycles>,
    pub warnings: Vec<String>,
}

/// What became of one parameter. Values are as `--set` takes them.
#[derive(Debug, Serialize)]
#[expect(missing_docs)]
pub struct Tuned {
    pub key: String,
    pub start: String,
    pub value: String,
    pub verdict: Verdict,
    /// As `--vary` takes them.
    pub equally_good: String,
    pub trades_with: Vec<String>,
    pub at_end_of_range: bool,
}

/// How far the traces settle a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every other value that was tried is worse.
    Constrained,
    /// Another value is as good if other parameters change too.
    Coupled,
    /// Some other values are as good.
    Partly,
    /// All are.
    Unconstrained,
}

/// One trace against the machine as it was given, and as it was fitted.
#[derive(Debug, Serialize)]
#[expect(missing_docs)]
pub struct TraceCycles {
    pub trace: String,
    pub elf: String,
    pub instructions: u64,
    pub rtl_cycles: u64,
    pub start_cycles: u64,
    pub model_cycles: u64,
    pub start_error: f64,
    pub error: f64,
    /// The errors of its basic blocks, added without their signs.
    pub block_error: f64,
}

/// Some commits, and the cycles that they took.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[expect(missing_docs)]
pub struct Compared {
    pub count: u64,
    pub rtl_cycles: u64,
    pub model_cycles: u64,
}

/// A function's own instructions.
#[derive(Debug, Serialize)]
#[expect(missing_docs)]
pub struct FunctionCycles {
    pub name: String,
    pub elf: String,
    #[serde(flatten)]
    pub cycles: Compared,
}

/// From the commit of one kind of instruction to that of the next.
#[derive(Debug, Serialize)]
#[expect(missing_docs)]
pub struct PairCycles {
    pub first: String,
    pub second: String,
    pub link: Link,
    #[serde(flatten)]
    pub cycles: Compared,
    pub worst: Example,
}

/// How the second instruction of a pair follows the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// In none of the other ways.
    Next,
    /// It reads the first one's result.
    Dependent,
    /// The first is a branch that was taken.
    Taken,
    /// The first is a branch that fell through.
    NotTaken,
    /// An interrupt or exception came between them.
    Trap,
}

/// One place of a pair, by its first instruction.
#[derive(Clone, Debug, Serialize)]
#[expect(missing_docs)]
pub struct Example {
    pub elf: String,
    pub function: String,
    pub pc: u64,
    #[serde(flatten)]
    pub cycles: Compared,
}

impl Compared {
    /// How many cycles apart the two are.
    pub fn distance(&self) -> u64 {
        self.model_cycles.abs_diff(self.rtl_cycles)
    }

    fn difference(&self) -> String {
        let sign = if self.model_cycles > self.rtl_cycles { "+" } else { "" };
        sign.to_owned() + &whole_number(self.model_cycles as f64 - self.rtl_cycles as f64)
    }
}

impl AddAssign for Compared {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.rtl_cycles = self.rtl_cycles.saturating_add(other.rtl_cycles);
        self.model_cycles += other.model_cycles;
    }
}

fn signed(error: f64) -> String {
    if error.abs() < 0.0005 { "0.0%".into() } else { format!("{:+.1}%", 100.0 * error) }
}

fn table<const N: usize>(headings: [&str; N], last: &str, rows: impl Iterator<Item = ([String; N], String)>) -> Table {
    let mut table = Table::new(headings.map(String::from).into(), last);
    rows.for_each(|(numbers, text)| table.push(numbers.map(Cell::plain).into(), vec![Cell::plain(text)]));
    table
}

impl Tuned {
    fn remark(&self) -> String {
        let mut remarks = Vec::new();
        match self.verdict {
            Verdict::Unconstrained => remarks.push("not constrained by these traces".to_owned()),
            Verdict::Partly => remarks.push(format!("{} fit equally well", self.equally_good)),
            Verdict::Constrained | Verdict::Coupled => {}
        }
        if !self.trades_with.is_empty() {
            remarks.push(format!("not constrained apart from {}", self.trades_with.join(" and ")));
        }
        if self.at_end_of_range {
            remarks.push("at the end of its range, so try a wider one".to_owned());
        }
        if remarks.is_empty() { String::new() } else { format!(": {}", remarks.join("; ")) }
    }
}

impl Fit {
    /// Writes it as one object.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }

    /// For a terminal. `saved` is where the fitted description went.
    pub fn text(&self, saved: Option<&Path>, colour: bool) -> String {
        let headline = |text: &str| paragraph("", text, WIDTH, BOLD, colour);
        let section = |title: &str, table: Table| format!("\n{}\n{}", paint(title, BOLD, colour), table.render(colour));
        let (machine, traces) = (&self.machine, counted(self.traces.len() as u64, "trace"));
        let [before, after] = [self.start_mean_error, self.mean_error].map(|error| format!("{:.1}%", 100.0 * error));
        let mut text;
        if self.parameters.is_empty() {
            text = headline(&format!("Against {traces}, the cycles of {machine} have a mean error of {after}."));
        } else {
            text = headline(&format!("Fitted {machine} to {traces}: the mean error was {before}, and is {after}."));
            let row = |it: &Tuned| ([it.start.clone(), it.value.clone()], format!("{}{}", it.key, it.remark()));
            text += &section("Parameters", table(["Was", "Is"], "Key", self.parameters.iter().map(row)));
        }
        text += &section("Cycles by trace", self.trace_table());
        if self.functions.is_empty() && self.pairs.is_empty() {
            text += "\nModel and RTL agree on every function and every pair of instructions.\n";
        }
        if !self.functions.is_empty() {
            text += &section("Functions that disagree most", self.function_table());
        }
        if !self.pairs.is_empty() {
            text += &section("Pairs that disagree most, in cycles from one commit to the next", self.pair_table());
        }
        if !self.warnings.is_empty() {
            text += "\n";
        }
        text.extend(self.warnings.iter().map(|warning| paragraph("Warning: ", warning, WIDTH, WARM, colour)));
        if let Some(path) = saved.map(Path::display) {
            text += &format!("\n{}\n", printable(&format!("Saved in {path}. Use it with `whyslow run -m {path}`.")));
            text += "To judge it, compare it with traces of other programs: `whyslow machine fit` without --vary.\n";
        }
        text
    }

    fn trace_table(&self) -> Table {
        // A table leaves out a column that is blank.
        let if_fitted = |text: String| if self.parameters.is_empty() { String::new() } else { text };
        let row = |it: &TraceCycles| {
            let [instructions, rtl, model] = [it.instructions, it.rtl_cycles, it.model_cycles].map(grouped);
            let (before, by_block) = (if_fitted(signed(it.start_error)), format!("{:.1}%", 100.0 * it.block_error));
            ([instructions, rtl, model, before, signed(it.error), by_block], it.trace.clone())
        };
        let headings = ["Instructions", "RTL", "Model", &if_fitted("Error was".into()), "Error", "By block"];
        table(headings, "Trace", self.traces.iter().map(row))
    }

    fn function_table(&self) -> Table {
        let row = |FunctionCycles { name, elf, cycles }: &FunctionCycles| {
            let error = signed(cycles.model_cycles as f64 / cycles.rtl_cycles.max(1) as f64 - 1.0);
            let numbers = [grouped(cycles.rtl_cycles), grouped(cycles.model_cycles), cycles.difference(), error];
            (numbers, self.place(name, elf))
        };
        table(["RTL", "Model", "Difference", "Error"], "Function", self.functions.iter().take(ROWS).map(row))
    }

    fn pair_table(&self) -> Table {
        let row = |PairCycles { first, second, link, cycles, worst }: &PairCycles| {
            let [rtl, model] = [cycles.rtl_cycles, cycles.model_cycles].map(|sum| sum as f64 / cycles.count as f64);
            let pair = match link {
                Link::Next => format!("{first}, {second}"),
                Link::Dependent => format!("{first}, dependent {second}"),
                Link::Taken => format!("taken {first}, {second}"),
                Link::NotTaken => format!("untaken {first}, {second}"),
                Link::Trap => format!("{first}, a trap, {second}"),
            };
            let numbers = [grouped(cycles.count), format!("{rtl:.2}"), format!("{model:.2}"), cycles.difference()];
            (numbers, format!("{pair:24} {:#x} in {}", worst.pc, self.place(&worst.function, &worst.elf)))
        };
        let last = format!("{:24} Worst at", "Pair");
        table(["Times", "RTL", "Model", "Difference"], &last, self.pairs.iter().take(ROWS).map(row))
    }

    /// A function, with its file if there are several.
    fn place(&self, function: &str, elf: &str) -> String {
        let is_only = self.traces.iter().all(|trace| trace.elf == elf);
        if is_only { function.to_owned() } else { format!("{function} ({})", base_name(elf)) }
    }
}
