//! A warp's divergent paths.
//!
//! Lanes that part at a branch wait for each other at its join. They go on without the others only when nothing else
//! can move: the others wait for them at a barrier, or spin on something that they hold.

use std::hint::black_box;
use std::ops::Range;

use super::context::{Context, Meeting, Slot};
use super::lanes::{LANES, Lanes, first, lanes_of};
use super::{Callable, Code, Flow, Program, Stop, collective};
use crate::translate::ir::{BarrierKind, Transfer};
use crate::{FaultKind, MAX_CALL_DEPTH, MAX_STACK_BYTES};

const NOWHERE: u32 = u32::MAX;
/// The `op` of a path that has not entered its code yet.
const ENTRY: u32 = u32::MAX;
const ROOT: u32 = 0;

/// Lanes that run together.
#[derive(Clone, Copy)]
struct Path {
    code: u32,
    op: u32,
    mask: u32,
    join: u32,
    is_stuck: bool,
}

impl Path {
    fn entering(code: u32, mask: u32, join: u32) -> Self {
        Self { code, op: ENTRY, mask, join, is_stuck: false }
    }
}

/// Where parted lanes meet, or where a call returns.
struct Join {
    /// The code that lanes stop before. `NOWHERE` for a call, which only a return completes.
    code: u32,
    parent: u32,
    pending: u32,
    arrived: u32,
    depth: u32,
    frame: Range<u32>,
    call: Option<Box<Call>>,
}

struct Call {
    code: u32,
    resume: u32,
    saved: Vec<Lanes<u64>>,
}

/// A whole warp's arrival at a barrier.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub kind: BarrierKind,
    pub number: u32,
    pub threads: u32,
    pub ayes: u32,
    pub origin: u32,
}

pub(super) enum Status {
    Exited,
    Barrier(Arrival),
    Yielded,
    /// All paths that can run spin.
    Stuck,
}

#[derive(Default)]
pub(super) struct Paths {
    /// The last runs first.
    runnable: Vec<Path>,
    /// At a cooperating operation, with the lanes that each needs.
    gathering: Vec<(Path, u32)>,
    at_barrier: Vec<Path>,
    joins: Vec<Join>,
    free_joins: Vec<u32>,
    calls: u32,
}

impl Paths {
    pub fn start(&mut self, context: &mut Context) {
        let kernel = &context.grid.inputs.program.functions[0];
        let frame = 0..kernel.frame_bytes;
        self.runnable.clear();
        self.gathering.clear();
        self.at_barrier.clear();
        self.joins.clear();
        self.free_joins.clear();
        self.calls = 0;
        self.joins.push(Join {
            code: NOWHERE,
            parent: ROOT,
            pending: 0,
            arrived: 0,
            depth: 0,
            frame: frame.clone(),
            call: None,
        });
        context.local.clear();
        enter(context, kernel, frame, context.live);
        self.runnable.push(Path::entering(kernel.entry, context.live, ROOT));
    }

    pub fn run(&mut self, context: &mut Context) -> Result<Status, Box<Stop>> {
        loop {
            if let Some(path) = self.runnable.pop() {
                if self.follow(context, path)? {
                    return Ok(if self.runnable.iter().all(|path| path.is_stuck) {
                        Status::Stuck
                    } else {
                        Status::Yielded
                    });
                }
            } else if context.live == 0 {
                return Ok(Status::Exited);
            } else if let Some(arrival) = self.arrival(context) {
                return Ok(Status::Barrier(arrival));
            } else if !self.meet(context) && !self.release_early() {
                return Err(self.deadlock(context));
            }
        }
    }

