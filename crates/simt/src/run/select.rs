//! Chooses each step's code, built for the best vector instructions that the host has.

use super::context::Context;
use super::lanes::{Isa, Lanes, Portable, first};
use super::{Flow, Op, Run, access, atomic, builtin, collective, special, vector};
use crate::Engine;
use crate::translate::ir::{Action, Guard, Step};

/// An operation whose code is built once for each instruction set.
pub(super) trait Operation {
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow;
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::super::lanes::x86::{Avx2, Avx512};
    use super::*;

    macro_rules! level {
        ($isa:ty, $present:ident, $run:ident, $nonzero:ident, $($feature:tt)*) => {
            pub fn $present() -> bool {
                $(is_x86_feature_detected!($feature))&&*
            }

            $(#[target_feature(enable = $feature)])*
            pub fn $run<O: Operation>(context: &mut Context, op: &Op, mask: u32) -> Flow {
                O::run::<$isa>(context, op, mask)
            }

            $(#[target_feature(enable = $feature)])*
            pub fn $nonzero(lanes: &Lanes<u32>) -> u32 {
                <$isa>::nonzero(lanes)
            }
        };
    }

    level!(Avx2, has_avx2, avx2, avx2_nonzero, "avx2" "fma" "bmi1" "bmi2" "lzcnt" "popcnt");
    level!(Avx512, has_avx512, avx512, avx512_nonzero,
        "avx512f" "avx512vl" "avx512bw" "avx512dq" "avx512cd" "avx512vpopcntdq" "bmi1" "bmi2" "lzcnt" "popcnt");
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn built<O: Operation>(engine: Engine) -> Run {
    match engine {
        #[cfg(target_arch = "x86_64")]
        Engine::Fastest if x86::has_avx512() => x86::avx512::<O>,
        #[cfg(target_arch = "x86_64")]
        Engine::Fastest | Engine::Avx2 if x86::has_avx2() => x86::avx2::<O>,
        _ => O::run::<Portable>,
    }
}

/// Turns a predicate into a mask.
#[derive(Clone, Copy)]
pub(crate) struct TrueLanes(unsafe fn(&Lanes<u32>) -> u32);

impl Default for TrueLanes {
    fn default() -> Self {
        Self(Portable::nonzero)
    }
}

impl TrueLanes {
    pub fn of(self, predicate: &Lanes<u32>) -> u32 {
        // SAFETY: `true_lanes` chose the function for this host.
        unsafe { self.0(predicate) }
    }
}

pub(crate) fn true_lanes(engine: Engine) -> TrueLanes {
    match engine {
        #[cfg(target_arch = "x86_64")]
        Engine::Fastest if x86::has_avx512() => TrueLanes(x86::avx512_nonzero),
        #[cfg(target_arch = "x86_64")]
        Engine::Fastest | Engine::Avx2 if x86::has_avx2() => TrueLanes(x86::avx2_nonzero),
        _ => TrueLanes::default(),
    }
}

struct Guarded<const NEGATED: bool>;

impl<const NEGATED: bool> Operation for Guarded<NEGATED> {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        let holds = I::nonzero(context.read(op.guard));
        match mask & if NEGATED { !holds } else { holds } {
            0 => Flow::Next,
            // SAFETY: `action` chose the function for this host.
            mask => unsafe { (op.unguarded)(context, op, mask) },
        }
    }
}

fn for_leader<const GUARDED: bool>(context: &mut Context, op: &Op, mask: u32) -> Flow {
    if GUARDED && context.read::<u32>(op.guard)[first(mask)] == 0 {
        return Flow::Next;
    }
    // SAFETY: `action` chose the function for this host.
    unsafe { (op.unguarded)(context, op, 1 << first(mask)) }
}

/// Code that leaves some lanes out, and passes the others on to [`Op::unguarded`].
pub(crate) fn guard(step: &Step, engine: Engine) -> Option<Run> {
    let leads = step.is_for_leader && matches!(step.action, Action::Atomic(..));
    match step.guard {
        None => leads.then_some(for_leader::<false>),
        Some(_) if leads => Some(for_leader::<true>),
        Some(Guard { negated: true, .. }) => Some(built::<Guarded<true>>(engine)),
        Some(_) => Some(built::<Guarded<false>>(engine)),
    }
}

/// Code for the usual case of a step, which passes any other on to [`Op::general`].
pub(crate) fn shortcut(step: &Step, engine: Engine) -> Option<Run> {
    match &step.action {
        Action::Load(access) | Action::Store(access) if engine == Engine::Reference || !access::is_plain(access) => {
            None
        }
        Action::Pure(pure) if step.is_for_leader => vector::for_leader(pure),
        Action::Load(access) => Some(access::load_rows(access, engine)),
        Action::Store(access) => Some(access::store_rows(access, engine)),
        _ => None,
    }
}

pub(crate) fn action(step: &Step, engine: Engine) -> Run {
    let is_wide = step.result.is_some_and(|result| result.wide);
    match &step.action {
        Action::Copy => vector::copy(is_wide, engine),
        Action::Pure(pure) => vector::find(pure, &step.sources, engine),
        Action::Special(special) => special::select(*special, engine),
        Action::Load(access) => access::load(access, engine),
        Action::Store(access) => access::store(access, engine),
        Action::Atomic(access, update) => atomic::select(access, *update, step.result.is_some(), engine),
        Action::Collective { kind, .. } => {
            collective::select(*kind, step.sources.get(1).is_some_and(|v| v.is_wide()), engine)
        }
        Action::Poll => special::poll,
        Action::Builtin(_) => builtin::run,
        Action::Fail(..) => builtin::fail,
    }
}
