//! Classes a run by how it differs from one without a fault.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use whyslow_profile::Exit;
use wildmatch::WildMatch;

use super::mirror::Mirror;
use super::runner::Run;

/// The outcomes, as metrics.
pub(super) const OUTCOMES: [(&str, &str); 6] = [
    ("masked", "Runs that gave the same output, files and status as without the fault"),
    ("crash", "Runs in which a kernel failed or a signal killed the program"),
    ("hang", "Runs that passed the time limit"),
    ("other_symptom", "Runs with another exit status or standard error"),
    ("changed_stdout", "Runs with no symptom in which only standard output changed"),
    ("corrupted_output", "Runs with no symptom in which an output file changed"),
];
const LONGEST_QUOTATION: usize = 100;

/// A stream of a run without a fault.
struct Expected {
    lines: Vec<Vec<u8>>,
    /// The line and position of each word that differs between such runs, as timings do.
    unsteady: BTreeSet<(usize, usize)>,
}

pub(super) struct Judge {
    ignored: Vec<WildMatch>,
    stdout: Expected,
    stderr: Expected,
    pub golden: Run,
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| b" \t,;=|()[]{}\"".contains(byte)).filter(|word| !word.is_empty())
}

fn quoted(line: &[u8]) -> String {
    format!("\"{}\"", String::from_utf8_lossy(line).trim_end().chars().take(LONGEST_QUOTATION).collect::<String>())
}

fn lines(stream: &[u8], ignored: &[WildMatch]) -> Vec<Vec<u8>> {
    let is_kept = |line: &&[u8]| !ignored.iter().any(|it| it.matches(String::from_utf8_lossy(line).trim_end()));
    stream.split_inclusive(|&byte| byte == b'\n').filter(is_kept).map(<[u8]>::to_vec).collect()
}

impl Expected {
    fn new(name: &str, [first, second]: [Vec<Vec<u8>>; 2]) -> Result<Self> {
        let mut unsteady = BTreeSet::new();
        for (number, (one, other)) in first.iter().zip(&second).enumerate().filter(|(_, (one, other))| one != other) {
            let different = words(one).zip(words(other)).enumerate().filter(|(_, (one, other))| one != other);
            unsteady.extend(different.map(|(position, _)| (number, position)));
        }
        let expected = Self { lines: first, unsteady };
        if let Some(difference) = expected.difference(&second) {
            bail!(
                "{name} differs between two runs without a fault ({difference}), so faults cannot be judged; \
                 leave such lines out with --ignore PATTERN"
            );
        }
        Ok(expected)
    }

    /// The words of a line, with nothing for each unsteady one.
    fn steady<'a>(&self, number: usize, line: &'a [u8]) -> impl Iterator<Item = Option<&'a [u8]>> {
        words(line).enumerate().map(move |(at, word)| (!self.unsteady.contains(&(number, at))).then_some(word))
    }

    fn difference(&self, lines: &[Vec<u8>]) -> Option<String> {
        let agrees = |number: usize, old: &[u8], new: &[u8]| {
            let is_unsteady = self.unsteady.range((number, 0)..(number + 1, 0)).next().is_some();
            old == new || (is_unsteady && self.steady(number, old).eq(self.steady(number, new)))
        };
        (0..self.lines.len().max(lines.len())).find_map(|number| match (self.lines.get(number), lines.get(number)) {
            (Some(old), Some(new)) if agrees(number, old, new) => None,
            (_, Some(new)) => Some(quoted(new)),
            (old, None) => old.map(|old| format!("no {}", quoted(old))),
        })
    }
}

impl Judge {
    /// Takes two runs without a fault.
    pub fn new(golden: Run, second: &Run, ignored: &[String], mirror: &Mirror) -> Result<Self> {
        let ignored: Vec<_> = ignored.iter().map(|pattern| WildMatch::new(pattern)).collect();
        let stdout = Expected::new("standard output", [&golden.stdout, &second.stdout].map(|it| lines(it, &ignored)))?;
        let stderr = Expected::new("standard error", [&golden.stderr, &second.stderr].map(|it| lines(it, &ignored)))?;
        let judge = Self { ignored, stdout, stderr, golden };
        if let Some(file) = judge.changed_file(second, mirror) {
            bail!(
                "{file} differs between two runs without a fault, so faults cannot be judged; \
                 leave it out with --ignore PATTERN"
            );
        }
        Ok(judge)
    }

    fn unless_ignored(&self, path: &Path, mirror: &Mirror) -> Option<String> {
        Some(mirror.brief(path)).filter(|name| !self.ignored.iter().any(|pattern| pattern.matches(name)))
    }

    pub fn compared_files(&self, mirror: &Mirror) -> Vec<String> {
        self.golden.outputs.keys().filter_map(|path| self.unless_ignored(path, mirror)).collect()
    }

    fn changed_file(&self, run: &Run, mirror: &Mirror) -> Option<String> {
        let (old, new) = (&self.golden.outputs, &run.outputs);
        let mut changed = old.keys().chain(new.keys()).filter(|&path| old.get(path) != new.get(path));
        changed.find_map(|path| self.unless_ignored(path, mirror))
    }

    pub fn caution(&self) -> Option<String> {
        let mut streams = [&self.stdout, &self.stderr].into_iter();
        let example = streams.find_map(|stream| Some(&stream.lines[stream.unsteady.first()?.0]))?;
        let count = self.stdout.unsteady.len() + self.stderr.unsteady.len();
        Some(format!("words that differ even without a fault were not compared: {count}, as in {}", quoted(example)))
    }

    /// Stands for the expected output, whatever its unsteady words were.
    pub fn fingerprint(&self, mirror: &Mirror) -> String {
        let files = self.golden.outputs.iter().filter(|(path, _)| self.unless_ignored(path, mirror).is_some());
        let lines = self.stdout.lines.iter().enumerate();
        let steady: Vec<_> = lines.flat_map(|(number, line)| self.stdout.steady(number, line)).flatten().collect();
        format!("{:?}", (files.collect::<Vec<_>>(), crate::hash(&steady.join(&b' '))))
    }

    /// The outcome, and what showed it.
    pub fn verdict(&self, run: &Run, mirror: &Mirror) -> (&'static str, String) {
        let mut failures =
            run.results.iter().flat_map(|process| process.kernel_failures.iter().chain(&process.refusal));
        let differs = |expected: &Expected, stream| expected.difference(&lines(stream, &self.ignored));
        match run.exit {
            _ if run.has_timed_out => ("hang", "it passed the time limit".to_owned()),
            _ if let Some(failure) = failures.next() => ("crash", failure.clone()),
            Exit::Signal(signal) => ("crash", format!("signal {signal} killed it")),
            Exit::Code(code) if run.exit != self.golden.exit => ("other_symptom", format!("exit status {code}")),
            _ if let Some(line) = differs(&self.stderr, &run.stderr) => ("other_symptom", format!("on stderr: {line}")),
            _ if let Some(file) = self.changed_file(run, mirror) => ("corrupted_output", format!("{file} differs")),
            _ if let Some(line) = differs(&self.stdout, &run.stdout) => {
                ("changed_stdout", format!("on stdout: {line}"))
            }
            _ => ("masked", String::new()),
        }
    }
}