    /// Runs a path until it waits or ends. Returns whether it yields instead.
    fn follow(&mut self, context: &mut Context, mut path: Path) -> Result<bool, Box<Stop>> {
        let program = context.grid.inputs.program;
        let mut stop_before = self.joins[path.join as usize].code;
        context.frame = self.joins[path.join as usize].frame.clone();
        loop {
            let code = &program.code[path.code as usize];
            if path.op == ENTRY {
                if path.code == stop_before {
                    self.arrive(path.join, path.mask);
                    // Most often these were the last lanes, and the warp goes on.
                    let Some(next) = self.runnable.pop() else { return Ok(false) };
                    (path, stop_before) = (next, self.joins[next.join as usize].code);
                    context.frame = self.joins[path.join as usize].frame.clone();
                    continue;
                }
                context.executed += u64::from(code.weight);
                if context.executed > context.limit {
                    let detail = "the kernel ran past its budget of instructions, and probably never ends".into();
                    return Err(context.fault(FaultKind::Budget, detail, code.origin, first(path.mask)));
                }
                path.op = 0;
            }
            let mut ops = code.ops[path.op as usize..].iter();
            while let Some(op) = ops.next() {
                // SAFETY: `select` chose the function for this host.
                let flow = unsafe { (op.run)(context, op, path.mask) };
                if flow != Flow::Next {
                    return self.interrupt(context, Path { op: (code.ops.len() - ops.len()) as u32, ..path }, flow);
                }
            }
            path.op = ENTRY;
            match code.transfer {
                Transfer::Jump => path.code = code.targets[0],
                Transfer::Branch { first_if } => {
                    let holds = program.true_lanes.of(context.read(code.sources[0]));
                    let leading = path.mask & if first_if { holds } else { !holds };
                    if leading != 0 && leading != path.mask {
                        path.join = self.part(path, code.join);
                        stop_before = self.joins[path.join as usize].code;
                        match code.targets[1] {
                            target if target == stop_before => self.arrive(path.join, path.mask & !leading),
                            target => self.runnable.push(Path::entering(target, path.mask & !leading, path.join)),
                        }
                        path.mask = leading;
                    }
                    // The host must predict this, not compute it: the next operations would wait for the predicate.
                    path.code = if leading == 0 { black_box(code.targets[1]) } else { code.targets[0] };
                }
                _ => return self.transfer(context, path, code).map(|()| false),
            }
        }
    }

    /// `path` stands behind the operation that gave `flow`.
    #[cold]
    fn interrupt(&mut self, context: &mut Context, path: Path, flow: Flow) -> Result<bool, Box<Stop>> {
        if let Some(stop) = context.stop.take() {
            return Err(stop);
        }
        if flow == Flow::Wait {
            let op = &context.grid.inputs.program.code[path.code as usize].ops[path.op as usize - 1];
            self.gathering.push((path, collective::members(context, op, path.mask)));
        } else {
            self.runnable.insert(0, Path { is_stuck: flow == Flow::Stuck, ..path });
        }
        self.meet(context);
        Ok(flow != Flow::Wait)
    }

    fn transfer(&mut self, context: &mut Context, path: Path, code: &Code) -> Result<(), Box<Stop>> {
        match code.transfer {
            Transfer::Barrier(_) => self.at_barrier.push(path),
            Transfer::Exit => self.exit(context, path),
            Transfer::Return => self.return_from(context, path, code),
            Transfer::Call => self.call(context, path, code)?,
            Transfer::Switch => {
                let join = self.part(path, code.join);
                let target = |index: u64| code.targets.get(index as usize).copied();
                for (target, mask) in groups(context, code, path.mask, target)?.into_iter().rev() {
                    self.runnable.push(Path::entering(target, mask, join));
                }
            }
            Transfer::Jump | Transfer::Branch { .. } | Transfer::Unreachable => unreachable!(),
        }
        Ok(())
    }

    /// The join at which the lanes of a path that parts will meet.
    #[inline]
    fn part(&mut self, path: Path, code: Option<u32>) -> u32 {
        let outer = &self.joins[path.join as usize];
        match code {
            Some(code) if code != outer.code => self.open(path, code, outer.frame.clone(), None),
            _ => path.join,
        }
    }

    #[inline]
    fn open(&mut self, path: Path, code: u32, frame: Range<u32>, call: Option<Box<Call>>) -> u32 {
        let depth = self.joins[path.join as usize].depth + 1;
        let join = Join { code, parent: path.join, pending: path.mask, arrived: 0, depth, frame, call };
        match self.free_joins.pop() {
            Some(index) => {
                self.joins[index as usize] = join;
                index
            }
            None => {
                self.joins.push(join);
                self.joins.len() as u32 - 1
            }
        }
    }

    #[inline]
    fn arrive(&mut self, index: u32, mask: u32) {
        self.joins[index as usize].arrived |= mask;
        self.stop_expecting(index, mask);
    }

    #[inline]
    fn stop_expecting(&mut self, index: u32, mask: u32) {
        let join = &mut self.joins[index as usize];
        join.pending &= !mask;
        if join.pending == 0 {
            self.calls -= u32::from(join.call.is_some());
            self.release(index);
            self.free_joins.push(index);
        }
    }

    #[inline]
    fn release(&mut self, index: u32) {
        let join = &mut self.joins[index as usize];
        if join.arrived != 0 {
            let code = join.call.as_ref().map_or(join.code, |call| call.resume);
            self.runnable.push(Path::entering(code, std::mem::take(&mut join.arrived), join.parent));
        }
    }

