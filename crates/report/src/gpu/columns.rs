//! The columns of each study's tables. They follow from the metrics, so a changed copy of a study keeps them.

use whyslow_profile::Profile;

use crate::text::{compact, ratio};

const WARP: f64 = 32.0;
/// For a 95% interval.
const Z: f64 = 1.96;

/// Sums that every row holds after the profile's metrics.
pub(super) const EXTRA_SUMS: [&str; 6] =
    ["static_results", "static_uniform", "static_bits", "static_constant_bits", "unmasked", "waste"];

/// The numbers are positions in a row's sums.
#[derive(Clone, Copy)]
pub(super) enum Formula<Sum = usize> {
    Count(Sum),
    Share(Sum, Sum),
    /// A share of a full warp.
    Fullness(Sum, Sum),
    Mean(Sum, Sum),
    /// A share among random trials, which has an interval.
    Chance(Sum, Sum),
}

pub(crate) struct Column<'a> {
    /// In JSON.
    pub key: &'a str,
    pub heading: &'a str,
    pub meaning: &'a str,
    pub(super) formula: Formula,
}

use Formula::*;

#[rustfmt::skip]
const KNOWN: [(&str, &str, Formula<&str>, &str); 27] = [
    ("warp_instructions", "instructions", Count("warp_instructions"), "instructions executed by warps"),
    ("warp_efficiency", "efficiency", Fullness("thread_instructions", "warp_instructions"), "active threads, of 32, in the mean instruction"),
    ("branches", "branches", Count("branches"), "conditional branches executed by warps"),
    ("divergent_branches", "divergent", Count("divergent_branches"), "branches at which a warp's threads went different ways"),
    ("divergent_share", "share", Share("divergent_branches", "branches"), "of branches that split a warp"),
    ("threads_per_branch", "active", Mean("branch_threads", "branches"), "threads at the mean branch"),
    ("taken_share", "taken", Share("taken_threads", "branch_threads"), "of those threads"),
    ("global_requests", "requests", Count("global_requests"), "global accesses by warps"),
    ("threads_per_request", "active", Mean("global_threads", "global_requests"), "threads in the mean global request"),
    ("global_sectors", "sectors", Count("global_sectors"), "of 32 bytes that they touched"),
    ("sectors_per_request", "each", Mean("global_sectors", "global_requests"), "sectors in the mean global request"),
    ("excess_share", "excess", Share("global_excess_sectors", "global_sectors"), "of sectors that perfect coalescing would save"),
    ("shared_requests", "shared", Count("shared_requests"), "shared accesses by warps"),
    ("shared_bank_conflicts", "conflicts", Count("shared_bank_conflicts"), "extra passes that they needed"),
    ("results", "results", Count("results"), "registers written by warps"),
    ("dynamic_uniform_share", "uniform", Share("results_uniform", "results"), "of results, at instructions whose threads always agreed"),
    ("static_uniform_share", "static uniform", Share("static_uniform", "static_results"), "the same, with each instruction counted once"),
    ("dynamic_constant_bits_share", "constant", Share("results_constant_bits", "results_bits"), "of result bits that never changed at their instruction"),
    ("static_constant_bits_share", "static constant", Share("static_constant_bits", "static_bits"), "the same, with each instruction counted once"),
    ("injections", "faults", Count("injections"), "runs with one bit flipped"),
    ("vulnerability", "not masked", Chance("unmasked", "injections"), "of faults, with the 95% interval"),
    ("crash", "crash", Count("crash"), "a kernel failed, or a signal came"),
    ("hang", "hang", Count("hang"), "past the time limit"),
    ("other_symptom", "other", Count("other_symptom"), "another exit status or stderr"),
    ("changed_stdout", "stdout", Count("changed_stdout"), "only stdout changed"),
    ("corrupted_output", "files", Count("corrupted_output"), "an output file changed"),
    ("time", "time", Count("time"), "nanoseconds"),
];

/// What a summary leaves to the report, to fit a narrow terminal.
const DETAILS: [&str; 5] =
    ["threads_per_branch", "taken_share", "threads_per_request", "static_uniform_share", "static_constant_bits_share"];

/// The first of these that a profile has sorts its rows.
const BADNESS: [(&str, &str); 4] =
    [("unmasked", "masked"), ("divergent_branches", "branches"), ("waste", "global_sectors"), ("results", "results")];

