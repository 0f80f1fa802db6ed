//! Reads pprof's format: first the tables, wherever they are, and then the samples.

use std::collections::BTreeMap;

use prost::Message;
use rustc_hash::FxHashMap;
use whyslow_profile::{MetricKind, Unit};

use super::fields::{self, Field, fields};
use super::groups::Groups;
use super::kinds;
use super::places::{Places, Strings};
use super::schema::{Sample, ValueType};
use crate::binaries::Binaries;
use crate::columns::Column;
use crate::error::{Cause, Fault, Position};
use crate::labelled::Labelled;
use crate::limits;
use crate::tree::{Tree, duration, shares};

/// Comments and label keys beyond this many are not shown.
const MOST_FACTS: usize = 20;

#[derive(Clone, Copy)]
pub struct Options {
    pub keeps_labels: bool,
    /// It also bounds the tables, and frames times sample types.
    pub most_frames: usize,
}

/// What a profile says of its samples.
#[derive(Default)]
struct Header {
    sample_types: Vec<ValueType>,
    default_type: i64,
    period_type: ValueType,
    period: i64,
    time: i64,
    duration: i64,
    comments: Vec<i64>,
}

pub fn read(file: &[u8], binaries: Binaries, options: Options) -> Result<Labelled, Fault> {
    /// As many as Go's heap profiles have.
    const USUAL_TYPES: usize = 4;
    let at_end = |cause: Cause| cause.at(Position::Byte(file.len()));
    let (mut header, mut places) = (Header::default(), Places::new(binaries));
    let mut entries = 0;
    for field in fields(file) {
        let field = field?;
        entries += usize::from(matches!(field.tag, fields::MAPPING..=fields::STRING));
        if entries > options.most_frames {
            return Err(field.fault(Cause::Frames(options.most_frames)));
        } else if matches!(field.tag, fields::SAMPLE | fields::LOCATION) && field.body.len() > limits::MESSAGE_BYTES {
            return Err(field.fault(Cause::Depth));
        }
        header.take(field, &mut places)?;
    }
    let (mut columns, factors): (Vec<_>, Vec<_>) = header.columns(&places.strings).map_err(at_end)?.into_iter().unzip();
    let default = header.sample_types.iter().position(|it| it.name == header.default_type && it.name != 0);
    let default = default.unwrap_or(columns.len() - 1);
    let mut tree = Tree::of_at_most("pprof", options.most_frames / columns.len().div_ceil(USUAL_TYPES));
    tree.bound(file.len() as u64, columns.len()).map_err(at_end)?;

    let (mut sample, mut labels) = (Sample::default(), Labels::default());
    let mut groups = Groups::default();
    for field in fields(file).flatten().filter(|field| field.tag == fields::SAMPLE) {
        sample.clear();
        field.merge_into(&mut sample)?;
        let mut add = || {
            if sample.value.len() != columns.len() {
                let (values, types) = (sample.value.len(), columns.len());
                return Err(Cause::Malformed(format!("a sample has {values} values for {types} sample types")));
            }
            let root = if options.keeps_labels { groups.root(&sample, &places.strings, &mut tree)? } else { None };
            let mut callers = sample.location_id.iter().rev();
            let leaf = callers.try_fold(root, |parent, &id| places.descend(&mut tree, parent, id).map(Some))?;
            let leaf = leaf.filter(|_| leaf != root).map_or_else(|| tree.unknown(root), Ok)?;
            labels.add(&sample, default);
            let mut values = columns.iter_mut().zip(&factors).zip(&sample.value);
            values.try_for_each(|((column, factor), &value)| column.add(leaf, factor * i128::from(value)))
        };
        add().map_err(|cause| field.fault(cause))?;
    }

    let mut finish = || {
        columns[..=default].rotate_right(1);
        if let Some(time) = header.time_by_period(&places.strings, &columns)? {
            columns.push(time);
        }
        header.describe(&places.strings, &mut tree, &mut columns)?;
        labels.describe(&places.strings, &mut tree)?;
        Ok((
            places.strings.short(header.period_type.name)?.into(),
            places.strings.short(header.period_type.unit)?.into(),
        ))
    };
    let period_type = finish().map_err(at_end)?;
    Ok(Labelled {
        profile: tree.finish(columns).map_err(at_end)?,
        groups: groups.finish(),
        time: Some(header.time).filter(|&time| time > 0),
        duration: header.duration.max(0),
        period_type,
    })
}

