//! Chooses which tallies get a row per instruction, and finds the instructions that those rows need.

use whyslow_stacks::{ContextId, FunctionId, Stacks, Tally};

use crate::costs::Executed;
use crate::functions::FunctionMap;

pub struct Source<'a> {
    pub function: FunctionId,
    pub tally: Tally<'a>,
    /// It gets one row, rather than one per instruction.
    pub is_summarised: bool,
}

/// The instructions of a function that have a row in some context, by address.
pub struct Listing<Insn> {
    pub function: FunctionId,
    pub insns: Vec<(u64, Insn)>,
}

pub struct Rows<'a, Insn> {
    /// Callers come first.
    pub sources: Vec<Source<'a>>,
    /// In the order in which `sources` first need them.
    pub listings: Vec<Listing<Insn>>,
    /// No fewer than there are.
    pub count: usize,
    /// The share of all cycles that is in summarised tallies, if there are any.
    pub summarised: Option<f64>,
}

impl<'a, Insn> Rows<'a, Insn> {
    /// One for each tally.
    pub fn summaries(stacks: &'a Stacks, functions: &FunctionMap) -> Self {
        let of = |function| stacks.tallies(function).map(move |tally| Source { function, tally, is_summarised: true });
        let mut sources: Vec<_> = functions.ids().flat_map(of).collect();
        sources.sort_by_key(|source| source.tally.context);
        Self { count: sources.len(), sources, listings: Vec::new(), summarised: None }
    }

    pub fn choose<E: Executed<Insn = Insn>>(blocks: &E, stacks: &'a Stacks, functions: &FunctionMap) -> Self {
        let (mut sources, mut count) = (Vec::new(), 0);
        for function in functions.ids() {
            for tally in stacks.tallies(function) {
                count += blocks.reached(function, &tally).into_iter().map(E::instructions).sum::<usize>();
                sources.push(Source { function, tally, is_summarised: false });
            }
        }
        let summarised = if count > E::MAX_ROWS { summarise_cheapest(blocks, &mut sources) } else { None };

        let by_function = sources.chunk_by(|a, b| a.function == b.function);
        let mut listings: Vec<_> = by_function.filter_map(|sources| listing(blocks, sources)).collect();
        listings.sort_by_key(|(first, _)| *first);
        let listings = listings.into_iter().map(|(_, listing)| listing).collect();
        sources.sort_by_key(|source| source.tally.context);
        Self { count: count.min(E::MAX_ROWS) + sources.len(), sources, listings, summarised }
    }
}

/// For the sources of one function: the first context that has rows, and what all of them need.
fn listing<E: Executed>(blocks: &E, sources: &[Source]) -> Option<(ContextId, Listing<E::Insn>)> {
    let detailed = || sources.iter().filter(|source| !source.is_summarised).map(|source| &source.tally);
    let first = detailed().map(|tally| tally.context).min()?;
    // Costs are linear in the counters, so their sum shows what costs anything. The links among them are not read.
    let mut sums = vec![0u64; sources[0].tally.counters().len()];
    for tally in detailed() {
        tally.nonzero().for_each(|(slot, count)| sums[slot as usize] = sums[slot as usize].wrapping_add(count));
    }
    let (function, mut insns) = (sources[0].function, Vec::new());
    blocks.for_each_cost(blocks.of_function(function), &sums, |pc, insn, _| insns.push((pc, *insn)));
    insns.sort_by_key(|&(pc, _)| pc);
    insns.dedup_by_key(|&mut (pc, _)| pc);
    Some((first, Listing { function, insns }))
}

/// Brings the rows down to the limit, and returns the share of cycles that loses its lines, if any does.
fn summarise_cheapest<E: Executed>(blocks: &E, sources: &mut [Source]) -> Option<f64> {
    let size = |source: &Source| {
        let (mut cycles, mut rows) = (0, 0);
        blocks.for_each_cost_in(source.function, &source.tally, |_, _, costs| {
            cycles += costs.cycles;
            rows += 1;
        });
        (cycles, rows)
    };
    let sizes: Vec<(u64, usize)> = sources.iter().map(size).collect();
    let mut sorted = sizes.clone();
    sorted.sort_unstable();
    let mut rows = 0;
    let &(dearest, _) = sorted.iter().rfind(|size| {
        rows += size.1;
        rows > E::MAX_ROWS
    })?;
    sources.iter_mut().zip(&sizes).for_each(|(source, size)| source.is_summarised = size.0 <= dearest);
    let sum_to = |limit| sizes.iter().map(|size| size.0).filter(|&cycles| cycles <= limit).sum::<u64>() as f64;
    Some(sum_to(dearest) / sum_to(u64::MAX))
}
