//! The files that say which events to count together, and what to make of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use super::formula::{Formula, Values, is_name};
use super::metrics;

macro_rules! shipped {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../counters/", $name, ".toml")))),*] };
}

/// The first that fits a PMU is used.
const SHIPPED: &[(&str, &str)] = shipped![
    "amd-memory",
    "amd-zen4",
    "amd-zen5",
    "arm-neoverse-n1",
    "arm-neoverse-n2-early",
    "arm-neoverse-n2",
    "arm-neoverse-v1",
    "arm-neoverse-v2",
    "intel",
    "intel-crestmont",
    "intel-goldencove",
    "intel-gracemont",
    "intel-icelake",
    "intel-lioncove",
    "intel-memory",
    "intel-memory-skylake-client",
    "intel-memory-tigerlake-client",
    "intel-memory-xeon6",
    "intel-skylake",
    "intel-skymont",
];
const LARGEST_FILE: u64 = 64 << 10;
const MOST_FORMULAS: usize = 256;

/// The event that ties the groups to each other.
pub(super) const CYCLES: &str = "cycles";
pub(super) const SMT: &str = "smt";
pub(super) const SECONDS: &str = "seconds";
pub(super) const ACTIVE_UNITS: &str = "active_units";
pub(super) const MEMORY_SPEED: &str = "memory_speed";
const GIVEN: [&str; 4] = [SMT, SECONDS, ACTIVE_UNITS, MEMORY_SPEED];

type Table = BTreeMap<String, String>;

/// A file as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Text {
    like: Option<String>,
    pmus: BTreeMap<String, Vec<String>>,
    groups: Vec<Vec<String>>,
    events: Table,
    terms: Table,
    metrics: Table,
}

impl Text {
    /// With its names in lower case, and all that it takes from the file that it is like.
    fn parse(text: &str) -> Result<Self, String> {
        let mut own: Self = toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
        let mut names: BTreeSet<_> = GIVEN.map(str::to_owned).into();
        for table in [&mut own.events, &mut own.terms, &mut own.metrics] {
            for (name, definition) in std::mem::take(table) {
                let name = name.to_ascii_lowercase();
                if !is_name(&name) {
                    return Err(format!("{name:?} is no name; use a letter, then letters, digits and `_`"));
                }
                if !names.insert(name.clone()) {
                    return Err(format!("`{name}` has two meanings; give one of them another name"));
                }
                table.insert(name, definition);
            }
        }
        own.groups.iter_mut().flatten().for_each(|event| *event = event.trim().to_ascii_lowercase());
        let Some(like) = &own.like else { return Ok(own) };
        let Some((_, base)) = SHIPPED.iter().find(|(name, _)| name.eq_ignore_ascii_case(like.trim())) else {
            let names: Vec<_> = SHIPPED.iter().map(|&(name, _)| name).collect();
            return Err(format!("`like` names no shipped file; choose among {}", names.join(", ")));
        };
        let base = Self::parse(base)?;
        let tables = [(&mut own.events, base.events), (&mut own.terms, base.terms), (&mut own.metrics, base.metrics)];
        for (table, inherited) in tables {
            table.extend(inherited.into_iter().filter(|(name, _)| !names.contains(name)));
        }
        if own.groups.is_empty() {
            own.groups = base.groups;
        }
        Ok(own)
    }
}

#[derive(Clone, Debug)]
struct Definition {
    name: String,
    formula: Formula,
    is_metric: bool,
}

/// How to use one kind of PMU.
#[derive(Clone, Debug)]
pub(super) struct Description {
    pub name: String,
    /// The CPUs on which it fits each PMU.
    pmus: BTreeMap<String, Vec<String>>,
    pub groups: Vec<Vec<String>>,
    /// Each event's terms, as `perf` takes them.
    pub events: Table,
    /// Each comes after those that it uses.
    definitions: Vec<Definition>,
}

impl Description {
    pub fn shipped() -> Vec<Self> {
        let parse = |&(name, text)| Self::parse(name, text).expect("the tests parse every shipped file");
        SHIPPED.iter().map(parse).collect()
    }

