//! Turns tallies into a [`Profile`]: names, lines, inlined frames, call counts and disassembly.

mod cycles;
mod events;
mod explanation;
mod heap;
mod ledger;
mod rows;
mod timeline;

use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use rustc_hash::FxHashMap;
use whyslow_machine::Machine;
use whyslow_profile::MetricKind::Estimated;
use whyslow_profile::{self as profile, LocationId, Metric, NodeId, Profile, ProfileBuilder, RunDetails};
use whyslow_stacks::{Caller, Compiled, ContextId, FunctionId, Namer, Stacks, Tally};
use whyslow_symbols::SourceFrame;

use self::cycles::Apportionment;
use self::rows::{Listing, Rows, Source};
use self::timeline::SampledRows;
use crate::costs::{Costs, Executed, METRICS};
use crate::functions::FunctionMap;
use crate::heap::Heap;
use crate::processor::Books;
use crate::regions::Regions;
use crate::timeline::Sampler;
use crate::windows::Windows;

/// Indices into [`METRICS`]. What the machine does not have is left out.
fn columns(machine: &Machine, paged: bool) -> Vec<usize> {
    let is_present = |&index: &usize| match METRICS[index].0 {
        "l1i_misses" => machine.l1i.is_some(),
        "l1d_misses" => machine.l1d.is_some(),
        "llc_misses" => machine.l1i.is_some() || machine.l1d.is_some(),
        "dtlb_misses" => paged && machine.dtlb.is_some(),
        _ => true,
    };
    (0..METRICS.len()).filter(is_present).collect()
}

/// The profile of everything counted so far. `paged` says whether the TLBs were in use.
pub fn profile(
    blocks: &impl Executed,
    Books { stacks, functions, triggers }: Books,
    heap: Option<&mut Heap>,
    paged: bool,
    windows: Option<&mut Windows>,
    sampler: &Sampler,
    mut details: RunDetails,
) -> Profile {
    details.warnings.extend(heap.as_ref().and_then(|heap| heap.warning(functions)).map(str::to_owned));
    let (indirect_calls, heap) = (stacks.indirect_calls(), heap.map(|heap| heap.usage(stacks)));
    let (stacks, functions) = (&*stacks, &*functions);
    let columns = columns(blocks.machine(), paged);
    let mut metrics: Vec<_> = columns.iter().map(|&index| Metric::new(METRICS[index].0, METRICS[index].1)).collect();
    let mut apportionment = Apportionment::default();
    let findings = windows.map(|windows| {
        let counted = cycles::counted(blocks, stacks, functions);
        let mut findings = windows.findings(&counted, functions);
        apportionment = Apportionment::new(blocks, stacks, &counted, &mut findings);
        findings
    });
    let is_estimated = findings.as_ref().is_some_and(|findings| findings.is_estimated);
    if is_estimated {
        metrics[0].kind = Estimated;
    }
    let mut assembler = Assembler {
        blocks,
        stacks,
        functions,
        regions: &mut triggers.regions,
        builder: ProfileBuilder::new(metrics),
        own_cycles: FxHashMap::default(),
        is_estimated,
        columns,
        namer: Namer::default(),
        places: FxHashMap::default(),
        code: FxHashMap::default(),
        parents: FxHashMap::default(),
        sampled_rows: SampledRows::new(sampler),
    };
    let rows = if functions.totals_only {
        Rows::summaries(stacks, functions)
    } else {
        Rows::choose(blocks, stacks, functions)
    };
    // Inlining gives an instruction more than one location, and a row more than one node.
    let instructions: usize = rows.listings.iter().map(|listing| listing.insns.len()).sum();
    assembler.builder.reserve(2 * instructions, 2 * rows.count);
    assembler.regions.add_frames(&mut assembler.builder);
    assembler.add_rows(&rows, &mut apportionment);
    let events = assembler.regions.rules().is_some().then(|| assembler.find_events(&rows.sources));
    let summarised = rows.summarised;
    drop(rows);
    if !functions.totals_only {
        assembler.add_direct_calls();
    }
    for (caller, callee, count) in indirect_calls {
        assembler.add_calls(caller, callee, count);
    }
    let mut charges: Vec<_> = stacks.charges().collect();
    charges.sort_unstable();
    for (context, pc, cycles) in charges {
        let node = assembler.node(context, pc);
        assembler.add(node, &Costs { cycles, ..Costs::default() });
        assembler.sampled_rows.note(context, [(pc, node)]);
    }

    assembler.add_timeline(sampler, &apportionment);
    if let Some(mut findings) = findings {
        details.warnings.extend(findings.warning.take());
        assembler.explain(findings);
    }

    sampler.ledger.iter().for_each(|ledger| assembler.add_ledger(ledger));
    heap.iter().for_each(|rows| assembler.add_heap(rows));
    events.iter().for_each(|rows| assembler.add_events(rows));

    if let Some(cases) = stacks.stopwatch.as_ref().and_then(|it| it.results(&[], |pc| functions.source_of(pc))) {
        assembler.builder.worst_cases(cases);
    }

    if stacks.lost_callers() {
        details.warnings.push(
            "the program has more calling contexts than fit in memory, so some functions appear without their callers; \
             self costs are still exact"
                .to_owned(),
        );
    }
    if let Some(share) = summarised {
        details.warnings.push(format!(
            "to bound the profile's size, the cheapest calling contexts ({:.2}% of cycles) are charged to their \
             function's first line; count less with --start and --stop to see their lines",
            share * 100.0
        ));
    }
    assembler.builder.run(details);
    assembler.builder.finish()
}

