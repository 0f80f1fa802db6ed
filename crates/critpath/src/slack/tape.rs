//! A clock that writes down every edge, so that the graph can be walked backwards.

use crate::Category;
use crate::clock::{Clock, Masks};

/// The slack of something that nothing waits for.
const UNBOUNDED: u32 = u32::MAX / 2;

/// A time, a fixed distance from an entry of the tape.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    time: u32,
    entry: u32,
}

impl Moment {
    /// A time that depends on nothing: entry zero stands for all such.
    pub const fn fixed(time: u32) -> Self {
        Self { time, entry: 0 }
    }
}

/// The later of two moments.
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    inputs: [u32; 2],
    /// How much earlier than this each was.
    margins: [u32; 2],
}

/// A weight that a category can idealise.
#[derive(Clone, Copy, Debug)]
pub struct Delay {
    pub end: Moment,
    pub cycles: u16,
    pub category: Category,
    /// It is the time that a unit takes over its operation.
    pub is_latency: bool,
}

#[derive(Default)]
pub struct Tape {
    entries: Vec<Entry>,
    /// The entries that are a stage of some node, and not just a step in working one out.
    stages: Vec<u32>,
    /// Local and global, for each entry.
    slack: Vec<(u32, u32)>,
    pub delays: Vec<Delay>,
}

impl Clock for Tape {
    type Time = Moment;
    type Span = u16;

    fn origin() -> Moment {
        Moment::fixed(0)
    }
    fn span(cycles: u16) -> u16 {
        cycles
    }
    fn masked(span: u16, mask: u16) -> u16 {
        span & mask
    }
    fn after(moment: Moment, span: u16) -> Moment {
        Moment { time: moment.time + u32::from(span), ..moment }
    }
    fn only(moment: Moment, mask: u16) -> Moment {
        if mask == 0 { Self::origin() } else { moment }
    }
    fn where_later(moment: Moment, a: Moment, b: Moment) -> Moment {
        if a.time > b.time { moment } else { Self::origin() }
    }
    fn unless_later(moment: Moment, a: Moment, b: Moment) -> Moment {
        if a.time > b.time { Self::origin() } else { moment }
    }
    fn before(moment: Moment, cycles: u16) -> Moment {
        moment.time.checked_sub(cycles.into()).map_or(Self::origin(), |time| Moment { time, ..moment })
    }

    #[inline(always)]
    fn latest(&mut self, a: Moment, b: Moment) -> Moment {
        let time = a.time.max(b.time);
        self.entries.push(Entry { inputs: [a.entry, b.entry], margins: [time - a.time, time - b.time] });
        Moment { time, entry: self.entries.len() as u32 - 1 }
    }

    #[inline(always)]
    fn delay(&mut self, moment: Moment, cycles: u16, masks: &Masks<u16>, category: Category) -> Moment {
        let cycles = cycles & masks.real(category);
        let end = self.latest(Self::after(moment, cycles), Self::origin());
        if cycles > 0 {
            self.delays.push(Delay { end, cycles, category, is_latency: false });
        }
        end
    }

    #[inline(always)]
    fn execute(&mut self, issue: Moment, cycles: u16, masks: &Masks<u16>, category: Category) -> Moment {
        let known = self.delays.len();
        let end = self.delay(issue, cycles, masks, category);
        self.delays[known..].iter_mut().for_each(|delay| delay.is_latency = true);
        end
    }
}

impl Tape {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.entries.push(Entry::default());
        self.stages.clear();
        self.delays.clear();
    }

    /// Makes `moment` one of the things that local slack must not delay.
    pub fn mark(&mut self, moment: Moment) {
        self.stages.push(moment.entry);
    }

    /// The backward pass, for a run that is over at `end`.
    pub fn find_slack(&mut self, end: Moment) {
        let mut is_stage = vec![false; self.entries.len()];
        self.stages.iter().for_each(|&entry| is_stage[entry as usize] = true);
        self.slack.clear();
        self.slack.resize(self.entries.len(), (UNBOUNDED, UNBOUNDED));
        self.slack[end.entry as usize] = (0, 0);
        for (index, entry) in self.entries.iter().enumerate().rev() {
            let (local, global) = self.slack[index];
            let local = if is_stage[index] { 0 } else { local };
            for (input, margin) in entry.inputs.into_iter().zip(entry.margins) {
                let slack = &mut self.slack[input as usize];
                *slack = (slack.0.min(local + margin), slack.1.min(global + margin));
            }
        }
    }

    pub fn local_slack(&self, moment: Moment) -> u32 {
        self.slack[moment.entry as usize].0
    }

    pub fn global_slack(&self, moment: Moment) -> u32 {
        self.slack[moment.entry as usize].1
    }

    /// Doubles each of `delays` in turn, if the slack that the earlier ones have left allows. Says which.
    pub fn apportion<'a>(&self, delays: impl Iterator<Item = &'a Delay>) -> Vec<bool> {
        let mut slips = Vec::with_capacity(self.entries.len());
        slips.push(0u32);
        let doubled = delays.map(|delay| {
            let end = delay.end.entry as usize;
            for entry in &self.entries[slips.len()..=end] {
                let slip = |side: usize| slips[entry.inputs[side] as usize].saturating_sub(entry.margins[side]);
                slips.push(slip(0).max(slip(1)));
            }
            let slip = slips[end] + u32::from(delay.cycles);
            let fits = slip <= self.global_slack(delay.end);
            if fits {
                slips[end] = slip;
            }
            fits
        });
        doubled.collect()
    }
}
