//! Allocates through the system's allocator, or with `--cfg own` or `--cfg inlined` through `bump.rs`.

use std::hint::black_box;

#[cfg(own)]
extern crate bump;
#[cfg(inlined)]
mod bump;

#[inline(never)]
fn words() -> usize {
    let mut all = Vec::with_capacity(4);
    for length in 1..=64 {
        all.push(black_box(vec![1u8; length]));
    }
    black_box(all).len()
}

fn main() {
    assert_eq!(whyslow_regions::measure("words and more".split_at(5).0, words), 64);
}
