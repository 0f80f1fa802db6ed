//! Turns tallies into a [`Profile`]: names, lines, inlined frames, call counts and disassembly.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use whyslow_isa::Control;
use whyslow_isa::riscv::{self, Insn, Kind};
use whyslow_machine::Machine;
use whyslow_profile::MetricKind::{Counted, Modelled};
use whyslow_profile::{
    self as profile, Location, LocationId, Metric, MetricKind, NodeId, Profile, ProfileBuilder, RunDetails,
};
use whyslow_stacks::{Caller, ContextId, FunctionId, Stacks, Tally};
use whyslow_symbols::SourceFrame;

use crate::functions::FunctionMap;
use crate::riscv::block::{Block, Blocks};
use crate::riscv::costs::Costs;

/// Pairs of a context and an instruction that a profile may hold. This bounds the memory that it takes.
const MAX_ROWS: usize = 500_000;

/// A metric, and where [`Costs`] holds it.
type Column = (&'static str, MetricKind, fn(&Costs) -> u64);

/// Cycles come first. What the machine does not have is left out.
fn columns(machine: &Machine, paged: bool) -> Vec<Column> {
    let all: [(bool, Column); 10] = [
        (true, ("cycles", Modelled, |costs| costs.cycles)),
        (true, ("instructions", Counted, |costs| costs.instructions)),
        (true, ("loads", Counted, |costs| costs.loads)),
        (true, ("stores", Counted, |costs| costs.stores)),
        (true, ("branches", Counted, |costs| costs.branches)),
        (true, ("branch_misses", Modelled, |costs| costs.branch_misses)),
        (machine.l1i.is_some(), ("l1i_misses", Modelled, |costs| costs.l1i_misses)),
        (machine.l1d.is_some(), ("l1d_misses", Modelled, |costs| costs.l1d_misses)),
        (machine.l1i.is_some() || machine.l1d.is_some(), ("llc_misses", Modelled, |costs| costs.llc_misses)),
        (paged && machine.dtlb.is_some(), ("dtlb_misses", Modelled, |costs| costs.dtlb_misses)),
    ];
    all.into_iter().filter_map(|(present, column)| present.then_some(column)).collect()
}

/// The profile of everything counted so far. `paged` says whether the TLBs were in use.
pub fn profile(
    blocks: &Blocks,
    stacks: &mut Stacks,
    functions: &FunctionMap,
    paged: bool,
    mut details: RunDetails,
) -> Profile {
    let indirect_calls = stacks.indirect_calls();
    let columns = columns(blocks.machine(), paged);
    let mut assembler = Assembler {
        blocks,
        stacks,
        functions,
        builder: ProfileBuilder::new(columns.iter().map(|&(name, kind, _)| Metric::new(name, kind)).collect()),
        values: vec![0; columns.len()],
        columns,
        names: FxHashMap::default(),
        places: FxHashMap::default(),
        parents: FxHashMap::default(),
    };
    let summarised = summary_threshold(blocks, stacks, functions);
    for function in functions.ids() {
        assembler.add_function(function, summarised.map_or(0, |summarised| summarised.below_cycles));
    }
    for (caller, callee, count) in indirect_calls {
        assembler.add_calls(caller, callee, count);
    }
    let mut charges: Vec<_> = stacks.charges().collect();
    charges.sort_unstable();
    for (context, pc, cycles) in charges {
        let node = assembler.node(context, pc, None);
        assembler.add(node, &Costs { cycles, ..Costs::default() });
    }

    if stacks.lost_callers() {
        details.warnings.push(
            "the program has more calling contexts than fit in memory, so some functions appear without their callers; \
             self costs are still exact"
                .to_owned(),
        );
    }
    if let Some(Summarised { share, .. }) = summarised {
        details.warnings.push(format!(
            "to bound the profile's size, the cheapest calling contexts ({:.2}% of cycles) are charged to their \
             function's first line; count less with --start and --stop to see their lines",
            share * 100.0
        ));
    }
    assembler.builder.run(details);
    assembler.builder.finish()
}

/// The tallies that get one row each, rather than one per instruction.
#[derive(Clone, Copy)]
struct Summarised {
    below_cycles: u64,
    share: f64,
}

fn summary_threshold(blocks: &Blocks, stacks: &Stacks, functions: &FunctionMap) -> Option<Summarised> {
    let instructions = |function| blocks.of_function(function).map(|block| block.insns.len()).sum::<usize>();
    let most_rows: usize = functions.ids().map(|id| stacks.tallies(id).count() * instructions(id)).sum();
    if most_rows <= MAX_ROWS {
        return None;
    }
    let mut sizes = Vec::new();
    for function in functions.ids() {
        for tally in stacks.tallies(function) {
            let (mut cycles, mut rows) = (0, 0);
            blocks.for_each_cost(function, tally.counters, |_, _, costs| {
                cycles += costs.cycles;
                rows += 1;
            });
            sizes.push((cycles, rows));
        }
    }
    sizes.sort_unstable();
    let mut rows = 0;
    let (cycles, _) = sizes.iter().rfind(|size| {
        rows += size.1;
        rows > MAX_ROWS
    })?;
    let below_cycles = cycles + 1;
    let sum_below = |limit| sizes.iter().map(|size| size.0).filter(|&cycles| cycles < limit).sum::<u64>() as f64;
    Some(Summarised { below_cycles, share: sum_below(below_cycles) / sum_below(u64::MAX) })
}

/// An instruction as the profile sees it.
struct Place {
    /// The compiled function, then each one inlined into the last.
    locations: Rc<[LocationId]>,
    is_disassembled: bool,
}

struct Assembler<'a> {
    blocks: &'a Blocks,
    stacks: &'a Stacks,
    functions: &'a FunctionMap,
    builder: ProfileBuilder,
    columns: Vec<Column>,
    values: Vec<u64>,
    names: FxHashMap<FunctionId, profile::FunctionId>,
    places: FxHashMap<(FunctionId, u64), Place>,
    /// The node of the instruction that entered each context.
    parents: FxHashMap<ContextId, Option<NodeId>>,
}

