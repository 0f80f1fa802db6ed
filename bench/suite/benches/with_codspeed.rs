//! Three benchmarks in one process, which CodSpeed's crate marks with Callgrind's client requests.

use std::hint::black_box;

use codspeed::codspeed::CodSpeed;

fn main() {
    let mut harness = CodSpeed::new();
    let mut measure = |name, job: fn(usize) -> u64, size| {
        black_box(job(size));
        harness.start_benchmark(name);
        black_box(job(black_box(size)));
        harness.end_benchmark();
    };
    measure("suite::fibonacci", suite::fibonacci, 40);
    measure("suite::sort", suite::sort, 5000);
    measure("suite::count_words", suite::count_words, 2000);
}
