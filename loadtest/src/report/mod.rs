//! Presents results: as tables, as one line of JSON, and as a chart.

mod chart;
mod check;
mod comparison;
mod figures;

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
pub use chart::{Bar, Line, Panel};
pub use check::{Check, Target, Verdict};
use comfy_table::{CellAlignment, Table, presets};
pub use comparison::{Entry, Report, Row};
pub use figures::{Figures, Fold, Metric, P50, P99, readable};
use serde::Serialize;

/// Where results go.
#[derive(clap::Args)]
pub struct Output {
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    /// Draw a chart in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl Output {
    /// Fails before a long run, not after it, if the chart cannot be written.
    pub fn prepare(&self) -> Result<()> {
        let Some(path) = &self.svg else { return Ok(()) };
        let opened = File::options().create(true).append(true).open(path);
        opened.map(drop).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes what was asked for.
    pub fn finish(&self, json: &impl Serialize, panels: &[Panel]) -> Result<()> {
        if self.json {
            print(&serde_json::to_string(json)?)?;
        }
        let Some(path) = &self.svg else { return Ok(()) };
        std::fs::write(path, chart::draw(panels)?).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Prints the figures of a single run.
pub fn print_figures(title: &str, figures: &Figures) -> Result<()> {
    let mut table = table(["figure", "value"], 1);
    table.add_rows(figures.iter().map(|(metric, value)| [metric.label.to_owned(), readable(value)]));
    print(&format!("## {title}\n\n{table}\n"))
}

/// Says whether this is one.
pub fn warn_of_debug_build() -> Result<bool> {
    if cfg!(debug_assertions) {
        print("This is a debug build, which says nothing about speed. Build with --release.\n")?;
    }
    Ok(cfg!(debug_assertions))
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}

/// A Markdown table, which can be pasted into a document. Columns after the first `texts` hold numbers.
pub fn table<'a>(header: impl IntoIterator<Item = &'a str>, texts: usize) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header.into_iter().collect::<Vec<_>>());
    table.column_iter_mut().skip(texts).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}
