//! Caches, TLBs and main memory, by chasing pointers through lines in an order that no prefetcher can guess.

use std::arch::x86_64::{_mm_clflush, _mm_mfence};
use std::hint::black_box;
use std::time::Duration;

use super::timer::{hertz_now, repeat_for, seconds};
use crate::calibrate::curve::{Curve, ladder, quantile};
use crate::calibrate::readings::{Level, Memory};

const LINE: usize = 64;
const PAGE: usize = 4096;
const LINES_PER_PAGE: usize = PAGE / LINE;
/// A chain this long stays in any first-level cache.
const SHORT_CHAIN: usize = 192;
/// The largest last-level cache that is measured.
const LARGEST: u64 = 128 << 20;
/// Where among its samples a private cache is taken to have been left to one thread.
const QUIET_SHARE: f64 = 0.25;
/// Differences of times, and times multiplied by a reading of the clock, can err either way.
const MEDIAN: f64 = 0.5;

/// A cache line that points to the next of its ring.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(*const Line);

/// Memory in ordinary pages, as programs get it.
struct Arena {
    lines: Vec<Line>,
    random: fastrand::Rng,
}

impl Arena {
    fn new(bytes: usize) -> Self {
        Self { lines: vec![Line(std::ptr::dangling()); bytes / LINE], random: fastrand::Rng::with_seed(1) }
    }

    /// Links the lines into a ring in random order.
    fn link(&mut self, mut lines: Vec<usize>) -> Ring {
        lines.sort_unstable();
        lines.dedup();
        self.random.shuffle(&mut lines);
        self.link_in_order(lines)
    }

    fn link_in_order(&mut self, lines: Vec<usize>) -> Ring {
        let start = self.lines.as_mut_ptr();
        for (&line, &next) in lines.iter().zip(lines.iter().cycle().skip(1)) {
            self.lines[line] = Line(start.wrapping_add(next));
        }
        Ring(lines)
    }

    /// A ring of about `count` lines within the first `bytes`, spread evenly over the sets of a first-level cache.
    fn sparse_ring(&mut self, count: usize, bytes: usize) -> Ring {
        let lines =
            (0..count).map(|i| self.random.usize(..bytes / PAGE) * LINES_PER_PAGE + i % LINES_PER_PAGE).collect();
        self.link(lines)
    }

    /// Takes `steps` along the ring that `from` is on, and returns where they end.
    fn follow(&self, from: usize, steps: usize) -> usize {
        let mut line = &raw const self.lines[from];
        for _ in 0..steps {
            // SAFETY: `link` left each line of the ring pointing to another line of the arena.
            line = unsafe { line.read_volatile().0 };
        }
        (line.addr() - self.lines.as_ptr().addr()) / LINE
    }

    /// Seconds for a step of the next lap, less that of the lap after it, which hits and has the same TLB misses.
    fn extra_per_step(&self, ring: &Ring) -> f64 {
        let lap = || seconds(|| _ = black_box(self.follow(ring.0[0], ring.0.len())));
        (lap() - lap()) / ring.0.len() as f64
    }

    /// The least seconds for a step round a ring of these lines, once the caches have settled.
    fn best_step(&mut self, lines: Vec<usize>) -> f64 {
        let ring = self.link(lines);
        self.best_step_round(&ring)
    }

    fn best_step_round(&self, Ring(lines): &Ring) -> f64 {
        const STEPS: usize = 2048;
        let mut at = self.follow(lines[0], 3 * lines.len());
        (0..4).map(|_| seconds(|| at = self.follow(at, STEPS))).fold(f64::INFINITY, f64::min) / STEPS as f64
    }

    fn touch(&self, lines: impl IntoIterator<Item = usize>) {
        // SAFETY: a reference is valid to read.
        lines.into_iter().for_each(|line| _ = unsafe { std::ptr::read_volatile(&self.lines[line].0) });
    }

    /// Brings the ring's pages into the TLB through lines far from its own.
    fn touch_pages(&self, ring: &Ring) {
        let lead = self.lines.as_ptr().addr() % PAGE / LINE;
        let opposite = |line: &usize| ((line + lead) ^ (LINES_PER_PAGE / 2)).checked_sub(lead);
        self.touch(ring.0.iter().filter_map(opposite).filter(|line| *line < self.lines.len()));
    }

    fn flush(&self, lines: impl IntoIterator<Item = usize>) {
        // SAFETY: both are baseline instructions, and flushing changes no contents.
        unsafe {
            lines.into_iter().for_each(|line| _mm_clflush((&raw const self.lines[line]).cast()));
            _mm_mfence();
        }
    }
}

/// The lines of a ring, in its order.
struct Ring(Vec<usize>);

/// Extra seconds of a load from the first `within` bytes, after sweeps through the first `swept`.
fn after_sweeps(arena: &mut Arena, within: u64, swept: u64) -> f64 {
    let ring = arena.sparse_ring(SHORT_CHAIN, within as usize);
    for _ in 0..2 {
        arena.touch(0..swept as usize / LINE);
    }
    // Walks would pass for misses. Smaller sweeps leave their pages in the TLB, and would lose lines to this.
    if swept > 1 << 20 {
        arena.touch_pages(&ring);
    }
    arena.extra_per_step(&ring)
}

