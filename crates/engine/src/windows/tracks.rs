//! Numbers the instructions that the graph sees, and its counters for each calling context of them.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_stacks::{ContextId, FunctionId};

/// Bounds the memory. Beyond it, a block's further contexts share one track.
const MAX_COUNTERS: u32 = 1 << 20;
const SHARED: ContextId = ContextId(u32::MAX);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CodeId(u32);

struct Listing {
    /// In [`Tracks::listed`].
    sites: Range<u32>,
    /// The context that it last ran in, and the track of that.
    latest: Option<(ContextId, u32)>,
}

/// One block in one context.
struct Track {
    code: CodeId,
    context: ContextId,
    first_counter: u32,
    runs: u64,
    weighted_runs: u64,
}

#[derive(Default)]
pub struct Tracks {
    /// The function and address of each site.
    pub sites: Vec<(FunctionId, u64)>,
    site_ids: FxHashMap<(FunctionId, u64), u32>,
    code: Vec<Listing>,
    listed: Vec<u32>,
    tracks: Vec<Track>,
    track_ids: FxHashMap<(CodeId, ContextId), u32>,
    counters: u32,
}

/// What the windows saw of one instruction in one context.
#[derive(Clone, Copy)]
pub struct Rate {
    context: ContextId,
    pc: u64,
    pub runs: u64,
    weighted_runs: u64,
    weighted_cycles: u64,
}

impl Rate {
    pub fn cycles_per_run(&self) -> f64 {
        self.weighted_cycles as f64 / self.weighted_runs.max(1) as f64
    }
}

/// By context and address.
#[derive(Default)]
pub struct Rates(Vec<Rate>);

impl Rates {
    /// Looks up the instructions of one context.
    pub fn within<'a>(&'a self, context: ContextId) -> impl Fn(u64) -> Option<&'a Rate> {
        let rest = &self.0[self.0.partition_point(|rate| rate.context < context)..];
        let own = &rest[..rest.partition_point(|rate| rate.context == context)];
        move |pc| own.binary_search_by_key(&pc, |rate| rate.pc).ok().map(|index| &own[index])
    }
}

impl Tracks {
    pub fn site(&mut self, function: FunctionId, pc: u64) -> u32 {
        *self.site_ids.entry((function, pc)).or_insert_with(|| {
            self.sites.push((function, pc));
            self.sites.len() as u32 - 1
        })
    }

    pub fn add_code(&mut self, sites: impl Iterator<Item = u32>) -> CodeId {
        let start = self.listed.len() as u32;
        self.listed.extend(sites);
        self.code.push(Listing { sites: start..self.listed.len() as u32, latest: None });
        CodeId(self.code.len() as u32 - 1)
    }

    /// Returns the first counter of the code in this context.
    #[inline]
    pub fn count(&mut self, code: CodeId, context: ContextId, runs: u64, weight: u64) -> u32 {
        let index = match self.code[code.0 as usize].latest {
            Some((latest, index)) if latest == context => index,
            _ => self.find(code, context),
        };
        let track = &mut self.tracks[index as usize];
        track.runs += runs;
        track.weighted_runs += runs * weight;
        track.first_counter
    }

    fn find(&mut self, code: CodeId, wanted: ContextId) -> u32 {
        let listing = &mut self.code[code.0 as usize];
        let index = self.track_ids.get(&(code, wanted)).copied().unwrap_or_else(|| {
            let context = if self.counters < MAX_COUNTERS { wanted } else { SHARED };
            *self.track_ids.entry((code, context)).or_insert_with(|| {
                self.tracks.push(Track { code, context, first_counter: self.counters, runs: 0, weighted_runs: 0 });
                self.counters += listing.sites.len() as u32;
                self.tracks.len() as u32 - 1
            })
        });
        listing.latest = Some((wanted, index));
        index
    }

    /// `cycles` are the graph's counters.
    pub fn rates(&self, cycles: &[u64]) -> Rates {
        let mut rates = Vec::with_capacity(self.counters as usize);
        for &Track { code, context, first_counter, runs, weighted_runs } in &self.tracks {
            let sites = self.code[code.0 as usize].sites.clone().map(|index| self.listed[index as usize]);
            rates.extend(sites.zip(&cycles[first_counter as usize..]).map(|(site, &weighted_cycles)| Rate {
                context,
                pc: self.sites[site as usize].1,
                runs,
                weighted_runs,
                weighted_cycles,
            }));
        }
        rates.sort_unstable_by_key(|rate| (rate.context, rate.pc));
        rates.dedup_by(|more, rate| {
            let is_same = (more.context, more.pc) == (rate.context, rate.pc);
            if is_same {
                rate.runs += more.runs;
                rate.weighted_runs += more.weighted_runs;
                rate.weighted_cycles += more.weighted_cycles;
            }
            is_same
        });
        Rates(rates)
    }
}
