//! How the cost is spread over binaries and functions, and which functions cost most.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::scope::Scope;
use crate::sql::{Error, rows};

/// How many of the hottest are named.
const NAMED: usize = 50;
const LONGEST_NAME: usize = 2000;
/// What a profile is of. Other tools' profiles name no binary.
pub const BINARY: &str = "COALESCE(CAST(labels['binary'] AS VARCHAR), CAST(service AS VARCHAR))";

#[derive(Default, Serialize)]
pub struct Curve {
    /// Of binaries or functions.
    pub count: u64,
    /// The share that the hottest so many have together: the first 50, and wherever it passes a whole percent.
    pub points: Vec<(u64, f64)>,
    /// By percentage: how many it takes to reach that.
    pub needed: BTreeMap<u8, u64>,
}

impl Curve {
    fn new<T>(ranked: &[Ranked<T>]) -> Self {
        let needed = |percent: u8| {
            let reaches = |row: &&Ranked<T>| 100.0 * row.reached >= f64::from(percent) * row.total;
            Some((percent, ranked.iter().find(reaches)?.place))
        };
        Self {
            count: ranked.last().map_or(0, |row| row.place),
            points: ranked.iter().map(|row| (row.place, row.reached / row.total)).collect(),
            needed: [50, 60, 80, 90, 99].into_iter().filter_map(needed).collect(),
        }
    }

    /// The share of the hottest `count`, which is at most 50.
    pub fn share_of(&self, count: u64) -> f64 {
        self.points.iter().rev().find(|(place, _)| *place <= count).map_or(0.0, |(_, share)| *share)
    }
}

#[derive(Serialize)]
pub struct Binary {
    pub binary: String,
    pub share: f64,
}

#[derive(Serialize)]
pub struct Diversity {
    pub binaries: Curve,
    pub functions: Curve,
    pub hottest_binaries: Vec<Binary>,
    /// The share of code that has no symbol.
    pub nameless: f64,
}

/// A function, by its own cost in all services.
#[derive(Serialize)]
pub struct Saving {
    pub function: String,
    pub share: f64,
    /// What it would free if it took no time.
    pub cores: Option<f64>,
    /// That of most of its cost.
    pub category: String,
    /// How many run it.
    pub services: u64,
    pub top_service: String,
    /// Of the function's cost.
    pub top_service_share: f64,
}

#[derive(Deserialize)]
struct Ranked<T> {
    name: String,
    v: f64,
    place: u64,
    reached: f64,
    total: f64,
    #[serde(flatten)]
    more: T,
}

/// The few rows that draw the curve of a table `items`, which has a `name` and a value `v`.
fn ranked<T: DeserializeOwned>(scope: &Scope, what: &'static str, with: &str) -> Result<Vec<Ranked<T>>, Error> {
    let sql = format!(
        "WITH {with},
         ranked AS (
           SELECT *, ROW_NUMBER() OVER (ORDER BY v DESC, name) AS place,
                  SUM(v) OVER (ORDER BY v DESC, name ROWS UNBOUNDED PRECEDING) AS reached,
                  SUM(v) OVER () AS total, COUNT(*) OVER () AS last
           FROM items WHERE v > 0)
         SELECT * REPLACE (left(name, {LONGEST_NAME}) AS name) FROM ranked
         WHERE place <= {NAMED} OR place = last OR floor(100 * reached / total) > floor(100 * (reached - v) / total)
         ORDER BY place"
    );
    rows(scope.query, what, &sql)
}

pub fn study(scope: &Scope, cores: Option<f64>) -> Result<(Diversity, Vec<Saving>), Error> {
    #[derive(Deserialize)]
    struct Nothing {}
    #[derive(Deserialize)]
    struct Function {
        class: String,
        services: u64,
        top_service: String,
        top_value: f64,
        nameless: f64,
    }
    let (samples, weight) = (scope.busy_samples(), scope.weight());
    let with = format!("items AS (SELECT {BINARY} AS name, SUM({weight}) AS v FROM {samples} GROUP BY 1)");
    let binaries = ranked::<Nothing>(scope, "the binaries", &with)?;
    let with = format!(
        "cells AS (SELECT \"function\" AS f, service, category, SUM({weight}) AS cell FROM {samples} GROUP BY 1, 2, 3),
         texts AS (
           SELECT CAST(f AS VARCHAR) AS name, CAST(service AS VARCHAR) AS s, CAST(category AS VARCHAR) AS c, cell
           FROM cells),
         sides AS (SELECT name, s, c, SUM(cell) AS part FROM texts GROUP BY GROUPING SETS ((name, s), (name, c))),
         functions AS (
           SELECT name, SUM(part) FILTER (WHERE c IS NULL) AS v, MAX(part) FILTER (WHERE c IS NULL) AS top_value,
                  COUNT(s) AS services, FIRST_VALUE(s ORDER BY s IS NULL, part DESC, s) AS top_service,
                  FIRST_VALUE(c ORDER BY c IS NULL, part DESC, c) AS class
           FROM sides GROUP BY name),
         items AS (
           SELECT *, SUM(CASE WHEN name LIKE '[%]%' OR name LIKE '%+0x%' THEN v ELSE 0 END) OVER () AS nameless
           FROM functions)"
    );
    let functions = ranked::<Function>(scope, "the functions", &with)?;

    let binary = |row: &Ranked<Nothing>| Binary { binary: row.name.clone(), share: row.v / row.total };
    let diversity = Diversity {
        binaries: Curve::new(&binaries),
        functions: Curve::new(&functions),
        hottest_binaries: binaries.iter().take(NAMED).map(binary).collect(),
        nameless: functions.first().map_or(0.0, |row| row.more.nameless / row.total),
    };
    let saving = |row: Ranked<Function>| Saving {
        function: row.name,
        share: row.v / row.total,
        cores: cores.map(|cores| cores * row.v / row.total),
        category: row.more.class,
        services: row.more.services,
        top_service: row.more.top_service,
        top_service_share: row.more.top_value / row.v,
    };
    Ok((diversity, functions.into_iter().take(NAMED).map(saving).collect()))
}
