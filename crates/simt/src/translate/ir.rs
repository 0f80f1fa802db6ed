//! The form between PTX and the executor's operations: blocks of steps with one result each, on numbered registers.

use std::sync::Arc;

use whyslow_ptx::Space;

use crate::FaultKind;
use crate::run::{Builtin, Collective, Special, Update};
use crate::scalar::Pure;

/// A register holds 32 bits a lane, or 64 if it is wide. Bits beyond a narrower type are unspecified.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Register {
    pub number: u32,
    pub wide: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Register(Register),
    Constant { constant: Constant, wide: bool },
}

/// What is the same for all threads of a launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Bits(u64),
    Parameter {
        offset: u32,
        bytes: u8,
    },
    ParameterAddress(u32),
    BlockSize(usize),
    GridSize(usize),
    DynamicSharedAddress,
    DynamicSharedBytes,
    TotalSharedBytes,
    /// One half of the address of the workspace of cooperative groups.
    Workspace {
        shift: u32,
    },
}

impl Value {
    pub fn bits(bits: u64, wide: bool) -> Self {
        Self::Constant { constant: Constant::Bits(if wide { bits } else { bits & 0xffff_ffff }), wide }
    }

    pub fn is_wide(self) -> bool {
        match self {
            Self::Register(Register { wide, .. }) | Self::Constant { wide, .. } => wide,
        }
    }

    pub fn register(self) -> Option<Register> {
        if let Self::Register(register) = self { Some(register) } else { None }
    }

    pub fn known(self) -> Option<u64> {
        if let Self::Constant { constant: Constant::Bits(bits), .. } = self { Some(bits) } else { None }
    }
}

/// One element of a memory access. Its first source is the address: narrow for shared and local memory, else wide.
#[derive(Clone, Copy, Default)]
pub(crate) struct Access {
    /// `Global`, `Shared`, `Local`, or None for a generic address.
    pub space: Option<Space>,
    pub offset: i64,
    pub bytes: u8,
    pub alignment: u8,
    /// The size of the whole vector, which is the likely distance between neighbouring lanes.
    pub stride: u8,
}

#[derive(Clone)]
pub(crate) enum Action {
    Copy,
    Pure(Arc<Pure>),
    Special(Special),
    Load(Access),
    Store(Access),
    Atomic(Access, Update),
    /// Its sources are the member mask, then the operands.
    Collective {
        kind: Collective,
        converged: bool,
    },
    /// Watches a value and its address, to notice that a warp spins.
    Poll,
    Builtin(Builtin),
    Fail(FaultKind, String),
}

#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub predicate: Value,
    pub negated: bool,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub action: Action,
    pub guard: Option<Guard>,
    pub result: Option<Register>,
    /// Whether lanes that the guard excludes need the result's old value.
    pub merges: bool,
    /// Whether only the first active lane needs it.
    pub is_for_leader: bool,
    pub sources: Vec<Value>,
    pub origin: u32,
}

impl Step {
    /// Whether other lanes can join the active ones here.
    pub fn may_regroup(&self) -> bool {
        matches!(self.action, Action::Poll | Action::Collective { converged: false, .. })
    }

    pub fn reads(&self) -> impl Iterator<Item = Register> {
        let values = self.sources.iter().copied().chain(self.guard.map(|guard| guard.predicate));
        values.filter_map(Value::register).chain(self.result.filter(|_| self.merges))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BarrierKind {
    Wait,
    Arrive,
    Count,
    All,
    Any,
}

/// How a block ends.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Transfer {
    Jump,
    /// To the first target, which runs first, where the predicate is `first_if`; else to the second.
    Branch {
        first_if: bool,
    },
    Switch,
    /// Its sources are the barrier's number, the thread count (0 for all) and a predicate.
    Barrier(BarrierKind),
    /// Its sources are the function's address, then the words of the arguments.
    Call,
    Return,
    Exit,
    /// The block's last step always fails.
    #[default]
    Unreachable,
}

#[derive(Clone, Default)]
pub(crate) struct End {
    pub transfer: Transfer,
    pub sources: Vec<Value>,
    pub results: Vec<Register>,
    pub targets: Vec<usize>,
    /// Where threads that part here meet again.
    pub join: Option<usize>,
    pub origin: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Block {
    pub steps: Vec<Step>,
    pub end: End,
    /// How many PTX instructions it stands for.
    pub weight: u32,
}

/// A function with its inlined callees. It starts at block 0.
#[derive(Default)]
pub(crate) struct Body {
    pub blocks: Vec<Block>,
    pub registers: u32,
    /// The words of the arguments.
    pub parameters: Vec<Register>,
    pub frame_bytes: u32,
}
