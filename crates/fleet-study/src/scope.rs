//! Which rows are studied: the time, the services and the one metric.

use std::cmp::Reverse;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

use crate::rules::{IDLE, Rules};
use crate::sql::{Error, MILLISECONDS, Query, literal, literals, rows};

/// The names that CPU time goes by.
const CPU_TIME: [&str; 3] = ["cpu", "cpu_clock", "task_clock"];
/// What stands in for it, the best first.
const STAND_INS: [&str; 2] = ["cycles", "samples"];
/// The services that are told apart. The rest are added up.
const MOST_SERVICES: usize = 200;
/// `whyslow run` calls its cycles estimated where it ran the model on a part of the program.
const IS_MODELLED: &str = "(kind = 'modelled' OR (kind = 'estimated' AND metric = 'cycles'))";
const IS_COUNTER: &str = "regexp_like(metric, '^(topdown_|counted_|(core_)?uops_|memory_(peak_)?bytes$)')";
const DUTY: &str = "TRY_CAST(labels['duty'] AS DOUBLE)";
pub const VALUE: &str = "CAST(value AS DOUBLE)";

/// What to study.
#[derive(Default)]
pub struct Options {
    /// Profiles that began at or after this.
    pub from: Option<DateTime<Utc>>,
    /// Profiles that began before this.
    pub to: Option<DateTime<Utc>>,
    /// Without one, CPU time or the nearest thing to it.
    pub metric: Option<String>,
    /// Without any, all.
    pub services: Vec<String>,
    /// To be used instead of the store's.
    pub rules: Option<Rules>,
}

/// The profiles whose values may be added up.
#[derive(Clone, Deserialize, Serialize)]
pub struct Metric {
    pub name: String,
    pub unit: String,
    pub modelled: bool,
    #[serde(skip_serializing)]
    gauge: bool,
    #[serde(skip_serializing)]
    counter: bool,
    #[serde(skip_serializing)]
    in_bursts: bool,
    #[serde(skip_serializing)]
    pub profiles: u64,
    #[serde(skip_serializing)]
    pub hosts: u64,
    #[serde(skip_serializing)]
    pub earliest: i64,
    #[serde(skip_serializing)]
    pub latest: i64,
    #[serde(skip_serializing)]
    total: f64,
}

impl Metric {
    pub fn is_cpu_time(&self) -> bool {
        CPU_TIME.contains(&&*self.name) && self.unit == "nanoseconds"
    }
}

/// A service that has profiles, but none with the metric.
#[derive(Serialize)]
pub struct LeftOut {
    pub service: String,
    pub metrics: Vec<String>,
}

pub struct Scope<'a> {
    pub query: Query<'a>,
    pub metric: Metric,
    pub service_count: u64,
    pub left_out: Vec<LeftOut>,
    pub warnings: Vec<String>,
    /// A condition on `time`.
    pub period: String,
    /// A condition on `service`.
    pub chosen_services: Option<String>,
    /// A condition on `profiles`, if some have a metric of the same name that is not the same.
    namesakes: Option<String>,
    /// The largest, if there are too many.
    named_services: Option<String>,
}

impl<'a> Scope<'a> {
    pub fn new(query: Query<'a>, options: &Options) -> Result<Self, Error> {
        let bound = |sign, time: Option<DateTime<Utc>>| {
            // The engine reads a time as nanoseconds.
            let time = time?.clamp(DateTime::UNIX_EPOCH, DateTime::from_timestamp_nanos(i64::MAX));
            Some(format!(" AND time {sign} '{}'", time.to_rfc3339_opts(SecondsFormat::Millis, true)))
        };
        let bounds: String = bound(">=", options.from).into_iter().chain(bound("<", options.to)).collect();
        let period = format!("TRUE{bounds}");
        let chosen = (!options.services.is_empty()).then(|| format!("service IN {}", literals(&options.services)));
        let metrics = metrics(query, &format!("{period} AND {}", chosen.as_deref().unwrap_or("TRUE")))?;
        if metrics.is_empty() {
            return Err(nothing(options));
        }
        let metric = choose(&metrics, options.metric.as_deref())?.clone();
        let mut scope = Self {
            query,
            metric,
            service_count: 0,
            left_out: Vec::new(),
            warnings: Vec::new(),
            period,
            chosen_services: chosen,
            namesakes: None,
            named_services: None,
        };
        if options.metric.is_none() && !scope.metric.is_cpu_time() {
            let name = &scope.metric.name;
            scope.warnings.push(format!("No profile has CPU time, so the shares are of `{name}`."));
        }
        scope.exclude_namesakes(&metrics);
        scope.find_services(&options.services)?;
        Ok(scope)
    }

