//! Twenty benchmarks, from a thousand instructions to a billion. Each is about twice as long as the one before.

use std::hint::black_box;

use gungraun::{library_benchmark, library_benchmark_group, main};

#[library_benchmark]
#[bench::b01(suite::fibonacci, 64)]
#[bench::b02(suite::edit_distance, 49)]
#[bench::b03(suite::sort, 36)]
#[bench::b04(suite::schedule, 200)]
#[bench::b05(suite::count_words, 18)]
#[bench::b06(suite::print_and_parse, 30)]
#[bench::b07(suite::ordered_map, 250)]
#[bench::b08(suite::multiply, 11_000)]
#[bench::b09(suite::sieve, 20_000)]
#[bench::b10(suite::copy_buffers, 55)]
fn short(job: fn(usize) -> u64, size: usize) -> u64 {
    job(black_box(size))
}

#[library_benchmark]
#[bench::b11(suite::fibonacci, 88_000)]
#[bench::b12(suite::copy_buffers, 250)]
#[bench::b13(suite::schedule, 30_000)]
#[bench::b14(suite::multiply, 900_000)]
#[bench::b15(suite::edit_distance, 1_200_000)]
#[bench::b16(suite::sieve, 2_600_000)]
#[bench::b17(suite::print_and_parse, 90_000)]
#[bench::b18(suite::sort, 900_000)]
#[bench::b19(suite::ordered_map, 1_200_000)]
#[bench::b20(suite::count_words, 1_420_000)]
fn long(job: fn(usize) -> u64, size: usize) -> u64 {
    job(black_box(size))
}

library_benchmark_group!(name = jobs, benchmarks = [short, long]);
main!(library_benchmark_groups = jobs);
