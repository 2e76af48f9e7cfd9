//! Reads a trace: a file with one key a line, plain or gzipped.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;

/// Keys are numbered in the order in which they first appear.
pub fn read(path: &Path) -> Result<Vec<usize>> {
    let (file, is_packed) = (File::open(path)?, path.extension().is_some_and(|extension| extension == "gz"));
    let text = io::read_to_string(if is_packed {
        Box::new(GzDecoder::new(file)) as Box<dyn Read>
    } else {
        Box::new(file)
    })?;
    let mut numbers = HashMap::new();
    let number = |line| {
        let next = numbers.len();
        *numbers.entry(line).or_insert(next)
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let reads: Vec<usize> = lines.map(number).collect();
    ensure!(!reads.is_empty(), "it is empty");
    Ok(reads)
}
