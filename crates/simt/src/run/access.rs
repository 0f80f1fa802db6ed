//! Loads and stores. Every address is checked against an allocation before the host touches it.
//!
//! The vector code handles a warp whose lanes all lie within one window. Anything else, faults included, goes lane by
//! lane.

mod rows;

use std::marker::PhantomData;

use bytemuck::Pod;
use whyslow_ptx::Space;

pub(super) use self::rows::{is_plain, load_rows, store_rows};
use super::context::{Context, Failure};
use super::lanes::{ALL, HALF, Isa, LANES, Lanes, Word, each, first, lanes_of, truth};
use super::select::{Operation, built};
use super::{Flow, Op, Run};
use crate::translate::ir::{Access, Action};
use crate::{Engine, FaultKind};

/// The top byte of a generic address names its space. Global addresses are the host's.
pub(crate) const WINDOW_SHIFT: u32 = 56;
pub(crate) const SHARED_WINDOW: u64 = 1 << WINDOW_SHIFT;
pub(crate) const LOCAL_WINDOW: u64 = 2 << WINDOW_SHIFT;
/// Constants are kept among the global allocations, so this only marks their address.
pub(crate) const CONSTANT_WINDOW: u64 = 4 << WINDOW_SHIFT;

/// A range of addresses that may be accessed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    start: u64,
    bytes: u64,
    /// The host's address of `start`.
    host: usize,
    /// Whether accesses must be entered in the footprint.
    watched: bool,
}

impl Window {
    /// The offset of an access, if it lies within.
    #[inline(always)]
    pub fn admit(&self, address: u64, bytes: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.bytes && bytes <= self.bytes - offset).then_some(offset)
    }

    #[inline(always)]
    fn pointer<T>(&self, offset: u64) -> *mut T {
        (self.host + offset as usize) as *mut T
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Read,
    Write,
    /// An update that the footprint holds back while blocks run speculatively.
    Defer,
}

#[inline(always)]
pub(super) fn access_of(op: &Op) -> &Access {
    match &op.action {
        Action::Load(access) | Action::Store(access) | Action::Atomic(access, _) => access,
        _ => unreachable!(),
    }
}

