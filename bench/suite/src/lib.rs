//! Ten everyday jobs, each of which takes time in proportion to `size`, or a little more.

use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::fmt::Write;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::hint::black_box;

fn numbers(count: usize) -> impl Iterator<Item = u64> {
    (0..count).scan(0x2545_f491_4f6c_dd1d_u64, |state, _| {
        *state ^= *state << 13;
        *state ^= *state >> 7;
        *state ^= *state << 17;
        Some(*state)
    })
}

fn words(count: usize) -> impl Iterator<Item = String> {
    let letter = |number: u64, at: u64| char::from(b'a' + (number >> (4 * at) & 15) as u8);
    numbers(count).map(move |number| (0..2 + (number >> 62)).map(|at| letter(number, at)).collect())
}

pub fn sort(size: usize) -> u64 {
    let mut values: Vec<_> = numbers(size).collect();
    values.sort();
    values[size / 2]
}

pub fn count_words(size: usize) -> u64 {
    let mut counts = HashMap::<_, u64, BuildHasherDefault<DefaultHasher>>::default();
    words(size).for_each(|word| *counts.entry(word).or_default() += 1);
    counts.len() as u64
}

pub fn ordered_map(size: usize) -> u64 {
    let mut map = BTreeMap::new();
    for number in numbers(size) {
        if map.insert(number % 50_000, number).is_some() {
            map.pop_first();
        }
    }
    map.len() as u64
}

pub fn print_and_parse(size: usize) -> u64 {
    let mut text = String::new();
    numbers(size).for_each(|number| _ = write!(text, "{},", (number % 1_000_000) as f64 / 64.0));
    text.split(',').filter_map(|field| field.parse::<f64>().ok()).sum::<f64>() as u64
}

pub fn sieve(size: usize) -> u64 {
    let mut is_prime = vec![true; size];
    for prime in 2..=size.isqrt() {
        if is_prime[prime] {
            is_prime[prime * prime..].iter_mut().step_by(prime).for_each(|multiple| *multiple = false);
        }
    }
    is_prime.iter().filter(|&&is_prime| is_prime).count() as u64
}

pub fn multiply(size: usize) -> u64 {
    let side = (size as f64).cbrt() as usize;
    let matrix: Vec<f64> = numbers(side * side).map(|number| (number % 100) as f64).collect();
    let cell = |row: usize, column: usize| -> f64 {
        (0..side).map(|at| matrix[row * side + at] * matrix[at * side + column]).sum()
    };
    (0..side * side).map(|at| cell(at / side, at % side)).sum::<f64>() as u64
}

pub fn fibonacci(size: usize) -> u64 {
    if size < 2 { 1 } else { fibonacci(black_box(size * 5 / 8)) + fibonacci(size * 3 / 8) }
}

pub fn edit_distance(size: usize) -> u64 {
    let text: Vec<u8> = numbers(2 * size.isqrt()).map(|number| number as u8 % 4).collect();
    let (first, second) = text.split_at(text.len() / 2);
    let mut row: Vec<usize> = (0..=second.len()).collect();
    for letter in first {
        let mut diagonal = row[0];
        row[0] += 1;
        for (at, other) in second.iter().enumerate() {
            let best = (diagonal + usize::from(letter != other)).min(row[at] + 1).min(row[at + 1] + 1);
            diagonal = std::mem::replace(&mut row[at + 1], best);
        }
    }
    row[second.len()] as u64
}

pub fn schedule(size: usize) -> u64 {
    let mut queue = BinaryHeap::new();
    let mut step = |number: u64| {
        queue.push(number);
        if queue.len() > 1000 { queue.pop().unwrap_or(0) & 1 } else { 0 }
    };
    numbers(size).map(&mut step).sum()
}

/// Large copies and fills, which the C library makes with `rep` instructions.
pub fn copy_buffers(size: usize) -> u64 {
    let copy = |number: u64| black_box(vec![number as u8 | 1; 1000 + number as usize % 20_000]).clone().len() as u64;
    numbers(size).map(copy).sum()
}
