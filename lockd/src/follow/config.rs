//! The follower's TOML file, checked.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use lockd_proto::cache::MAX_LABEL_BYTES;
use serde::Deserialize;

use super::{
    rule::{Rule, bare, place_in},
    source::Source,
};
use crate::config::{Address, files};

const AGAIN_AFTER: Duration = Duration::from_secs(1);
/// The keys of so long a time wait in memory.
const LONGEST_AGAIN_AFTER: Duration = Duration::from_secs(60);
/// With `lockd_` before it, it must fit PostgreSQL's 63 bytes.
const LONGEST_NAME: usize = 57;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    source: String,
    name: Option<String>,
    #[serde(alias = "password_file")]
    password_file: Option<PathBuf>,
    #[serde(alias = "ca_file")]
    ca_file: Option<PathBuf>,
    #[serde(alias = "again_after")]
    again_after: Option<String>,
    #[serde(alias = "metrics_listen")]
    metrics_listen: Option<Address>,
    #[serde(default)]
    table: Vec<Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    name: String,
    namespace: String,
    key: Option<String>,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    guard: bool,
}

pub struct Config {
    pub(super) source: Source,
    /// Tells this set of followers from others of the same database.
    pub(super) name: String,
    pub(super) again_after: Duration,
    pub metrics_listen: Option<Address>,
    pub(super) namespaces: Vec<String>,
    pub(super) rules: Vec<Rule>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::new(files::toml(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    fn new(file: File) -> Result<Self> {
        let password = file.password_file.as_deref().map(files::secret).transpose()?;
        let source =
            Source::parse(file.source.trim(), password, file.ca_file).context("`source` is wrong")?;
        let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '_';
        let usual = || source.database.to_lowercase().replace(|it| !is_plain(it), "_");
        let name = file.name.unwrap_or_else(|| usual().chars().take(LONGEST_NAME).collect());
        ensure!(
            (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_plain),
            "`name` must be 1 to {LONGEST_NAME} lower-case letters, digits and underscores"
        );
        let again_after = file.again_after.map(|text| humantime::parse_duration(text.trim())).transpose();
        let again_after = again_after.context("`again-after` must be a time such as \"500ms\"")?;
        let again_after = again_after.unwrap_or(AGAIN_AFTER);
        ensure!(again_after <= LONGEST_AGAIN_AFTER, "`again-after` must be at most {LONGEST_AGAIN_AFTER:?}");
        ensure!(!file.table.is_empty(), "there is no [[table]] to follow");

        let (mut namespaces, mut rules) = (Vec::<String>::new(), Vec::new());
        for Table { name, namespace, key, tags, guard } in file.table {
            let place = place_in(&mut namespaces, bare("namespace", &namespace, MAX_LABEL_BYTES)?.into());
            let rule = Rule::new(bare("name", &name, 256)?, place, key.as_deref(), &tags, guard);
            rules.push(rule.with_context(|| format!("the [[table]] {name:?} is wrong"))?);
        }
        Ok(Self { source, name, again_after, metrics_listen: file.metrics_listen, namespaces, rules })
    }

    /// The places of the namespaces that have a guard.
    pub(super) fn guarded(&self) -> impl Iterator<Item = usize> {
        let has_guard = |place: &usize| self.rules.iter().any(|it| it.has_guard && it.namespace == *place);
        (0..self.namespaces.len()).filter(has_guard)
    }

    /// Followers with other rules must not stand by for this one, which would not do their work.
    pub(super) fn election(&self) -> String {
        let mut rules: Vec<_> =
            self.rules.iter().map(|rule| self.digest(rule, &self.source.to_string())).collect();
        rules.sort();
        format!("lockd-follow/{}/{}", self.name, digest(&rules.concat()))
    }

    /// Changes with the rule, and with `more`.
    pub(super) fn digest(&self, rule: &Rule, more: &str) -> String {
        digest(&[&self.namespaces[rule.namespace], &rule.text, more].join("\0"))
    }
}

fn digest(text: &str) -> String {
    const_hex::encode(&sha1_smol::Sha1::from(text).digest().bytes()[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "source = \"postgres://app:hunter2@db/My-Shop\"\n\n[[table]]\nname = \"products\"\n\
        namespace = \"product\"\nkey = \"{id}\"\n";

    fn read(text: &str) -> Result<Config, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Config::read(file.path()).map_err(|cause| format!("{cause:#}"))
    }

    #[test]
    fn a_file_as_windows_saves_it_is_the_same_follower_and_one_with_other_rules_is_not() {
        let election = |text: &str| read(text).unwrap().election();
        assert!(election(FILE).starts_with("lockd-follow/my_shop/"));
        assert_eq!(election(&format!("\u{feff}{}", FILE.replace('\n', " \r\n"))), election(FILE));
        assert_eq!(election(&FILE.replace("hunter2", "new")), election(FILE));
        assert_ne!(election(&FILE.replace("{id}", "{sku}")), election(FILE));
        assert_ne!(election(&FILE.replace("@db", "@other")), election(FILE));
    }

    #[test]
    fn a_fault_is_named_and_the_password_is_not() {
        for (right, wrong, fault) in [
            ("Shop\"", "Shop", "line 1"),
            ("source", "sorce", "unknown field `sorce`"),
            ("postgres:", "oracle:", "postgres:// or mysql://"),
            ("hunter2", "12/hunter2", "percent-encode"),
            ("/My-Shop", "", "names no database"),
            ("\"product\"", "\"product \"", "a space at one end"),
            ("{id}", "{id", "no closing brace"),
            ("{id}", "{id:octal}", "the only format is hex"),
            ("key = \"{id}\"", "", "a key or tags"),
            ("key = \"{id}\"", "tags = [\"a\"]\nguard = true", "a guard needs a key"),
            ("\n\n", "\nagain-after = \"soon\"\n", "such as \"500ms\""),
        ] {
            let error = read(&FILE.replace(right, wrong)).err().unwrap();
            assert!(error.contains(fault) && !error.contains("hunter2"), "{error}");
        }
    }
}
