//! A plain core, and a short way to write what runs on it.

use whyslow_critpath::{Access, Categories, Costs, Execution, Graph, Instruction, Kind, Options, Totals};
use whyslow_isa::{Class, Control, MemoryRef, Op, Reg};
use whyslow_machine::Machine;
use whyslow_machine::runtime::Served;

/// Nothing but latencies holds it back, until a test narrows something.
const ROOMY: &str = r#"
summary = "test"
isa = "rv64"
clock = "1GHz"
out_of_order = { dispatch_width = 32, taken_branches = 32, window = 256, outstanding_misses = 256, ports = ["a", "b", "c"] }
predictor = { mispredict_penalty = 10, return_stack = 4 }
l1i = { size = "32K", ways = 8, miss_penalty = 10 }
l1d = { size = "32K", ways = 8, miss_penalty = 10 }
l2 = { size = "1M", ways = 8 }
memory = { line = 64, latency = 90, bytes_per_cycle = 1024 }

[ops]
default = { ports = [], latency = 1 }
load = { latency = 4 }
mul = { latency = 3 }
div = { latency = 100 }
"#;

pub const L2: Served = Served { level: 1, ..Served::HIT };
pub const MEMORY: Served = Served { level: Served::MEMORY, ..Served::HIT };

pub fn core(overrides: &[&str]) -> Machine {
    Machine::parse("roomy.toml", ROOMY, &overrides.iter().map(|&text| text.to_owned()).collect::<Vec<_>>()).unwrap()
}

/// One executed instruction of one micro-op.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub op: Op,
    /// Also its counter.
    pub site: u32,
    pub function: u32,
    pub ideal: Categories,
    pub address: u64,
    pub data: Served,
    pub fetch: Served,
    pub taken: bool,
    pub mispredicted: bool,
}

/// Register 0 stands for none.
pub fn op(class: Class, dest: u8, [a, b]: [u8; 2]) -> Step {
    let register = |number: u8| (number != 0).then_some(Reg(number));
    Step {
        op: Op { dest: register(dest), sources: [register(a), register(b), None], ..Op::new(class) },
        site: 0,
        function: 0,
        ideal: Categories::NONE,
        address: 0,
        data: Served::HIT,
        fetch: Served::HIT,
        taken: false,
        mispredicted: false,
    }
}

pub fn add(dest: u8, source: u8) -> Step {
    op(Class::Alu, dest, [source, 0])
}

pub fn load(dest: u8, base: u8, address: u64, data: Served) -> Step {
    let mut step = Step { address, data, ..op(Class::Load, dest, [base, 0]) };
    step.op.memory = Some(MemoryRef { bytes: 8, reads: true, writes: false, offset: 0 });
    step
}

pub fn store(source: u8, address: u64, data: Served) -> Step {
    let mut step = Step { address, data, ..op(Class::Store, 0, [0, source]) };
    step.op.memory = Some(MemoryRef { bytes: 8, reads: false, writes: true, offset: 0 });
    step
}

pub fn branch(source: u8, taken: bool, mispredicted: bool) -> Step {
    let mut step = Step { taken, mispredicted, ..op(Class::Branch, 0, [source, 0]) };
    step.op.control = Control::Branch;
    step
}

/// `count` iterations, in which each step's site is its position.
pub fn repeat<const N: usize>(count: u64, mut body: impl FnMut(u64) -> [Step; N]) -> Vec<Step> {
    (0..count).flat_map(|turn| (0..).zip(body(turn)).map(|(site, step)| Step { site, ..step })).collect()
}

/// Each step is a block of its own.
pub fn feed(graph: &mut Graph, steps: &[Step]) {
    for step in steps {
        let block = graph.prepare(&[Instruction { site: step.site, ops: &[step.op] }], step.ideal);
        let kind = if step.op.memory.is_some_and(|memory| memory.reads) { Kind::Load } else { Kind::Store };
        let accesses = &[
            Access { instruction: 0, kind: Kind::Fetch, address: 0, served: step.fetch },
            Access { instruction: 0, kind, address: step.address, served: step.data },
        ];
        let Step { function, site: counters, taken, mispredicted, .. } = *step;
        graph.execute(&block, &Execution { function, counters, accesses, taken, mispredicted, extra_cycles: 0 });
    }
}

