//! Turns contexts and their counts into a [`Profile`].

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{
    Axis, LocationId, Metric, MetricKind, NodeId, Profile, ProfileBuilder, Resolution, RunDetails, Slices, Timeline,
};
use whyslow_stacks::{Compiled, Namer};

use super::{Divider, verdict};
use crate::fold::code::{Code, FunctionId, Role, SiteId};
use crate::fold::tree::{CYCLES, Caller, ContextId, FIRST_EVENT, INSTRUCTIONS, Tree};
use crate::fold::walk::{Shared, describe};
use crate::fold::{FoldError, Options};

pub fn assemble(
    mut shared: Shared,
    options: &Options,
    lanes: Vec<String>,
    mut details: RunDetails,
) -> Result<Profile, FoldError> {
    if shared.incidents.is_too_long {
        return Err(FoldError::TooLong);
    }
    shared.tree.fit_profile(&shared.code);
    verdict::judge(&shared, &mut details)?;
    let outside = shared.code.marker("[outside the trace]", Role::Marker);
    let outside = shared.tree.private_root(shared.code.details[outside].function);
    let Shared { code, tree, mut strips, mut counters, incidents, fractions, is_timed, stopwatch, .. } = shared;
    // Under a kernel an interrupt often looks like a page fault, so they are listed only beside what was asked for.
    let is_wanted = !code.has_kernel || options.worst.as_ref().is_some_and(|names| !names.is_empty());
    let worst = stopwatch.filter(|_| is_wanted).and_then(|it| it.results(&lanes, |spot| describe(&code, spot)));

    // Each metric of the profile, and its column among a context's costs.
    let has_instructions =
        !incidents.has_labels || code.functions.iter().any(|it| it.program.is_some() || it.role == Role::Nameless);
    let cycles = options.cycles.map(|kind| (Metric::new("cycles", kind), CYCLES));
    let instructions =
        (has_instructions || !is_timed).then(|| (Metric::new("instructions", MetricKind::Counted), INSTRUCTIONS));
    let timed: Vec<_> = cycles.iter().chain(&instructions).map(|&(_, column)| column).collect();
    let others = options.events.iter().chain(&counters.metrics).cloned().zip(FIRST_EVENT..);
    let (metrics, columns): (Vec<_>, Vec<_>) = cycles.into_iter().chain(instructions).chain(others).unzip();

    let mut spread = counters.spread();
    if code.triggers.is_empty() && spread.outside.iter().any(|&events| events > 0) {
        spread.contexts.insert(outside, spread.outside.into());
    }
    let mut assembler = Assembler {
        code: &code,
        tree: &tree,
        builder: ProfileBuilder::new(metrics),
        namer: Namer::default(),
        places: FxHashMap::default(),
        listed: FxHashSet::default(),
        parents: vec![None; tree.contexts.len()],
        first_counter: FIRST_EVENT + options.events.len(),
        width: FIRST_EVENT + options.events.len() + counters.metrics.len(),
        whole_cycles: Divider::new(1, fractions),
        columns,
    };
    let contexts = (0..tree.contexts.len() as u32).map(ContextId);
    let totals: Vec<_> =
        contexts.map(|id| assembler.add_rows(id, spread.contexts.get(&id).map_or(&[], |it| it))).collect();
    assembler.add_calls();

    let axis = if is_timed { Axis::Cycles } else { Axis::Instructions };
    let mut timeline = Timeline::new(axis, Resolution::Frames, (0..timed.len()).collect());
    let (length, span) = (
        {
            strips.merge();
            strips.length()
        },
        strips.span.clone(),
    );
    timeline.slices = Slices::of_at_least(length / fractions);
    timeline.slices.cover(span.start / fractions..span.end.div_ceil(fractions));
    // A context's entries take its costs as they were rounded, so that they add up.
    let mut sums = FxHashMap::<ContextId, [u64; 2]>::default();
    for entry in strips.merge() {
        let sums = sums.entry(entry.context).or_default();
        *sums = [0, 1].map(|column| sums[column] + entry.weights[column]);
    }
    let mut dividers = FxHashMap::default();
    for entry in strips.merge() {
        let Some((node, costs)) = totals[entry.context.index()] else { continue };
        let new = || [0, 1].map(|column| Divider::new(costs[column], sums[&entry.context][column]));
        let dividers = dividers.entry(entry.context).or_insert_with(new);
        let weights: Vec<_> = timed.iter().map(|&column| dividers[column].part(entry.weights[column])).collect();
        timeline.slices.add(entry.lane, entry.time / fractions..entry.time / fractions, node, &weights);
    }
    (timeline.lanes, timeline.tracks) = (lanes, counters.tracks);
    if timeline.slices.entries().len() > 0 || !timeline.tracks.is_empty() {
        assembler.builder.timeline(timeline);
    }
    worst.into_iter().for_each(|cases| assembler.builder.worst_cases(cases));
    assembler.builder.run(details);
    Ok(assembler.builder.finish())
}

struct Assembler<'a> {
    code: &'a Code,
    tree: &'a Tree,
    builder: ProfileBuilder,
    namer: Namer,
    /// The compiled function's location, then that in each function inlined into the last.
    places: FxHashMap<(FunctionId, u64), Box<[LocationId]>>,
    /// The instructions that have their disassembly.
    listed: FxHashSet<(SiteId, u16)>,
    /// The node of the instruction that entered each context, once that is made.
    parents: Vec<Option<Option<NodeId>>>,
    columns: Vec<usize>,
    first_counter: usize,
    width: usize,
    whole_cycles: Divider,
}

