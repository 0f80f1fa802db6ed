//! The static cost of a block, as the engine consumes it.

use std::fmt;
use std::sync::Arc;

use whyslow_isa::{Fusion, Op, Reg};

use crate::schedule::UNSEEN_USE;

/// What one straight-line block costs when caches hit and branches are predicted.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Per operation: cycles since the one before it issued.
    pub cycles: Vec<u32>,
    /// The operations whose cost depends on their operands.
    pub variable: Vec<Variable>,
    pub taken: Edge,
    /// Also the way out of a block that ends without a branch.
    pub not_taken: Edge,
}

/// One way out of a block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edge {
    /// Extra cycles on this edge, charged to the last operation.
    pub cycles: u32,
    /// The entry state of the next block; the default after an indirect jump, a return or a trap.
    pub carry: Carry,
    pub mispredict_penalty: u32,
    /// Paid when the direction was right and taken, but the direct target was not in the BTB.
    pub target_miss_penalty: u32,
}

/// The hazards that one block leaves for the next, in cycles after its last issue. It holds only what can still
/// delay something, so that equal situations compare equal and most edges carry the default.
#[derive(Clone, Debug, Default, Eq, Hash)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "equality still compares every field")]
pub struct Carry {
    /// Results still on their way.
    pub(crate) ready: Vec<(Reg, u32)>,
    /// Units still in use.
    pub(crate) busy: Vec<(u8, u32)>,
    pub(crate) write_slots: Vec<u32>,
    /// Stores that a load at the start of the next block would run into.
    pub(crate) stores: Vec<BufferedStore>,
    /// When the bus will have taken the last store, or zero if it has.
    pub(crate) stores_drained: u32,
    /// How many operations can still issue beside the last one.
    pub(crate) open_slots: u32,
    /// How many cycles early decode can have the group of bytes in which the next block starts.
    pub(crate) groups_ahead: u8,
}

impl PartialEq for Carry {
    // The derived one calls `memcmp` even on empty lists, which was half the cost of finding a block.
    fn eq(&self, other: &Self) -> bool {
        (self.open_slots, self.groups_ahead) == (other.open_slots, other.groups_ahead)
            && self.stores_drained == other.stores_drained
            && self.ready.iter().eq(&other.ready)
            && self.busy.iter().eq(&other.busy)
            && self.write_slots.iter().eq(&other.write_slots)
            && self.stores.iter().eq(&other.stores)
    }
}

impl Carry {
    /// Cycles to charge when the next block is planned from the default state instead of this one: the wait of an
    /// operation early in that block which needs the slowest thing outstanding.
    pub fn drain(&self) -> u32 {
        let waits = self.ready.iter().map(|&(_, cycle)| cycle).chain(self.busy.iter().map(|&(_, cycle)| cycle));
        waits.max().unwrap_or(0).saturating_sub(UNSEEN_USE)
    }
}

/// A store that may still be in the store buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BufferedStore {
    /// Known until its base register changes.
    pub place: Option<Place>,
    /// The last cycle in which a load would find it there.
    pub leaves: u32,
}

impl BufferedStore {
    pub fn is_read_by(&self, op: &Op) -> bool {
        let read = Place::of(op).filter(|_| op.memory.is_some_and(|memory| memory.reads));
        self.place.zip(read).is_some_and(|(a, b)| a.base == b.base && a.start < b.end && b.start < a.end)
    }
}

/// The bytes that an access touches, as offsets from its base register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub base: Option<Reg>,
    start: i64,
    end: i64,
}

impl Place {
    pub fn of(op: &Op) -> Option<Self> {
        // The address of a fused access may be more than a register and an offset.
        let memory = op.memory.filter(|_| !matches!(op.fusion, Fusion::Described(_)))?;
        let start = memory.offset.into();
        Some(Self { base: op.sources[0], start, end: start + i64::from(memory.bytes) })
    }
}

/// An operation that costs `extra.get(rs1, rs2).saturating_sub(slack)` cycles more than planned.
///
/// For a floating-point operation, `rs1` is its first operand without the sign and only counts as zero or not.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Index of the operation in its block.
    pub op: usize,
    pub extra: Arc<LatencyTable>,
    /// Cycles that later independent work hides.
    pub slack: u32,
}

/// Extra cycles by the magnitudes of two operands, at `magnitude(rs1) * 128 + magnitude(rs2)`.
pub struct LatencyTable(pub [u8; 128 * 128]);

impl LatencyTable {
    /// The bit length of a non-negative value, or 64 plus that of a negative value's complement.
    pub fn magnitude(value: u64) -> usize {
        let (base, bits) = if (value as i64) < 0 { (64, !value) } else { (0, value) };
        base + (64 - bits.leading_zeros()) as usize
    }

    /// Extra cycles for these operands. Those of 32-bit forms must be sign-extended first.
    pub fn get(&self, rs1: u64, rs2: u64) -> u32 {
        self.0[Self::magnitude(rs1) * 128 + Self::magnitude(rs2)].into()
    }
}

impl fmt::Debug for LatencyTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LatencyTable(up to {})", self.0.iter().max().unwrap_or(&0))
    }
}
