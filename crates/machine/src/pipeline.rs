//! The in-order pipeline that blocks are scheduled on. Times are cycles after an operation issues.

use whyslow_isa::{Class, Fusion, Op};

use crate::operands::Iterative;

/// `Timing::units` has a bit for each.
pub(crate) const MAX_UNITS: usize = 8;

/// An in-order core.
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub issue_width: u32,
    /// When an ordinary integer result reaches the register file.
    pub writeback: u32,
    /// What it costs to cancel an operation and fetch it again.
    pub replay_penalty: u32,
    /// The earliest that a store leaves its buffer; until then a load of its bytes replays. Zero if loads never do.
    pub store_to_load: u32,
    /// The stores that can wait for the bus.
    pub store_queue: u32,
    /// How long the bus takes over each. Zero if they never queue.
    pub store_interval: u32,
    /// The aligned group of bytes that decode takes in a cycle.
    pub fetch_bytes: u32,
    /// Fetch runs ahead of decode, through taken branches too.
    pub queues_fetches: bool,
    pub branches: Branches,
    pub units: Vec<Unit>,
    pub(crate) timings: [Timing; TIMING_NAMES.len()],
    /// Those of the machine's fused instructions.
    pub(crate) fused: Vec<Timing>,
    pub(crate) iterative: Iterative,
}

/// Cycles lost to changes of flow.
#[derive(Clone, Copy, Debug)]
pub struct Branches {
    pub mispredict: u32,
    /// For a branch that was predicted taken, and falls through.
    pub wrongly_taken: u32,
    pub indirect_mispredict: u32,
    pub target_miss: u32,
    /// Paid even when the prediction is right.
    pub taken: u32,
    /// Added to a misprediction if the code behind the jump is waiting to issue, `redirect_distance` cycles on.
    pub stalled_redirect: u32,
    pub redirect_distance: u32,
    /// A mispredicted indirect jump or return has a wrong path too: the code behind it. Only its misses take effect.
    pub fetches_past_indirect: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub count: u32,
    /// An operation that finds the unit busy replays instead of waiting.
    pub replays: bool,
}

/// How one class of operation uses the pipeline.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// A bit for each unit it needs.
    pub units: u8,
    /// When a dependent operation can issue, before any early exit.
    pub latency: u32,
    /// The latency of a floating-point division or root of zero, if that is special.
    pub zero_latency: Option<u32>,
    /// When its units accept another operation, if it is pipelined.
    pub interval: u32,
    /// If not, its units are busy until it has a result.
    pub pipelined: bool,
    /// Nothing else issues until it has a result.
    pub blocking: bool,
    /// If it is blocking, how much longer an operation waits that needs its result.
    pub late_result: u32,
    /// It can issue this long before its operands are ready, and then finishes that much later.
    pub late_operands: u32,
    /// Its result waits for a cycle in which no other operation writes an integer register.
    pub borrows_write_port: bool,
    /// When it takes the floating-point write port, or zero. It replays if that cycle is taken.
    pub write_slot: u32,
    /// It replays while any write slot is outstanding.
    pub needs_idle_port: bool,
}

impl Timing {
    pub(crate) const SIMPLE: Self = Self {
        units: 0,
        latency: 1,
        zero_latency: None,
        interval: 1,
        pipelined: true,
        blocking: false,
        late_result: 0,
        late_operands: 0,
        borrows_write_port: false,
        write_slot: 0,
        needs_idle_port: false,
    };
}

/// The tables under `ops`: one for each RISC-V `Class` in its order, then two for operations that their class lumps in.
pub(crate) const TIMING_NAMES: [&str; 32] = [
    "alu",
    "shift",
    "branch",
    "jump",
    "indirect_jump",
    "mul",
    "mul_high",
    "div",
    "load",
    "load_narrow",
    "store",
    "atomic",
    "float_load",
    "float_store",
    "float_add32",
    "float_add64",
    "float_mul32",
    "float_mul64",
    "float_fma32",
    "float_fma64",
    "float_div32",
    "float_div64",
    "float_sqrt32",
    "float_sqrt64",
    "float_move",
    "float_to_int",
    "int_to_float",
    "csr_read",
    "fence",
    "system",
    "csr_write",
    "store_conditional",
];
const CSR_WRITE: usize = TIMING_NAMES.len() - 2;
const STORE_CONDITIONAL: usize = CSR_WRITE + 1;
const _: () = assert!(Class::System as usize + 1 == CSR_WRITE, "every class needs a name");

impl Pipeline {
    pub fn timing(&self, op: &Op) -> &Timing {
        match op.fusion {
            Fusion::Described(index) => return &self.fused[usize::from(index)],
            Fusion::Absorbed => return &Timing::SIMPLE,
            _ => {}
        }
        &self.timings[match op.class {
            Class::Csr if op.sources[0].is_some() || op.dest.is_none() => CSR_WRITE,
            Class::Atomic if op.memory.is_some_and(|memory| !memory.reads) => STORE_CONDITIONAL,
            class => class.min(Class::System) as usize,
        }]
    }

    /// The latency of `op` with its quickest operands.
    pub fn shortest_latency(&self, op: &Op) -> u32 {
        let full = self.timing(op).latency;
        self.iterative.spread(op, full).map_or(full, |spread| spread.shortest)
    }
}