/// Each cache's latency and its curve of latency against size. `sizes` are those that the processor reports.
pub fn caches(sizes: &[u64], duration: Duration) -> Vec<Level> {
    let sizes: Vec<u64> = sizes.iter().map(|&size| size.clamp(16 << 10, LARGEST)).collect();
    let mut arena = Arena::new(2 * sizes.iter().max().map_or(0, |&size| size as usize));
    let mut levels = Vec::new();
    for (index, &size) in sizes.iter().enumerate() {
        let nearer = index.checked_sub(1).map(|nearer| sizes[nearer]);
        let amounts: Vec<u64> = ladder(nearer.map_or(size / 2, |nearer| (2 * nearer).min(size / 2)), size * 3 / 2, 4)
            .map(|bytes| bytes.next_multiple_of(PAGE as u64))
            .collect();
        let mut samples = vec![Vec::new(); amounts.len()];
        let (mut hits, mut first_level, mut top_hertz) = (Vec::new(), f64::INFINITY, 0.0_f64);
        // The last level's sweeps take nearly all the time.
        repeat_for(if index + 1 == sizes.len() { duration } else { duration / 8 }, || {
            for (&bytes, samples) in amounts.iter().zip(&mut samples) {
                let hertz = hertz_now();
                top_hertz = top_hertz.max(hertz);
                samples.push(after_sweeps(&mut arena, bytes, bytes) * hertz);
                match nearer {
                    None => {}
                    // The second level is private, so a plain ring stays in it, and the best times are exact.
                    Some(nearer) if index == 1 => {
                        let lines = |bytes: u64| (0..bytes as usize / LINE).collect();
                        hits.push(arena.best_step(lines((4 * nearer).min(size / 2))));
                        first_level = first_level.min(arena.best_step(lines(nearer / 4)));
                    }
                    // The rest of the sweep pushes the ring out of the nearer level.
                    Some(nearer) => hits.push(after_sweeps(&mut arena, nearer, (4 * nearer).min(size / 2)) * hertz),
                }
            }
        });
        // Of a cache that other cores share, a program gets the usual part and not the best.
        let share = if index < 2 { QUIET_SHARE } else { MEDIAN };
        let curve = samples.iter_mut().map(|samples| quantile(samples, share).max(0.0));
        let curve = Curve(amounts.into_iter().zip(curve).collect());
        let extra = match index {
            0 => 0.0,
            1 => (quantile(&mut hits, 0.0) - first_level) * top_hertz,
            _ => quantile(&mut hits, MEDIAN),
        };
        levels.push(Level { extra, curve });
    }
    levels
}

pub fn main_memory(duration: Duration) -> Memory {
    const SPAN: usize = 4 << 20;
    let mut arena = Arena::new(SPAN);
    let [mut chased, mut scattered, mut streamed, mut same_set, mut in_order] = [const { Vec::new() }; _];
    repeat_for(duration, || {
        let hertz = hertz_now();
        let ring = arena.sparse_ring(SHORT_CHAIN, SPAN);
        arena.flush(ring.0.iter().copied());
        chased.push(hertz * arena.extra_per_step(&ring));

        let Ring(lines) = arena.sparse_ring(8 * SHORT_CHAIN, SPAN);
        arena.flush(lines.iter().copied());
        scattered.push(hertz * seconds(|| arena.touch(lines.iter().copied())) / lines.len() as f64);

        arena.flush(0..SPAN / LINE);
        streamed.push(hertz * seconds(|| arena.touch(0..SPAN / LINE)) / SPAN as f64);

        // So many rows that no load finds its line still on the way from the column before.
        const ROWS: usize = 256;
        let column = |x: usize| arena.touch((0..ROWS).map(|y| y * LINES_PER_PAGE + x / 4));
        same_set
            .push(hertz * seconds(|| (0..4 * LINES_PER_PAGE).for_each(column)) / (4 * LINES_PER_PAGE * ROWS) as f64);

        let [short, long] = [8 << 10, 192 << 10].map(|bytes| {
            let ring = arena.link_in_order((0..bytes / LINE).collect());
            arena.best_step_round(&ring)
        });
        in_order.push(hertz * (long - short));
    });
    let [extra, scattered, per_byte, same_set, in_order] =
        [chased, scattered, streamed, same_set, in_order].map(|mut samples| quantile(&mut samples, MEDIAN));
    Memory { extra, scattered, bytes_per_cycle: 1.0 / per_byte, same_set, in_order }
}

/// Against a number of pages, what a load from each costs beyond one from as many lines that lie side by side.
pub fn translation(duration: Duration) -> Curve {
    const MOST_PAGES: u64 = 8192;
    let (mut apart, mut packed) = (Arena::new(MOST_PAGES as usize * PAGE), Arena::new(MOST_PAGES as usize * LINE));
    let counts: Vec<u64> = ladder(16, MOST_PAGES, 8).collect();
    let mut best = vec![[f64::INFINITY; 2]; counts.len()];
    let mut hertz = 0.0_f64;
    repeat_for(duration, || {
        for (&count, best) in counts.iter().zip(&mut best) {
            hertz = hertz.max(hertz_now());
            let skewed = |page: usize| page * LINES_PER_PAGE + (page + page / LINES_PER_PAGE) % LINES_PER_PAGE;
            best[0] = best[0].min(apart.best_step((0..count as usize).map(skewed).collect()));
            best[1] = best[1].min(packed.best_step((0..count as usize).collect()));
        }
    });
    let extra = best.into_iter().map(|[apart, packed]| ((apart - packed) * hertz).max(0.0));
    Curve(counts.into_iter().zip(extra).collect())
}
