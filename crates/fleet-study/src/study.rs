//! The analyses, put together.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::bandwidth::Bandwidth;
use crate::cores::Coverage;
use crate::counters::Counters;
use crate::diversity::{self, Diversity, Saving};
use crate::numbers::{counted, figure, percent, span};
use crate::paper::{self, Comparison};
use crate::scope::{LeftOut, Metric, Options, Scope};
use crate::sql::{Error, Query};
use crate::tax::{Sums, Tax};
use crate::trial::Trial;
use crate::working_set::{self, Program};

/// A share too small for a warning.
const NEGLIGIBLE: f64 = 0.001;
const MUCH_NAMELESS: f64 = 0.1;

/// All that was found. Its serialised form is documented; shares are fractions.
#[derive(Serialize)]
pub struct Study {
    pub(crate) metric: Metric,
    pub(crate) from: DateTime<Utc>,
    pub(crate) to: DateTime<Utc>,
    pub(crate) hosts: u64,
    pub(crate) services: u64,
    pub(crate) profiles: u64,
    pub(crate) seconds_covered: Option<f64>,
    pub(crate) cores: Option<f64>,
    /// What a reader must know about the figures.
    pub warnings: Vec<String>,
    pub(crate) left_out: Vec<LeftOut>,
    /// If other rules were tried.
    pub(crate) rules_margin: Option<f64>,
    pub(crate) paper: Vec<Comparison>,
    pub(crate) tax: Tax,
    pub(crate) savings: Vec<Saving>,
    pub(crate) diversity: Diversity,
    pub(crate) working_sets: Vec<Program>,
    #[serde(flatten)]
    pub(crate) counters: Counters,
    pub(crate) bandwidth: Option<Bandwidth>,
    /// The analyses whose queries failed.
    pub(crate) failed: Vec<&'static str>,
}

impl Study {
    /// Reads `samples` four times, and once more to try other rules.
    pub fn new(query: Query, options: &Options) -> Result<Self, Error> {
        let scope = Scope::new(query, options)?;
        let mut sums = Sums::new(&scope)?;
        let trial = options.rules.as_ref().map(|rules| Trial::new(&scope, &sums, rules)).transpose()?;
        trial.iter().for_each(|trial| trial.apply(&mut sums));
        let tax = Tax::new(&sums)?;
        let coverage = Coverage::new(&scope)?;
        let busy = tax.fleet.value / sums.total();
        let cores = coverage.cores().filter(|_| scope.metric.is_cpu_time()).map(|cores| cores * busy);
        let (diversity, mut savings) = diversity::study(&scope, cores)?;
        for saving in &mut savings {
            if let Some(category) = trial.as_ref().and_then(|trial| trial.category_of(&saving.function)) {
                saving.category = category.to_owned();
            }
        }
        let extras = (working_set::study(&scope), Counters::new(&scope), Bandwidth::new(&scope));

        let time = |milliseconds| DateTime::from_timestamp_millis(milliseconds).unwrap_or_default();
        let mut study = Self {
            from: time(scope.metric.earliest),
            to: time(scope.metric.latest),
            hosts: scope.metric.hosts,
            services: scope.service_count,
            profiles: scope.metric.profiles,
            metric: scope.metric,
            seconds_covered: coverage.seconds,
            cores,
            warnings: scope.warnings,
            left_out: scope.left_out,
            rules_margin: trial.map(|trial| trial.margin),
            paper: Vec::new(),
            tax,
            savings,
            diversity,
            working_sets: Vec::new(),
            counters: Counters::default(),
            bandwidth: None,
            failed: Vec::new(),
        };
        study.working_sets = study.optional("working_sets", extras.0);
        study.counters = study.optional("counters", extras.1);
        study.bandwidth = study.optional("bandwidth", extras.2);
        study.warn(1.0 - busy, 1.0 - coverage.value.unwrap_or(0.0) / sums.total());
        study.paper = paper::compare(&study);
        Ok(study)
    }

    /// The study as one HTML file.
    pub fn page(&self) -> String {
        crate::page::write(self)
    }

    /// A few lines for a terminal.
    pub fn summary(&self) -> String {
        let split = &self.tax.fleet;
        let mut text = format!("{}\n\n", self.extent());
        text += &format!("  {:<42}{:>8}   The paper\n", "", "Here");
        text += &format!("  {:<42}{:>8}\n", "Tax", percent(split.tax));
        for (row, share) in self.paper.iter().filter_map(|row| Some((row, row.fleet?))) {
            let measure = format!("{}{}", row.measure, if row.modelled { " (modelled)" } else { "" });
            text += &format!("  {measure:<42}{:>8}   {}\n", percent(share), row.paper);
        }
        text += "\nThe functions that cost most:\n";
        for saving in self.savings.iter().take(5) {
            let cores = saving.cores.map(|cores| format!("{:>8} cores", figure(cores))).unwrap_or_default();
            let name: String = whyslow_profile::names::elided(&saving.function).chars().take(80).collect();
            text += &format!("  {:>6}{cores}  {}\n", percent(saving.share), name.replace(char::is_control, "\u{fffd}"));
        }
        text
    }

    /// `3 services on 2 hosts kept 4.50 cores busy over 2.00 hours.`
    pub(crate) fn extent(&self) -> String {
        let fleet = format!("{} on {}", counted(self.services, "service"), counted(self.hosts, "host"));
        match self.cores.zip(self.seconds_covered) {
            Some((cores, seconds)) => {
                format!("{fleet} kept {} cores busy in the {} that were profiled.", figure(cores), span(seconds))
            }
            None => format!("{fleet}, in {}.", counted(self.profiles, "profile")),
        }
    }

    /// The study is worth having without an analysis that is too much for the server.
    fn optional<T: Default>(&mut self, key: &'static str, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| {
            self.failed.push(key);
            self.warnings.push(format!("A part is missing, after {error}. A shorter time or `--service` asks less."));
            T::default()
        })
    }

    fn warn(&mut self, idle: f64, untimed: f64) {
        let mut warn = |applies: bool, warning: String| self.warnings.extend(applies.then_some(warning));
        warn(idle > NEGLIGIBLE, format!("Left out: the {} of the profiles in which CPUs were idle.", percent(idle)));
        warn(
            self.metric.is_cpu_time() && untimed > NEGLIGIBLE,
            format!("{} of the CPU time is in profiles that have no duration, and adds no cores.", percent(untimed)),
        );
        warn(
            self.diversity.nameless > MUCH_NAMELESS,
            format!(
                "{} is in code without symbols, whose category is known only by its file or its callers. Install \
                 debug symbols on the hosts.",
                percent(self.diversity.nameless)
            ),
        );
        warn(
            self.tax.fleet.kernel == 0.0 && !self.metric.modelled,
            "No sample is in the kernel, so its share is unknown and the others are of user time. The agent sees the \
             kernel with CAP_PERFMON."
                .to_owned(),
        );
        let margin = self.rules_margin.unwrap_or(0.0);
        warn(
            margin > 0.0,
            format!(
                "The rules were tried on a random sample of the stacks. A share of the fleet that they change is \
                 within {:.1} points, and a small service's or week's is rougher. `whyslow fleet rules --set` \
                 applies them to all.",
                100.0 * margin
            ),
        );
    }
}
