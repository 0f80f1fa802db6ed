//! What the cores' counters say: Top-Down, parallelism and SMT.
//!
//! Hosts differ in what they count, so each ratio is taken over just the hosts that have all its terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use whyslow_profile::TopDown;

use crate::scope::{Scope, VALUE, duty};
use crate::sql::{Error, literals, rows};

const BINS: [&str; 5] = ["0", "1", "2", "3_or_4", "5_or_more"];
const IPC: [&str; 2] = ["counted_instructions", "counted_cycles"];

/// The sums of one service, on the hosts that have the same metrics.
#[derive(Deserialize)]
struct Readings {
    name: Option<String>,
    modelled: bool,
    #[serde(flatten)]
    values: BTreeMap<String, Option<f64>>,
}

/// The sum of each of `metrics`, over the readings that have them all.
fn sums(readings: &[&Readings], metrics: &[String]) -> Option<Vec<f64>> {
    let values = |it: &&Readings| metrics.iter().map(|name| *it.values.get(name)?).collect::<Option<Vec<f64>>>();
    let sums = readings.iter().filter_map(values).reduce(|a, b| a.iter().zip(b).map(|(a, b)| a + b).collect());
    sums.filter(|sums| sums.iter().any(|&sum| sum > 0.0))
}

fn node_metrics(nodes: impl IntoIterator<Item = TopDown>) -> Vec<String> {
    nodes.into_iter().map(|node| format!("topdown_{}", node.name())).collect()
}

fn bin_metrics(prefix: &str) -> Vec<String> {
    BINS.map(|bin| format!("{prefix}uops_{bin}")).into()
}

#[derive(Serialize)]
pub struct Slots {
    pub cycles: f64,
    /// By node. The first level adds up to 1, and each pair of the second to its parent.
    pub shares: BTreeMap<&'static str, f64>,
    pub instructions_per_cycle: Option<f64>,
}

impl Slots {
    fn new(readings: &[&Readings]) -> Option<Self> {
        let parents = sums(readings, &node_metrics(TopDown::TREE.map(|(parent, _)| parent)))?;
        let cycles: f64 = parents.iter().sum();
        let mut shares = BTreeMap::new();
        for ((parent, children), value) in TopDown::TREE.into_iter().zip(parents) {
            shares.insert(parent.name(), value / cycles);
            if let Some(parts) = sums(readings, &node_metrics(children)) {
                let share = |part: &f64| value / cycles * part / (parts[0] + parts[1]);
                shares.extend(children.map(TopDown::name).into_iter().zip(parts.iter().map(share)));
            }
        }
        let counted = sums(readings, &IPC.map(Into::into)).filter(|sums| sums[1] > 0.0);
        Some(Self { cycles, shares, instructions_per_cycle: counted.map(|sums| sums[0] / sums[1]) })
    }
}

#[derive(Serialize)]
pub struct ServiceSlots {
    pub service: Option<String>,
    #[serde(flatten)]
    pub slots: Slots,
}

#[derive(Serialize)]
pub struct Breakdown {
    pub all: Slots,
    /// The largest first.
    pub services: Vec<ServiceSlots>,
}

impl Breakdown {
    fn new(readings: &[&Readings]) -> Option<Self> {
        let service = |readings: &[&Readings]| {
            Some(ServiceSlots { service: readings[0].name.clone(), slots: Slots::new(readings)? })
        };
        let mut services: Vec<_> = readings.chunk_by(|a, b| a.name == b.name).filter_map(service).collect();
        services.sort_by(|a, b| b.slots.cycles.total_cmp(&a.slots.cycles));
        Some(Self { all: Slots::new(readings)?, services })
    }
}

#[derive(Default, Serialize)]
pub struct Breakdowns {
    pub measured: Option<Breakdown>,
    pub modelled: Option<Breakdown>,
}

/// Cycles, by how many micro-ops they executed.
#[derive(Serialize)]
pub struct Histogram {
    /// The share of all cycles that executed none.
    pub stalled: f64,
    /// The shares of the other cycles that executed 1, 2, 3 or 4, and 5 or more.
    pub executing: [f64; 4],
    /// The first two of those together.
    pub low: f64,
}

impl Histogram {
    fn new(bins: &[f64]) -> Option<Self> {
        let busy: f64 = bins[1..].iter().sum();
        let executing: [f64; 4] = std::array::from_fn(|bin| bins[bin + 1] / busy);
        (busy > 0.0).then(|| Self { stalled: bins[0] / (bins[0] + busy), executing, low: (bins[1] + bins[2]) / busy })
    }
}

/// The same readings, for one thread and for its whole core.
#[derive(Serialize)]
pub struct Smt {
    pub thread: Histogram,
    pub core: Histogram,
}

#[derive(Default, Serialize)]
pub struct Counters {
    pub topdown: Breakdowns,
    pub parallelism: Option<Histogram>,
    pub smt: Option<Smt>,
}

impl Counters {
    pub fn new(scope: &Scope) -> Result<Self, Error> {
        let readings: Vec<Readings> = rows(scope.query, "the counters", &sql(scope))?;
        let (modelled, measured): (Vec<_>, Vec<_>) = readings.iter().partition(|readings| readings.modelled);
        let smt = |bins: Vec<f64>| {
            let (thread, core) = bins.split_at(BINS.len());
            Some(Smt { thread: Histogram::new(thread)?, core: Histogram::new(core)? })
        };
        Ok(Self {
            topdown: Breakdowns { measured: Breakdown::new(&measured), modelled: Breakdown::new(&modelled) },
            parallelism: sums(&measured, &bin_metrics("")).and_then(|bins| Histogram::new(&bins)),
            smt: sums(&measured, &[bin_metrics(""), bin_metrics("core_")].concat()).and_then(smt),
        })
    }
}

fn sql(scope: &Scope) -> String {
    let nodes = TopDown::TREE.into_iter().flat_map(|(parent, [first, second])| [parent, first, second]);
    let metrics = [node_metrics(nodes), bin_metrics(""), bin_metrics("core_"), IPC.map(Into::into).into()].concat();
    let each = |part: fn(&str) -> String| metrics.iter().map(|metric| part(metric)).collect::<Vec<_>>().join(", ");
    let columns = each(|metric| format!("SUM(v) FILTER (WHERE metric = '{metric}') AS one_{metric}"));
    let sums = each(|metric| format!("SUM(one_{metric}) AS {metric}"));
    let absences = each(|metric| format!("one_{metric} IS NULL"));
    let (selection, service, duty, wanted) = (scope.selection(), scope.service(), duty(), literals(&metrics));
    format!(
        "WITH counts AS (
           SELECT {service} AS name, host, metric, kind <> 'measured' AS modelled, {VALUE} / {duty} AS v
           FROM profiles WHERE {selection} AND metric IN {wanted} AND unit = 'count' AND NOT gauge),
         hosts AS (SELECT name, modelled, {columns} FROM counts GROUP BY name, host, modelled)
         SELECT name, modelled, {sums} FROM hosts GROUP BY name, modelled, {absences} ORDER BY name"
    )
}