impl Context<'_> {
    #[inline(always)]
    fn global_window(&mut self, site: Option<u32>, address: u64, intent: Intent) -> Option<Window> {
        let Some(site) = site else { return self.open_window(address, intent) };
        let known = &self.worker.windows[site as usize];
        if address.wrapping_sub(known.start) >= known.bytes {
            self.worker.windows[site as usize] = self.open_window(address, intent)?;
        }
        // Field by field, since a copy of the padding goes through the stack.
        let Window { start, bytes, host, watched } = self.worker.windows[site as usize];
        Some(Window { start, bytes, host, watched })
    }

    #[cold]
    #[inline(never)]
    fn open_window(&mut self, address: u64, intent: Intent) -> Option<Window> {
        let region = self.grid.inputs.memory.region(address)?;
        if intent != Intent::Read {
            self.worker.written.insert(region.start);
        }
        let watched = self.worker.footprint.as_mut().is_some_and(|footprint| footprint.watches(region.start, intent));
        Some(Window { start: region.start, bytes: region.end - region.start, host: region.start as usize, watched })
    }

    #[inline(always)]
    fn shared_window(&mut self, start: u64) -> Window {
        Window { start, bytes: self.shared.len() as u64, host: self.shared.as_mut_ptr() as usize, watched: false }
    }

    /// The window of an address of type `A`: narrow ones are shared, wide ones generic.
    #[inline(always)]
    fn window<A>(&mut self, op: &Op, address: u64, intent: Intent) -> Option<Window> {
        if size_of::<A>() == 4 {
            Some(self.shared_window(0))
        } else if address >> WINDOW_SHIFT == SHARED_WINDOW >> WINDOW_SHIFT && access_of(op).space.is_none() {
            Some(self.shared_window(SHARED_WINDOW))
        } else {
            self.global_window(Some(op.site), address, intent)
        }
    }

    #[inline(always)]
    fn note(&mut self, window: &Window, offset: u64, bytes: u64, intent: Intent) {
        if window.watched
            && let Some(footprint) = &mut self.worker.footprint
        {
            footprint.enter(window.start..window.start + window.bytes, offset, bytes, intent);
        }
    }

    /// The space that an access goes to, and its address there.
    #[inline(always)]
    pub(super) fn resolve(access: &Access, base: u64) -> (Space, u64) {
        let address = base.wrapping_add_signed(access.offset);
        match (access.space, address >> WINDOW_SHIFT << WINDOW_SHIFT) {
            (Some(space @ (Space::Shared | Space::Local)), _) => (space, u64::from(address as u32)),
            (None, SHARED_WINDOW) => (Space::Shared, address - SHARED_WINDOW),
            (None, LOCAL_WINDOW) => (Space::Local, address - LOCAL_WINDOW),
            (_, CONSTANT_WINDOW) => (Space::Global, address - CONSTANT_WINDOW),
            _ => (Space::Global, address),
        }
    }

    /// The host's address of one lane's access, which is aligned and valid for the access's size.
    #[inline(always)]
    pub(super) fn locate(
        &mut self,
        access: &Access,
        site: Option<u32>,
        base: u64,
        lane: usize,
        intent: Intent,
    ) -> Result<*mut u8, Failure> {
        let ((space, address), bytes) = (Self::resolve(access, base), u64::from(access.bytes));
        let is_aligned = address & (u64::from(access.alignment) - 1) == 0;
        let window = match space {
            Space::Local if is_aligned && address + bytes <= self.frame.end.into() => {
                let eight = std::ptr::from_mut(&mut self.local[address as usize / 8][lane]);
                return Ok(eight.cast::<u8>().wrapping_add(address as usize % 8));
            }
            Space::Shared => Some(self.shared_window(0)),
            Space::Global => self.global_window(site, address, intent),
            _ => None,
        };
        match window.and_then(|window| Some((window, window.admit(address, bytes)?))) {
            Some((window, offset)) if is_aligned => {
                self.note(&window, offset, bytes, intent);
                Ok(window.pointer(offset))
            }
            _ => Err(self.refuse(access, space, address, intent)),
        }
    }

    #[cold]
    fn refuse(&self, access: &Access, space: Space, address: u64, intent: Intent) -> Failure {
        let verb = if intent == Intent::Read { "read" } else { "write" };
        let place = match space {
            Space::Shared => format!("the block has {} bytes of it", self.shared.len()),
            Space::Local => format!("the thread has {} bytes of it", self.frame.end),
            _ => self.grid.inputs.memory.describe(address),
        };
        let what = format!("{verb} of {} bytes of {} memory at {address:#x} ({place})", access.stride, space.name());
        Box::new(match address % u64::from(access.alignment) {
            0 => (FaultKind::OutOfBounds, format!("out-of-bounds {what}")),
            _ => (FaultKind::Misaligned, format!("misaligned {what}: the address must be a multiple of the size")),
        })
    }

    pub(super) fn load_lane(
        &mut self,
        access: &Access,
        site: Option<u32>,
        base: u64,
        lane: usize,
    ) -> Result<u64, Failure> {
        let pointer = self.locate(access, site, base, lane, Intent::Read)?;
        // SAFETY: `locate` has checked it.
        Ok(unsafe { read(pointer, access.bytes) })
    }
}

/// # Safety
/// The pointer must be aligned and valid for `bytes`.
#[inline(always)]
pub(super) unsafe fn read(pointer: *const u8, bytes: u8) -> u64 {
    // SAFETY: the caller vouches for the pointer, and just `bytes` of it are touched.
    unsafe {
        match bytes {
            1 => pointer.read().into(),
            2 => pointer.cast::<u16>().read().into(),
            4 => pointer.cast::<u32>().read().into(),
            _ => pointer.cast::<u64>().read(),
        }
    }
}

/// # Safety
/// As for [`read`].
#[inline(always)]
pub(super) unsafe fn write(pointer: *mut u8, bytes: u8, value: u64) {
    // SAFETY: the caller vouches for the pointer, and just `bytes` of it are touched.
    unsafe {
        match bytes {
            1 => pointer.write(value as u8),
            2 => pointer.cast::<u16>().write(value as u16),
            4 => pointer.cast::<u32>().write(value as u32),
            _ => pointer.cast::<u64>().write(value),
        }
    }
}

#[inline(never)]
fn load_lanes(context: &mut Context, op: &Op, mask: u32) -> Flow {
    context.per_lane(op, mask, |context, lane| {
        let value = context.load_lane(access_of(op), Some(op.site), context.get(op.sources[0], lane), lane)?;
        context.set(op.result, lane, value);
        Ok(())
    })
}

