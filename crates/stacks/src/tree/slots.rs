//! The two forms of a tally's counters.

use std::ptr::NonNull;

use super::TallyId;

/// A tally's id followed by its counters, which translated code writes through raw pointers.
pub(super) struct Slots(NonNull<[u64]>);

impl Slots {
    pub fn new(id: TallyId, capacity: usize) -> Self {
        let mut slots = vec![0; capacity + 1].into_boxed_slice();
        slots[0] = id.0.into();
        Self(NonNull::from(Box::leak(slots)))
    }

    pub fn pointer(&self) -> *mut u64 {
        self.0.as_ptr().cast::<u64>().wrapping_add(1)
    }

    pub fn get(&self) -> &[u64] {
        // SAFETY: `self` owns the allocation, and translated code does not run during a borrow.
        unsafe { &self.0.as_ref()[1..] }
    }

    pub fn get_mut(&mut self) -> &mut [u64] {
        // SAFETY: as in `get`.
        unsafe { &mut self.0.as_mut()[1..] }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::leak` in `new`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The counters that are not zero, with their slots. A context runs little of its function, so these are few.
#[derive(Default)]
pub(super) struct Packed(Box<[(u32, u64)]>);

impl Packed {
    pub fn new(counters: &[u64], scratch: &mut Vec<(u32, u64)>) -> Self {
        scratch.clear();
        nonzero(counters).for_each(|counter| scratch.push(counter));
        Self(scratch.as_slice().into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, u64)> {
        self.0.iter().copied()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub fn unpack(&self, zeros: &mut [u64]) {
        self.0.iter().for_each(|&(slot, count)| zeros[slot as usize] = count);
    }
}

pub(super) fn nonzero(counters: &[u64]) -> impl Iterator<Item = (u32, u64)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        while let Some([a, b, c, d]) = counters[next..].first_chunk()
            && a | b | c | d == 0
        {
            next += 4;
        }
        next += counters[next..].iter().position(|&count| count != 0)? + 1;
        Some((next as u32 - 1, counters[next - 1]))
    })
}