impl<'a> Assembler<'a> {
    fn add_function(&mut self, function: FunctionId, summarise_below: u64) {
        let (blocks, stacks) = (self.blocks, self.stacks);
        let sites = self.direct_calls(function);
        for tally in stacks.tallies(function) {
            if summarise_below == 0 || !self.add_summary(function, &tally, summarise_below) {
                blocks.for_each_cost(function, tally.counters, |pc, insn, costs| {
                    let node = self.node(tally.context, pc, Some(insn));
                    self.add(node, costs);
                });
            }
            for site in &sites {
                let count = site.exit.runs(tally.counters);
                if count > 0
                    && let Some(caller) = stacks.caller(&tally, site.pc, site.is_tail)
                {
                    self.add_calls(caller, site.callee, count);
                }
            }
        }
    }

    /// Charges all of a tally to its function's entry, if it has fewer cycles than `limit`.
    fn add_summary(&mut self, function: FunctionId, tally: &Tally, limit: u64) -> bool {
        let mut sums = vec![0; self.columns.len()];
        self.blocks.for_each_cost(function, tally.counters, |_, _, costs| {
            sums.iter_mut().zip(&self.columns).for_each(|(sum, column)| *sum += column.2(costs));
        });
        let is_cheap = sums[0] < limit;
        if is_cheap && sums.iter().any(|&sum| sum > 0) {
            let parent = self.parent(tally.context);
            let entry = self.locations(function, self.functions.function(function).entry, None)[0];
            let node = self.builder.node(parent, entry);
            self.builder.add(node, &sums);
        }
        is_cheap
    }

