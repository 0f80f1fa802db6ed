//! A static block, lowered once to the nodes that each of its executions copies.

use whyslow_isa::{Class, Control, Op};
use whyslow_machine::{Machine, OutOfOrder, Pipeline};

use crate::node::{NO_RESULT, Node, Unit, capped, flag};
use crate::ports::PortSets;
use crate::shape::{Shape, unit_ports};
use crate::{Category, Instruction};

/// Straight-line code, prepared for one [`Graph`](crate::Graph).
#[derive(Clone, Debug)]
pub struct Block {
    pub(crate) nodes: Box<[Node]>,
    pub(crate) instructions: Box<[Parts]>,
    /// The instructions that fetch spends time on: at least one, and none that a fused instruction absorbs.
    pub(crate) fetched: u32,
    pub(crate) memory_ops: Box<[MemoryOp]>,
    /// The node with the longest latency, outside memory.
    pub(crate) slowest: usize,
    /// Where fetch must stop for a cycle, once [`Graph::place`](crate::Graph::place) has said where the code is.
    pub(crate) boundaries: Boundaries,
    /// It ends in a call or a return.
    pub(crate) calls: bool,
    /// The site of the indirect call that it ends in.
    pub(crate) indirect_call: Option<u32>,
}

/// How a block lies across the aligned blocks of fetch. An instruction belongs to the one that has its last byte.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Boundaries {
    /// The instructions before the first boundary, if there is one.
    pub before: Option<u16>,
    /// The cycles of fetch from the first boundary to the last.
    pub between: u16,
    /// The instructions after the last.
    pub after: u16,
}

impl Boundaries {
    pub(crate) fn new(shape: &Shape, address: u64, instructions: &[Instruction]) -> Self {
        if shape.fetch_bytes == 0 {
            return Self::default();
        }
        let (mut runs, mut end) = (vec![0u16], address);
        for instruction in instructions {
            let start = end;
            end = start.wrapping_add(instruction.ops.iter().map(|op| u64::from(op.len)).sum());
            let [from, to] = [start, end].map(|at| at.wrapping_sub(1) / u64::from(shape.fetch_bytes));
            if from != to {
                runs.push(0);
            }
            *runs.last_mut().expect("it starts with one") += 1;
        }
        let [before, ref between @ .., after] = runs[..] else { return Self::default() };
        let cycles = |run: &u16| run.div_ceil(shape.fetch_width as u16);
        Self { before: Some(before), between: between.iter().map(cycles).sum(), after }
    }
}

/// Where an instruction's parts are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts {
    pub first_node: u32,
    pub last_node: u32,
    /// Its load and its store, in `memory_ops`. Out of range if it has none.
    pub memory_ops: [u32; 2],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryOp {
    pub op: Op,
    pub node: u32,
    pub bytes: u8,
    /// How long each access after the first holds the port.
    pub repeat_interval: u16,
}

impl Block {
    pub(crate) fn new(machine: &Machine, sets: &PortSets, instructions: &[Instruction], group: u16) -> Self {
        let mut nodes: Vec<Node> = Vec::with_capacity(2 * instructions.len());
        let mut all_parts = Vec::with_capacity(instructions.len());
        let mut memory_ops = Vec::new();
        let mut previous = None;
        for instruction in instructions {
            let filler = Node { site: instruction.site, group, ..Node::FILLER };
            let first = nodes.len();
            let mut parts = Parts { first_node: first as u32, last_node: 0, memory_ops: [u32::MAX; 2] };
            let is_string = instruction.ops.iter().any(|op| op.class == Class::String);
            for op in instruction.ops {
                let mut node = connect(op, filler);
                if let Some(core) = &machine.out_of_order {
                    let slots = time_out_of_order(core, sets, op, previous, &mut node);
                    if let Some(fused) = nodes.last_mut().filter(|_| slots == 0 && op.class == Class::Branch) {
                        // The pair is one operation, which only a branch's ports can run.
                        fused.ports = sets.index(core.timings[Class::Branch as usize].ports);
                    }
                    nodes.extend((1..slots).map(|_| filler));
                } else if let Some(pipeline) = machine.in_order() {
                    time_in_order(pipeline, sets, op, &mut node);
                }
                if op.class == Class::String {
                    node.latency = capped(machine.string_cost().0);
                    node.category = Category::Lgalu;
                    node.interval = node.latency.max(1);
                }
                if let Some(memory) = op.memory {
                    for (index, used) in parts.memory_ops.iter_mut().zip([memory.reads, memory.writes]) {
                        if used || op.class == Class::Atomic {
                            *index = memory_ops.len() as u32;
                        }
                    }
                    let repeat_interval = if is_string { capped(machine.string_cost().1) } else { 1 };
                    let bytes = memory.bytes.max(1);
                    memory_ops.push(MemoryOp { op: *op, node: nodes.len() as u32, bytes, repeat_interval });
                }
                node.reach += node.latency + node.interval;
                nodes.push(node);
                previous = Some(op);
            }
            if nodes.len() == first {
                nodes.push(filler);
            }
            let own = &mut nodes[first..];
            if own.iter().filter(|node| node.has(flag::SLOT)).count() > 1 {
                own.iter_mut().for_each(|node| node.flags |= flag::HEAVY);
            }
            own[own.len() - 1].flags |= flag::ENDS_INSTRUCTION;
            parts.last_node = nodes.len() as u32 - 1;
            all_parts.push(parts);
        }
        drop_dead_results(&mut nodes);
        let slowness = |node: &Node| (node.unit == Unit::Divider, node.unit == Unit::Multiplier, node.latency);
        let slowest = (0..nodes.len()).max_by_key(|&index| slowness(&nodes[index])).unwrap_or(0);
        Self {
            nodes: nodes.into(),
            instructions: all_parts.into(),
            fetched: instructions.iter().filter(|it| !it.ops.iter().any(Op::is_absorbed)).count().max(1) as u32,
            memory_ops: memory_ops.into(),
            slowest,
            boundaries: Boundaries::default(),
            indirect_call: previous
                .filter(|op| op.control == Control::IndirectCall)
                .and(instructions.last())
                .map(|last| last.site),
            calls: previous
                .is_some_and(|op| matches!(op.control, Control::Call | Control::IndirectCall | Control::Return)),
        }
    }
}

