//! Atomics and reductions. Lanes go in order, and no other host thread has a part in a result that is kept.

use whyslow_ptx::{Space, Type};

use super::access::{Intent, access_of, read, write};
use super::context::{Context, Failure};
use super::lanes::first;
use super::{Flow, Op, Run};
use crate::Engine;
use crate::scalar::{Format, Rounding, extend};
use crate::translate::ir::{Access, Action};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Update {
    Add,
    And,
    Or,
    Xor,
    Min(Type),
    Max(Type),
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
    AddFloat(Type),
    /// Arrives at an `mbarrier` as many times as the first operand says, and expects the second's number of bytes.
    Arrive {
        drops: bool,
    },
}

impl Update {
    pub fn named(name: &str, ty: Type) -> Option<Self> {
        match name {
            _ if ty.bytes() > 8 => None,
            "add" if ty.is_float() => Format::of(ty).map(|_| Self::AddFloat(ty)),
            "exch" => Some(Self::Exchange),
            "cas" => Some(Self::CompareAndSwap),
            _ if ty.is_float() => None,
            "add" => Some(Self::Add),
            "and" => Some(Self::And),
            "or" => Some(Self::Or),
            "xor" => Some(Self::Xor),
            "min" => Some(Self::Min(ty)),
            "max" => Some(Self::Max(ty)),
            "inc" => Some(Self::Increment),
            "dec" => Some(Self::Decrement),
            _ => None,
        }
    }

    /// Whether two such updates can be merged into one, in either order.
    #[inline(always)]
    pub(super) fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::And | Self::Or | Self::Xor | Self::Min(_) | Self::Max(_))
    }

    /// The new value. All three are zero-extended.
    #[inline(always)]
    pub(super) fn apply(self, old: u64, b: u64, c: u64, space: Space) -> u64 {
        let is_less =
            |a, b, ty: Type| if ty.is_signed() { (extend(a, ty) as i64) < extend(b, ty) as i64 } else { a < b };
        match self {
            Self::Add => old.wrapping_add(b),
            Self::And => old & b,
            Self::Or => old | b,
            Self::Xor => old ^ b,
            Self::Min(ty) if is_less(b, old, ty) => b,
            Self::Max(ty) if is_less(old, b, ty) => b,
            Self::Increment if old >= b => 0,
            Self::Increment => old + 1,
            Self::Decrement if old == 0 || old > b => b,
            Self::Decrement => old - 1,
            Self::Exchange => b,
            Self::CompareAndSwap if old == b => c,
            Self::Min(_) | Self::Max(_) | Self::CompareAndSwap => old,
            Self::AddFloat(ty) => add_floats(old, b, ty, space),
            Self::Arrive { drops } => arrive(old, b, c, drops),
        }
    }
}

fn add_floats(a: u64, b: u64, ty: Type, space: Space) -> u64 {
    let Some(format) = Format::of(ty) else { unreachable!() };
    let flush = |bits| if ty == Type::F32 && space == Space::Global { format.flush(bits) } else { bits };
    let add = |a, b| flush(format.round(format.value(flush(a)) + format.value(flush(b)), Rounding::Nearest));
    if matches!(ty, Type::F16x2 | Type::Bf16x2) { add(a >> 16, b >> 16) << 16 | add(a, b) } else { add(a, b) }
}

/// An `mbarrier` holds, from the low end, 21 bits each of pending arrivals, arrivals per phase and awaited bytes.
/// Its top bit is the phase's parity.
fn arrive(state: u64, arrivals: u64, bytes: u64, drops: bool) -> u64 {
    const FIELD: u64 = (1 << 21) - 1;
    let pending = state.wrapping_sub(arrivals) & FIELD;
    let expected = (state >> 21).wrapping_sub(if drops { arrivals } else { 0 }) & FIELD;
    let awaited = (state >> 42).wrapping_add(bytes) & FIELD;
    let completes = pending == 0 && awaited == 0 && arrivals | bytes != 0;
    (state >> 63 ^ u64::from(completes)) << 63
        | awaited << 42
        | expected << 21
        | if completes { expected } else { pending }
}

#[inline(always)]
fn update_lane(
    context: &mut Context,
    op: &Op,
    access: &Access,
    update: Update,
    lane: usize,
    returns: bool,
) -> Result<(), Failure> {
    let kept = u64::MAX >> (64 - 8 * u32::from(access.bytes));
    let base = context.get(op.sources[0], lane);
    let (b, c) = (context.get(op.sources[1], lane) & kept, context.get(op.sources[2], lane) & kept);
    let (space, address) = Context::resolve(access, base);
    let defers = !returns && space == Space::Global && (update.commutes() || matches!(update, Update::AddFloat(_)));
    let pointer =
        context.locate(access, Some(op.site), base, lane, if defers { Intent::Defer } else { Intent::Write })?;
    if defers && let Some(footprint) = &mut context.worker.footprint {
        footprint.defer(context.block_number, address, access.bytes, update, b);
        return Ok(());
    }
    // SAFETY: `locate` has checked it.
    let old = unsafe {
        let old = read(pointer, access.bytes);
        write(pointer, access.bytes, update.apply(old, b, c, space));
        old
    };
    if returns {
        context.set(op.result, lane, old);
    }
    Ok(())
}

fn general<const RETURNS: bool>(context: &mut Context, op: &Op, mask: u32) -> Flow {
    let Action::Atomic(access, update) = &op.action else { unreachable!() };
    context.per_lane(op, mask, |context, lane| update_lane(context, op, access, *update, lane, RETURNS))
}

/// A 64-bit sum in global memory, which is what handlers count with. Most add to the address that they did before, and
/// that has been checked.
fn count(context: &mut Context, op: &Op, mask: u32) -> Flow {
    let mut remaining = mask;
    while remaining != 0 {
        let lane = first(remaining);
        let address = context.read::<u64>(op.sources[0])[lane].wrapping_add_signed(access_of(op).offset);
        let amount = context.read::<u64>(op.sources[1])[lane];
        match (context.worker.counters[op.site as usize], &mut context.worker.footprint) {
            (Some((known, place)), Some(footprint)) if known == address => footprint.add(place, amount),
            // SAFETY: `count_elsewhere` has checked this address, and nothing is freed during a launch.
            (Some((known, _)), None) if known == address => unsafe {
                write(address as *mut u8, 8, read(address as *const u8, 8).wrapping_add(amount));
            },
            _ => return count_elsewhere(context, op, remaining),
        }
        remaining &= remaining - 1;
    }
    Flow::Next
}

#[inline(never)]
fn count_elsewhere(context: &mut Context, op: &Op, mask: u32) -> Flow {
    let access = Access { space: Some(Space::Global), offset: access_of(op).offset, bytes: 8, alignment: 8, stride: 8 };
    let flow = context.per_lane(op, mask, |context, lane| update_lane(context, op, &access, Update::Add, lane, false));
    if flow == Flow::Next {
        let (_, address) = Context::resolve(&access, context.get(op.sources[0], first(mask)));
        let place = context.worker.footprint.as_ref().map_or(0, |footprint| footprint.place_of(address));
        context.worker.counters[op.site as usize] = Some((address, place));
    }
    flow
}

pub(super) fn select(access: &Access, update: Update, returns: bool, engine: Engine) -> Run {
    match (access.space, access.bytes, update, returns) {
        (Some(Space::Global), 8, Update::Add, false) if engine != Engine::Reference => count,
        (.., false) => general::<false>,
        (.., true) => general::<true>,
    }
}