/// The compiled function's location, then that in each function inlined into the last.
type Place = Rc<[LocationId]>;

/// A function's instructions that have rows, by address.
type Code = Rc<[(u64, Place)]>;

/// What the debug information says of a [`Listing`].
struct Lines<'a, Insn> {
    listing: &'a Listing<Insn>,
    entry: Vec<SourceFrame>,
    insns: Vec<Vec<SourceFrame>>,
}

pub fn frames(functions: &FunctionMap, function: FunctionId, pc: u64) -> Vec<SourceFrame> {
    let module = functions.module_of(function).filter(|_| !functions.totals_only);
    module.map_or_else(Vec::new, |module| module.image.frames(pc.wrapping_sub(module.bias)))
}

struct Assembler<'a, E: Executed> {
    blocks: &'a E,
    stacks: &'a Stacks,
    functions: &'a FunctionMap,
    regions: &'a mut Regions,
    builder: ProfileBuilder,
    columns: Vec<usize>,
    /// By compiled function, and the innermost function of the rows.
    own_cycles: FxHashMap<(FunctionId, profile::FunctionId), u64>,
    /// If not, nothing needs `own_cycles`.
    is_estimated: bool,
    namer: Namer,
    code: FxHashMap<FunctionId, Code>,
    /// Of the call sites and entries that have no row.
    places: FxHashMap<(FunctionId, u64), Place>,
    /// The node of the instruction that entered each context, or for a root, its region's frame.
    parents: FxHashMap<ContextId, Option<NodeId>>,
    sampled_rows: SampledRows,
}