/// Most flags are overwritten unread, and a node with one result is quicker.
fn drop_dead_results(nodes: &mut [Node]) {
    let mut is_live = [true; NO_RESULT as usize + 1];
    is_live[usize::from(NO_RESULT)] = false;
    for node in nodes.iter_mut().rev() {
        let results = std::mem::replace(&mut node.results, Node::FILLER.results);
        let live = results.into_iter().filter(|&register| std::mem::take(&mut is_live[usize::from(register)]));
        node.results.iter_mut().zip(live).for_each(|(result, register)| *result = register);
        node.sources.into_iter().for_each(|register| is_live[usize::from(register)] = true);
    }
}

/// Fills in what does not depend on the core.
fn connect(op: &Op, mut node: Node) -> Node {
    node.sources.iter_mut().zip(op.inputs()).for_each(|(source, register)| *source = register.0);
    node.results.iter_mut().zip(op.outputs()).for_each(|(result, register)| *result = register.0);
    let when = |condition: bool, flag: u16| if condition { flag } else { 0 };
    node.flags |= when(op.memory.is_some_and(|memory| memory.reads), flag::LOAD)
        | when(op.memory.is_some_and(|memory| memory.writes), flag::STORE)
        | when(op.class == Class::Prefetch, flag::HINT)
        | when(matches!(op.control, Control::IndirectJump | Control::IndirectCall | Control::Return), flag::INDIRECT);
    node.unit = match op.class {
        _ if node.has(flag::LOAD) => Unit::Load,
        _ if node.has(flag::STORE) => Unit::Store,
        Class::Branch | Class::Jump | Class::IndirectJump => Unit::Branch,
        Class::Mul | Class::MulHigh => Unit::Multiplier,
        Class::Div | Class::Div32 => Unit::Divider,
        Class::FloatDiv32 | Class::FloatDiv64 | Class::FloatSqrt32 | Class::FloatSqrt64 => Unit::Divider,
        _ if op.inputs().chain(op.outputs()).any(|register| register.is_float()) => Unit::Vector,
        _ => Unit::Integer,
    };
    node
}

fn set_latency(node: &mut Node, latency: u32, wake_up: u32) {
    node.category = match node.unit {
        Unit::Load | Unit::Store => Category::Dl1,
        Unit::Branch => Category::Shalu,
        Unit::Integer if latency <= 1 => Category::Shalu,
        _ => Category::Lgalu,
    };
    node.latency = if latency == 0 { 0 } else { capped(latency.max(wake_up)) };
}

/// Returns its slots.
fn time_out_of_order(core: &OutOfOrder, sets: &PortSets, op: &Op, previous: Option<&Op>, node: &mut Node) -> u32 {
    let execution = core.execution(op, previous);
    let wake_up = if op.outputs().next().is_some() { core.wake_up } else { 0 };
    set_latency(node, execution.latency, wake_up);
    node.ports = sets.index(execution.ports);
    node.interval = capped(execution.interval.max(1));
    if execution.slots == 0 {
        node.flags &= !flag::SLOT;
    }
    if execution.latency == 0 {
        node.unit = Unit::None;
    }
    if op.class == Class::System {
        node.flags |= flag::ALONE;
    }
    execution.slots
}

fn time_in_order(pipeline: &Pipeline, sets: &PortSets, op: &Op, node: &mut Node) {
    if op.is_absorbed() {
        (node.flags, node.unit) = (node.flags & !flag::SLOT, Unit::None);
        return;
    }
    let timing = pipeline.timing(op);
    let latency = pipeline.shortest_latency(op);
    set_latency(node, latency, 0);
    node.interval = capped(if timing.pipelined { timing.interval } else { latency }.max(1));
    node.late_operands = timing.late_operands.min(u8::MAX.into()) as u8;
    if timing.blocking {
        node.flags |= flag::ALONE;
    }
    // Of several units, the last described stands for all.
    let ports = timing.units.checked_ilog2().and_then(|unit| unit_ports(pipeline).nth(unit as usize));
    node.ports = sets.index(ports.unwrap_or(0));
}
