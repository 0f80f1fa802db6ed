//! How much of a run goes through the dependence graph, and what the graph is asked.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use whyslow_critpath::Stitch;
use whyslow_profile::Category;

/// How much to model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Static schedules, caches and a cheap predictor.
    Fast,
    /// Also the graph, on sampled windows.
    #[default]
    Shotgun,
    /// Also the graph, on every instruction.
    Full,
}

impl Detail {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fast => "fast",
            Self::Shotgun => "shotgun",
            Self::Full => "full",
        }
    }
}

/// The use that a run makes of the dependence graph.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    pub detail: Detail,
    /// Places the windows.
    pub seed: u64,
    /// Evaluate every set of categories, not only singles and pairs.
    pub all_subsets: bool,
    pub ideal: Vec<Ideal>,
    /// Also stitch fragments from the samples that hardware could take, and score them.
    pub stitch: Option<Stitch>,
    /// An empty file for the first process's windows.
    pub save_windows: Option<PathBuf>,
    /// Only the totals are wanted. They are the same, but the profile has no lines, calls, timeline or fixes.
    pub totals_only: bool,
    /// Search for fused instructions that would pay. This needs no graph.
    pub patterns: bool,
}

/// A category of delay that the run does without, written `CATEGORY[@FUNCTION]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ideal {
    pub category: Category,
    /// Everywhere if absent.
    pub function: Option<String>,
}

impl Ideal {
    /// Parses a list. Commas within brackets belong to a function's name.
    pub fn list(text: &str) -> Result<Vec<Self>, String> {
        let mut depth = 0u32;
        let separates = |character| {
            match character {
                '(' | '<' | '[' => depth += 1,
                ')' | '>' | ']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            character == ',' && depth == 0
        };
        text.split(separates).map(str::parse).collect()
    }
}

impl FromStr for Ideal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (category, function) =
            text.split_once('@').map_or((text, None), |(left, right)| (left, Some(right.trim())));
        let category = category.parse::<Category>().map_err(|error| error.to_string())?;
        if function == Some("") {
            return Err(format!("a function must follow the @, as in {}@main", category.name()));
        }
        Ok(Self { category, function: function.map(str::to_owned) })
    }
}

impl fmt::Display for Ideal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.category.name())?;
        self.function.iter().try_for_each(|function| write!(f, "@{function}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_only_outside_brackets() {
        let list = Ideal::list("DMISS@find<int, long>(int, char), win,bmisp @ puts@plt").unwrap();
        let texts: Vec<_> = list.iter().map(Ideal::to_string).collect();
        assert_eq!(texts, ["dmiss@find<int, long>(int, char)", "win", "bmisp@puts@plt"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [("misses", "dl1, dmiss"), ("dmiss,", "dl1, dmiss"), ("dmiss@", "dmiss@main")] {
            assert!(Ideal::list(text).unwrap_err().contains(expected), "{text}");
        }
    }
}
