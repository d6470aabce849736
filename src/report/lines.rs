//! Paragraphs and tables for a terminal.

use comfy_table::{CellAlignment, presets};

use super::format::{self, printable};
use super::table::{Table, shown_columns};

/// A message may hold a whole log, which the trial's folder keeps.
const MESSAGE_CHARS: usize = 400;
const MESSAGE_LINES: usize = 8;

/// Text that is safe for a terminal, whatever goes into it.
#[derive(Default)]
pub struct Lines(String);

impl Lines {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += printable(text.as_ref()).trim_end();
        self.0.push('\n');
    }

    /// Starts a paragraph.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Columns whose index is not in `left` hold numbers. Those with nothing to show are left out.
    pub fn table<const N: usize>(&mut self, header: [&str; N], left: &[usize], rows: &[[String; N]]) {
        let shown = shown_columns(N, 2, rows);
        let pick = |cells: &[String; N]| Vec::from_iter(shown.iter().map(|index| cells[*index].clone()));
        let rows = Vec::from_iter(rows.iter().map(pick));
        self.columns(&pick(&header.map(str::to_owned)), &rows, |column| left.contains(&shown[column]));
    }

    pub(super) fn titled(&mut self, table: &Table) {
        self.gap();
        self.line(&table.title);
        self.columns(&table.header, &table.rows, |column| column < table.names);
    }

    fn columns(&mut self, header: &[String], rows: &[Vec<String>], is_left: impl Fn(usize) -> bool) {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(header.iter().map(|heading| printable(heading)));
        table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            column.set_cell_alignment(if is_left(index) { CellAlignment::Left } else { CellAlignment::Right });
        }
        self.gap();
        table.lines().for_each(|line| self.line(line));
        self.gap();
    }

    /// A message of several lines, such as the end of a build's log, keeps its last ones.
    pub fn message(&mut self, start: &str, message: &str) {
        let mut lines = message.lines().filter(|line| !line.trim().is_empty());
        self.line(format!("{start}{}", format::shortened(lines.next().unwrap_or_default(), MESSAGE_CHARS)));
        let rest = Vec::from_iter(lines);
        for line in &rest[rest.len().saturating_sub(MESSAGE_LINES)..] {
            self.line(format!("    {}", format::shortened(line.trim(), MESSAGE_CHARS)));
        }
    }

    pub fn finish(mut self) -> String {
        self.0.truncate(self.0.trim_end().len());
        self.0 + "\n"
    }
}
