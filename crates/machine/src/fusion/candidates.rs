//! The patterns in a block that could be one 32-bit instruction, each with a latency that hardware could meet.

use std::collections::BTreeSet;

use whyslow_isa::Class;
use whyslow_isa::riscv::{Insn, IntOp, Kind, UnaryOp};

use super::dataflow::{Dataflow, Value};
use super::pattern::{ANY_IMMEDIATE, Pattern};
use super::{matching, operations};
use crate::{Error, Machine};

const MOST_OPERATIONS: usize = 6;
/// Registers and immediates beside the result, as in `fmadd`. A branch needs one of the fields for its target.
const MOST_OPERANDS: usize = 3;

/// A fused instruction that a machine could have.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub pattern: String,
    /// Its operations, inner ones first, like `mul_add`.
    pub name: String,
    pub operations: usize,
    /// Registers.
    pub inputs: usize,
    pub latency: u32,
    /// The class of its slowest computation, if that takes more than a simple one.
    like: Option<Class>,
}

impl Candidate {
    /// Its table, ready to be added to a description.
    pub fn toml(&self) -> String {
        let like = self.like.map_or(String::new(), |class| format!("like = \"{}\"\n", class.name()));
        format!("[fused.{}]\npattern = \"{}\"\nlatency = {}\n{like}", self.name, self.pattern, self.latency)
    }
}

impl Machine {
    /// What could be fused in a block, which is given as to [`Machine::fuse`]. `extra` says what the operands of an
    /// instruction typically add to its shortest latency.
    pub fn candidates(
        &self,
        address: u64,
        insns: &[Insn],
        insn_at: &dyn Fn(u64) -> Option<Insn>,
        extra: &dyn Fn(usize) -> u32,
    ) -> Vec<Candidate> {
        let flow = Dataflow::new(address, insns, insn_at);
        let latency = |(at, op)| match &self.out_of_order {
            Some(core) => core.execution(op, None).latency,
            None => self.pipeline.shortest_latency(op) + extra(at),
        };
        let latencies: Vec<u32> = flow.ops.iter().enumerate().map(latency).collect();
        let members = |found: &matching::Match| found.absorbed.iter().copied().chain([found.root]).collect();
        let present: Vec<BTreeSet<usize>> = matching::cover(&flow, &self.fused).iter().map(members).collect();
        let mut candidates = Vec::new();
        for root in (0..insns.len()).filter(|&at| is_real_work(&flow, at)) {
            for members in groups(&flow, root).iter().filter(|members| !present.contains(members)) {
                let group = |fixes_constants| Group { flow: &flow, latencies: &latencies, members, fixes_constants };
                let fixed = group(true).candidate(root);
                let is_new = |general: &Candidate| fixed.as_ref().is_none_or(|it| it.pattern != general.pattern);
                candidates.extend(group(false).candidate(root).filter(is_new));
                candidates.extend(fixed);
            }
        }
        candidates
    }

    /// This machine as it would be with the candidates' tables added to its description.
    pub fn with_fused<'a>(&self, candidates: impl IntoIterator<Item = &'a Candidate>) -> Result<Self, Error> {
        let keys = |candidate: &Candidate| {
            let set = |line: &str| format!("fused.{}.{line}", candidate.name);
            candidate.toml().lines().skip(1).map(set).collect::<Vec<_>>()
        };
        Self::parse(&self.name, &self.text, &candidates.into_iter().flat_map(keys).collect::<Vec<_>>())
    }
}

/// Making constants and copying registers is left to the compiler, and a division gains nothing from company.
fn is_real_work(flow: &Dataflow, at: usize) -> bool {
    let (kind, op) = (flow.insns[at].kind, &flow.ops[at]);
    let copies = matches!(kind, Kind::Reg(IntOp::Add) | Kind::Imm(IntOp::Add))
        && flow.operands[at].iter().any(|value| matches!(value, Value::Zero | Value::Immediate(0)));
    let divides = op.class == Class::Div || (Class::FloatDiv32..=Class::FloatSqrt64).contains(&op.class);
    operations::family_of(kind).is_some() && op.inputs().next().is_some() && !copies && !divides
}

/// The sets of instructions that feed `root` and nothing else, with `root` itself.
fn groups(flow: &Dataflow, root: usize) -> Vec<BTreeSet<usize>> {
    let can_join = |at: usize| {
        operations::only_computes(flow.insns[at].kind) && is_real_work(flow, at) && flow.is_private(at, |it| it <= root)
    };
    let (mut all, mut latest) = (Vec::new(), BTreeSet::from([BTreeSet::from([root])]));
    for _ in 1..MOST_OPERATIONS {
        let mut larger = BTreeSet::new();
        for members in &latest {
            for value in members.iter().flat_map(|&member| &flow.operands[member]) {
                if let &Value::Result(at) = value
                    && !members.contains(&at)
                    && can_join(at)
                    && flow.readers[at].iter().all(|reader| members.contains(reader))
                {
                    larger.insert(members.iter().copied().chain([at]).collect());
                }
            }
        }
        all.extend(larger.iter().cloned());
        latest = larger;
    }
    all
}

