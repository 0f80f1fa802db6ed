//! Applies a cost formula to descriptions and their results.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use toml_edit::{Document, TableLike, Value};
use whyslow_machine::Machine;
use whyslow_profile::sweep::{Point, TIME};

use super::formula::{Formula, Term};

/// A formula, and what its names stand for on each machine.
pub struct Cost {
    formula: Formula,
    /// By point, and then by name. Results are not known yet.
    terms: Vec<Vec<Option<Term>>>,
    /// What the user should know of it.
    pub warnings: Vec<String>,
}

impl Cost {
    /// `machines` has each valid point's description, and what else it varies. `metrics` will be in the results.
    pub fn new<'a>(
        text: &str,
        machines: impl Iterator<Item = Option<(&'a Machine, Vec<(&'a str, &'a str)>)>>,
        metrics: &[&str],
        is_sample: bool,
    ) -> Result<Self> {
        let formula = Formula::parse(text)?;
        let mut known: BTreeSet<String> = metrics.iter().chain(&[TIME]).map(|name| name.to_string()).collect();
        let (mut terms, mut valid, mut missing) = (Vec::new(), 0, vec![0; formula.names().len()]);
        for machine in machines {
            let Some((machine, varied)) = machine else {
                terms.push(Vec::new());
                continue;
            };
            let mut keys = written_keys(machine);
            for (key, value) in varied {
                let term = if key == "machine" { Term::machine(&machine.name, value) } else { Term::written(value) };
                keys.insert(key.to_owned(), term);
            }
            let own: Vec<_> = formula.names().iter().map(|name| keys.get(name).cloned()).collect();
            formula.evaluate(&own)?;
            missing.iter_mut().zip(&own).for_each(|(count, term)| *count += usize::from(term.is_none()));
            known.extend(keys.into_keys());
            terms.push(own);
            valid += 1;
        }
        let mut warnings = Vec::new();
        for (name, missing) in formula.names().iter().zip(missing) {
            if !known.contains(name) {
                let likeness = |key: &&String| strsim::normalized_damerau_levenshtein(key, &name.to_lowercase());
                let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).context("no key")?;
                bail!(
                    "`{name}` is not a metric, and no description has that key; the nearest is `{nearest}`. \
                     A key that is left at its default needs a --set"
                );
            }
            if (1..valid).contains(&missing) {
                warnings.push(format!("{missing} of the descriptions have no `{name}`, which the cost takes for 0"));
            }
        }
        match formula.unmet_comparison(&terms) {
            // The value may only not have been drawn.
            Some(complaint) if is_sample => warnings.push(complaint),
            Some(complaint) => bail!("{complaint}"),
            None => {}
        }
        Ok(Self { formula, terms, warnings })
    }

    /// Of the point with this index, once it has totals. `None` if that is not a finite number.
    pub fn of(&self, index: usize, point: &Point) -> Option<f64> {
        let named = self.formula.names().iter().zip(&self.terms[index]);
        let terms: Vec<_> = named.map(|(name, term)| term.clone().or(point.measure(name).map(Term::number))).collect();
        self.formula.evaluate(&terms).ok().filter(|cost| cost.is_finite())
    }
}

/// Whether the description writes this key or table.
pub fn has_key(machine: &Machine, key: &str) -> bool {
    written_keys(machine).keys().any(|written| written.eq_ignore_ascii_case(key))
}

fn written_keys(machine: &Machine) -> BTreeMap<String, Term> {
    let mut keys = BTreeMap::new();
    let document = Document::parse(&*machine.text).expect("a machine's text is TOML");
    let mut pending: Vec<(String, &dyn TableLike)> = vec![(String::new(), document.as_table())];
    while let Some((prefix, table)) = pending.pop() {
        for (name, item) in table.iter() {
            let key = format!("{prefix}{name}");
            match (item.as_table_like(), item.as_value()) {
                (Some(inner), _) => {
                    pending.push((format!("{key}."), inner));
                    // So that a part which only some machines have can be given a price.
                    keys.insert(key, Term::number(1.0))
                }
                (_, Some(Value::String(text))) => keys.insert(key, Term::written(text.value())),
                (_, Some(Value::Array(list))) => keys.insert(key, Term::number(list.len() as f64)),
                (_, Some(value)) => keys.insert(key, Term::written(&value.clone().decorated("", "").to_string())),
                (None, None) => None,
            };
        }
    }
    // Its suffixes are decimal.
    keys.insert("clock".into(), Term::number(machine.clock_hz as f64));
    keys.insert("machine".into(), Term::written(&machine.name));
    keys
}
