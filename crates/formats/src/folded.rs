//! Folded stacks, the input of `flamegraph.pl`, inferno and speedscope.

use std::io::{self, Read, Write};

use rustc_hash::FxHashMap;
use whyslow_profile::{LocationId, MetricKind, NodeId, Profile, StringId, Unit};

use crate::columns::{Column, apportion};
use crate::error::{Cause, Fault, excerpt};
use crate::lines::{Line, each_line, fixed_point, words};
use crate::single_line;
use crate::tree::{Tree, UNKNOWN};

const PLACES: u32 = 6;
const MILLION: i128 = 10i128.pow(PLACES);

/// How many counts end each line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counts {
    /// Each line is one sample.
    None,
    One,
    /// Before and after, as `difffolded.pl` writes.
    Two,
}

/// Whether a file with these first lines is folded stacks. A `cut_line` is one whose end has not been read.
pub fn counts(lines: &[&[u8]], cut_line: Option<&[u8]>) -> Option<Counts> {
    let lines: Vec<_> = lines.iter().filter(|line| !line.starts_with(b"#")).collect();
    let stacks: Vec<_> = lines.iter().filter_map(|line| split_count(line)).map(|(stack, _)| stack).collect();
    let has_calls = stacks.iter().any(|stack| stack.contains(&b';') && !is_number(stack));
    if has_calls && stacks.len() > 1 && stacks.iter().all(|stack| split_count(stack).is_some()) {
        return Some(Counts::Two);
    }
    // A stray line does not make the file foreign: it gets an error of its own.
    let is_folded = match lines.len() {
        0 => cut_line.is_some_and(|line| line.contains(&b';')),
        all if has_calls => 2 * stacks.len() >= all,
        all => stacks.len() == all && 2 * stacks.iter().filter(|name| is_function(name)).count() >= all,
    };
    is_folded.then_some(Counts::One)
}

/// Whether a name is more likely a function's than a sentence's or a table's start. It may have spaces among arguments.
fn is_function(name: &[u8]) -> bool {
    let mut before_arguments = words(name.split(|byte| b"(<[".contains(byte)).next().unwrap_or(name));
    before_arguments.next().is_none_or(|word| !is_number(word)) && before_arguments.next().is_none()
}

fn is_number(word: &[u8]) -> bool {
    word.iter().all(|byte| byte.is_ascii_digit() || b" \t.,;:|-".contains(byte))
}

/// What is before a line's last word, and that word in millionths.
fn split_count(line: &[u8]) -> Option<(&[u8], i128)> {
    let (stack, count) = line.split_at(line.iter().rposition(u8::is_ascii_whitespace)? + 1);
    let (sign, digits) = count.strip_prefix(b"-").map_or((1, count), |digits| (-1, digits));
    Some((stack.trim_ascii(), sign * fixed_point(digits, PLACES)? as i128))
}

/// One of a line's counts, summed by node.
struct Sums {
    whole: Column,
    /// The fractions alone, in millionths.
    fractions: Column,
}

struct Reader {
    is_counted: bool,
    tree: Tree,
    sums: Vec<Sums>,
    locations: FxHashMap<Box<[u8]>, LocationId>,
    /// Lines are mostly sorted, so each begins as the last did. This has that one, and the end and node of its frames.
    previous: (Vec<u8>, Vec<(usize, NodeId)>),
    has_calls: bool,
}

pub fn read(text: impl Read, counts: Counts, most_frames: usize) -> Result<Profile, Fault> {
    let mut tree = Tree::of_at_most("folded", most_frames);
    let mut names: &[&str] = &["samples"];
    if counts == Counts::Two {
        names = &["after", "before"];
        tree.run
            .warnings
            .push("each line ends in two numbers, which were taken for counts before and after".to_owned());
    }
    let column = |name| Column::new(name, "", MetricKind::Measured, Unit::Count);
    let sums = names.iter().map(|name| Sums { whole: column(name), fractions: column(name) }).collect();
    let is_counted = counts != Counts::None;
    let mut reader = Reader {
        is_counted,
        tree,
        sums,
        locations: FxHashMap::default(),
        previous: Default::default(),
        has_calls: false,
    };
    let (_, end) = each_line(text, |line| reader.line(&line))?;
    reader.finish().map_err(|cause| cause.at(end))
}

