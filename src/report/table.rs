//! A table of text, which each form of a report sets in its own way.

use super::format;

pub struct Table {
    pub title: String,
    pub header: Vec<String>,
    /// So many columns at the left hold names, and the others hold figures.
    pub names: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Leaves out the columns of figures that have nothing to show.
    pub fn new<H: ToString>(
        title: impl ToString,
        header: impl IntoIterator<Item = H>,
        names: usize,
        rows: Vec<Vec<String>>,
    ) -> Self {
        let header = Vec::from_iter(header.into_iter().map(|heading| heading.to_string()));
        let shown = shown_columns(header.len(), names, &rows);
        let pick = |cells: &Vec<String>| shown.iter().map(|&column| cells[column].clone()).collect();
        Self { title: title.to_string(), header: pick(&header), names, rows: rows.iter().map(pick).collect() }
    }
}

/// Of `count` columns, the first `always`, and the others that have anything to show.
pub fn shown_columns(count: usize, always: usize, rows: &[impl AsRef<[String]>]) -> Vec<usize> {
    let has_value = |column: usize| rows.iter().any(|row| row.as_ref()[column] != format::NONE);
    (0..count).filter(|&column| column < always || has_value(column)).collect()
}
