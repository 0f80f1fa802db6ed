#[inline(always)]
fn triple(value: usize) -> usize {
    std::hint::black_box(value) * 3
}

#[inline(never)]
fn outer(value: usize) -> usize {
    triple(value) + 1
}

fn main() {
    std::hint::black_box(outer(std::env::args().count()));
}
