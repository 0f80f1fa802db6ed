//! The shadow stack of one guest thread.

use std::ptr;

use memmap2::{MmapMut, MmapOptions};

use crate::RegionId;

/// Enough for the smallest frames to fill a guest's usual 8 MiB stack.
const CAPACITY: usize = 1 << 19;
/// Room below the limit for translated code, which uses the shadow stack as its host stack.
const HOST_BYTES: usize = 256 << 10;

/// Set in a return address to make the inline test of a return miss. No real one is that high.
pub(crate) const DETOUR: u64 = 1 << 62;

// Return addresses of frames that no call pushed. No code lives this high.
/// The bottom of a stack. Its `sp` is the one that the stack started with.
pub(crate) const SENTINEL: u64 = u64::MAX;
/// A function that a signal or trap interrupted.
pub(crate) const INTERRUPTED: u64 = u64::MAX - 2;
/// Above an [`INTERRUPTED`] frame. Its `sp` is the one that the handler started with.
pub(crate) const HANDLER: u64 = u64::MAX - 4;
/// Stands for frames dropped from an overfull stack.
pub(crate) const GAP: u64 = u64::MAX - 6;

/// A call in progress.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The host address at which translated code goes on after the return.
    pub resume: usize,
    pub return_address: u64,
    /// The stack pointer at the call, or 0 if the callee may move it.
    pub sp: u64,
    /// The tally to return to.
    pub caller: *mut u64,
}

impl Frame {
    #[inline]
    pub(crate) fn is_call(&self) -> bool {
        self.return_address < GAP
    }
}

/// A thread's shadow stack, which grows down, and its current tally.
///
/// The fields are public for translated code, which may push a frame while `top > limit`, pop one
/// whose return address it has matched, and set `tally` from a link or a popped frame.
#[repr(C)]
pub struct Thread {
    pub top: *mut Frame,
    pub limit: *mut Frame,
    pub tally: *mut u64,
    end: *mut Frame,
    /// Names the stack that it is on.
    pub(crate) task: u64,
    pub(crate) region: RegionId,
    /// Nothing is counted for this thread, whatever holds for the others.
    pub(crate) is_muted: bool,
    _memory: Option<MmapMut>,
}

impl Thread {
    /// The placeholder for when no thread is selected.
    pub(crate) fn none() -> Self {
        let nowhere = ptr::dangling_mut();
        let (tally, region) = (ptr::null_mut(), RegionId::default());
        Self { top: nowhere, limit: nowhere, tally, end: nowhere, task: 0, region, is_muted: false, _memory: None }
    }

    pub(crate) fn new(tally: *mut u64, task: u64) -> Self {
        let mut memory = MmapOptions::new()
            .len(HOST_BYTES + CAPACITY * size_of::<Frame>())
            .no_reserve_swap()
            .map_anon()
            .expect("out of address space for a shadow stack");
        let limit = memory.as_mut_ptr().wrapping_add(HOST_BYTES).cast::<Frame>();
        let end = limit.wrapping_add(CAPACITY);
        Self { top: end, limit, tally, end, task, _memory: Some(memory), ..Self::none() }
    }

    /// Innermost first.
    #[inline]
    pub(crate) fn frames(&mut self) -> &mut [Frame] {
        // SAFETY: `top..end` is the written part of the mapping that `self` owns, or is empty.
        unsafe { std::slice::from_raw_parts_mut(self.top, self.end.offset_from_unsigned(self.top)) }
    }

    #[inline]
    pub(crate) fn push(&mut self, frame: Frame) {
        if self.top <= self.limit {
            self.drop_middle();
        }
        self.top = self.top.wrapping_sub(1);
        self.frames()[0] = frame;
    }

    #[inline]
    pub(crate) fn discard(&mut self, count: usize) {
        self.top = self.frames()[count..].as_mut_ptr();
    }

    /// Makes room by forgetting the middle half: the ends say more, and recursion folds anyway.
    #[cold]
    fn drop_middle(&mut self) {
        let kept = CAPACITY / 4;
        let gap = CAPACITY - kept - 1;
        let frames = self.frames();
        frames[gap] = Frame { return_address: GAP, ..frames[gap + 1] };
        frames[gap + 1].return_address |= DETOUR;
        frames.copy_within(..kept, gap - kept);
        self.discard(gap - kept);
    }
}