#[inline(never)]
fn store_lanes(context: &mut Context, op: &Op, mask: u32) -> Flow {
    context.per_lane(op, mask, |context, lane| {
        let pointer =
            context.locate(access_of(op), Some(op.site), context.get(op.sources[0], lane), lane, Intent::Write)?;
        // SAFETY: `locate` has checked it.
        unsafe { write(pointer, access_of(op).bytes, context.get(op.sources[1], lane)) };
        Ok(())
    })
}

/// How the addresses of a warp lie in their window. Each half of the warp has an offset of its own, as blocks are often
/// sixteen threads wide.
#[allow(clippy::large_enum_variant, reason = "it lives only within one inlined operation")]
enum Shape {
    Uniform([u64; 2]),
    /// The offsets of lanes 0 and 16, whether or not they are active.
    Consecutive([u64; 2]),
    /// Inactive lanes have the offset of an active one.
    Scattered(Lanes<u64>),
    /// One address of local memory, in every lane's own copy.
    Local(usize),
}

/// Checks and notes the accesses of all active lanes, unless they need to go one by one.
#[inline(always)]
fn shape<I: Isa, A: Word, T>(context: &mut Context, op: &Op, mask: u32, intent: Intent) -> Option<(Window, Shape)> {
    let (access, bytes) = (access_of(op), size_of::<T>() as u64);
    let leaders = [first(mask), if mask >> HALF == 0 { first(mask) } else { first(mask >> HALF << HALF) }];
    let [low, high] = [context.read::<A>(op.sources[0])[leaders[0]], context.read::<A>(op.sources[0])[leaders[1]]];
    let address = |base: A| base.plus(A::truncate(access.offset as u64)).into();
    let misalignment = u64::from(access.alignment) - 1;
    if (address(low) | address(high)) & misalignment != 0 {
        return None;
    }
    let is_local = match size_of::<A>() {
        4 => access.space == Some(Space::Local),
        _ => address(low) >> WINDOW_SHIFT == LOCAL_WINDOW >> WINDOW_SHIFT && access.space.is_none(),
    };
    if is_local {
        let offset = address(low) & !LOCAL_WINDOW;
        let is_uniform = I::rises(context.read(op.sources[0]), [low, high], 0, mask);
        let is_simple = is_uniform && low == high && offset + bytes <= context.frame.end.into();
        return is_simple.then_some((Window::default(), Shape::Local(offset as usize)));
    }
    let window = context.window::<A>(op, address(low), intent)?;
    let bases = context.read::<A>(op.sources[0]);
    if I::rises(bases, [low, high], 0, mask) {
        let offsets = [window.admit(address(low), bytes)?, window.admit(address(high), bytes)?];
        context.note(&window, offsets[0], bytes, intent);
        context.note(&window, offsets[1], bytes, intent);
        return Some((window, Shape::Uniform(offsets)));
    }

    let start = |base: A, leader: usize| base.plus(A::truncate(((leader % HALF) as u64 * bytes).wrapping_neg()));
    let (low_start, high_start) = (start(low, leaders[0]), start(high, leaders[1]));
    if I::rises(bases, [low_start, high_start], bytes, mask)
        && u64::from(access.alignment) == bytes
        && let Some(low) = window.admit(address(low_start), HALF as u64 * bytes)
        && let Some(high) = window.admit(address(high_start), HALF as u64 * bytes)
    {
        if window.watched {
            note_consecutive(context, &window, [low, high], bytes, mask, intent);
        }
        return Some((window, Shape::Consecutive([low, high])));
    }

    let last = window.bytes.checked_sub(bytes)?;
    let mut filled = [low; LANES];
    I::blend(&mut filled, bases, mask);
    let offsets = each(|lane| address(filled[lane]).wrapping_sub(window.start));
    let faulty =
        each(|lane| truth((offsets[lane] > last) | (offsets[lane].wrapping_add(window.start) & misalignment != 0)));
    if I::nonzero(&faulty) != 0 {
        return None;
    }
    if window.watched {
        lanes_of(mask).for_each(|lane| context.note(&window, offsets[lane], bytes, intent));
    }
    Some((window, Shape::Scattered(offsets)))
}

#[inline(never)]
fn note_consecutive(context: &mut Context, window: &Window, starts: [u64; 2], bytes: u64, mask: u32, intent: Intent) {
    for (start, mut lanes) in starts.into_iter().zip([mask & 0xffff, mask >> HALF]) {
        while lanes != 0 {
            let skipped = lanes.trailing_zeros();
            let run = (lanes >> skipped).trailing_ones();
            context.note(window, start + u64::from(skipped) * bytes, u64::from(run) * bytes, intent);
            lanes &= ALL << (skipped + run);
        }
    }
}