impl<'a, E: Executed> Assembler<'a, E> {
    /// Another thread reads the debug information meanwhile. It has ended when this returns, so forking stays safe.
    fn add_rows(&mut self, rows: &Rows<E::Insn>, apportionment: &mut Apportionment) {
        let (functions, listings) = (self.functions, &rows.listings);
        let (sender, receiver) = mpsc::channel();
        let read = move || {
            for listing in listings {
                let at = |pc| frames(functions, listing.function, pc);
                let entry = at(functions.function(listing.function).entry);
                let insns = listing.insns.iter().map(|&(pc, _)| at(pc)).collect();
                sender.send(Lines { listing, entry, insns }).expect("the receiver outlives the thread");
            }
        };
        thread::scope(|scope| {
            // The guest shares our limits, and may have left no room for a thread.
            let reader = thread::Builder::new().spawn_scoped(scope, read.clone()).ok();
            if reader.is_none() {
                read();
            }
            drop(read);
            for Source { function, tally, is_summarised } in &rows.sources {
                let estimate = apportionment.within(*function, tally.context);
                if *is_summarised {
                    self.add_summary(*function, tally, estimate);
                    continue;
                }
                if !self.code.contains_key(function) {
                    self.add_code(receiver.recv().expect("every function with rows has a listing"));
                }
                self.add_instructions(*function, tally, estimate);
            }
            // The scope itself would not wait for the thread to be gone.
            if let Some(Err(panic)) = reader.map(thread::ScopedJoinHandle::join) {
                std::panic::resume_unwind(panic);
            }
        });
    }

    fn add_code(&mut self, Lines { listing, entry, insns }: Lines<E::Insn>) {
        let function = listing.function;
        if !listing.insns.is_empty() {
            let compiled = self.compiled(function);
            self.namer.function_from(&mut self.builder, &compiled, entry);
        }
        let mut places = Vec::with_capacity(insns.len());
        for (&(pc, insn), frames) in listing.insns.iter().zip(insns) {
            let (module, address) = self.in_file(function, pc);
            let mut text = E::disassemble(&insn, address);
            if let Some(remark) = self.blocks.remark(function, pc) {
                text = format!("{text:24} # {remark}");
            }
            self.builder.instruction(module, address, &text);
            places.push((pc, self.locate(function, pc, frames)));
        }
        self.code.insert(function, places.into());
    }

    fn add_instructions(
        &mut self,
        function: FunctionId,
        tally: &Tally,
        mut estimate: impl FnMut(u64, &Costs) -> Costs,
    ) {
        let code = Rc::clone(&self.code[&function]);
        let (mut parent, mut next) = (None, 0);
        let mut sampled_rows = self.sampled_rows.wants(tally.context).then(Vec::new);
        // So that a context's nodes are made in the order that the builder finds quickest.
        let mut blocks = self.blocks.reached(function, tally);
        blocks.sort_by_key(|block| E::start(block));
        self.blocks.for_each_cost(blocks.into_iter(), &tally.counters(), |pc, _, costs| {
            if code.get(next).is_none_or(|place| place.0 != pc) {
                next = code.partition_point(|place| place.0 < pc);
            }
            let parent = *parent.get_or_insert_with(|| self.parent(tally.context));
            let (place, costs) = (&code[next].1, estimate(pc, costs));
            let node = self.node_under(parent, place);
            self.add(node, &costs);
            self.add_own_cycles(function, place[place.len() - 1], costs.cycles);
            sampled_rows.iter_mut().for_each(|rows| rows.push((pc, node)));
            next += 1;
        });
        self.sampled_rows.note(tally.context, sampled_rows.into_iter().flatten());
    }

    fn add_direct_calls(&mut self) {
        for function in self.functions.ids() {
            self.add_calls_from(function);
        }
    }

    fn add_calls_from(&mut self, function: FunctionId) {
        let stacks = self.stacks;
        let sites = self.blocks.call_sites(function, self.functions);
        for tally in stacks.tallies(function).filter(|_| !sites.is_empty()) {
            let counters = tally.counters();
            for site in &sites {
                let count = site.slots.clone().map(|slot| counters[slot as usize]).sum();
                if count > 0
                    && let Some(caller) = stacks.caller(&tally, site.pc, site.is_tail)
                {
                    self.add_calls(caller, site.callee, count);
                }
            }
        }
    }

    /// Charges all of a tally to its function's entry.
    fn add_summary(&mut self, function: FunctionId, tally: &Tally, mut estimate: impl FnMut(u64, &Costs) -> Costs) {
        let mut sums = Costs::default();
        self.blocks.for_each_cost_in(function, tally, |pc, _, costs| sums += estimate(pc, costs));
        if sums != Costs::default() {
            let parent = self.parent(tally.context);
            let entry = self.place(function, self.functions.function(function).entry)[0];
            let node = self.builder.node(parent, entry);
            self.add(node, &sums);
            self.sampled_rows.note(tally.context, [(0, node)]);
            self.add_own_cycles(function, entry, sums.cycles);
        }
    }