    /// Lets the lanes at one join go on alone: those that others wait for if there are any, and the innermost.
    pub fn release_early(&mut self) -> bool {
        let needed = self.gathering.iter().fold(0, |needed, (_, lanes)| needed | lanes);
        let waiting = self.joins.iter().zip(0..).filter(|(join, _)| join.arrived != 0);
        let chosen = waiting.max_by_key(|(join, _)| (join.arrived & needed != 0, join.depth)).map(|(_, index)| index);
        chosen.inspect(|&index| self.release(index)).is_some()
    }

    fn exit(&mut self, context: &mut Context, path: Path) {
        context.live &= !path.mask;
        let mut index = path.join;
        while index != ROOT {
            self.stop_expecting(index, path.mask);
            index = self.joins[index as usize].parent;
        }
    }

    fn call(&mut self, context: &mut Context, path: Path, code: &Code) -> Result<(), Box<Stop>> {
        let program = context.grid.inputs.program;
        let callee = |address| {
            let &index = program.callables.get(&address).filter(|&&index| index != 0)?;
            (program.functions[index].parameters.len() == code.sources.len() - 1).then_some(index)
        };
        let callees = groups(context, code, path.mask, callee)?;
        let frame_bytes = callees.iter().map(|&(index, _)| program.functions[index].frame_bytes).max().unwrap_or(0);
        let start = context.frame.end.next_multiple_of(32);
        let frame = start..start + frame_bytes;
        self.calls += 1;
        if frame.end > MAX_STACK_BYTES || self.calls > MAX_CALL_DEPTH {
            let detail =
                format!("stack overflow: a thread may have {MAX_STACK_BYTES} bytes and {MAX_CALL_DEPTH} open calls");
            return Err(context.fault(FaultKind::StackOverflow, detail, code.origin, first(path.mask)));
        }
        let (arguments, saved) = (values(context, &code.sources[1..]), values(context, &code.saved));
        let call = Call { code: path.code, resume: code.targets[0], saved };
        let join = self.open(path, NOWHERE, frame.clone(), Some(call.into()));
        for (index, mask) in callees.into_iter().rev() {
            let callee = &program.functions[index];
            enter(context, callee, frame.clone(), mask);
            assign(context, &callee.parameters, &arguments, mask);
            self.runnable.push(Path::entering(callee.entry, mask, join));
        }
        Ok(())
    }

    fn return_from(&mut self, context: &mut Context, path: Path, code: &Code) {
        let mut index = path.join;
        while self.joins[index as usize].call.is_none() {
            self.stop_expecting(index, path.mask);
            index = self.joins[index as usize].parent;
        }
        if let Some(call) = &self.joins[index as usize].call {
            let site = &context.grid.inputs.program.code[call.code as usize];
            let mut results = values(context, &code.sources);
            results.resize(site.results.len(), [0; LANES]);
            assign(context, &site.saved, &call.saved, path.mask);
            assign(context, &site.results, &results, path.mask);
        }
        self.arrive(index, path.mask);
    }

    /// Completes one cooperating operation whose members have all arrived, perhaps at different instructions.
    fn meet(&mut self, context: &mut Context) -> bool {
        let closure = |&(path, needs): &(Path, u32)| {
            let (mut lanes, mut needed) = (path.mask, needs);
            let is_partner = |(other, needs): &(Path, u32), lanes: u32, needed: u32| {
                other.mask & needed & !lanes != 0 && needs & lanes != 0
            };
            while let Some((other, needs)) = self.gathering.iter().find(|other| is_partner(other, lanes, needed)) {
                (lanes, needed) = (lanes | other.mask, needed | needs);
            }
            (needed & context.live & !lanes == 0).then_some(lanes)
        };
        let Some(lanes) = self.gathering.iter().find_map(closure) else { return false };
        let paths: Vec<Path> =
            self.gathering.extract_if(.., |(path, _)| path.mask & lanes != 0).map(|(path, _)| path).collect();
        let program = context.grid.inputs.program;
        let op = |path: &Path| &program.code[path.code as usize].ops[path.op as usize - 1];
        let mut meeting = Meeting { lanes, values: [0; LANES] };
        for path in &paths {
            lanes_of(path.mask).for_each(|lane| meeting.values[lane] = context.get(op(path).sources[1], lane));
        }
        context.meeting = Some(meeting.into());
        for path in paths.into_iter().rev() {
            // SAFETY: `select` chose the function for this host.
            unsafe { (op(&path).run)(context, op(&path), path.mask) };
            self.wake(path);
        }
        context.meeting = None;
        true
    }

