//! Recognises a trace by its content, and has it read.

use std::path::Path;

use super::error::excerpt;
use super::input::Input;
use super::output::{Notes, Output};
use super::{Options, Problem, counters, log, probe, tracerv, wave};

/// How much of a trace its format is told from.
pub(super) const SAMPLE_BYTES: usize = 64 << 10;

/// A family of formats. Which of its members a trace is in is always told from the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    TracervText,
    TracervBinary,
    TracervLabels,
    Rocket,
    Ibex,
    Cva6,
    Spike,
    Gem5,
    Columns,
    Vcd,
    Fst,
    Probe,
}

impl Format {
    /// Each with its name on the command line and a description.
    pub const ALL: &[(Self, &str, &str)] = &[
        (Self::TracervText, "tracerv-text", "FireSim TracerV, output format 0"),
        (Self::TracervBinary, "tracerv-binary", "FireSim TracerV, output format 1"),
        (Self::TracervLabels, "tracerv-labels", "FireSim TracerV, output format 2"),
        (Self::Rocket, "rocket", "Rocket's +verbose output, or its commit log"),
        (Self::Ibex, "ibex", "Ibex's trace_core_*.log"),
        (Self::Cva6, "cva6", "CVA6's trace_hart_*.log, trace_hart_*.dasm or trace_rvfi_hart_*.dasm"),
        (Self::Spike, "spike", "Spike with -l, --log-commits or both"),
        (Self::Gem5, "gem5", "gem5 with --debug-flags=Exec"),
        (Self::Columns, "columns", "cycle pc [instruction], with a decimal cycle and the rest in hexadecimal"),
        (Self::Vcd, "vcd", "A waveform, with --clock, --valid and --pc"),
        (Self::Fst, "fst", "A waveform, with --clock, --valid and --pc"),
        (Self::Probe, "probe", "What the probes of `whyslow rtl probe` write"),
    ];

    fn name(self) -> &'static str {
        Self::ALL.iter().find(|(format, ..)| *format == self).map_or("", |(_, name, _)| name)
    }

    /// The format whose start these bytes are, unless that is a log.
    fn by_signature(sample: &[u8]) -> Option<Self> {
        if sample.starts_with(probe::MAGIC) {
            Some(Self::Probe)
        } else if wave::is_fst(sample) {
            Some(Self::Fst)
        } else if wave::is_vcd(sample) {
            Some(Self::Vcd)
        } else {
            tracerv::is_binary(sample).then_some(Self::TracervBinary)
        }
    }
}

/// Reads a whole trace.
pub(super) fn read(path: &Path, options: &Options, mut output: Output) -> Result<Notes, Problem> {
    let mut input = Input::open(path, &options.interrupt)?;
    let outcome = read_input(&mut input, options, &mut output);
    match (outcome, output.finish(), input.failure.take()) {
        (Ok(()), true, failure) => {
            output.notes.conclude(failure);
            Ok(output.notes)
        }
        (_, false, _) if input.is_interrupted() => Err(Problem::Interrupted),
        (_, _, Some(failure)) => Err(Problem::Damaged(failure)),
        (Err(problem), ..) => Err(problem),
        (Ok(()), false, None) => Err(Problem::NOTHING_RAN),
    }
}

fn read_input(input: &mut Input, options: &Options, output: &mut Output) -> Result<(), Problem> {
    input.fill_to(SAMPLE_BYTES);
    let sample = input.buffered();
    if sample.trim_ascii().is_empty() && input.has_ended() {
        return Err(Problem::Empty);
    }
    if let Some((kind, remedy)) = other_kind(sample) {
        return Err(Problem::OtherKind { kind, remedy });
    }
    let beginning = excerpt(sample);
    let is_recognised = match options.format.or_else(|| Format::by_signature(sample)) {
        Some(Format::TracervBinary) if options.format.is_some() => tracerv::read(input, options, output)?,
        // A console can print zero bytes too.
        Some(Format::TracervBinary) => tracerv::read(input, options, output)? || log::read(input, options, output)?,
        Some(Format::Vcd) => wave::read_vcd(input, &options.signals, output)?,
        Some(Format::Fst) => wave::read_fst(input, &options.signals, output)?,
        Some(Format::Probe) => probe::read(input, output)?,
        Some(_) | None => log::read(input, options, output)?,
    };
    match options.format {
        _ if is_recognised => Ok(()),
        Some(format) => Err(Problem::NotInFormat { format: format.name(), beginning }),
        None => Err(Problem::Unrecognised { beginning }),
    }
}

/// What users give in place of a trace, and what they should do.
fn other_kind(sample: &[u8]) -> Option<(&'static str, &'static str)> {
    const UNPACK: &str = "unpack it into a pipe and give - as the trace, or compress it with gzip, zstd or xz";
    Some(match sample {
        [0x7f, b'E', b'L', b'F', ..] => ("an ELF file", "put --elf before it"),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', ..] => ("a bzip2 archive", UNPACK),
        [b'P', b'K', 3, 4, ..] => ("a zip archive", UNPACK),
        _ if sample.get(257..262) == Some(b"ustar") => ("a tar archive", UNPACK),
        _ if counters::is_periodic(sample) => ("an AutoCounter file", "put --counters before it"),
        _ => return None,
    })
}