    /// Reads a user's file.
    pub fn load(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        if read.map_err(|error| format!("cannot read it: {error}"))? as u64 > LARGEST_FILE {
            return Err(format!("it is larger than {} KiB, so it is no file of counters", LARGEST_FILE >> 10));
        }
        let text = String::from_utf8(bytes).map_err(|_| "it is not text in UTF-8; save it as that")?;
        let description = Self::parse(&path.display().to_string(), text.trim_start_matches('\u{feff}'))?;
        if description.pmus.is_empty() {
            return Err("it fits no PMU; for every x86 CPU, add a table [pmus] with cpu = [\"*\"]".to_owned());
        }
        if description.plan(&Values::new(), |_| true).is_empty() {
            return Err("no metric uses an event of a group; fill in `groups`, [events] and [metrics]".to_owned());
        }
        Ok(description)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, String> {
        let Text { pmus, groups, events, terms, metrics, .. } = Text::parse(text)?;
        if let Some(stranger) = groups.iter().flatten().find(|&event| !events.contains_key(event)) {
            return Err(format!("a group has {stranger:?}, which is not in [events]"));
        }
        if terms.len() + metrics.len() > MOST_FORMULAS {
            return Err(format!("it has more than {MOST_FORMULAS} terms and metrics"));
        }
        metrics::check(&metrics.keys().map(String::as_str).collect())?;
        let tagged = |table: Table, is_metric| table.into_iter().map(move |(name, text)| (name, text, is_metric));
        let definitions = tagged(terms, false).chain(tagged(metrics, true)).map(|(name, text, is_metric)| {
            let formula = Formula::parse(&text).map_err(|problem| format!("in the formula of `{name}`: {problem}"))?;
            Ok(Definition { name, formula, is_metric })
        });
        let definitions = in_order_of_use(definitions.collect::<Result<_, String>>()?, &events)?;
        Ok(Self { name: name.to_owned(), pmus, groups, events, definitions })
    }

    /// Whether it is meant for the PMU of this name, such as `uncore_imc_3`, on that CPU.
    pub fn fits(&self, pmu: &str, cpu: &str) -> bool {
        let stem = pmu.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(pmu, |it| it.0);
        let cpu = cpu.to_ascii_lowercase();
        let is_cpu = |pattern: &String| {
            let pattern = pattern.trim().to_ascii_lowercase();
            pattern.strip_suffix('*').map_or(cpu == pattern, |start| cpu.starts_with(start))
        };
        let is_pmu = |name: &str| name.eq_ignore_ascii_case(pmu) || name.eq_ignore_ascii_case(stem);
        self.pmus.iter().any(|(name, cpus)| is_pmu(name) && cpus.iter().any(is_cpu))
    }

    /// The groups, cut down to what the wanted metrics use on a machine of which `facts` are known.
    pub fn plan(&self, facts: &Values, is_wanted: impl Fn(&str) -> bool) -> Vec<Vec<String>> {
        let mut used = BTreeSet::new();
        for Definition { name, formula, is_metric } in self.definitions.iter().rev() {
            if used.contains(name.as_str()) || (*is_metric && is_wanted(name)) {
                used.extend(formula.inputs(facts));
            }
        }
        let is_used = |event: &String| used.contains(event.as_str());
        let having = |is_reason: &dyn Fn(&String) -> bool| -> Vec<Vec<String>> {
            let cut = |group: &Vec<String>| {
                // The leader stays, since the others may need it.
                let stays = |&(at, event): &(usize, &String)| at == 0 || event == CYCLES || is_used(event);
                group.iter().enumerate().filter(stays).map(|(_, event)| event.clone()).collect()
            };
            self.groups.iter().filter(|group| group.iter().any(is_reason)).map(cut).collect()
        };
        let plan = having(&|event| is_used(event) && event != CYCLES);
        let lacks_cycles = used.contains(CYCLES) && !plan.iter().flatten().any(|event| event == CYCLES);
        if lacks_cycles { having(&is_used) } else { plan }
    }

    /// The metrics that follow from `known`. None is negative.
    pub fn evaluate(&self, mut known: Values) -> Values {
        let mut metrics = Values::new();
        for Definition { name, formula, is_metric } in &self.definitions {
            let Some(mut value) = formula.value(&known) else { continue };
            if *is_metric {
                value = value.max(0.0);
                metrics.insert(name.clone(), value);
            }
            known.insert(name.clone(), value);
        }
        metrics::completed(metrics)
    }
}

fn in_order_of_use(mut waiting: Vec<Definition>, events: &Table) -> Result<Vec<Definition>, String> {
    let mut defined: BTreeSet<String> = events.keys().cloned().chain(GIVEN.map(str::to_owned)).collect();
    let mut ordered = Vec::new();
    let lacks = |definition: &Definition, defined: &BTreeSet<String>| {
        let inputs = definition.formula.names();
        inputs.into_iter().find(|&input| !defined.contains(input)).map(str::to_owned)
    };
    while let Some(ready) = waiting.iter().position(|definition| lacks(definition, &defined).is_none()) {
        defined.insert(waiting[ready].name.clone());
        ordered.push(waiting.remove(ready));
    }
    defined.extend(waiting.iter().map(|definition| definition.name.clone()));
    if let Some((user, input)) = waiting.iter().find_map(|it| Some((&it.name, lacks(it, &defined)?))) {
        return Err(format!("`{user}` uses `{input}`, which is in none of [events], [terms] and [metrics]"));
    }
    match waiting.first() {
        Some(Definition { name, .. }) => Err(format!("`{name}` rests on formulas that use each other in a circle")),
        None => Ok(ordered),
    }
}