    fn add_own_cycles(&mut self, compiled: FunctionId, innermost: LocationId, cycles: u64) {
        if self.is_estimated {
            *self.own_cycles.entry((compiled, self.builder.location_at(innermost).function)).or_default() += cycles;
        }
    }

    fn add(&mut self, node: NodeId, costs: &Costs) {
        let mut values = [0; METRICS.len()];
        values.iter_mut().zip(&self.columns).for_each(|(value, &column)| *value = METRICS[column].2(costs));
        self.builder.add(node, &values[..self.columns.len()]);
    }

    fn add_calls(&mut self, caller: Caller, callee: FunctionId, count: u64) {
        let site = self.node(caller.context, caller.pc);
        let callee = self.name(callee);
        self.builder.add_calls(site, callee, count);
    }

    fn node(&mut self, context: ContextId, pc: u64) -> NodeId {
        let parent = self.parent(context);
        let place = self.place(self.stacks.context(context).1, pc);
        self.node_under(parent, &place)
    }

    fn node_under(&mut self, parent: Option<NodeId>, locations: &[LocationId]) -> NodeId {
        let outermost = self.builder.node(parent, locations[0]);
        locations[1..].iter().fold(outermost, |node, &location| self.builder.node(Some(node), location))
    }

    fn parent(&mut self, context: ContextId) -> Option<NodeId> {
        if let Some(&parent) = self.parents.get(&context) {
            return parent;
        }
        // Outermost first, so that a long chain of callers needs no recursion.
        let caller = |context| self.stacks.context(context).0;
        let chain = std::iter::successors(Some(context), |&context| Some(caller(context)?.context));
        let unknown: Vec<_> = chain.take_while(|context| !self.parents.contains_key(context)).collect();
        for context in unknown.into_iter().rev() {
            let parent = match self.stacks.context(context).0 {
                Some(caller) => Some(self.node(caller.context, caller.pc)),
                None => self.regions.frame(self.stacks.region_of(context), &mut self.builder),
            };
            self.parents.insert(context, parent);
        }
        self.parents[&context]
    }

    /// The module's path and the link-time address.
    fn in_file(&self, function: FunctionId, pc: u64) -> (&'a str, u64) {
        self.functions.module_of(function).map_or(("", pc), |module| (&module.path, pc.wrapping_sub(module.bias)))
    }

    fn compiled(&self, id: FunctionId) -> Compiled<'a> {
        let function = self.functions.function(id);
        let (module, entry) = self.in_file(id, function.entry);
        let image = self.functions.module_of(id).filter(|_| !self.functions.totals_only).map(|module| &*module.image);
        Compiled { id, name: &function.name, module, entry, image }
    }

    fn name(&mut self, id: FunctionId) -> profile::FunctionId {
        let compiled = self.compiled(id);
        self.namer.function(&mut self.builder, &compiled)
    }

    fn place(&mut self, function: FunctionId, pc: u64) -> Place {
        let listed = self.code.get(&function).map_or(&[][..], |code| code);
        let listed = listed.binary_search_by_key(&pc, |place| place.0).ok().map(|index| &listed[index].1);
        if let Some(place) = listed.or_else(|| self.places.get(&(function, pc))) {
            return Rc::clone(place);
        }
        let place = self.locate(function, pc, frames(self.functions, function, pc));
        self.places.insert((function, pc), Rc::clone(&place));
        place
    }

    fn locate(&mut self, function: FunctionId, pc: u64, frames: Vec<SourceFrame>) -> Place {
        let (compiled, (_, address)) = (self.compiled(function), self.in_file(function, pc));
        self.namer.locations(&mut self.builder, &compiled, address, frames).collect()
    }
}
