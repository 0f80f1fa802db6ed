//! Numbers distinct values in the order of their first use.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Table<Row> {
    pub rows: Vec<Row>,
    indices: FxHashMap<Row, u32>,
}

impl<Row: Copy + Eq + Hash> Table<Row> {
    pub fn new() -> Self {
        Self { rows: Vec::new(), indices: FxHashMap::default() }
    }

    pub fn index(&mut self, row: Row) -> u32 {
        *self.indices.entry(row).or_insert_with(|| {
            self.rows.push(row);
            self.rows.len() as u32 - 1
        })
    }

    pub fn find(&self, row: Row) -> Option<u32> {
        self.indices.get(&row).copied()
    }
}

impl<Row: Copy + Eq + Hash> FromIterator<Row> for Table<Row> {
    fn from_iter<Rows: IntoIterator<Item = Row>>(rows: Rows) -> Self {
        let mut table = Self::new();
        rows.into_iter().for_each(|row| _ = table.index(row));
        table
    }
}
