//! Encodes the column `stack` of a row group.
//!
//! Parquet's own writer hashes and compares each row's text to build the dictionary, and copies it several times. For
//! stacks of kilobytes that is a quarter of ingest, and the tree already knows which are equal.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use rustc_hash::FxHashMap;

use crate::stacks::{Speller, Stacks};

/// Of distinct stacks in a row group. Every reader holds them in memory.
const TEXT_BYTES: usize = 16 << 20;

pub struct StackColumn<'a> {
    speller: Speller<'a>,
    keys: FxHashMap<u32, u32>,
    /// In the encoding `PLAIN`.
    dictionary: Vec<u8>,
    /// A key, and the rows in a row that have it.
    runs: Vec<(u32, u32)>,
    last_node: Option<u32>,
}

impl<'a> StackColumn<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        let speller = Speller::new(stacks);
        Self { speller, keys: FxHashMap::default(), dictionary: Vec::new(), runs: Vec::new(), last_node: None }
    }

    /// Adds a row, unless the row group is full.
    pub fn push(&mut self, node: u32) -> bool {
        match self.runs.last_mut() {
            Some((_, rows)) if self.last_node == Some(node) => *rows += 1,
            _ if self.dictionary.len() >= TEXT_BYTES => return false,
            _ => {
                let next = self.keys.len() as u32;
                let key = *self.keys.entry(node).or_insert_with(|| {
                    let text = self.speller.spell(node);
                    self.dictionary.extend((text.len() as u32).to_le_bytes());
                    self.dictionary.extend(text.as_bytes());
                    next
                });
                self.runs.push((key, 1));
                self.last_node = Some(node);
            }
        }
        true
    }

    /// The column chunk of the rows so far, which are then forgotten.
    pub fn take(&mut self, column: ColumnDescPtr, level: i32) -> Result<(Bytes, ColumnCloseResult)> {
        let (stacks, rows) = (self.keys.len() as u32, self.runs.iter().map(|&(_, rows)| rows).sum::<u32>());
        // The keys' width in bits; then for each run twice its length, and its key in whole bytes.
        let width = stacks.max(1).ilog2() + 1;
        let mut keys = vec![width as u8];
        for (key, rows) in self.runs.drain(..) {
            prost::encoding::encode_varint(u64::from(rows) << 1, &mut keys);
            keys.extend(&key.to_le_bytes()[..width.div_ceil(8) as usize]);
        }
        let packed = |bytes| zstd::bulk::compress(bytes, level).map(Bytes::from);
        let dictionary = Page::DictionaryPage {
            buf: packed(&self.dictionary)?,
            num_values: stacks,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let data = Page::DataPage {
            buf: packed(&keys)?,
            num_values: rows,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let mut chunk = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut chunk);
        let dictionary = pages.write_page(CompressedPage::new(dictionary, self.dictionary.len()))?;
        let data = pages.write_page(CompressedPage::new(data, keys.len()))?;
        self.keys.clear();
        self.dictionary.clear();

        let bytes_written = dictionary.bytes_written + data.bytes_written;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(rows.into())
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(data.offset.cast_signed())
            .set_total_compressed_size(bytes_written.cast_signed())
            .set_total_uncompressed_size((dictionary.uncompressed_size + data.uncompressed_size) as i64)
            .build()?;
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        let closed = ColumnCloseResult {
            bytes_written,
            rows_written: rows.into(),
            metadata,
            bloom_filter,
            column_index,
            offset_index,
        };
        Ok((chunk.into_inner()?.into(), closed))
    }
}
