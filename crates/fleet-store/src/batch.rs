//! The rows of one segment in memory, gathered from uploads or from other segments.

use std::cell::Cell;
use std::collections::BTreeMap;

use arrow::array::{Array, AsArray, RecordBatch};
use parquet::file::metadata::RowGroupMetaData;
use whyslow_fleet_upload::Upload;

use crate::Error;
use crate::catalog::{HOUR, Segment};
use crate::keys::Key;
use crate::objects::Objects;
use crate::read::{File, Memo, bounds, numbers, texts, times};
use crate::schema::Table;
use crate::stacks::{Numbered, Stacks};

/// Text is a number in `Stacks::names`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Source {
    pub service: u32,
    pub host: u32,
    pub labels: u32,
    pub metric: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub node: u32,
    pub module: u32,
    /// 0 if it is unknown.
    pub address: i64,
}

#[derive(Clone, Copy)]
pub struct Sample {
    /// Left for the writer, which sorts by it.
    pub group: u32,
    pub site: u32,
    /// Milliseconds into the hour.
    pub offset: u32,
    pub source: u32,
    pub value: i64,
}

pub struct Total {
    pub time: i64,
    pub source: u32,
    pub value: i64,
    pub unit: u32,
    pub kind: u32,
    pub gauge: bool,
    pub profile_type: u32,
    pub duration: i64,
    pub upload: u32,
}

#[derive(Default)]
pub struct Batch {
    pub stacks: Stacks,
    pub sources: Numbered<Source>,
    pub sites: Numbered<Site>,
    pub samples: Vec<Sample>,
    pub totals: Vec<Total>,
}

/// A range of services' names, by their bytes, without its end. The default is all.
#[derive(Default)]
pub struct Services {
    pub from: Vec<u8>,
    pub to: Option<Vec<u8>>,
}

impl Services {
    fn meet(&self, least: &[u8], most: &[u8]) -> bool {
        *self.from <= *most && self.to.as_deref().is_none_or(|to| least < to)
    }
}

fn offset(time: i64) -> u32 {
    time.rem_euclid(HOUR) as u32
}

impl Batch {
    /// Roughly, in bytes, with what writing it adds.
    pub fn memory(&self) -> u64 {
        let text: usize = self.stacks.names.values.iter().map(|name| 2 * name.len() + 100).sum();
        let tables = 40 * self.stacks.nodes.len() + 80 * (self.sites.values.len() + self.sources.values.len());
        (text + tables + size_of_val(&*self.samples) + 3 * size_of_val(&*self.totals)) as u64
    }

    pub fn largest_total(&self) -> u64 {
        let mut by_metric: BTreeMap<u32, u64> = BTreeMap::new();
        for total in &self.totals {
            let sum = by_metric.entry(self.sources.values[total.source as usize].metric).or_default();
            *sum = sum.saturating_add(total.value.unsigned_abs());
        }
        by_metric.into_values().max().unwrap_or(0)
    }

    /// `time` is in milliseconds.
    pub fn add_upload(&mut self, upload: &Upload, key: Key, time: i64) {
        let stacks = &mut self.stacks;
        let mut names = vec![None; upload.strings.len()];
        let mut name = |stacks: &mut Stacks, index: u32| {
            *names[index as usize].get_or_insert_with(|| stacks.names.text(upload.text(index)))
        };
        let mut nodes: Vec<u32> = Vec::with_capacity(upload.callers.len());
        for (frame, &function) in upload.functions.iter().enumerate() {
            let function = name(stacks, function);
            nodes.push(stacks.child(upload.caller(frame).map(|caller| nodes[caller]), function));
        }
        let id = stacks.names.text(&key.to_string());
        for series in &upload.series {
            let labels: BTreeMap<_, _> = upload.labels(series);
            let [service, host] = ["service", "host"].map(|it| stacks.names.text(labels.get(it).unwrap_or(&"")));
            let labels = stacks.names.text(&serde_json::to_string(&labels).expect("labels are text"));
            let [metric, unit, kind, profile_type] =
                [series.metric, series.unit, series.kind, series.profile_type].map(|index| name(stacks, index));
            let source = self.sources.number(Source { service, host, labels, metric });
            for (&frame, &value) in series.frames.iter().zip(&series.values).filter(|(_, value)| **value != 0) {
                let frame = frame as usize;
                let (module, address) = (name(stacks, upload.modules[frame]), upload.addresses[frame].cast_signed());
                let site = self.sites.number(Site { node: nodes[frame], module, address });
                self.samples.push(Sample { group: 0, site, offset: offset(time), source, value });
            }
            let (value, gauge, duration) = (series.values.iter().sum(), series.gauge, upload.duration);
            self.totals.push(Total { time, source, value, unit, kind, gauge, profile_type, duration, upload: id });
        }
    }

