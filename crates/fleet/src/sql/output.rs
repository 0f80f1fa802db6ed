//! A query's result, as JSON, CSV or a table for a terminal.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, plan_err};
use serde::{Deserialize, Serialize};

const MOST_ROWS: usize = 1_000_000;
const MOST_BYTES: usize = 128 << 20;
/// One long stack should not pad every other row.
const WIDEST_PADDING: usize = 80;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// `[{COLUMN: value}]`
    #[default]
    Json,
    /// `{"columns": [name], "rows": [[value]]}`
    Columns,
    Csv,
    Table,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json | Self::Columns => "application/json",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Table => "text/plain; charset=utf-8",
        }
    }
}

pub struct Output {
    format: Format,
    names: Vec<String>,
    is_number: Vec<bool>,
    rows: usize,
    bytes: usize,
    json: Vec<u8>,
    cells: Vec<Vec<String>>,
}

impl Output {
    pub fn new(format: Format, schema: &Schema) -> Self {
        let mut names: Vec<String> = Vec::new();
        for field in schema.fields() {
            // A join can give two columns one name, and an object would keep only the last.
            let candidates =
                std::iter::once(field.name().clone()).chain((2..).map(|n| format!("{}_{n}", field.name())));
            names.extend(candidates.into_iter().find(|name| !names.contains(name)));
        }
        let is_number = schema.fields().iter().map(|field| DataType::is_numeric(field.data_type())).collect();
        Self { format, names, is_number, rows: 0, bytes: 0, json: Vec::new(), cells: Vec::new() }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        match self.format {
            Format::Json | Format::Columns => self.add_json(batch),
            Format::Csv | Format::Table => self.add_cells(batch),
        }
    }

    fn count_row(&mut self, bytes: usize) -> Result<()> {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + bytes);
        if self.rows > MOST_ROWS || self.bytes > MOST_BYTES {
            let limit = format!("{MOST_ROWS} rows or {} MiB", MOST_BYTES >> 20);
            return plan_err!("the result has more than {limit}; add GROUP BY or LIMIT, or read the store's Parquet");
        }
        Ok(())
    }

    fn add_json(&mut self, batch: &RecordBatch) -> Result<()> {
        let options = EncoderOptions::default().with_explicit_nulls(true);
        let schema = Arc::clone(batch.schema_ref());
        let columns = schema.fields().iter().zip(batch.columns());
        let mut encoders =
            columns.map(|(field, column)| make_encoder(field, column, &options)).collect::<Result<Vec<_>, _>>()?;
        let is_object = self.format == Format::Json;
        let key = |name: &String| if is_object { format!("{}:", serde_json::json!(name)) } else { String::new() };
        let keys: Vec<_> = self.names.iter().map(key).collect();
        let nulls: Vec<_> = batch.columns().iter().map(|column| column.logical_nulls()).collect();
        for row in 0..batch.num_rows() {
            let (json, start) = (&mut self.json, self.bytes);
            json.extend(if self.rows == 0 { &b""[..] } else { b",\n" });
            json.push(if is_object { b'{' } else { b'[' });
            for (column, encoder) in encoders.iter_mut().enumerate() {
                json.extend((column > 0).then_some(b','));
                json.extend(keys[column].as_bytes());
                if nulls[column].as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    json.extend(b"null");
                } else {
                    encoder.encode(row, json);
                }
            }
            json.push(if is_object { b'}' } else { b']' });
            self.count_row(self.json.len() - start)?;
        }
        Ok(())
    }

    fn add_cells(&mut self, batch: &RecordBatch) -> Result<()> {
        let options = FormatOptions::new().with_null(if self.format == Format::Table { "NULL" } else { "" });
        let formatters = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let cells =
                formatters.iter().map(|column| column.value(row).try_to_string()).collect::<Result<Vec<_>, _>>()?;
            self.count_row(cells.iter().map(|cell| cell.len() + 1).sum())?;
            self.cells.push(cells);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(match self.format {
            Format::Json => [b"[", &self.json[..], b"]\n"].concat(),
            Format::Columns => {
                let head = format!("{{\"columns\":{},\"rows\":[", serde_json::json!(self.names));
                [head.as_bytes(), &self.json, b"]}\n"].concat()
            }
            Format::Csv => self.csv()?,
            Format::Table => self.table().into_bytes(),
        })
    }

    fn csv(&self) -> std::io::Result<Vec<u8>> {
        let inert =
            |text: &String| match text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) {
                true => format!("'{text}"),
                false => text.clone(),
            };
        let mut file = csv::Writer::from_writer(Vec::new());
        file.write_record(self.names.iter().map(inert))?;
        for row in &self.cells {
            let cells = row.iter().zip(&self.is_number);
            file.write_record(cells.map(|(cell, &is_number)| if is_number { cell.clone() } else { inert(cell) }))?;
        }
        file.into_inner().map_err(csv::IntoInnerError::into_error)
    }

    fn table(self) -> String {
        let mut rows = self.cells;
        rows.insert(0, self.names);
        // A terminal would obey control characters.
        for cell in rows.iter_mut().flatten().filter(|cell| cell.contains(char::is_control)) {
            let shown = |letter: char| {
                if letter.is_control() { letter.escape_default().to_string() } else { letter.to_string() }
            };
            *cell = cell.chars().map(shown).collect();
        }
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST_PADDING);
        let widths: Vec<_> = (0..self.is_number.len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let padded = |((cell, &width), &is_number): ((&String, &usize), &bool)| match is_number {
                true => format!("{cell:>width$}"),
                false => format!("{cell:width$}"),
            };
            let cells: Vec<_> = row.iter().zip(&widths).zip(&self.is_number).map(padded).collect();
            cells.join("  ").trim_end().to_owned() + "\n"
        };
        rows.iter().map(line).collect()
    }
}
