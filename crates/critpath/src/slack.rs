//! Criticality and slack: how far each instruction could slip.

mod tape;

use rustc_hash::FxHashMap;
use tape::{Moment, Tape};

use crate::clock::Masks;
use crate::evaluator::START;
use crate::node::{Node, Unit, flag};
use crate::sample::{Piece, Sample};
use crate::shape::Shape;
use crate::timeline::{Now, Passage, Timeline};
use crate::{Categories, Category};

/// Slack beyond this many cycles counts as this many.
const LONGEST_SLACK: u32 = 1000;

/// Estimates for the whole run, from the sample that the graph kept.
#[derive(Clone, Debug, Default)]
pub struct Slack {
    /// In order of site.
    pub sites: Vec<SiteSlack>,
    /// The kinds of unit that were used.
    pub units: Vec<UnitSlack>,
}

/// Sums over the executions of one instruction. Each execution has the least slack of its micro-ops.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SiteSlack {
    pub site: u32,
    pub executions: f64,
    /// Executions that could not start later without lengthening the run.
    pub critical: f64,
    /// Cycles that its result could slip without delaying anything.
    pub local: f64,
    /// Cycles that it could slip without lengthening the run.
    pub global: f64,
    /// Its latencies and penalties that lie on a longest path, by category.
    pub critical_cycles: [f64; Category::COUNT],
    /// All its latencies and penalties.
    pub event_cycles: [f64; Category::COUNT],
}

/// How much of one kind of unit's work is in no hurry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnitSlack {
    pub kind: &'static str,
    pub operations: f64,
    /// Operations that could take twice as long, all at once and in every kind of unit, without lengthening the run.
    pub at_half_speed: f64,
}

impl Slack {
    pub(crate) fn of(shape: &Shape, groups: &[Categories], sample: &Sample) -> Self {
        let masks = |ideal: &Categories| {
            let real = Category::ALL.map(|category| if ideal.contains(category) { 0 } else { u16::MAX });
            Masks { real, tick: real[Category::Bw as usize] & 1 }
        };
        let mut survey = Survey {
            shape,
            groups: groups.iter().map(masks).collect(),
            tape: Tape::default(),
            steps: Vec::new(),
            sites: FxHashMap::default(),
            units: Unit::NAMES.map(|kind| UnitSlack { kind, operations: 0.0, at_half_speed: 0.0 }),
        };
        for piece in &sample.pieces {
            survey.record(&piece.nodes);
            survey.tally(piece);
        }
        let mut sites: Vec<_> = survey.sites.into_values().filter(|site| site.executions > 0.0).collect();
        sites.sort_unstable_by_key(|site| site.site);
        Self { sites, units: survey.units.into_iter().filter(|unit| unit.operations > 0.0).collect() }
    }
}

struct Survey<'a> {
    shape: &'a Shape,
    groups: Vec<Masks<u16>>,
    tape: Tape,
    /// For each node, its times and the end of its delays on the tape.
    steps: Vec<(Passage<Moment>, usize)>,
    sites: FxHashMap<u32, SiteSlack>,
    units: [UnitSlack; Unit::NAMES.len()],
}

impl Survey<'_> {
    fn record(&mut self, nodes: &[Node]) {
        let tape = &mut self.tape;
        tape.clear();
        self.steps.clear();
        let start = Moment::fixed(START.into());
        let (mut timeline, mut now) = (Timeline::new(self.shape, Moment::fixed(0), start), Now::new(start));
        for node in nodes {
            let masks = &self.groups[usize::from(node.group)];
            let passage = match self.shape.in_order {
                true => timeline.step::<_, true>(tape, &mut now, node, masks),
                false => timeline.step::<_, false>(tape, &mut now, node, masks),
            };
            [passage.dispatch, passage.issue, passage.result, passage.commit].into_iter().for_each(|at| tape.mark(at));
            self.steps.push((passage, tape.delays.len()));
        }
        tape.find_slack(now.commit);
    }

    fn tally(&mut self, piece: &Piece) {
        let weight = piece.stands_for as f64 / piece.cycles as f64;
        let tape = &mut self.tape;
        let (mut local, mut global) = (LONGEST_SLACK, LONGEST_SLACK);
        let mut slowed = Vec::new();
        for index in piece.surrounded.clone() {
            let (node, (passage, end)) = (&piece.nodes[index], self.steps[index]);
            let delays = &tape.delays[index.checked_sub(1).map_or(0, |before| self.steps[before].1)..end];
            let site = self.sites.entry(node.site).or_insert(SiteSlack { site: node.site, ..SiteSlack::default() });
            // A miss is on the tape once for each resource that it holds.
            let (mut all, mut critical) = ([0; Category::COUNT], [0; Category::COUNT]);
            for delay in delays {
                let category = delay.category as usize;
                all[category] = delay.cycles.max(all[category]);
                if tape.global_slack(delay.end) == 0 {
                    critical[category] = delay.cycles.max(critical[category]);
                }
            }
            for category in 0..Category::COUNT {
                site.event_cycles[category] += f64::from(all[category]) * weight;
                site.critical_cycles[category] += f64::from(critical[category]) * weight;
            }
            local = local.min(tape.local_slack(passage.result));
            global = global.min(tape.global_slack(passage.issue));
            if node.has(flag::ENDS_INSTRUCTION) {
                site.executions += weight;
                site.critical += if global == 0 { weight } else { 0.0 };
                site.local += f64::from(local.min(global)) * weight;
                site.global += f64::from(global) * weight;
                (local, global) = (LONGEST_SLACK, LONGEST_SLACK);
            }
            if let Some(unit) = self.units.get_mut(node.unit as usize) {
                unit.operations += weight;
                match delays.iter().find(|delay| delay.is_latency) {
                    Some(delay) => slowed.push((*delay, node.unit)),
                    None => unit.at_half_speed += weight,
                }
            }
        }
        for (fits, (_, unit)) in tape.apportion(slowed.iter().map(|(delay, _)| delay)).into_iter().zip(&slowed) {
            self.units[*unit as usize].at_half_speed += if fits { weight } else { 0.0 };
        }
    }
}
