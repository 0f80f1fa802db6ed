//! Which fixes matter most, and how they bear on each other.

use whyslow_profile::{Estimate, Explanation};

use super::NOTABLE;

const LEADING: usize = 3;
/// Of the cycles being explained. A fix that saves less does not lead.
const WORTH_DOING: f64 = 0.005;
/// Of the saving of both. A smaller interaction changes no decision.
const WEAKEST_INTERACTION: f64 = 0.1;
/// Of the saving of both. One fix that gives this much makes the other needless.
const NEARLY_ALL: f64 = 0.85;

/// What two fixes, or two categories, do to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Independent,
    /// Parallel: most of the saving needs both.
    OnlyTogether,
    /// Parallel, but each pays alone too.
    BetterTogether,
    /// Serial: each alone gives nearly all that both would.
    EitherIsEnough,
    /// Serial: the larger gives nearly all that both would.
    LargerIsEnough,
    /// Serial, but each adds something.
    Overlapping,
}

impl Relation {
    /// `cycles` are those being explained.
    pub fn of(alone: [f64; 2], interaction: Estimate, cycles: f64) -> Self {
        let (sum, extra) = (alone[0] + alone[1], interaction.value);
        let least = (NOTABLE * cycles).max(WEAKEST_INTERACTION * (sum + extra));
        let suffices = alone.map(|saving| saving >= NEARLY_ALL * (sum + extra));
        match suffices {
            _ if extra.abs() < least || !interaction.is_significant() => Self::Independent,
            _ if extra >= sum => Self::OnlyTogether,
            _ if extra > 0.0 => Self::BetterTogether,
            [true, true] => Self::EitherIsEnough,
            [false, false] => Self::Overlapping,
            _ => Self::LargerIsEnough,
        }
    }

    /// The method's own word.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Independent => "independent",
            Self::OnlyTogether | Self::BetterTogether => "parallel",
            Self::EitherIsEnough | Self::LargerIsEnough | Self::Overlapping => "serial",
        }
    }
}

pub(super) struct Pair {
    /// Positions in [`Explanation::fixes`].
    pub fixes: [usize; 2],
    pub interaction: Estimate,
    /// Of both.
    pub saving: Estimate,
    pub relation: Relation,
}

/// Fixes are positions in [`Explanation::fixes`].
pub(super) struct Ranking {
    /// Those that software can make and that are in scope, or pay only together with one that is. The best come first.
    pub all: Vec<usize>,
    /// The first three that are worth doing, and any that one of those needs.
    pub leading: Vec<usize>,
    /// Among `all`, the largest saving first.
    pub pairs: Vec<Pair>,
}

impl Ranking {
    pub fn new(found: &Explanation, in_scope: &[bool], cycles: f64) -> Self {
        let pair = |(&(first, second), &interaction): (&(usize, usize), &Estimate)| {
            let alone = [first, second].map(|fix| found.fixes[fix].saving);
            let relation = Relation::of(alone.map(|saving| saving.value), interaction, cycles);
            Pair { fixes: [first, second], interaction, saving: alone[0] + alone[1] + interaction, relation }
        };
        let is_software = |fix: usize| !found.fixes[fix].category.is_hardware();
        let is_here = |fix: usize| is_software(fix) && in_scope[found.fixes[fix].location.index()];
        let mut pairs: Vec<_> = found.fix_interactions.iter().map(pair).collect();
        pairs.retain(|pair| pair.fixes.into_iter().all(is_software) && pair.fixes.into_iter().any(is_here));
        pairs.sort_by(|first, second| second.saving.value.total_cmp(&first.saving.value));
        let mut ranking = Self { all: Vec::new(), leading: Vec::new(), pairs };

        // Half of a pair's saving is what each of its fixes buys for one fix's effort.
        let worth = |fix: usize| {
            let half = ranking.needed_by(fix).map_or(0.0, |(_, pair)| pair.saving.value / 2.0);
            found.fixes[fix].saving.value.max(half)
        };
        let mut all: Vec<_> =
            (0..found.fixes.len()).filter(|&it| is_here(it) || ranking.needed_by(it).is_some()).collect();
        all.sort_by(|&first, &second| worth(second).total_cmp(&worth(first)));
        let mut leading = Vec::new();
        for &fix in all.iter().filter(|&&fix| worth(fix) > WORTH_DOING * cycles) {
            if leading.len() < LEADING && !leading.contains(&fix) {
                leading.push(fix);
                leading.extend(ranking.needed_by(fix).map(|(other, _)| other).filter(|other| !leading.contains(other)));
            }
        }
        ranking.all = leading.iter().chain(all.iter().filter(|fix| !leading.contains(fix))).copied().collect();
        ranking.pairs.retain(|pair| pair.fixes.iter().all(|fix| all.contains(fix)));
        ranking.leading = leading;
        ranking
    }

    /// The best of the fixes with which `fix` pays only together.
    pub fn needed_by(&self, fix: usize) -> Option<(usize, &Pair)> {
        let pair = self.pairs.iter().find(|it| it.relation == Relation::OnlyTogether && it.fixes.contains(&fix))?;
        Some((pair.fixes[usize::from(pair.fixes[0] == fix)], pair))
    }

    /// Counted from 1.
    pub fn number(&self, fix: usize) -> usize {
        self.all.iter().position(|&other| other == fix).map_or(0, |position| position + 1)
    }
}