impl Reader {
    fn line(&mut self, line: &Line) -> Result<(), Cause> {
        let (mut stack, mut counts) = (line.text, [0; 2]);
        for count in &mut counts[..self.sums.len()] {
            (stack, *count) = match split_count(stack) {
                _ if line.text.starts_with(b"# ") => return Ok(()),
                _ if !self.is_counted && !stack.is_empty() => (stack, MILLION),
                Some(split) => split,
                None if line.text.is_empty() || line.text.starts_with(b"#") => return Ok(()),
                None => {
                    let end = excerpt(&line.text[line.text.len().saturating_sub(40)..]);
                    return Err(line.defect(format!("the line ends in {end}, not in a space and a count")));
                }
            };
        }
        let node = self.node(stack)?;
        self.sums.iter_mut().zip(counts).try_for_each(|(sums, count)| {
            sums.whole.add(node, count / MILLION)?;
            sums.fractions.add(node, count % MILLION)
        })
    }

    fn node(&mut self, stack: &[u8]) -> Result<NodeId, Cause> {
        let (text, frames) = &mut self.previous;
        frames
            .truncate(frames.partition_point(|&(end, _)| end < text.len() && stack.get(..=end) == Some(&text[..=end])));
        stack.clone_into(text);
        let mut start = frames.last().map_or(0, |&(end, _)| end + 1);
        loop {
            let end = memchr::memchr(b';', &stack[start..]).map_or(stack.len(), |length| start + length);
            let name = stack[start..end].trim_ascii();
            let location = self.locations.get(name).copied().unwrap_or_else(|| {
                let shown = self.tree.text(if name.is_empty() { UNKNOWN.as_bytes() } else { name });
                *self.locations.entry(name.into()).or_insert(self.tree.named(shown, StringId::EMPTY, 0))
            });
            let node = self.tree.child(frames.last().map(|&(_, node)| node), location)?;
            frames.push((end, node));
            start = end + 1;
            if start >= stack.len() {
                self.has_calls |= frames.len() > 1;
                return Ok(node);
            }
        }
    }

    fn finish(mut self) -> Result<Profile, Cause> {
        if !self.has_calls {
            let warning =
                "no line has a `;`, so this may not be folded stacks; each was taken for a function and its count";
            self.tree.run.warnings.push(warning.to_owned());
        }
        let mut columns = Vec::new();
        for Sums { mut whole, mut fractions } in self.sums {
            if !fractions.costs.is_empty() {
                // Each stack is rounded up or down, so that the total is right.
                let weights: Vec<_> = fractions.costs.iter().map(|&fraction| fraction.max(0).unsigned_abs()).collect();
                let carried = (weights.iter().sum::<u64>() as f64 / MILLION as f64).round() as u64;
                fractions.add_all(&whole, MILLION)?;
                let mut shares = apportion(carried, &weights).into_iter().enumerate();
                shares.try_for_each(|(node, share)| whole.add_at(node, share.into()))?;
                let name = &whole.metric.name;
                fractions.metric.name = format!("{name}_millionths");
                self.tree
                    .run
                    .warnings
                    .push(format!("counts have fractions: {name} is rounded, {name}_millionths is not"));
                columns.push(fractions);
            }
            columns.push(whole);
        }
        self.tree.finish(columns)
    }
}

/// Writes `root;caller;leaf cost`, one line per stack with a self cost. A `;` in a name becomes `:`.
pub fn write_folded(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let profile = profile.without_lines();
    let names: Vec<_> =
        profile.functions().map(|(id, _)| single_line(profile.function_name(id)).replace(';', ":")).collect();
    let name = |node| names[profile.location_of(node).function.index()].as_str();
    let mut stack = Vec::new();
    for (node, depth) in profile.depth_first(name) {
        stack.truncate(depth);
        stack.push(name(node));
        let cost = profile.self_costs(metric)[node.index()];
        if cost > 0 {
            writeln!(out, "{} {cost}", stack.join(";"))?;
        }
    }
    Ok(())
}
