//! Reads the files that users write. They may have secrets, so no error quotes a line.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

pub fn text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The file's one line.
pub fn secret(path: &Path) -> Result<String> {
    let secret = text(path)?.trim().to_owned();
    ensure!(!secret.is_empty(), "{} is empty", path.display());
    Ok(secret)
}

pub fn toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = text(path)?;
    toml::from_str(&text).map_err(|mut error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        error.set_input(None);
        let (line, cause) = (1 + before.matches('\n').count(), error.to_string().trim().replace('\n', " "));
        let cause =
            match cause.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
                Some((_value, expected)) => format!("the value is of the wrong type, expected {expected}"),
                None => cause,
            };
        anyhow!("cannot use {}, line {line}: {cause}", path.display())
    })
}