    /// A jump counts as a call only if it goes to the start of another function.
    fn direct_calls(&self, function: FunctionId) -> Vec<DirectCall> {
        let transfers =
            self.blocks.of_function(function).filter(|block| matches!(block.last().kind, Kind::Jal | Kind::Branch(_)));
        let call = |block: &Block| {
            let pc = block.last_pc();
            let target = self.functions.seen_from(function, pc.wrapping_add_signed(block.last().imm.into()))?;
            let is_tail = block.control != Control::Call;
            let is_call = !is_tail || (target.is_entry && target.function != function);
            is_call.then_some(DirectCall { pc, exit: block.taken, callee: target.function, is_tail })
        };
        transfers.filter_map(call).collect()
    }

    fn add(&mut self, node: NodeId, costs: &Costs) {
        self.values.iter_mut().zip(&self.columns).for_each(|(value, column)| *value = column.2(costs));
        self.builder.add(node, &self.values);
    }

    fn add_calls(&mut self, caller: Caller, callee: FunctionId, count: u64) {
        let site = self.node(caller.context, caller.pc, None);
        let callee = self.name(callee);
        self.builder.add_calls(site, callee, count);
    }

    fn node(&mut self, context: ContextId, pc: u64, insn: Option<&Insn>) -> NodeId {
        let parent = self.parent(context);
        let locations = self.locations(self.stacks.context(context).1, pc, insn);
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
            let parent = self.stacks.context(context).0.map(|caller| self.node(caller.context, caller.pc, None));
            self.parents.insert(context, parent);
        }
        self.parents[&context]
    }

    /// The module's path and the link-time address.
    fn in_file(&self, function: FunctionId, pc: u64) -> (&'a str, u64) {
        self.functions.module_of(function).map_or(("", pc), |module| (&module.path, pc.wrapping_sub(module.bias)))
    }

    fn source(&self, function: FunctionId, pc: u64) -> Vec<SourceFrame> {
        let module = self.functions.module_of(function);
        module.map_or_else(Vec::new, |module| module.image.frames(pc.wrapping_sub(module.bias)))
    }

    fn name(&mut self, id: FunctionId) -> profile::FunctionId {
        if let Some(&name) = self.names.get(&id) {
            return name;
        }
        let function = self.functions.function(id);
        let file = self.source(id, function.entry).into_iter().next().and_then(|frame| frame.file);
        let name = self.builder.function(&function.name, self.in_file(id, function.entry).0, &file.unwrap_or_default());
        self.names.insert(id, name);
        name
    }

    fn locations(&mut self, function: FunctionId, pc: u64, insn: Option<&Insn>) -> Rc<[LocationId]> {
        let known = self.places.get(&(function, pc));
        if let Some(place) = known.filter(|place| place.is_disassembled || insn.is_none()) {
            return place.locations.clone();
        }
        let locations = known.map(|place| place.locations.clone()).unwrap_or_else(|| self.look_up(function, pc));
        if let Some(insn) = insn {
            let (module, address) = self.in_file(function, pc);
            self.builder.instruction(module, address, &riscv::disassemble(insn, address));
        }
        self.places.insert((function, pc), Place { locations: locations.clone(), is_disassembled: insn.is_some() });
        locations
    }

    fn look_up(&mut self, compiled: FunctionId, pc: u64) -> Rc<[LocationId]> {
        let (module, address) = self.in_file(compiled, pc);
        let mut frames = self.source(compiled, pc);
        if frames.is_empty() {
            frames.push(SourceFrame { function: None, file: None, line: 0 });
        }
        let locate = |(depth, frame): (usize, SourceFrame)| {
            let (inlined, file) = (depth > 0, frame.file.unwrap_or_default());
            let function = if inlined {
                self.builder.function(frame.function.as_deref().unwrap_or("[inlined]"), module, &file)
            } else {
                self.name(compiled)
            };
            let file = self.builder.string(&file);
            self.builder.location(Location { function, file, line: frame.line, address, inlined })
        };
        frames.into_iter().enumerate().map(locate).collect()
    }
}

/// A call or tail call whose target is in the instruction.
struct DirectCall {
    pc: u64,
    /// Counts the times that it was taken.
    exit: crate::riscv::block::ExitSlots,
    callee: FunctionId,
    is_tail: bool,
}
