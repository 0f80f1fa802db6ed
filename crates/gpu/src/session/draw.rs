//! Draws random places from all that the threads of a run counted, in one pass.
//!
//! After each launch, each draw moves into it with the launch's share of the places so far. That leaves every place of
//! the run equally likely. A draw depends only on the seed and its own number, so a longer campaign extends a shorter.

use crate::plan::{Draw, Place};
use crate::{Launch, hash};

/// A number below `limit` that only `inputs` decide.
pub(crate) fn random(inputs: &[u64], limit: u64) -> u64 {
    ((u128::from(hash(bytemuck::cast_slice(inputs))) * u128::from(limit)) >> 64) as u64
}

/// `words` has each thread's count, and `earlier` the sum of all launches before.
pub(super) fn places(draw: &Draw, launch: &Launch, number: u64, words: &[u64], earlier: &mut u64) -> Vec<(u32, Place)> {
    let here: u64 = words.iter().sum();
    *earlier += here;
    let drawn = draw.numbers.clone().map(|each| (random(&[draw.seed, each.into(), number], *earlier), each));
    let mut moved: Vec<_> = drawn.filter(|&(place, _)| place < here).collect();
    moved.sort_unstable();
    let (mut thread, mut passed) = (0, 0);
    let locate = |(place, each)| {
        while place >= passed + words[thread] {
            passed += words[thread];
            thread += 1;
        }
        let Launch { kernel, grid, block, .. } = *launch;
        (
            each,
            Place {
                launch: number,
                module: launch.module.0,
                kernel: kernel.to_owned(),
                grid,
                block,
                thread: thread as u64,
                step: place - passed,
            },
        )
    };
    moved.into_iter().map(locate).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::ModuleId;

    #[test]
    fn every_place_of_every_launch_is_equally_likely() {
        let launch = Launch { module: ModuleId(0), kernel: "k", grid: [1; 3], block: [3, 1, 1] };
        let (draw, mut earlier, mut chosen) = (Draw { seed: 7, numbers: 0..20_000 }, 0, BTreeMap::new());
        for (number, words) in (0..).zip([[2, 0, 1], [0, 0, 0], [0, 5, 1], [1, 0, 0]]) {
            chosen.extend(places(&draw, &launch, number, &words, &mut earlier));
        }
        let mut counts = BTreeMap::new();
        chosen.values().for_each(|it| *counts.entry((it.launch, it.thread, it.step)).or_insert(0) += 1);
        assert_eq!((chosen.len(), counts.len()), (20_000, 10));
        // Four standard deviations.
        assert!(counts.values().all(|count| (1830..2170).contains(count)), "{counts:?}");
    }
}