pub fn run_with(machine: &Machine, options: Options, steps: &[Step]) -> Graph {
    let mut graph = Graph::new(machine, options);
    feed(&mut graph, steps);
    graph.end_window();
    graph
}

pub fn run(machine: &Machine, steps: &[Step]) -> Graph {
    run_with(machine, Options::default(), steps)
}

pub fn cost(graph: &Graph, set: impl Into<Categories>) -> i64 {
    Costs::new(graph.scenarios(), &graph.total().cycles).cost(set).unwrap()
}

pub fn interaction(graph: &Graph, set: impl Into<Categories>) -> i64 {
    Costs::new(graph.scenarios(), &graph.total().cycles).interaction(set).unwrap()
}

/// One iteration of a loop that has settled.
pub struct Steady {
    scenarios: Vec<Categories>,
    pub totals: Totals,
}

const TURNS: u64 = 12_000;

impl Steady {
    pub fn of<const N: usize>(overrides: &[&str], body: impl FnMut(u64) -> [Step; N]) -> Self {
        let steps = repeat(2 * TURNS, body);
        let mut graph = Graph::new(&core(overrides), Options { retain: 0, ..Options::default() });
        graph.begin_window();
        feed(&mut graph, &steps[..steps.len() / 2]);
        graph.measure(1);
        feed(&mut graph, &steps[steps.len() / 2..]);
        Self { totals: graph.end_window(), scenarios: graph.scenarios().to_vec() }
    }

    /// Asserts its cycles, to 1% or so, when `ideal` is.
    #[track_caller]
    pub fn without(&self, ideal: impl Into<Categories>, expected: f64) -> &Self {
        let ideal = ideal.into();
        let column = self.scenarios.iter().position(|&set| set == ideal).unwrap();
        let cycles = self.totals.cycles[column] as f64 / TURNS as f64;
        assert!(
            (cycles - expected).abs() <= 0.01 * expected + 0.01,
            "{cycles} cycles, not {expected}, without {ideal}"
        );
        self
    }

    #[track_caller]
    pub fn takes(&self, expected: f64) -> &Self {
        self.without(Categories::NONE, expected)
    }
}

/// A mixture of everything, in three functions.
pub fn random(seed: u64, length: usize) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut function = 0;
    let step = |_| {
        let [a, b, c] = [(); 3].map(|()| random.u8(0..12));
        let address = random.u64(0..1024) * 4;
        let served = match random.u8(0..40) {
            0 => Served { stall: 100, ..MEMORY },
            1 => Served { prefetched: true, stall: 10, ..MEMORY },
            2 => Served { tlb_cycles: 30, stall: 30, ..Served::HIT },
            3..6 => Served { stall: 10, ..L2 },
            _ => Served::HIT,
        };
        let (site, step) = match random.u8(0..40) {
            0..10 => (0, load(a, b, address, served)),
            10..14 => (1, store(a, address, served)),
            14..20 => (2, branch(a, random.bool(), random.u8(0..30) == 0)),
            20..23 => (3, op(Class::Mul, a, [b, c])),
            23 => (4, op(Class::Div, a, [b, c])),
            24 => (5, Step { fetch: served, ..add(a, b) }),
            _ => (6, op(Class::Alu, a, [b, c])),
        };
        if random.u8(0..30) == 0 {
            function = random.u32(0..3);
        }
        Step { site: function * SITES_PER_FUNCTION + site, function, ..step }
    };
    (0..length).map(step).collect()
}

pub const SITES_PER_FUNCTION: u32 = 7;

pub fn shipped(name: &str) -> Machine {
    Machine::load(name, &[]).unwrap()
}
