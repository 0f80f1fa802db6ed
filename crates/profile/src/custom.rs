//! What became of the hardware that a description adds to its core, and which instructions would be worth adding.

use std::cmp::Reverse;

use crate::Profile;

/// The section `custom`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Custom {
    /// Each of the machine's fused instructions, and how often it ran.
    pub fused: Vec<(String, u64)>,
    /// Each of its scratchpads.
    pub scratchpads: Vec<Scratchpad>,
    /// Each of its accelerators.
    pub accelerators: Vec<Accelerator>,
    /// Absent unless they were searched for.
    pub patterns: Option<Patterns>,
}

/// How full a scratchpad is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scratchpad {
    /// As in the description.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// The bytes of its symbols and sections. Absent for one that is a range of addresses.
    pub used: Option<u64>,
}

/// What an accelerator did while counting was on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accelerator {
    /// As in the description.
    pub name: String,
    /// Calls from the core.
    pub calls: u64,
    /// They are among the profile's cycles.
    pub cycles: u64,
    /// Those whose work it did. They are not among the profile's instructions.
    pub instructions: u64,
}

/// The best new instructions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patterns {
    /// The largest saving comes first.
    pub ranked: Vec<Pattern>,
    /// The cycles that all of them would save together.
    pub saving: u64,
    /// The savings ignore what an out-of-order core overlaps.
    pub is_rough: bool,
}

/// One new instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// Like `add(mul(a, b), c)`.
    pub text: String,
    /// The table that adds it to a description.
    pub toml: String,
    /// The instructions that it replaces.
    pub operations: u32,
    /// The registers that it reads.
    pub inputs: u32,
    /// The latency that it is taken to have.
    pub latency: u32,
    /// The cycles that it would save alone.
    pub saving: u64,
    /// How often it would run.
    pub uses: u64,
    /// The places where it would run most, in that order.
    pub sites: Vec<Site>,
}

/// A source line with a pattern on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// The innermost one, if functions were inlined.
    pub function: String,
    /// Empty if unknown.
    pub file: String,
    /// 0 if unknown.
    pub line: u32,
    /// How often the pattern would run there.
    pub uses: u64,
}

/// Adds each of `parts` to the entry of `whole` that `is_same`, or else to its end.
fn merge<T: Clone>(whole: &mut Vec<T>, parts: &[T], is_same: fn(&T, &T) -> bool, add: fn(&mut T, &T)) {
    for part in parts {
        match whole.iter_mut().find(|known| is_same(known, part)) {
            Some(known) => add(known, part),
            None => whole.push(part.clone()),
        }
    }
}

fn add(sum: &mut u64, term: u64) {
    *sum = sum.saturating_add(term);
}

impl Custom {
    /// Adds that of another process.
    pub(crate) fn absorb(&mut self, part: &Self) {
        merge(&mut self.fused, &part.fused, |a, b| a.0 == b.0, |sum, part| add(&mut sum.1, part.1));
        merge(&mut self.scratchpads, &part.scratchpads, |a, b| a.name == b.name, |a, b| a.used = a.used.max(b.used));
        merge(&mut self.accelerators, &part.accelerators, |a, b| a.name == b.name, Accelerator::absorb);
        if let Some(part) = &part.patterns {
            let whole = self.patterns.get_or_insert_default();
            merge(&mut whole.ranked, &part.ranked, |a, b| a.text == b.text, Pattern::absorb);
            whole.ranked.sort_by_key(|pattern| Reverse(pattern.saving));
            add(&mut whole.saving, part.saving);
            whole.is_rough |= part.is_rough;
        }
    }
}

impl Accelerator {
    fn absorb(&mut self, part: &Self) {
        add(&mut self.calls, part.calls);
        add(&mut self.cycles, part.cycles);
        add(&mut self.instructions, part.instructions);
    }
}

impl Pattern {
    fn absorb(&mut self, part: &Self) {
        add(&mut self.saving, part.saving);
        add(&mut self.uses, part.uses);
        let is_same = |a: &Site, b: &Site| (&a.function, &a.file, a.line) == (&b.function, &b.file, b.line);
        merge(&mut self.sites, &part.sites, is_same, |sum, part| add(&mut sum.uses, part.uses));
        self.sites.sort_by_key(|site| Reverse(site.uses));
    }
}

impl Profile {
    /// What the machine's added hardware did, and what would be worth adding.
    pub fn custom(&self) -> Option<&Custom> {
        self.custom.as_ref()
    }

    /// Records that, and what the user should hear of it.
    pub fn set_custom(&mut self, custom: Custom, warnings: Vec<String>) {
        self.custom = Some(custom);
        self.run.get_or_insert_default().warnings.extend(warnings);
    }
}
