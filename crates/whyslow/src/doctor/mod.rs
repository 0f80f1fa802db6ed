//! `whyslow doctor`: says which optional parts are usable here, and how to get the rest.

mod parts;

use std::io::{self, Write};

use serde_json::json;

use crate::output::to_stdout;
use parts::{PARTS, Part};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  whyslow doctor
  whyslow doctor --need qemu-riscv64,nvcc --json")]
pub struct Args {
    /// Check only these parts, and exit with status 1 unless all are usable
    #[arg(long, value_name = "PART,...", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PARTS.map(|part| part.name), hide_possible_values = true)]
    need: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Finding {
    part: &'static Part,
    is_usable: bool,
    /// What was found, or else the cause and its remedy.
    detail: String,
}

pub fn main(args: Args) -> anyhow::Result<()> {
    let is_needed = |part: &Part| args.need.iter().any(|name| name.eq_ignore_ascii_case(part.name));
    let examine = |part: &'static Part| {
        let outcome = (part.check)();
        Finding { part, is_usable: outcome.is_ok(), detail: outcome.unwrap_or_else(|error| format!("{error:#}")) }
    };
    let findings: Vec<_> = PARTS.iter().filter(|part| args.need.is_empty() || is_needed(part)).map(examine).collect();
    to_stdout(|out| if args.json { write_json(&findings, out) } else { write_text(&findings, out) })?;
    let lacking: Vec<_> =
        findings.iter().filter(|it| !it.is_usable && is_needed(it.part)).map(|it| it.part.name).collect();
    anyhow::ensure!(lacking.is_empty(), "needed, and not usable: {}", lacking.join(", "));
    Ok(())
}

fn write_json(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    let describe = |Finding { part, is_usable, detail }: &Finding| json!({"name": part.name, "purpose": part.purpose, "usable": is_usable, "detail": detail});
    let parts: Vec<_> = findings.iter().map(describe).collect();
    writeln!(out, "{:#}", json!({"version": env!("CARGO_PKG_VERSION"), "parts": parts}))
}

fn write_text(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "whyslow {}. The machines, the page and all reports are built in.", env!("CARGO_PKG_VERSION"))?;
    let width = findings.iter().map(|finding| finding.part.name.len()).max().unwrap_or(0);
    for (heading, is_usable) in [("Usable", true), ("Not usable", false)] {
        let group: Vec<_> = findings.iter().filter(|finding| finding.is_usable == is_usable).collect();
        if !group.is_empty() {
            writeln!(out, "\n{heading}")?;
        }
        for Finding { part, detail, .. } in group {
            let (gap, detail) =
                (if is_usable { ": ".into() } else { format!("\n    {:width$}", "") }, detail.trim_end());
            writeln!(out, "  {:width$}  {}{gap}{}", part.name, part.purpose, detail.replace(char::is_control, " "))?;
        }
    }
    Ok(())
}