    pub fn add_segment(&mut self, objects: &dyn Objects, segment: &Segment, services: &Services) -> Result<(), Error> {
        const SAMPLES: [&str; 9] =
            ["time", "service", "host", "labels", "metric", "value", "module", "address", "stack"];
        let is_wanted =
            |group: &RowGroupMetaData| bounds(group, "service").is_none_or(|(least, most)| services.meet(least, most));
        let samples = File::open(objects, segment, Table::Samples)?;
        samples.each(Some(&SAMPLES), is_wanted, |rows| self.add_samples(rows, services))?;
        File::open(objects, segment, Table::Profiles)?.each(None, is_wanted, |rows| self.add_totals(rows, services))
    }

    /// The position and source of each row of these services.
    fn sources_of(&mut self, rows: &RecordBatch, services: &Services) -> Vec<(usize, u32)> {
        let mut columns = ["service", "host", "labels", "metric"].map(|name| Memo::of(rows, name));
        let (mut is_wanted, mut last) = (Memo::of(rows, "service"), Memo::of(rows, "labels"));
        let metrics = texts(rows, "metric").0;
        let mut found = Vec::new();
        for (row, &metric) in metrics.iter().enumerate() {
            if *is_wanted.get(row, |service| services.meet(service.as_bytes(), service.as_bytes())) {
                // The labels settle the service and the host.
                let last: &Cell<_> = last.get(row, |_| Cell::new(None));
                let source =
                    last.get().filter(|&(it, _)| it == metric).map(|(_, source)| source).unwrap_or_else(|| {
                        let [service, host, labels, metric] =
                            columns.each_mut().map(|column| *column.get(row, |text| self.stacks.names.text(text)));
                        self.sources.number(Source { service, host, labels, metric })
                    });
                last.set(Some((metric, source)));
                found.push((row, source));
            }
        }
        found
    }

    fn add_samples(&mut self, rows: &RecordBatch, services: &Services) {
        let (mut stack, mut module) = (Memo::of(rows, "stack"), Memo::of(rows, "module"));
        let (times, values, addresses) = (times(rows), numbers(rows, "value"), numbers(rows, "address"));
        let mut last = None;
        for (row, source) in self.sources_of(rows, services) {
            let node = *stack.get(row, |text| self.stacks.parse(text));
            let module = *module.get(row, |text| self.stacks.names.text(text));
            let place = Site { node, module, address: if addresses.is_valid(row) { addresses.value(row) } else { 0 } };
            let (_, site) =
                *last.insert(last.filter(|&(it, _)| it == place).unwrap_or_else(|| (place, self.sites.number(place))));
            self.samples.push(Sample { group: 0, site, offset: offset(times[row]), source, value: values.value(row) });
        }
    }

    fn add_totals(&mut self, rows: &RecordBatch, services: &Services) {
        let mut columns = ["unit", "kind", "profile_type", "upload"].map(|name| Memo::of(rows, name));
        let (times, values, durations) = (times(rows), numbers(rows, "value"), numbers(rows, "duration"));
        for (row, source) in self.sources_of(rows, services) {
            let [unit, kind, profile_type, upload] =
                columns.each_mut().map(|column| *column.get(row, |text| self.stacks.names.text(text)));
            let (time, value, duration) = (times[row], values.value(row), durations.value(row));
            let gauge = rows["gauge"].as_boolean().value(row);
            self.totals.push(Total { time, source, value, unit, kind, gauge, profile_type, duration, upload });
        }
    }
}
