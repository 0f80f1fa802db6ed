//! The instruction working set: the fewest cache lines that hold 99% of a program's sampled addresses.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::diversity::BINARY;
use crate::growth::Growth;
use crate::rules::{KERNEL, SCHEDULER};
use crate::scope::{Scope, VALUE};
use crate::sql::{Error, WEEK, monday, rows};

const LINE_BYTES: u64 = 64;
const MOST_PROGRAMS: usize = 30;
/// Lines that were seen once have about the share of those never seen (Good and Turing). Beyond this much, the
/// missing lines matter to the last percent.
const MOST_UNSEEN: f64 = 0.005;
/// Addresses mean the same only within one build.
const BUILD: &str = "COALESCE(CAST(labels['build_id'] AS VARCHAR), CAST(labels['version'] AS VARCHAR), '')";
/// Generated code lies elsewhere in each process.
const IS_IN_A_FILE: &str =
    "module <> '' AND module NOT LIKE '[%' AND module NOT LIKE '//anon%' AND module NOT LIKE '%perf-%.map'";

/// One week of the build that ran most in it.
#[derive(Serialize)]
pub struct Reading {
    /// Its Monday.
    pub week: NaiveDate,
    pub build: Option<String>,
    /// How many ran that week.
    pub builds: u64,
    pub lines: u64,
    pub bytes: u64,
    /// All that were sampled.
    pub lines_seen: u64,
    /// The share of the time that is estimated to be in lines that no sample hit.
    pub unseen: f64,
    /// If not, the samples were too few, and the working set is larger than this.
    pub settled: bool,
}

#[derive(Serialize)]
pub struct Program {
    pub service: String,
    pub binary: String,
    pub weeks: Vec<Reading>,
    /// From the settled weeks, if they are enough.
    pub growth: Option<Growth>,
}

impl Program {
    /// The latest that is settled, or else the latest. A week that has just begun has few samples.
    pub fn current(&self) -> &Reading {
        self.weeks.iter().max_by_key(|reading| reading.settled).expect("a program has a reading")
    }
}

#[derive(Deserialize)]
struct Row {
    owner: String,
    program: String,
    week: i64,
    build: String,
    builds: u64,
    lines: f64,
    lines_seen: u64,
    unseen: f64,
}

/// The largest programs first.
pub fn study(scope: &Scope) -> Result<Vec<Program>, Error> {
    let rows: Vec<Row> = rows(scope.query, "the working sets", &sql(scope))?;
    let reading = |row: &Row| Reading {
        week: monday(row.week),
        build: Some(row.build.clone()).filter(|build| !build.is_empty()),
        builds: row.builds,
        lines: row.lines as u64,
        bytes: row.lines as u64 * LINE_BYTES,
        lines_seen: row.lines_seen,
        unseen: row.unseen,
        settled: row.unseen <= MOST_UNSEEN,
    };
    let program = |rows: &[Row]| {
        let settled: Vec<_> = rows.iter().filter(|row| reading(row).settled).map(|row| (row.week, row.lines)).collect();
        Program {
            service: rows[0].owner.clone(),
            binary: rows[0].program.clone(),
            weeks: rows.iter().map(reading).collect(),
            growth: Growth::fit(&settled),
        }
    };
    Ok(rows.chunk_by(|a, b| a.owner == b.owner && a.program == b.program).map(program).collect())
}

/// Lines of equal weight are counted before anything is sorted, which leaves far fewer rows.
fn sql(scope: &Scope) -> String {
    let (profiles, samples, weight) = (scope.rows_of("profiles"), scope.busy_samples(), scope.weight());
    let keys = format!("CAST(service AS VARCHAR) AS owner, {BINARY} AS program, {WEEK} AS week, {BUILD} AS build");
    let reading = "place, owner, program, week, build, builds";
    format!(
        "WITH builds AS (SELECT {keys}, SUM({weight}) AS v FROM {profiles} GROUP BY 1, 2, 3, 4),
         compared AS (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY owner, program, week ORDER BY v DESC, build) AS nth,
                  COUNT(*) OVER (PARTITION BY owner, program, week) AS builds,
                  SUM(v) OVER (PARTITION BY owner, program) AS size
           FROM builds),
         ranked AS (SELECT *, DENSE_RANK() OVER (ORDER BY size DESC, owner, program) AS place FROM compared WHERE nth = 1),
         chosen AS (SELECT {reading} FROM ranked WHERE place <= {MOST_PROGRAMS}),
         hits AS (
           SELECT {keys}, module, address / {LINE_BYTES} AS line, {VALUE} AS v FROM {samples}
           AND address IS NOT NULL AND value > 0 AND category NOT IN ('{KERNEL}', '{SCHEDULER}') AND {IS_IN_A_FILE}),
         lines AS (
           SELECT {reading}, SUM(v) AS heat, COUNT(*) = 1 AS once
           FROM chosen JOIN hits USING (owner, program, week, build) GROUP BY {reading}, module, line),
         levels AS (
           SELECT {reading}, heat, COUNT(*) AS n, SUM(CASE WHEN once THEN heat ELSE 0 END) AS lone
           FROM lines GROUP BY {reading}, heat),
         summed AS (
           SELECT *, SUM(n * heat) OVER (PARTITION BY place, week) AS total,
                  SUM(n * heat) OVER (PARTITION BY place, week ORDER BY heat DESC ROWS UNBOUNDED PRECEDING) AS reached
           FROM levels)
         SELECT {reading}, SUM(n) AS lines_seen, SUM(lone) / MAX(total) AS unseen,
                SUM(GREATEST(0, LEAST(n, ceil((99 * total - 100 * (reached - n * heat)) / (100 * heat))))) AS lines
         FROM summed GROUP BY {reading} ORDER BY place, week"
    )
}