    /// Makes a path runnable, merged with any that stands at the same place.
    fn wake(&mut self, path: Path) {
        match self
            .runnable
            .iter_mut()
            .find(|other| (other.code, other.op, other.join) == (path.code, path.op, path.join))
        {
            Some(other) => other.mask |= path.mask,
            None => self.runnable.push(Path { is_stuck: false, ..path }),
        }
    }

    /// Some, if all live lanes are at the same barrier.
    fn arrival(&self, context: &Context) -> Option<Arrival> {
        let program = context.grid.inputs.program;
        let (mut found, mut lanes) = (None::<Arrival>, 0);
        for path in &self.at_barrier {
            let code = &program.code[path.code as usize];
            let Transfer::Barrier(kind) = code.transfer else { unreachable!() };
            let [number, threads] = [0, 1].map(|source| context.get(code.sources[source], first(path.mask)) as u32);
            let arrival = found.get_or_insert(Arrival { kind, number, threads, ayes: 0, origin: code.origin });
            if !code.results.is_empty() {
                arrival.ayes += (program.true_lanes.of(context.read(code.sources[2])) & path.mask).count_ones();
            }
            lanes |= if arrival.number == number { path.mask } else { 0 };
        }
        found.filter(|_| lanes == context.live)
    }

    /// `result` is what a reducing barrier gives.
    pub fn pass_barrier(&mut self, context: &mut Context, result: u32) {
        while let Some(path) = self.at_barrier.pop() {
            let code = &context.grid.inputs.program.code[path.code as usize];
            code.results.iter().for_each(|&slot| context.set_all(slot, &[result.into(); LANES], path.mask));
            self.wake(Path::entering(code.targets[0], path.mask, path.join));
        }
    }

    fn deadlock(&self, context: &Context) -> Box<Stop> {
        let program = context.grid.inputs.program;
        let (path, detail) = match self.gathering.first() {
            Some(&(path, needs)) => {
                let absent = needs & context.live & !path.mask;
                (
                    path,
                    format!("deadlock: this thread waits for lanes {absent:#010x} of its warp, which wait elsewhere"),
                )
            }
            None => (self.at_barrier[0], "deadlock: the threads of one warp wait at different barriers".into()),
        };
        context.fault(FaultKind::Deadlock, detail, origin(program, &path), first(path.mask))
    }

    /// The instruction and the lane of a path that spins.
    pub fn spinner(&self, program: &Program) -> Option<(u32, usize)> {
        self.runnable.first().map(|path| (origin(program, path), first(path.mask)))
    }
}

/// The instruction that a path has stopped at.
fn origin(program: &Program, path: &Path) -> u32 {
    let code = &program.code[path.code as usize];
    code.ops.get((path.op as usize).wrapping_sub(1)).map_or(code.origin, |op| op.origin)
}

/// Clears what a function could read before writing it.
fn enter(context: &mut Context, function: &Callable, frame: Range<u32>, mask: u32) {
    function.undefined.iter().for_each(|&slot| context.set_all(slot, &[0; LANES], mask));
    let eights = frame.end.div_ceil(8) as usize;
    if context.local.len() < eights {
        context.local.resize(eights, [0; LANES]);
    }
}

fn values(context: &Context, slots: &[Slot]) -> Vec<Lanes<u64>> {
    slots.iter().map(|&slot| context.get_all(slot)).collect()
}

fn assign(context: &mut Context, slots: &[Slot], values: &[Lanes<u64>], mask: u32) {
    slots.iter().zip(values).for_each(|(&slot, values)| context.set_all(slot, values, mask));
}

/// The lanes of an indirect transfer by their targets, in the order of their first lanes.
fn groups<T: PartialEq>(
    context: &Context,
    code: &Code,
    mask: u32,
    target: impl Fn(u64) -> Option<T>,
) -> Result<Vec<(T, u32)>, Box<Stop>> {
    let (mut groups, mut remaining) = (Vec::<(T, u32)>::new(), mask);
    while remaining != 0 {
        let value = context.get(code.sources[0], first(remaining));
        let Some(target) = target(value) else {
            let detail = format!("{value:#x} is not a target that this call or branch can reach");
            return Err(context.fault(FaultKind::IllegalInstruction, detail, code.origin, first(remaining)));
        };
        let lanes = lanes_of(remaining).filter(|&lane| context.get(code.sources[0], lane) == value);
        let lanes = lanes.fold(0, |mask, lane| mask | 1 << lane);
        match groups.iter_mut().find(|group| group.0 == target) {
            Some(group) => group.1 |= lanes,
            None => groups.push((target, lanes)),
        }
        remaining &= !lanes;
    }
    Ok(groups)
}
