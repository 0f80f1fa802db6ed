//! An allocator that never calls `malloc`.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering};

struct Bump(AtomicUsize);

static mut ARENA: [u8; 1 << 22] = [0; 1 << 22];

// SAFETY: each block is a part of the arena that no other has, and the program needs less than that.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let offset = self.0.fetch_add(layout.size() + layout.align() - 1, Ordering::Relaxed);
        (&raw mut ARENA).cast::<u8>().map_addr(|start| (start + offset).next_multiple_of(layout.align()))
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        std::hint::black_box(block);
    }
}

#[global_allocator]
static ALLOCATOR: Bump = Bump(AtomicUsize::new(0));
