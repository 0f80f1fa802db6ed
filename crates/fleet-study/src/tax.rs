//! The datacenter tax, and the kernel's share: in all, by service and by week.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::rules::{IDLE, KERNEL, SCHEDULER, is_tax};
use crate::scope::Scope;
use crate::sql::{Error, WEEK, monday, rows};

/// The categories that the paper's tax has.
pub const OF_THE_PAPER: [&str; 6] = ["allocation", "compression", "memmove", "serialisation", "rpc", "hashing"];

/// The metric's value by category.
pub type Values = BTreeMap<String, f64>;

#[derive(Default)]
pub struct Sums {
    /// `None` stands for the services that are too many to name.
    pub by_service: BTreeMap<Option<String>, Values>,
    pub by_week: BTreeMap<i64, Values>,
    /// Of the table.
    pub rows: u64,
}

impl Sums {
    pub fn new(scope: &Scope) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Row {
            week: Option<i64>,
            name: Option<String>,
            class: String,
            value: f64,
            samples: u64,
        }
        let (samples, weight, service) = (scope.rows_of("samples"), scope.weight(), scope.service());
        let sql = format!(
            "WITH cells AS (
               SELECT {WEEK} AS week, service, category, SUM({weight}) AS v, COUNT(*) AS n
               FROM {samples} GROUP BY 1, 2, 3),
             named AS (SELECT week, {service} AS name, CAST(category AS VARCHAR) AS class, v, n FROM cells)
             SELECT week, name, class, SUM(v) AS value, SUM(n) AS samples FROM named
             GROUP BY GROUPING SETS ((week, class), (name, class))"
        );
        let mut sums = Self::default();
        for row in rows::<Row>(scope.query, "the tax", &sql)? {
            sums.rows += row.week.map_or(0, |_| row.samples);
            let values = match row.week {
                Some(week) => sums.by_week.entry(week).or_default(),
                None => sums.by_service.entry(row.name).or_default(),
            };
            values.insert(row.class, row.value);
        }
        Ok(sums)
    }

    /// Idle time included.
    pub fn total(&self) -> f64 {
        self.by_service.values().flat_map(Values::values).sum()
    }
}

/// Shares of the time in which there was work.
#[derive(Serialize)]
pub struct Split {
    /// What they are shares of, in the metric's unit.
    pub value: f64,
    pub tax: f64,
    /// Of the paper's six categories alone.
    pub paper_tax: f64,
    /// With the scheduler.
    pub kernel: f64,
    pub scheduler: f64,
    /// These add up to 1, so here `kernel` is without the scheduler.
    pub categories: Values,
}

impl Split {
    fn new(values: &Values) -> Option<Self> {
        let busy = || values.iter().filter(|(category, value)| *category != IDLE && **value > 0.0);
        let value: f64 = busy().map(|(_, value)| value).sum();
        let share = |wanted: fn(&str) -> bool| busy().filter(|it| wanted(it.0)).fold(0.0, |sum, it| sum + it.1) / value;
        (value > 0.0).then(|| Self {
            value,
            tax: share(is_tax),
            paper_tax: share(|category| OF_THE_PAPER.contains(&category)),
            kernel: share(|category| [KERNEL, SCHEDULER].contains(&category)),
            scheduler: share(|category| category == SCHEDULER),
            categories: busy().map(|(category, part)| (category.clone(), part / value)).collect(),
        })
    }
}

#[derive(Serialize)]
pub struct Service {
    pub service: Option<String>,
    /// Of the fleet.
    pub share: f64,
    #[serde(flatten)]
    pub split: Split,
}

#[derive(Serialize)]
pub struct Week {
    /// Its Monday.
    pub week: NaiveDate,
    #[serde(flatten)]
    pub split: Split,
}

#[derive(Serialize)]
pub struct Tax {
    pub fleet: Split,
    /// The largest first.
    pub services: Vec<Service>,
    pub weeks: Vec<Week>,
}

impl Tax {
    pub fn new(sums: &Sums) -> Result<Self, Error> {
        let mut all = Values::new();
        for (category, value) in sums.by_service.values().flatten() {
            *all.entry(category.clone()).or_default() += value;
        }
        let idle = || Error::Absent("every sample is of the category `idle`; profile a machine at work".to_owned());
        let fleet = Split::new(&all).ok_or_else(idle)?;
        let service = |(name, values): (&Option<String>, _)| {
            Split::new(values).map(|split| Service { service: name.clone(), share: split.value / fleet.value, split })
        };
        let mut services: Vec<_> = sums.by_service.iter().filter_map(service).collect();
        services.sort_by(|a, b| a.service.is_none().cmp(&b.service.is_none()).then(b.share.total_cmp(&a.share)));
        let week = |(&week, values)| Split::new(values).map(|split| Week { week: monday(week), split });
        Ok(Self { services, weeks: sums.by_week.iter().filter_map(week).collect(), fleet })
    }
}