impl<'a> Assembler<'a> {
    fn compiled(&self, id: FunctionId) -> Compiled<'a> {
        let function = &self.code.functions[id];
        let program = function.program.map(|index| &self.code.programs[index]);
        Compiled {
            id: whyslow_stacks::FunctionId(id.0),
            name: &function.name,
            module: program.map_or("", |program| &program.path),
            entry: function.entry,
            image: program.map(|program| &program.image),
        }
    }

    /// Returns a node that stands for the context, and its cycles and instructions, if it has any costs.
    fn add_rows(&mut self, id: ContextId, counters: &[u64]) -> Option<(NodeId, [u64; 2])> {
        let (code, function) = (self.code, self.tree.contexts[id].function);
        let mut rows = BTreeMap::<Option<u64>, Vec<u64>>::new();
        let mut last = None;
        self.tree.for_each_cost(code, id, |site, instruction, column, amount| {
            let address = code.address_of(site, instruction);
            if last.replace((site, instruction)) != Some((site, instruction))
                && self.listed.insert((site, instruction))
                && let Some(text) = code.disassemble(site, instruction)
            {
                self.builder.instruction(self.compiled(function).module, address, &text);
            }
            if column < self.first_counter {
                let row = rows.entry(Some(address)).or_insert_with(|| vec![0; self.width]);
                row[column] = row[column].wrapping_add(amount);
            }
        });
        let mut summary = vec![0; self.width];
        summary.iter_mut().zip(self.tree.summaries.get(&id).into_iter().flatten()).for_each(|(to, sum)| *to = *sum);
        // What was taken back from a block belongs with its run, which may be in the summary.
        for (cost, sum) in
            rows.values_mut().flat_map(|row| row.iter_mut().zip(0..)).filter(|(cost, _)| **cost >= 1 << 63)
        {
            summary[sum] = summary[sum].saturating_add_signed(std::mem::take(cost) as i64);
        }
        rows.insert(None, summary);

        let time: u64 = rows.values().map(|row| row[CYCLES]).sum();
        let mut dividers: Vec<_> = counters.iter().map(|&events| Divider::new(events, time)).collect();
        let (mut standing, mut totals, mut values) = (None, [0; 2], Vec::new());
        for (address, mut row) in rows {
            let weight = if time == 0 { u64::from(address.is_none()) } else { row[CYCLES] };
            row[self.first_counter..].iter_mut().zip(&mut dividers).for_each(|(cost, it)| *cost = it.part(weight));
            row[CYCLES] = self.whole_cycles.part(row[CYCLES]);
            values.clear();
            values.extend(self.columns.iter().map(|&column| row[column]));
            if values.iter().any(|&value| value > 0) {
                let parent = self.parent(id);
                let (outermost, node) = self.node(parent, function, address);
                self.builder.add(node, &values);
                standing = standing.or(Some(outermost));
                totals = [CYCLES, INSTRUCTIONS].map(|column| totals[column] + row[column]);
            }
        }
        Some((standing?, totals))
    }

    fn add_calls(&mut self) {
        let mut calls: Vec<_> = self.tree.calls.iter().collect();
        calls.sort_unstable();
        for (&(caller, callee), &count) in calls {
            let is_known =
                |caller: &Caller| self.code.functions[self.tree.contexts[caller.context].function].role != Role::Marker;
            if let Some(caller) = self.tree.grafted(Some(caller)).filter(is_known) {
                let (site, callee) = (self.calling_node(caller), self.compiled(callee));
                let callee = self.namer.function(&mut self.builder, &callee);
                self.builder.add_calls(site, callee, count);
            }
        }
    }

    fn calling_node(&mut self, Caller { context, address }: Caller) -> NodeId {
        let parent = self.parent(context);
        self.node(parent, self.tree.contexts[context].function, address).1
    }

    /// The nodes of the compiled function and of the innermost one. Without an address, both are its first line.
    fn node(&mut self, parent: Option<NodeId>, function: FunctionId, address: Option<u64>) -> (NodeId, NodeId) {
        let compiled = self.compiled(function);
        let at = address.unwrap_or(compiled.entry);
        let locate = || self.namer.locations(&mut self.builder, &compiled, at, compiled.frames(at)).collect();
        let locations = self.places.entry((function, at)).or_insert_with(locate);
        let outermost = self.builder.node(parent, locations[0]);
        let inlined = locations[1..].iter().filter(|_| address.is_some());
        (outermost, inlined.fold(outermost, |node, &location| self.builder.node(Some(node), location)))
    }

    fn parent(&mut self, context: ContextId) -> Option<NodeId> {
        // Outermost first, so that a long chain of callers needs no recursion.
        let chain = std::iter::successors(Some(context), |&context| Some(self.tree.caller_of(context)?.context));
        let unknown: Vec<_> = chain.take_while(|context| self.parents[context.index()].is_none()).collect();
        for context in unknown.into_iter().rev() {
            let parent = self.tree.caller_of(context).map(|caller| self.calling_node(caller));
            self.parents[context.index()] = Some(parent);
        }
        self.parents[context.index()].flatten()
    }
}