/// A load of a `T` into a register of `R`s, from an address of type `A`.
struct Load<A, T, R>(PhantomData<(A, T, R)>);

impl<A: Word, T: Pod, R: Word + From<T>> Operation for Load<A, T, R> {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        let Some((window, shape)) = shape::<I, A, T>(context, op, mask, Intent::Read) else {
            return load_lanes(context, op, mask);
        };
        // SAFETY: `shape` has checked that these lie within the window, and are aligned.
        let values: Lanes<R> = unsafe {
            match shape {
                Shape::Uniform([low, high]) => {
                    let (low, high) = (window.pointer::<T>(low).read(), window.pointer::<T>(high).read());
                    each(|lane| if lane < HALF { low } else { high }.into())
                }
                Shape::Consecutive([low, high]) => {
                    let halves = [window.pointer::<[T; HALF]>(low).read(), window.pointer::<[T; HALF]>(high).read()];
                    each(|lane| halves[lane / HALF][lane % HALF].into())
                }
                Shape::Scattered(offsets) => each(|lane| window.pointer::<T>(offsets[lane]).read().into()),
                Shape::Local(offset) => {
                    let (eights, kept) = (&context.local[offset / 8], u64::MAX >> (64 - 8 * size_of::<T>()));
                    each(|lane| R::truncate(eights[lane] >> (offset % 8 * 8) & kept))
                }
            }
        };
        context.write::<I, _>(op.result, values, mask)
    }
}

struct Store<A, T, R>(PhantomData<(A, T, R)>);

impl<A: Word, T: Pod, R: Word> Operation for Store<A, T, R> {
    #[inline(always)]
    fn run<I: Isa>(context: &mut Context, op: &Op, mask: u32) -> Flow {
        let Some((window, shape)) = shape::<I, A, T>(context, op, mask, Intent::Write) else {
            return store_lanes(context, op, mask);
        };
        let registers = *context.read::<R>(op.sources[1]);
        let values = narrowed::<T, R>(&registers);
        // SAFETY: as in `Load`.
        unsafe {
            match shape {
                Shape::Consecutive(starts) => {
                    for lane in lanes_of(mask) {
                        window.pointer::<T>(starts[lane / HALF]).add(lane % HALF).write(values[lane]);
                    }
                }
                Shape::Uniform(offsets) => {
                    lanes_of(mask).for_each(|lane| *window.pointer(offsets[lane / HALF]) = values[lane])
                }
                Shape::Scattered(offsets) => {
                    lanes_of(mask).for_each(|lane| *window.pointer(offsets[lane]) = values[lane])
                }
                Shape::Local(offset) => {
                    let (eights, shift) = (&mut context.local[offset / 8], offset % 8 * 8);
                    let field = u64::MAX >> (64 - 8 * size_of::<T>()) << shift;
                    let changed = each(|lane| eights[lane] & !field | registers[lane].into() << shift & field);
                    I::blend(eights, &changed, mask);
                }
            }
        }
        Flow::Next
    }
}

#[inline(always)]
fn narrowed<T: Pod, R: Word>(registers: &Lanes<R>) -> Lanes<T> {
    each(|lane| bytemuck::pod_read_unaligned(&registers[lane].into().to_le_bytes()[..size_of::<T>()]))
}

macro_rules! by_size {
    ($operation:ident, $access:ident, $engine:ident) => {
        match (matches!($access.space, Some(Space::Shared | Space::Local)), $access.bytes) {
            (true, 1) => built::<$operation<u32, u8, u32>>($engine),
            (true, 2) => built::<$operation<u32, u16, u32>>($engine),
            (true, 4) => built::<$operation<u32, u32, u32>>($engine),
            (true, _) => built::<$operation<u32, u64, u64>>($engine),
            (false, 1) => built::<$operation<u64, u8, u32>>($engine),
            (false, 2) => built::<$operation<u64, u16, u32>>($engine),
            (false, 4) => built::<$operation<u64, u32, u32>>($engine),
            (false, _) => built::<$operation<u64, u64, u64>>($engine),
        }
    };
}

use by_size;

pub(super) fn load(access: &Access, engine: Engine) -> Run {
    if engine == Engine::Reference { load_lanes } else { by_size!(Load, access, engine) }
}

pub(super) fn store(access: &Access, engine: Engine) -> Run {
    if engine == Engine::Reference { store_lanes } else { by_size!(Store, access, engine) }
}
