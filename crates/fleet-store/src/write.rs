//! Turns a batch into a segment's two Parquet files.
//!
//! Samples are sorted by service, metric and stack. Each stack is then spelt once in a row group's dictionary, next to
//! those that begin alike, and the columns that follow from it shrink to runs.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use whyslow_fleet_study::Marks;

use crate::batch::{Batch, Site, Source, Total};
use crate::catalog::{FORMAT, HOUR, Segment, hour_name};
use crate::categories::Categories;
use crate::schema::Table;
use crate::stack_column::StackColumn;
use crate::stacks::Numbered;

const GROUP_ROWS: usize = 512 << 10;
/// A row group of at least this many rows ends with its service's metric, so that queries can skip it.
const SHARED_GROUP_ROWS: usize = 16 << 10;
/// More than a batch can hold, so that no text is ever spelt out on each row.
const DICTIONARY_BYTES: usize = 1 << 30;

/// The segment, and its files in the order of [`Table::ALL`].
pub fn encode(mut batch: Batch, categories: &Categories, level: i32) -> Result<(Segment, [Bytes; 2])> {
    let times = batch.totals.iter().map(|total| total.time);
    let (first, last) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
    let (hour, id) = (first.div_euclid(HOUR), uuid::Uuid::now_v7().simple().to_string());
    let sites = sort(&mut batch);
    let names: ArrayRef = Arc::new(StringArray::from_iter_values(&batch.stacks.names.values));
    let writer = Writer { batch: &batch, names, level };
    let files = [writer.samples(&sites, categories, hour * HOUR)?, writer.profiles()?];
    let segment = Segment {
        name: format!("{}-{id}", hour_name(hour)),
        first,
        last,
        written: crate::store::now(),
        rows: batch.samples.len() as u64,
        largest_total: batch.largest_total(),
        sample_bytes: files[0].len() as u64,
        profile_bytes: files[1].len() as u64,
        run: id,
        rules: categories.hash.clone(),
    };
    Ok((segment, files))
}

/// Sorts the rows. Their sites become positions in the result.
fn sort(batch: &mut Batch) -> Vec<Site> {
    let ranks = batch.stacks.depth_first_ranks();
    let sites = &batch.sites.values;
    let mut order: Vec<_> =
        sites.iter().zip(0u32..).map(|(site, number)| (ranks[site.node as usize], site.address, number)).collect();
    order.sort_unstable();
    let mut positions = vec![0; sites.len()];
    order.iter().zip(0..).for_each(|(&(_, _, number), position)| positions[number as usize] = position);

    let name = |number: u32| &*batch.stacks.names.values[number as usize];
    let pairs: Vec<_> = batch.sources.values.iter().map(|source| (name(source.service), name(source.metric))).collect();
    let mut sorted = pairs.clone();
    sorted.sort_unstable();
    let groups: Vec<_> = pairs.iter().map(|pair| sorted.partition_point(|other| other < pair) as u32).collect();

    for sample in &mut batch.samples {
        (sample.group, sample.site) = (groups[sample.source as usize], positions[sample.site as usize]);
    }
    batch.samples.sort_unstable_by_key(|it| (u64::from(it.group) << 32 | u64::from(it.site), it.offset));
    batch.totals.sort_unstable_by_key(|total| (groups[total.source as usize], total.source, total.time));
    order.iter().map(|&(_, _, number)| sites[number as usize]).collect()
}

fn dictionary(keys: impl Iterator<Item = u32>, texts: &ArrayRef) -> ArrayRef {
    Arc::new(DictionaryArray::new(Int32Array::from_iter_values(keys.map(u32::cast_signed)), texts.clone()))
}

struct Writer<'a> {
    batch: &'a Batch,
    names: ArrayRef,
    level: i32,
}

