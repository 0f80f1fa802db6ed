//! The quick way for the commonest loads and stores: each half of a full warp goes to one row, or reads one address.

use std::marker::PhantomData;

use bytemuck::Pod;
use whyslow_ptx::Space;

use super::{Intent, access_of, by_size, narrowed};
use crate::Engine;
use crate::run::context::Context;
use crate::run::lanes::{ALL, HALF, Isa, LANES, Word, prefetch};
use crate::run::select::{Operation, built};
use crate::run::{Flow, Op, Run};
use crate::translate::ir::Access;

/// Whether an access may be one that `rows` takes.
pub fn is_plain(access: &Access) -> bool {
    access.alignment == access.bytes && access.stride == access.bytes && access.space != Some(Space::Local)
}

/// The usual case of `shape`, in code small enough for the host's registers: a full warp within the window that the
/// access met last. Returns where each half starts in the host's memory, and whether it is consecutive or else uniform.
#[inline(always)]
fn rows<I: Isa, A: Word, T>(context: &mut Context, op: &Op, mask: u32, intent: Intent) -> Option<([*mut T; 2], bool)> {
    let window = if size_of::<A>() == 4 { context.shared_window(0) } else { context.worker.windows[op.site as usize] };
    let (bases, bytes) = (context.read::<A>(op.sources[0]), size_of::<T>() as u64);
    let (starts, is_consecutive) = ([bases[0], bases[HALF]], bases[0] != bases[1]);
    let is_regular = mask == ALL
        && if is_consecutive { I::rises(bases, starts, bytes, ALL) } else { I::rises(bases, starts, 0, ALL) };
    let address = |base: A| -> u64 { base.plus(A::truncate(access_of(op).offset as u64)).into() };
    let (low, high) = (address(starts[0]), address(starts[1]));
    if !is_regular || (low | high) % bytes != 0 {
        return None;
    }
    let length = if is_consecutive { HALF as u64 * bytes } else { bytes };
    let (low, high) = (window.admit(low, length)?, window.admit(high, length)?);
    if window.watched {
        note_rows(context, op.site, [low, high], length, intent);
    }
    if is_consecutive && size_of::<A>() == 8 {
        // The next warp or block mostly goes on from here, but among too many rows for the host to foresee it.
        prefetch(window.pointer(low + LANES as u64 * bytes));
        prefetch(window.pointer(high + LANES as u64 * bytes));
    }
    Some(([window.pointer(low), window.pointer(high)], is_consecutive))
}

#[inline(never)]
fn note_rows(context: &mut Context, site: u32, [low, high]: [u64; 2], length: u64, intent: Intent) {
    let window = context.worker.windows[site as usize];
    if low + length == high {
        return context.note(&window, low, 2 * length, intent);
    }
    context.note(&window, low, length, intent);
    context.note(&window, high, length, intent);
}

struct LoadRows<A, T, R>(PhantomData<(A, T, R)>);

impl<A: Word, T: Pod, R: Word + From<T>> Operation for LoadRows<A, T, R> {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        // SAFETY: `select` chose the function for this host, and `rows` has checked both rows.
        unsafe {
            let Some((starts, is_consecutive)) = rows::<I, A, T>(context, op, mask, Intent::Read) else {
                return (op.general)(context, op, mask);
            };
            let halves: &mut [[R; HALF]; 2] = bytemuck::cast_mut(context.register::<R>(op.result));
            for (half, start) in halves.iter_mut().zip(starts) {
                if is_consecutive {
                    half.iter_mut()
                        .zip(start.cast::<[T; HALF]>().read())
                        .for_each(|(lane, value)| *lane = value.into());
                } else {
                    *half = [start.read().into(); HALF];
                }
            }
        }
        Flow::Next
    }
}

struct StoreRows<A, T, R>(PhantomData<(A, T, R)>);

impl<A: Word, T: Pod, R: Word> Operation for StoreRows<A, T, R> {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        // SAFETY: as in `LoadRows`.
        unsafe {
            let Some(([low, high], true)) = rows::<I, A, T>(context, op, mask, Intent::Write) else {
                return (op.general)(context, op, mask);
            };
            let values = narrowed::<T, R>(context.read(op.sources[1]));
            low.copy_from_nonoverlapping(values.as_ptr(), HALF);
            high.copy_from_nonoverlapping(values[HALF..].as_ptr(), HALF);
        }
        Flow::Next
    }
}

pub fn load_rows(access: &Access, engine: Engine) -> Run {
    by_size!(LoadRows, access, engine)
}

pub fn store_rows(access: &Access, engine: Engine) -> Run {
    by_size!(StoreRows, access, engine)
}
