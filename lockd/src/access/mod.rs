//! Who may do what. Every call that names a lock, key or namespace comes down to [`Pass::permit`].

pub mod credentials;
mod tokens;
mod visitor;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::{
    tokens::Tokens,
    visitor::{TraceId, Visitor},
};

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Looks at locks, reads the cache, and checks tokens.
    Read,
    /// Takes locks, and changes the cache.
    Use,
    /// Revokes.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What the bearer of one token may do.
#[derive(Debug)]
pub struct Pass {
    /// The token's label, which is no secret.
    pub name: String,
    pub role: Role,
    /// What its locks' names, its namespaces and its fenced keys must begin with. None is all.
    pub prefixes: Option<Vec<String>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Unknown(&'static str),
    #[error("{0}")]
    Forbidden(String),
}

impl Pass {
    /// The node's own, and everybody's on a node without credentials.
    pub fn unlimited() -> Self {
        Self { name: String::new(), role: Role::Admin, prefixes: None }
    }

    pub fn covers(&self, name: &str) -> bool {
        self.prefixes.as_ref().is_none_or(|prefixes| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    }

    pub fn permit(&self, needed: Role, name: &str) -> Result<(), Denial> {
        let Self { name: token, role, prefixes } = self;
        let cause = if *role < needed {
            format!("the token {token:?} has the role {role}, and this needs {needed}")
        } else if !self.covers(name) {
            let prefixes = prefixes.as_deref().unwrap_or_default();
            format!(
                "the token {token:?} is only for names that begin with one of {prefixes:?}, and not for {name:?}"
            )
        } else {
            return Ok(());
        };
        Err(Denial::Forbidden(cause))
    }
}