impl Writer<'_> {
    fn begin(&self, table: Table) -> Result<ArrowWriter<Vec<u8>>> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(self.level)?))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_data_page_row_count_limit(GROUP_ROWS / 4)
            .set_write_batch_size(8192)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(vec![KeyValue::new("whyslow.format".to_owned(), FORMAT.to_string())]));
        for column in ["time", "service", "metric"] {
            properties = properties.set_column_statistics_enabled(column.into(), EnabledStatistics::Chunk);
        }
        // Without Arrow's own schema, other readers see plain text where we have dictionaries.
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(Vec::new(), table.dictionary_schema(), options)
    }

    /// The columns that both tables begin with, from each row's time, source and value.
    fn common(&self, rows: impl Iterator<Item = (i64, u32, i64)> + Clone) -> Vec<ArrayRef> {
        let sources = rows.clone().map(|(_, source, _)| &self.batch.sources.values[source as usize]);
        let text = |field: fn(&Source) -> u32| dictionary(sources.clone().map(field), &self.names);
        vec![
            Arc::new(TimestampMillisecondArray::from_iter_values(rows.clone().map(|row| row.0)).with_timezone("UTC")),
            text(|source| source.service),
            text(|source| source.host),
            text(|source| source.labels),
            text(|source| source.metric),
            Arc::new(Int64Array::from_iter_values(rows.map(|row| row.2))),
        ]
    }

    fn samples(&self, sites: &[Site], categories: &Categories, start: i64) -> Result<Bytes> {
        let stacks = &self.batch.stacks;
        let (category_of_site, category_names) = self.categorise(sites, categories);
        let (mut file, writers) = self.begin(Table::Samples)?.into_serialized_writer()?;
        let (schema, mut stack_column) = (Table::Samples.dictionary_schema(), StackColumn::new(stacks));
        let mut rest = &self.batch.samples[..];
        while !rest.is_empty() {
            let goes_on = |&index: &usize| index < SHARED_GROUP_ROWS || rest[index].group == rest[index - 1].group;
            let candidates = (0..rest.len().min(GROUP_ROWS)).take_while(goes_on);
            let length =
                candidates.take_while(|&index| stack_column.push(sites[rest[index].site as usize].node)).count();
            let rows;
            (rows, rest) = rest.split_at(length);
            let places = rows.iter().map(|row| &sites[row.site as usize]);
            let mut columns =
                self.common(rows.iter().map(|row| (start + i64::from(row.offset), row.source, row.value)));
            columns.extend([
                dictionary(places.clone().map(|site| stacks.nodes[site.node as usize].name), &self.names),
                dictionary(places.clone().map(|site| site.module), &self.names),
                Arc::new(places.map(|site| Some(site.address).filter(|&it| it != 0)).collect::<Int64Array>()),
                dictionary(rows.iter().map(|row| category_of_site[row.site as usize]), &category_names),
            ]);
            let (mut columns, writers) =
                (columns.iter(), writers.create_column_writers(file.flushed_row_groups().len())?);
            let descriptors = file.schema_descr().columns().to_vec();
            let mut group = file.next_row_group()?;
            for ((field, mut writer), descriptor) in schema.fields().iter().zip(writers).zip(descriptors) {
                if field.name() == "stack" {
                    let (chunk, closed) = stack_column.take(descriptor, self.level)?;
                    group.append_column(&chunk, closed)?;
                } else if let Some(column) = columns.next() {
                    compute_leaves(field, column)?.iter().try_for_each(|leaf| writer.write(leaf))?;
                    writer.close()?.append_to_row_group(&mut group)?;
                }
            }
            group.close()?;
        }
        Ok(file.into_inner()?.into())
    }

    fn categorise(&self, sites: &[Site], categories: &Categories) -> (Vec<u32>, ArrayRef) {
        let (names, nodes) = (&self.batch.stacks.names.values, &self.batch.stacks.nodes);
        let (mut of_function, mut of_module) = (vec![None; names.len()], vec![None; names.len()]);
        // By node: its own marks, and its callers'.
        let mut marks: Vec<(Marks, Marks)> = Vec::with_capacity(nodes.len());
        for node in nodes {
            let name = node.name as usize;
            let own = *of_function[name].get_or_insert_with(|| categories.of_function(&names[name]));
            marks.push((own, node.parent().map_or(Marks::default(), |parent| marks[parent].0 | marks[parent].1)));
        }
        let mut found = Numbered::default();
        let category = |site: &Site| {
            let module = site.module as usize;
            let module = *of_module[module].get_or_insert_with(|| categories.rules.of_module(&names[module]));
            let (own, callers) = marks[site.node as usize];
            found.number(categories.rules.category(own, callers, module))
        };
        (sites.iter().map(category).collect(), Arc::new(StringArray::from(found.values)))
    }

    fn profiles(&self) -> Result<Bytes> {
        let mut file = self.begin(Table::Profiles)?;
        for rows in self.batch.totals.chunks(GROUP_ROWS / 4) {
            let text = |field: fn(&Total) -> u32| dictionary(rows.iter().map(field), &self.names);
            let mut columns = self.common(rows.iter().map(|row| (row.time, row.source, row.value)));
            columns.extend([
                text(|row| row.unit),
                text(|row| row.kind),
                Arc::new(rows.iter().map(|row| Some(row.gauge)).collect::<BooleanArray>()),
                text(|row| row.profile_type),
                Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.duration))),
                text(|row| row.upload),
            ]);
            file.write(&RecordBatch::try_new(Table::Profiles.dictionary_schema(), columns)?)?;
            file.flush()?;
        }
        Ok(file.into_inner()?.into())
    }
}