    /// A condition on `time` and `service`.
    pub fn selection(&self) -> String {
        format!("{} AND {}", self.period, self.chosen_services.as_deref().unwrap_or("TRUE"))
    }

    /// `TABLE WHERE CONDITIONS`, for the rows of the metric.
    pub fn rows_of(&self, table: &str) -> String {
        let rows = format!("metric = {} AND {}", literal(&self.metric.name), self.selection());
        let Some(namesakes) = &self.namesakes else { return format!("{table} WHERE {rows}") };
        // A sample has no unit or kind, but its profile has. The engine keeps a join's left side in memory.
        let columns = ["time", "service", "host", "labels"];
        let renamed = columns.map(|column| format!("{column} AS other_{column}")).join(", ");
        let same = columns.map(|column| format!("other_{column} = {column}")).join(" AND ");
        let others = format!("SELECT {renamed} FROM profiles WHERE {} AND {namesakes}", self.period);
        format!("({others}) others RIGHT ANTI JOIN {table} ON {same} WHERE {rows}")
    }

    /// As [`Self::rows_of`], for the samples that did any work.
    pub fn busy_samples(&self) -> String {
        format!("{} AND category <> '{IDLE}'", self.rows_of("samples"))
    }

    /// A row's value, had its host been profiled throughout.
    pub fn weight(&self) -> String {
        if self.metric.in_bursts { format!("({VALUE} / {})", duty()) } else { VALUE.to_owned() }
    }

    /// `service`, or NULL for those that are added up.
    pub fn service(&self) -> String {
        let name = "CAST(service AS VARCHAR)";
        self.named_services
            .as_ref()
            .map_or(name.to_owned(), |list| format!("CASE WHEN service IN {list} THEN {name} END"))
    }

    fn is_the_metric(&self) -> String {
        let Metric { name, unit, modelled, .. } = &self.metric;
        format!(
            "(metric = {} AND unit = {} AND NOT gauge AND {IS_MODELLED} = {modelled})",
            literal(name),
            literal(unit)
        )
    }

    fn exclude_namesakes(&mut self, metrics: &[Metric]) {
        let own = &self.metric;
        for other in metrics.iter().filter(|other| other.name == own.name) {
            let difference = match other {
                _ if other.gauge => "is a gauge".to_owned(),
                _ if other.unit != own.unit => format!("has the unit `{}`, not `{}`", other.unit, own.unit),
                _ if other.modelled != own.modelled => "is modelled, not measured".to_owned(),
                _ => continue,
            };
            let (count, name) = (crate::numbers::counted(other.profiles, "profile"), &own.name);
            self.warnings.push(format!("Left out: {count} whose `{name}` {difference}."));
            self.namesakes = Some(format!("metric = {} AND NOT {}", literal(name), self.is_the_metric()));
        }
    }

    fn find_services(&mut self, asked: &[String]) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Row {
            service: String,
            metrics: String,
            studied: bool,
            alike: u64,
        }
        let (is_the_metric, selection, weight) = (self.is_the_metric(), self.selection(), self.weight());
        let most = MOST_SERVICES.max(asked.len());
        let sql = format!(
            "WITH pairs AS (
               SELECT CAST(service AS VARCHAR) AS name, CAST(metric AS VARCHAR) AS measure,
                      SUM(CASE WHEN {is_the_metric} THEN {weight} END) AS part
               FROM profiles WHERE {selection} AND (NOT {IS_COUNTER} OR {is_the_metric}) GROUP BY service, metric),
             services AS (
               SELECT name, left(string_agg(measure, chr(10) ORDER BY measure), 1000) AS metrics, SUM(part) AS v
               FROM pairs GROUP BY name),
             ranked AS (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY v IS NULL ORDER BY v DESC, name) AS place,
                      COUNT(*) OVER (PARTITION BY v IS NULL) AS alike
               FROM services)
             SELECT name AS service, metrics, v IS NOT NULL AS studied, alike FROM ranked WHERE place <= {most}
             ORDER BY name"
        );
        let found: Vec<Row> = rows(self.query, "the services", &sql)?;
        if let Some(absent) = asked.iter().find(|name| found.iter().all(|row| row.service != **name)) {
            return Err(Error::Absent(format!("no profile in this time has the service {absent:?}; {LIST_SERVICES}")));
        }
        let (studied, others): (Vec<Row>, Vec<Row>) = found.into_iter().partition(|row| row.studied);
        self.service_count = studied.first().map_or(0, |row| row.alike);
        if self.service_count > studied.len() as u64 {
            self.named_services = Some(literals(studied.iter().map(|row| &row.service)));
        }
        if let Some(first) = others.first() {
            let some: Vec<_> =
                others.iter().take(5).map(|it| format!("{:?} has {}", it.service, few(&it.metrics))).collect();
            let (count, name) = (crate::numbers::counted(first.alike, "service"), &self.metric.name);
            let some = some.join("; ");
            self.warnings.push(format!("Left out: {count} without `{name}` ({some}). `--metric` chooses another."));
        }
        let left_out =
            |row: Row| LeftOut { metrics: row.metrics.lines().map(Into::into).collect(), service: row.service };
        self.left_out = others.into_iter().map(left_out).collect();
        Ok(())
    }
}

