//! Aligned columns of numbers, followed by free text.

use anstyle::Style;

use crate::text::{BOLD, PLAIN, paint};

#[derive(Clone)]
pub(crate) struct Cell(pub String, pub Style);

impl Cell {
    pub fn plain(text: impl Into<String>) -> Self {
        Self(text.into(), PLAIN)
    }
}

/// The text comes last and is never padded, so one long name does not push the numbers off the screen.
pub(crate) struct Table {
    rows: Vec<(Vec<Cell>, Vec<Cell>)>,
}

impl Table {
    pub fn new(number_headings: Vec<String>, text_heading: &str) -> Self {
        let numbers = number_headings.into_iter().map(|heading| Cell(heading, BOLD)).collect();
        Self { rows: vec![(numbers, vec![Cell(text_heading.to_owned(), BOLD)])] }
    }

    /// Adds a row. Missing numbers are left blank, and the pieces of `text` are joined as they are.
    pub fn push(&mut self, numbers: Vec<Cell>, text: Vec<Cell>) {
        self.rows.push((numbers, text));
    }

    pub fn render(&self, colour: bool) -> String {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|(numbers, _)| numbers.get(column));
            cells.map(|cell| cell.0.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.rows[0].0.len()).map(width).collect();
        let blank = Cell::plain("");
        let mut rendered = String::new();
        for (numbers, text) in &self.rows {
            let mut line = String::new();
            for (column, &width) in widths.iter().enumerate().filter(|&(_, &width)| width > 0) {
                let Cell(number, style) = numbers.get(column).unwrap_or(&blank);
                line += &format!("  {}", paint(&format!("{number:>width$}"), *style, colour));
            }
            line += "  ";
            line.extend(text.iter().map(|Cell(piece, style)| paint(piece, *style, colour)));
            rendered += line.trim_end();
            rendered.push('\n');
        }
        rendered
    }
}
