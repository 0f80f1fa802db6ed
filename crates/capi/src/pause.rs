//! A pause, laid out and numbered as in the header.

use whyslow_engine::attached::{self, AccessKind, Atomicity, Need, Target};

use crate::config::TARGETS;

#[repr(i32)]
#[derive(Clone, Copy, Default)]
pub enum Reason {
    #[default]
    Time,
    Access,
    Idle,
    Exited,
}

#[repr(i32)]
#[derive(Clone, Copy, Default)]
pub enum Kind {
    #[default]
    Load,
    Store,
    Fill,
    Fetch,
    Writeback,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Access {
    pub address: u64,
    value: u64,
    pub size: u32,
    pub kind: Kind,
    atomicity: i32,
    range_kind: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Pause {
    pub reason: Reason,
    pub status: i32,
    pub cycle: u64,
    pub wakes_at: u64,
    pub access: Access,
}

impl Access {
    /// What goes on the bus: for a miss that is its `line`, and not the instruction's own bytes.
    #[inline]
    pub fn new(access: &attached::Access, need: Need, target: Target, line: u32) -> Self {
        let kind = match access.kind {
            AccessKind::Fetch => Kind::Fetch,
            AccessKind::Writeback => Kind::Writeback,
            _ if need == Need::Line => Kind::Fill,
            AccessKind::Load => Kind::Load,
            AccessKind::Store => Kind::Store,
        };
        let (address, size) = match kind {
            Kind::Load | Kind::Store => (access.address, access.bytes.into()),
            Kind::Fill | Kind::Fetch | Kind::Writeback => (access.address & !u64::from(line - 1), line),
        };
        let atomicity = match access.atomicity {
            Atomicity::None => 0,
            Atomicity::Reserves => 1,
            Atomicity::Conditional => 2,
            Atomicity::Locked => 3,
        };
        let range_kind = TARGETS.iter().position(|&(known, _)| known == target).unwrap_or(0) as i32;
        Self { address, value: access.value, size, kind, atomicity, range_kind }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Load => "load",
            Self::Store => "store",
            Self::Fill => "line fill",
            Self::Fetch => "fetch",
            Self::Writeback => "write-back",
        }
    }
}