const LIST_SERVICES: &str = "`whyslow fleet sql 'SELECT DISTINCT service FROM profiles'` lists them";

/// The share of the time for which a row's host was sampled. A `duty` that is no fraction is somebody else's label.
pub fn duty() -> String {
    format!("(CASE WHEN {DUTY} BETWEEN 1e-9 AND 1 THEN {DUTY} ELSE 1 END)")
}

fn few(lines: &str) -> String {
    let mut names: Vec<_> = lines.lines().map(|name| format!("`{name}`")).collect();
    if names.len() > 4 {
        names.splice(4.., ["…".to_owned()]);
    }
    names.join(", ")
}

fn metrics(query: Query, selection: &str) -> Result<Vec<Metric>, Error> {
    let sql = format!(
        "SELECT metric AS name, unit, gauge, modelled, {IS_COUNTER} AS counter, COUNT(*) AS profiles,
                COUNT(DISTINCT host) AS hosts, MIN(began) AS earliest, MAX(began + duration / 1000000) AS latest,
                SUM({VALUE}) AS total, COUNT(duty) > 0 AS in_bursts
         FROM (SELECT metric, unit, gauge, host, duration, value, {IS_MODELLED} AS modelled, {MILLISECONDS} AS began,
                      {DUTY} AS duty
               FROM profiles WHERE {selection})
         GROUP BY metric, unit, gauge, modelled ORDER BY profiles DESC, name, unit, gauge, modelled LIMIT 10000"
    );
    rows(query, "the metrics", &sql)
}

fn nothing(options: &Options) -> Error {
    Error::Absent(if !options.services.is_empty() {
        format!("no profile in this time has the service {:?}; {LIST_SERVICES}", options.services[0])
    } else if options.from.or(options.to).is_some() {
        "no profile began in this time; widen `--from` and `--to`, which are in UTC unless they say otherwise"
            .to_owned()
    } else {
        "the store has no profiles yet; start `whyslow fleet agent`, or send one with `whyslow fleet push`".to_owned()
    })
}

/// What was measured comes before what was modelled, whatever it is called.
fn choose<'a>(metrics: &'a [Metric], asked: Option<&str>) -> Result<&'a Metric, Error> {
    let preference = |metric: &Metric| match asked.map(str::trim) {
        Some(name) if metric.name == name => Some(0),
        Some(name) => metric.name.eq_ignore_ascii_case(name).then_some(1),
        None => CPU_TIME.iter().chain(&STAND_INS).position(|name| *name == metric.name),
    };
    let fitting = metrics.iter().filter(|metric| preference(metric).is_some());
    let order = |it: &&Metric| {
        (it.gauge, it.total == 0.0, it.modelled, preference(it), !it.is_cpu_time(), Reverse(it.profiles))
    };
    let problem = match (fitting.min_by_key(order), asked) {
        (Some(it), _) if it.gauge => {
            format!("`{}` is a level at one moment, which cannot be added up over time", it.name)
        }
        (Some(it), _) if it.total == 0.0 => format!("`{}` is zero in every profile", it.name),
        (Some(it), _) => return Ok(it),
        (None, Some(name)) => format!("no profile has the metric `{name}`"),
        (None, None) => "no profile has `cpu`, `cycles` or `samples`".to_owned(),
    };
    let usable = metrics.iter().filter(|it| !it.gauge && !it.counter && it.total > 0.0);
    let mut names: Vec<_> = usable.take(20).map(|metric| format!("`{}`", metric.name)).collect();
    names.sort();
    names.dedup();
    Err(Error::Absent(match names.join(", ") {
        names if names.is_empty() => format!("{problem}, and there is no other metric to study"),
        names => format!("{problem}; give `--metric` one of {names}"),
    }))
}
