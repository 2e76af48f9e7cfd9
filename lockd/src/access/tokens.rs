//! The file of bearer tokens.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use serde::Deserialize;

use super::{Denial, Pass, Role};
use crate::config::files;

pub const SHORTEST_SECRET: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    token: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    secret: String,
    role: Role,
    prefixes: Option<Vec<String>>,
}

#[derive(Clone)]
pub enum Tokens {
    /// Everybody has this pass.
    Unneeded(Arc<Pass>),
    /// By their secrets. The map's hash has a random key, so how long a lookup takes tells nothing of them.
    Needed(HashMap<String, Arc<Pass>>),
}

impl Default for Tokens {
    fn default() -> Self {
        Self::Unneeded(Arc::new(Pass::unlimited()))
    }
}

/// A secret must be hard to guess, and fit in a header and a URL.
pub fn checked_secret(secret: &str) -> Result<&str> {
    let secret = secret.trim();
    ensure!(
        secret.len() >= SHORTEST_SECRET && secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "a secret must be at least {SHORTEST_SECRET} characters of ASCII, with no space; `openssl rand -hex 32` makes one"
    );
    Ok(secret)
}

impl Tokens {
    pub fn read(path: &Path) -> Result<Self> {
        Self::new(files::toml(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    fn new(file: File) -> Result<Self> {
        let mut passes = HashMap::new();
        for Entry { name, secret, role, prefixes } in file.token {
            let secret = checked_secret(&secret).with_context(|| format!("the token {name:?} is wrong"))?;
            ensure!(
                prefixes.as_ref().is_none_or(
                    |all| !all.is_empty() && all.iter().all(|it| !it.is_empty() && it == it.trim())
                ),
                "the token {name:?} has no prefixes, or one that is empty or has a space at one end; leave `prefixes` \
                 out to allow every name"
            );
            let other = passes.insert(secret.into(), Arc::new(Pass { name: name.clone(), role, prefixes }));
            ensure!(other.is_none(), "the token {name:?} has the secret of another");
        }
        ensure!(!passes.is_empty(), "it has no [[token]]");
        Ok(Self::Needed(passes))
    }

    /// Takes a request's `authorization` header.
    pub fn pass(&self, authorization: Option<&HeaderValue>) -> Result<Arc<Pass>, Denial> {
        let passes = match self {
            Self::Unneeded(pass) => return Ok(pass.clone()),
            Self::Needed(passes) => passes,
        };
        let bearer = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, secret) = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(Denial::Unknown(
            "this node needs a token; send the header `authorization: Bearer TOKEN`, or set LOCKD_TOKEN for the command line",
        ))?;
        passes
            .get(secret.trim())
            .cloned()
            .ok_or(Denial::Unknown("the token is not one of this node's tokens.toml"))
    }
}
