//! The instruction working set: the fewest cache lines that hold 99% of a program's sampled addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::diversity::BINARY;
use crate::growth::Growth;
use crate::rules::{KERNEL, SCHEDULER};
use crate::scope::{Scope, VALUE};
use crate::sql::{Error, WEEK, literal, monday, rows};

const LINE_BYTES: u64 = 64;
const MOST_PROGRAMS: usize = 30;
/// A query holds every line of every week that it covers in memory.
const WEEKS_AT_ONCE: usize = 13;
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

/// The build of a program that ran most in a week.
#[derive(Deserialize)]
struct Build {
    owner: String,
    program: String,
    week: i64,
    build: String,
    builds: u64,
}

#[derive(Deserialize)]
struct Lines {
    /// An index into the builds.
    id: usize,
    lines: f64,
    lines_seen: u64,
    unseen: f64,
}

/// The largest programs first.
pub fn study(scope: &Scope) -> Result<Vec<Program>, Error> {
    let builds = builds(scope)?;
    let weeks = Vec::from_iter(builds.iter().map(|build| build.week).collect::<BTreeSet<_>>());
    let mut found = BTreeMap::new();
    for weeks in weeks.chunks(WEEKS_AT_ONCE) {
        found.extend(lines(scope, &builds, weeks[0]..=weeks[weeks.len() - 1])?.into_iter().map(|row| (row.id, row)));
    }
    let measured: Vec<_> = found.values().filter_map(|lines| Some((builds.get(lines.id)?, lines))).collect();
    let is_settled = |lines: &Lines| lines.unseen <= MOST_UNSEEN;
    let reading = |&(build, lines): &(&Build, &Lines)| Reading {
        week: monday(build.week),
        build: Some(build.build.clone()).filter(|build| !build.is_empty()),
        builds: build.builds,
        lines: lines.lines as u64,
        bytes: lines.lines as u64 * LINE_BYTES,
        lines_seen: lines.lines_seen,
        unseen: lines.unseen,
        settled: is_settled(lines),
    };
    let program = |weeks: &[(&Build, &Lines)]| {
        let settled = weeks.iter().filter(|(_, lines)| is_settled(lines));
        Program {
            service: weeks[0].0.owner.clone(),
            binary: weeks[0].0.program.clone(),
            weeks: weeks.iter().map(reading).collect(),
            growth: Growth::fit(&settled.map(|(build, lines)| (build.week, lines.lines)).collect::<Vec<_>>()),
        }
    };
    Ok(measured.chunk_by(|(a, _), (b, _)| a.owner == b.owner && a.program == b.program).map(program).collect())
}

fn keys() -> String {
    format!("CAST(service AS VARCHAR) AS owner, {BINARY} AS program, {WEEK} AS week, {BUILD} AS build")
}

/// By program, and then by week.
fn builds(scope: &Scope) -> Result<Vec<Build>, Error> {
    let (profiles, weight, keys) = (scope.rows_of("profiles"), scope.weight(), keys());
    let sql = format!(
        "WITH sums AS (SELECT {keys}, SUM({weight}) AS v FROM {profiles} GROUP BY 1, 2, 3, 4),
         compared AS (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY owner, program, week ORDER BY v DESC, build) AS nth,
                  COUNT(*) OVER (PARTITION BY owner, program, week) AS builds,
                  SUM(v) OVER (PARTITION BY owner, program) AS size
           FROM sums),
         ranked AS (
           SELECT *, DENSE_RANK() OVER (ORDER BY size DESC, owner, program) AS place FROM compared WHERE nth = 1)
         SELECT owner, program, week, build, builds FROM ranked WHERE place <= {MOST_PROGRAMS} ORDER BY place, week"
    );
    rows(scope.query, "the builds", &sql)
}

/// Lines of equal weight are counted before anything is sorted, which leaves far fewer rows.
fn lines(scope: &Scope, builds: &[Build], weeks: RangeInclusive<i64>) -> Result<Vec<Lines>, Error> {
    let row = |(id, it): (usize, &Build)| {
        format!("({id}, {}, {}, {}, {})", literal(&it.owner), literal(&it.program), it.week, literal(&it.build))
    };
    let chosen: Vec<_> = builds.iter().enumerate().filter(|(_, it)| weeks.contains(&it.week)).map(row).collect();
    let (chosen, samples, keys) = (chosen.join(", "), scope.busy_samples(), keys());
    let (from, to) = (monday(*weeks.start()), monday(weeks.end() + 1));
    let sql = format!(
        "WITH chosen (id, owner, program, week, build) AS (VALUES {chosen}),
         hits AS (
           SELECT {keys}, module, address / {LINE_BYTES} AS line, {VALUE} AS v FROM {samples}
           AND time >= '{from}T00:00:00Z' AND time < '{to}T00:00:00Z' AND address IS NOT NULL AND value > 0
           AND category NOT IN ('{KERNEL}', '{SCHEDULER}') AND {IS_IN_A_FILE}),
         touched AS (
           SELECT id, SUM(v) AS heat, COUNT(*) = 1 AS once
           FROM chosen JOIN hits USING (owner, program, week, build) GROUP BY id, module, line),
         levels AS (
           SELECT id, heat, COUNT(*) AS n, SUM(CASE WHEN once THEN heat ELSE 0 END) AS lone
           FROM touched GROUP BY id, heat),
         summed AS (
           SELECT *, SUM(n * heat) OVER (PARTITION BY id) AS total,
                  SUM(n * heat) OVER (PARTITION BY id ORDER BY heat DESC ROWS UNBOUNDED PRECEDING) AS reached
           FROM levels)
         SELECT id, SUM(n) AS lines_seen, SUM(lone) / MAX(total) AS unseen,
                SUM(GREATEST(0, LEAST(n, ceil((99 * total - 100 * (reached - n * heat)) / (100 * heat))))) AS lines
         FROM summed GROUP BY id"
    );
    rows(scope.query, "the working sets", &sql)
}
