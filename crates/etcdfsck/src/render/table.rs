//! Tables that hold together on a narrow terminal.

use std::io::{self, Write};
use std::ops::Range;

use comfy_table::{CellAlignment, presets};
use etcdfsck_check::words::defuse;
use textwrap::core::display_width;

use crate::output::Output;

/// The space between two columns.
const GAP: usize = 2;

pub struct Table {
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    /// Columns that are aligned to the right.
    pub numbers: Range<usize>,
    pub when_too_wide: Fold,
}

pub enum Fold {
    /// Into several tables, each of which repeats the first column.
    Split,
    /// The cell of this column goes on a line below its row.
    MoveBelow(usize),
}

impl Table {
    pub fn new(heading: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { rows: vec![heading.into_iter().map(Into::into).collect()], numbers: 0..0, when_too_wide: Fold::Split }
    }

    pub fn add_row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| defuse(&cell)).collect());
    }

    pub fn write(&self, out: &mut Output) -> io::Result<()> {
        for line in self.lines_within(out.width().unwrap_or(usize::MAX)) {
            writeln!(out, "{line}")?;
        }
        Ok(())
    }

    fn lines_within(&self, width: usize) -> Vec<String> {
        let all: Vec<usize> = (0..self.rows[0].len()).collect();
        if self.width_of(&all) <= width {
            return self.lines_of(&all);
        }
        let mut lines = Vec::new();
        match self.when_too_wide {
            Fold::Split => {
                for part in self.parts_within(width) {
                    if !lines.is_empty() {
                        lines.push(String::new());
                    }
                    lines.extend(self.lines_of(&part));
                }
            }
            Fold::MoveBelow(moved) => {
                let others: Vec<usize> = all.into_iter().filter(|column| *column != moved).collect();
                for (line, row) in self.lines_of(&others).into_iter().zip(&self.rows) {
                    lines.extend([line, format!("   {}", row[moved])]);
                }
            }
        }
        lines
    }

    /// Each has the first column, and at least one more.
    fn parts_within(&self, width: usize) -> Vec<Vec<usize>> {
        let mut parts = Vec::new();
        let mut part = vec![0];
        for column in 1..self.rows[0].len() {
            if part.len() > 1 && self.width_of(&part) + GAP + self.width_of(&[column]) > width + 1 {
                parts.push(std::mem::replace(&mut part, vec![0]));
            }
            part.push(column);
        }
        parts.push(part);
        parts
    }

    fn width_of(&self, columns: &[usize]) -> usize {
        let widest = |column: usize| self.rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0);
        // A line begins with one space, and ends with none.
        columns.iter().map(|column| widest(*column) + GAP).sum::<usize>() - 1
    }

    fn lines_of(&self, columns: &[usize]) -> Vec<String> {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        for row in &self.rows {
            table.add_row(columns.iter().map(|column| &row[*column]));
        }
        for (drawn, column) in table.column_iter_mut().zip(columns) {
            if self.numbers.contains(column) {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().map(|line| line.trim_end().to_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_folded_only_if_it_does_not_fit() {
        let mut table = Table::new(["name", "path", "keys"]);
        table.numbers = 2..3;
        table.add_row(["a", "/var/lib/etcd", "7"].map(String::from));
        assert_eq!(table.lines_within(26), [" name  path           keys", " a     /var/lib/etcd     7"]);
        assert_eq!(table.lines_within(25), [" name  path", " a     /var/lib/etcd", "", " name  keys", " a        7"]);
        table.when_too_wide = Fold::MoveBelow(1);
        assert_eq!(table.lines_within(25), [" name  keys", "   path", " a        7", "   /var/lib/etcd"]);
    }
}
