//! Long lists of numbers, which as JSON would be slow to write and to parse.

use serde::Serialize;

/// All the columns of a page, end to end, as LEB128.
#[derive(Default)]
pub(super) struct Columns(Vec<u8>);

/// Where one is.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Column {
    offset: usize,
    length: usize,
    /// Each number is the zigzag-coded difference from the one before.
    steps: bool,
}

impl Columns {
    pub fn add(&mut self, values: impl IntoIterator<Item = u64>) -> Column {
        let (offset, mut length) = (self.0.len(), 0);
        for value in values {
            leb128::write::unsigned(&mut self.0, value).expect("a Vec takes any write");
            length += 1;
        }
        Column { offset, length, steps: false }
    }

    /// For references to a table, of which neighbours are often close.
    pub fn add_indices(&mut self, indices: impl IntoIterator<Item = usize>) -> Column {
        let mut previous = 0;
        let steps = indices.into_iter().map(|index| {
            let step = index as i64 - std::mem::replace(&mut previous, index as i64);
            (step << 1 ^ step >> 63) as u64
        });
        Column { steps: true, ..self.add(steps) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}
