//! Reads a segment's Parquet, a row group at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Int32Type, TimestampMillisecondType};
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use crate::Error;
use crate::catalog::Segment;
use crate::objects::Objects;
use crate::schema::Table;

/// Holds the footer of nearly any file, and the whole of a fresh one.
const TAIL_BYTES: u64 = 512 << 10;

/// A part of a file.
#[derive(Clone)]
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let from = start.checked_sub(self.start).filter(|_| start.saturating_add(length as u64) <= self.len());
        let from = from.ok_or(ParquetError::NeedMoreDataRange(start..self.len()))? as usize;
        Ok(self.bytes.slice(from..from + length))
    }
}

pub struct File<'a> {
    objects: &'a dyn Objects,
    name: String,
    tail: Window,
    metadata: ArrowReaderMetadata,
}

fn fetch(objects: &dyn Objects, name: &str, range: Range<u64>) -> Result<Window, Error> {
    Ok(Window { start: range.start, bytes: objects.get(name, Some(range))? })
}

impl<'a> File<'a> {
    pub fn open(objects: &'a dyn Objects, segment: &Segment, table: Table) -> Result<Self, Error> {
        let (name, length) = (segment.file(table), segment.bytes(table));
        let mut tail = fetch(objects, &name, length.saturating_sub(TAIL_BYTES)..length)?;
        let mut footer = ParquetMetaDataReader::new().parse_and_finish(&tail);
        if let Err(ParquetError::NeedMoreDataRange(range)) = footer {
            tail = fetch(objects, &name, range)?;
            footer = ParquetMetaDataReader::new().parse_and_finish(&tail);
        }
        let options = ArrowReaderOptions::new().with_schema(table.dictionary_schema());
        let metadata = footer.and_then(|footer| ArrowReaderMetadata::try_new(Arc::new(footer), options));
        Ok(Self { metadata: metadata.map_err(|cause| Error::damaged(&name, cause))?, objects, name, tail })
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// Visits each wanted row group, with the named columns or all.
    pub fn each(
        &self,
        columns: Option<&[&str]>,
        mut is_wanted: impl FnMut(&RowGroupMetaData) -> bool,
        mut visit: impl FnMut(&RecordBatch),
    ) -> Result<(), Error> {
        let damaged = |cause: &dyn std::fmt::Display| Error::damaged(&self.name, cause);
        let schema = self.metadata.parquet_schema();
        let mask =
            columns.map_or(ProjectionMask::all(), |names| ProjectionMask::columns(schema, names.iter().copied()));
        for (index, group) in self.groups().iter().enumerate().filter(|(_, it)| is_wanted(it)) {
            let chunks = group.columns().iter().enumerate().filter(|&(column, _)| mask.leaf_included(column));
            let ranges = chunks.map(|(_, chunk)| chunk.byte_range()).map(|(start, length)| start..start + length);
            let span = ranges.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end));
            let window = match span.filter(|span| span.start < self.tail.start) {
                Some(span) if span.end > self.tail.len() => return Err(damaged(&"a column ends after the file")),
                Some(span) => fetch(self.objects, &self.name, span)?,
                None => self.tail.clone(),
            };
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(window, self.metadata.clone())
                .with_projection(mask.clone())
                .with_row_groups(vec![index])
                .with_batch_size(group.num_rows().max(1) as usize);
            for rows in reader.build().map_err(|cause| damaged(&cause))? {
                visit(&rows.map_err(|cause| damaged(&cause))?);
            }
        }
        Ok(())
    }
}

/// The least and greatest text in a column of a row group, or bounds on them.
pub fn bounds<'a>(group: &'a RowGroupMetaData, name: &str) -> Option<(&'a [u8], &'a [u8])> {
    let statistics = group.columns().iter().find(|chunk| chunk.column_descr().name() == name)?.statistics()?;
    statistics.min_bytes_opt().zip(statistics.max_bytes_opt())
}

pub fn times(rows: &RecordBatch) -> &[i64] {
    rows["time"].as_primitive::<TimestampMillisecondType>().values()
}

pub fn numbers<'a>(rows: &'a RecordBatch, name: &str) -> &'a Int64Array {
    rows[name].as_primitive()
}

/// A column of text, as each row's index into the distinct texts.
pub fn texts<'a>(rows: &'a RecordBatch, name: &str) -> (&'a [i32], &'a StringArray) {
    let column = rows[name].as_dictionary::<Int32Type>();
    (column.keys().values(), column.values().as_string())
}

/// A column of text, with something worked out once for each distinct text.
pub struct Memo<'a, T> {
    keys: &'a [i32],
    texts: &'a StringArray,
    known: Vec<Option<T>>,
}

impl<'a, T: Clone> Memo<'a, T> {
    pub fn of(rows: &'a RecordBatch, name: &str) -> Self {
        let (keys, texts) = texts(rows, name);
        Self { keys, texts, known: vec![None; texts.value_offsets().len() - 1] }
    }

    #[inline]
    pub fn get(&mut self, row: usize, work_out: impl FnOnce(&'a str) -> T) -> &T {
        let key = self.keys[row] as usize;
        self.known[key].get_or_insert_with(|| work_out(self.texts.value(key)))
    }
}