struct Group<'a> {
    flow: &'a Dataflow<'a>,
    latencies: &'a [u32],
    members: &'a BTreeSet<usize>,
    /// The immediates are wired in, and so take no room in the instruction.
    fixes_constants: bool,
}

impl Group<'_> {
    fn candidate(&self, root: usize) -> Option<Candidate> {
        let (mut inputs, op) = (Vec::new(), &self.flow.ops[root]);
        let pattern = self.text(Value::Result(root), Some(&mut inputs));
        let fields = inputs.len() + pattern.matches(ANY_IMMEDIATE).count() + usize::from(op.class == Class::Branch);
        let slowest = self.members.iter().copied().filter(|&at| self.is_slow(at)).max_by_key(|&at| self.latencies[at]);
        // Nothing waits for the latency of a store or a branch, so work that is put into one must be quick.
        let hides_work = op.dest.is_none() && self.half_cycles_before(root) > 1;
        if fields > MOST_OPERANDS || hides_work || op.memory.is_some() && slowest.is_some() {
            return None;
        }
        Pattern::parse(&pattern).ok()?;
        let longest = self.members.iter().map(|&at| self.latencies[at]).max()?;
        let names: Vec<&str> = self.members.iter().filter_map(|&at| operations::family_of(self.kind(at))).collect();
        Some(Candidate {
            pattern,
            name: names.join("_").replace('.', ""),
            operations: self.members.len(),
            inputs: inputs.len(),
            latency: self.half_cycles(root).div_ceil(2).max(longest).max(1),
            like: slowest.map(|at| self.flow.ops[at].class),
        })
    }

    fn kind(&self, at: usize) -> Kind {
        self.flow.insns[at].kind
    }

    fn member(&self, value: Value) -> Option<usize> {
        if let Value::Result(at) = value { self.members.get(&at).copied() } else { None }
    }

    fn is_slow(&self, at: usize) -> bool {
        operations::only_computes(self.kind(at)) && !matches!(self.flow.ops[at].class, Class::Alu | Class::Shift)
    }

    /// The longest path to the result of `at`. A simple operation takes half a cycle, wiring none, and any other leaves
    /// half of its last cycle free.
    fn half_cycles(&self, at: usize) -> u32 {
        let own = match (self.kind(at), self.flow.ops[at].class) {
            (Kind::Imm(IntOp::And), _) | (Kind::Imm(_), Class::Shift) if self.fixes_constants => 0,
            (Kind::Imm(IntOp::Addw), _) if self.fixes_constants && self.flow.insns[at].imm == 0 => 0,
            (Kind::Unary(UnaryOp::SextB | UnaryOp::SextH | UnaryOp::ZextH | UnaryOp::Rev8), _) => 0,
            (_, Class::Alu | Class::Shift) => 1,
            _ => (2 * self.latencies[at]).saturating_sub(1),
        };
        self.half_cycles_before(at) + own
    }

    fn half_cycles_before(&self, at: usize) -> u32 {
        let producers = self.flow.operands[at].iter().filter_map(|&value| self.member(value));
        producers.map(|producer| self.half_cycles(producer)).max().unwrap_or(0)
    }

    /// Equal patterns read alike, whichever way round the compiler put their operands. Without `inputs` to give
    /// letters from, all inputs look the same.
    fn text(&self, value: Value, mut inputs: Option<&mut Vec<Value>>) -> String {
        let Some(at) = self.member(value) else {
            return match (value, inputs) {
                (Value::Zero, _) => "0".into(),
                (Value::Immediate(number), _) if self.fixes_constants => number.to_string(),
                (Value::Immediate(_), _) => ANY_IMMEDIATE.into(),
                (_, None) => "_".into(),
                (_, Some(inputs)) => {
                    inputs.extend(Some(value).filter(|value| !inputs.contains(value)));
                    char::from(b'a' + inputs.iter().take_while(|&&input| input != value).count() as u8).into()
                }
            };
        };
        let mut operands = self.flow.operands[at].clone();
        if operations::commutes(self.kind(at)) {
            operands[..2].sort_by_cached_key(|&operand| {
                let is_constant = matches!(operand, Value::Zero | Value::Immediate(_));
                (is_constant, self.member(operand).is_none(), self.text(operand, None))
            });
        }
        let operands: Vec<String> = operands.iter().map(|&it| self.text(it, inputs.as_deref_mut())).collect();
        format!("{}({})", operations::name_for(self.kind(at)), operands.join(", "))
    }
}
