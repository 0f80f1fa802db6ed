//! Trying other rules than the store's.
//!
//! The stacks have to come here to be classed, and a large store has too many. So a random sample of them, drawn in
//! proportion to cost, tells only how each of the store's exact sums divides under the new rules. What the edit did
//! not touch stays exact.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::rules::{Marks, Rules};
use crate::scope::Scope;
use crate::sql::{Error, WEEK, rows};
use crate::tax::{Sums, Values};

/// How many rows to draw. Deep stacks may make an answer too large, and then the next is tried.
const DRAWS: [u64; 3] = [50_000, 10_000, 2_000];

#[derive(Deserialize)]
struct Stack {
    week: i64,
    name: Option<String>,
    category: String,
    module: String,
    stack: String,
    value: f64,
}

pub struct Trial<'a> {
    /// Each with its new category.
    stacks: Vec<(Stack, &'a str)>,
    /// At 95%, the most by which a share of the fleet may be off. It is 0 if every stack was read.
    pub margin: f64,
}

impl<'a> Trial<'a> {
    pub fn new(scope: &Scope, sums: &Sums, rules: &'a Rules) -> Result<Self, Error> {
        let mut attempt = Self::draw(scope, sums, rules, DRAWS[0]);
        for &draws in &DRAWS[1..] {
            attempt = attempt
                .or_else(|error| if sums.rows > draws { Self::draw(scope, sums, rules, draws) } else { Err(error) });
        }
        attempt
    }

    fn draw(scope: &Scope, sums: &Sums, rules: &'a Rules, draws: u64) -> Result<Self, Error> {
        let (samples, weight, service) = (scope.rows_of("samples"), scope.weight(), scope.service());
        // A row above the threshold is always drawn. One below it is drawn by chance, and then stands for as much.
        let threshold = if sums.rows > draws { sums.total() / draws as f64 } else { 0.0 };
        let sql = format!(
            "SELECT {WEEK} AS week, {service} AS name, category, module, stack,
                    SUM(GREATEST({weight}, {threshold:e})) AS value
             FROM {samples} AND random() * {threshold:e} < {weight} GROUP BY 1, 2, 3, 4, 5"
        );
        let stacks: Vec<Stack> = rows(scope.query, "stacks to try the rules on", &sql)?;
        let categories = classify(rules, &stacks);
        let margin = if threshold > 0.0 { 1.96 * 0.5 / (draws as f64).sqrt() } else { 0.0 };
        Ok(Self { stacks: stacks.into_iter().zip(categories).collect(), margin })
    }

    pub fn apply(&self, sums: &mut Sums) {
        self.divide(&mut sums.by_service, |stack| stack.name.clone());
        self.divide(&mut sums.by_week, |stack| stack.week);
    }

    /// The category that most of a function's own cost has now.
    pub fn category_of(&self, function: &str) -> Option<&'a str> {
        let mut values = BTreeMap::new();
        for (stack, category) in self.stacks.iter().filter(|(it, _)| it.stack.rsplit(';').next() == Some(function)) {
            *values.entry(*category).or_insert(0.0) += stack.value;
        }
        values.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(category, _)| category)
    }

    fn divide<Key: Ord + Clone>(&self, groups: &mut BTreeMap<Key, Values>, key_of: impl Fn(&Stack) -> Key) {
        let mut moves: BTreeMap<(Key, String), BTreeMap<&str, f64>> = BTreeMap::new();
        for (stack, new) in &self.stacks {
            *moves.entry((key_of(stack), stack.category.clone())).or_default().entry(new).or_default() += stack.value;
        }
        for (key, values) in groups {
            for (old, value) in std::mem::take(values) {
                let unseen = BTreeMap::from([(old.as_str(), 1.0)]);
                let parts = moves.get(&(key.clone(), old.clone())).unwrap_or(&unseen);
                let drawn: f64 = parts.values().sum();
                parts
                    .iter()
                    .for_each(|(&new, part)| *values.entry(new.to_owned()).or_default() += value * (part / drawn));
            }
        }
    }
}

fn classify<'a>(rules: &'a Rules, stacks: &[Stack]) -> Vec<&'a str> {
    let mut known = FxHashMap::default();
    let mut marks =
        |name| *known.entry(name).or_insert_with_key(|name: &&str| rules.of_function(&name.replace('；', ";")));
    let categories = stacks.iter().map(|stack| {
        let mut frames = stack.stack.rsplit(';').map(&mut marks);
        let leaf = frames.next().unwrap_or_default();
        rules.category(leaf, frames.fold(Marks::default(), |all, one| all | one), rules.of_module(&stack.module))
    });
    categories.collect()
}