/// The position of a metric or an extra sum in a row.
pub(super) fn position(profile: &Profile, name: &str) -> Option<usize> {
    let has = |name| profile.metric(name).is_some();
    let is_meant = match name {
        "unmasked" => has("injections") && has("masked"),
        "waste" => has("global_excess_sectors") && has("shared_bank_conflicts"),
        _ => has("results_uniform"),
    };
    let extra = EXTRA_SUMS.iter().position(|&extra| extra == name && is_meant);
    profile.metric(name).or(extra.map(|extra| profile.metrics().len() + extra))
}

pub(super) fn badness(profile: &Profile) -> Option<usize> {
    BADNESS.iter().find_map(|(sum, needed)| profile.metric(needed).and(position(profile, sum)))
}

pub(super) fn columns<'a>(profile: &'a Profile, study: &str) -> Vec<Column<'a>> {
    let at = |name| position(profile, name);
    let known = KNOWN.iter().filter_map(|&(key, heading, formula, meaning)| {
        let formula = match formula {
            Count(sum) => Count(at(sum)?),
            Share(part, whole) => Share(at(part)?, at(whole)?),
            Fullness(part, whole) => Fullness(at(part)?, at(whole)?),
            Mean(part, whole) => Mean(at(part)?, at(whole)?),
            Chance(part, whole) => Chance(at(part)?, at(whole)?),
        };
        Some(Column { key, heading, meaning, formula })
    });
    if study != "handler" {
        // Their own columns fill the screen.
        let is_aside = |column: &Column| study != "branches" && column.key.starts_with("warp_");
        return known.filter(|column| !is_aside(column)).collect();
    }
    // A user's counter may share a name with ours, and mean something else.
    let own = profile.metrics().iter().enumerate().map(|(index, metric)| Column {
        key: &metric.name,
        heading: &metric.name,
        meaning: &metric.description,
        formula: Count(index),
    });
    own.chain(known.filter(|column| !column.is_count())).collect()
}

/// Wilson's 95% interval, which stays sound for few trials and for shares near 0 and 1.
pub(crate) fn interval(part: u64, trials: u64) -> Option<[f64; 2]> {
    let (share, trials) = (ratio(part, trials)?.min(1.0), trials as f64);
    let spread = Z * (share * (1.0 - share) / trials + (Z / trials / 2.0).powi(2)).sqrt();
    Some([-spread, spread].map(|side| ((share + Z * Z / trials / 2.0 + side) / (1.0 + Z * Z / trials)).clamp(0.0, 1.0)))
}

impl Column<'_> {
    pub fn is_count(&self) -> bool {
        matches!(self.formula, Count(_))
    }

    pub fn is_detail(&self) -> bool {
        DETAILS.contains(&self.key)
    }

    pub fn value(&self, sums: &[u64]) -> Option<f64> {
        match self.formula {
            Count(sum) => Some(sums[sum] as f64),
            Share(part, whole) | Mean(part, whole) | Chance(part, whole) => ratio(sums[part], sums[whole]),
            Fullness(part, whole) => Some(ratio(sums[part], sums[whole])? / WARP),
        }
    }

    pub fn interval(&self, sums: &[u64]) -> Option<[f64; 2]> {
        if let Chance(part, whole) = self.formula { interval(sums[part], sums[whole]) } else { None }
    }

    /// Empty for nothing, so that the rest stands out.
    pub fn text(&self, sums: &[u64]) -> String {
        match (self.formula, self.value(sums), self.interval(sums)) {
            (_, None, _) | (Count(_), Some(0.0), _) => String::new(),
            (Count(sum), ..) => compact(sums[sum]),
            (Mean(..), Some(mean), _) => format!("{mean:.1}"),
            (_, Some(share), Some([low, high])) => {
                format!("{:.0}% ({:.0}-{:.0})", 100.0 * share, 100.0 * low, 100.0 * high)
            }
            (_, Some(share), None) => format!("{:.1}%", 100.0 * share),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ends are the roots of (share - p)² = z² p (1 - p) / n.
    #[test]
    fn intervals_are_wilson_s() {
        let rounded = |part, trials| interval(part, trials).unwrap().map(|end| (end * 1e4).round() / 1e4);
        assert_eq!(
            [rounded(81, 263), rounded(0, 20), rounded(1, 29)],
            [[0.2553, 0.3662], [0.0, 0.1611], [0.0061, 0.1718]]
        );
    }
}