impl Header {
    fn take<'a>(&mut self, field: Field<'a>, places: &mut Places<'a>) -> Result<(), Fault> {
        let number = || field.numbers().next().unwrap_or(0);
        match field.tag {
            fields::SAMPLE_TYPE if self.sample_types.len() == limits::EVENTS => return Err(field.fault(Cause::Events)),
            fields::SAMPLE_TYPE => self.sample_types.push(field.decode()?),
            fields::MAPPING | fields::LOCATION | fields::FUNCTION => places.define(field)?,
            fields::STRING => places.strings.0.push(field.body),
            fields::TIME => self.time = number(),
            fields::DURATION => self.duration = number(),
            fields::PERIOD_TYPE => self.period_type = field.decode()?,
            fields::PERIOD => self.period = number(),
            fields::COMMENT => self.comments.extend(field.numbers().take(MOST_FACTS - self.comments.len())),
            fields::DEFAULT_SAMPLE_TYPE => self.default_type = number(),
            _ => {}
        }
        Ok(())
    }

    /// At least one, each with the factor that brings a value to its unit.
    fn columns(&self, strings: &Strings) -> Result<Vec<(Column, i128)>, Cause> {
        if self.sample_types.is_empty() || strings.0.is_empty() {
            let lacking = if strings.0.is_empty() { "string table" } else { "sample type" };
            return Err(Cause::Truncated(format!("there has been no {lacking}")));
        }
        self.sample_types.iter().map(|sample_type| column(sample_type, strings)).collect()
    }

    /// If the file counts samples, gives their period as a time, and has no time of its own.
    fn time_by_period(&self, strings: &Strings, columns: &[Column]) -> Result<Option<Column>, Cause> {
        let (mut time, factor) = column(&self.period_type, strings)?;
        let is_time = |column: &Column| column.metric.unit == Unit::Nanoseconds;
        let counts_samples = |column: &&Column| column.metric.name == "samples" || columns.len() == 1;
        let counts = columns.iter().find(counts_samples).filter(|counts| counts.metric.unit == Unit::Count);
        match counts.filter(|_| self.period > 0 && is_time(&time) && !columns.iter().any(is_time)) {
            Some(counts) => time.add_all(counts, factor * i128::from(self.period)).map(|()| Some(time)),
            None => Ok(None),
        }
    }

    fn describe(&self, strings: &Strings, tree: &mut Tree, columns: &mut [Column]) -> Result<(), Cause> {
        if self.duration > 0 {
            tree.fact("duration", duration(self.duration.unsigned_abs()));
        }
        if self.period > 0 {
            let (unit, name) = (strings.short(self.period_type.unit)?, strings.short(self.period_type.name)?);
            let of = if name.is_empty() { "" } else { "of" };
            tree.fact("period", format!("{} {unit} {of} {name}", self.period).trim_end());
        }
        for &comment in &self.comments {
            let metrics = columns.iter_mut().map(|column| &mut column.metric);
            if !kinds::apply(str::from_utf8(strings.bytes(comment)?).unwrap_or_default(), metrics) {
                tree.fact("comment", strings.short(comment)?);
            }
        }
        Ok(())
    }
}

fn column(value_type: &ValueType, strings: &Strings) -> Result<(Column, i128), Cause> {
    let (name, unit) = (strings.short(value_type.name)?, strings.short(value_type.unit)?.to_lowercase());
    let (unit, factor) = match unit.strip_suffix('s').filter(|_| unit.len() > 2).unwrap_or(&unit) {
        "nanosecond" | "ns" => (Unit::Nanoseconds, 1),
        "microsecond" | "us" | "μ" => (Unit::Nanoseconds, 1_000),
        "millisecond" | "ms" => (Unit::Nanoseconds, 1_000_000),
        "second" | "sec" | "s" => (Unit::Nanoseconds, 1_000_000_000),
        "hour" | "hr" => (Unit::Nanoseconds, 3_600_000_000_000),
        "byte" | "b" => (Unit::Bytes, 1),
        "kilobyte" | "kbyte" | "kb" => (Unit::Bytes, 1 << 10),
        "megabyte" | "mbyte" | "mb" => (Unit::Bytes, 1 << 20),
        "gigabyte" | "gbyte" | "gb" => (Unit::Bytes, 1 << 30),
        "terabyte" | "tbyte" | "tb" => (Unit::Bytes, 1 << 40),
        "petabyte" | "pbyte" | "pb" => (Unit::Bytes, 1 << 50),
        _ => (Unit::Count, 1),
    };
    Ok((Column::new(&name, &name, MetricKind::Measured, unit), factor))
}

/// The weight of the samples with each text label.
#[derive(Default)]
struct Labels {
    by_key: BTreeMap<i64, FxHashMap<i64, u128>>,
    total: u128,
}

impl Labels {
    fn add(&mut self, sample: &Sample, metric: usize) {
        let weight = u128::from(sample.value[metric].unsigned_abs());
        self.total += weight;
        for label in sample.label.iter().filter(|label| label.text != 0) {
            if self.by_key.len() < MOST_FACTS || self.by_key.contains_key(&label.key) {
                *self.by_key.entry(label.key).or_default().entry(label.text).or_default() += weight;
            }
        }
    }

    fn describe(&self, strings: &Strings, tree: &mut Tree) -> Result<(), Cause> {
        for (&key, values) in &self.by_key {
            let values = values.iter().map(|(&text, &weight)| Ok((strings.short(text)?, weight)));
            let values: Vec<_> = values.collect::<Result<_, Cause>>()?;
            let shares = shares(values.iter().map(|(text, weight)| (text.as_ref(), *weight)), self.total);
            tree.fact(&format!("label {}", strings.short(key)?), shares);
        }
        Ok(())
    }
}
