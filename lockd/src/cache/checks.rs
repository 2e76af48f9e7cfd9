//! What makes a request wrong, said before anything is done.

use lockd_proto::{
    MAX_BATCH,
    cache::*,
    v1::{BeginGuardRequest, Filling, GuardKeys, GuardRequest, HeldClaim, Invalidation, Lookup, Place},
};

use super::{Cache, Error, Result, layout::place_of, stamps::Proof};
use crate::access::Role;

pub trait Check {
    fn check(&self) -> Result<()>;

    /// Only of one that has passed.
    fn namespace(&self) -> &str;
}

impl Cache {
    /// Says what is wrong with the items, or why this handle's pass is not for them.
    pub fn admit<T: Check>(&self, needed: Role, items: &[T]) -> Result<()> {
        number("the number of items", Some(items.len() as u64), 0, MAX_BATCH as u64)?;
        items
            .iter()
            .try_for_each(|item| Ok(item.check().map(|()| self.1.permit(needed, item.namespace()))??))
    }
}

fn length(what: &str, bytes: usize, least: usize, most: usize) -> Result<()> {
    match bytes {
        _ if bytes < least => Err(Error::Invalid(format!("the {what} is empty"))),
        _ if bytes > most => Err(Error::Invalid(format!("the {what} has {bytes} bytes; the most is {most}"))),
        _ => Ok(()),
    }
}

fn number(field: &str, value: Option<u64>, least: u64, most: u64) -> Result<()> {
    match value.filter(|value| !(least..=most).contains(value)) {
        Some(value) => Err(Error::Invalid(format!("{field} is {value}; it must be from {least} to {most}"))),
        None => Ok(()),
    }
}

fn texts(what: &str, list: &[String], most: usize, most_bytes: usize) -> Result<()> {
    number(&format!("the number of {what}s"), Some(list.len() as u64), 0, most as u64)?;
    list.iter().try_for_each(|text| length(what, text.len(), 1, most_bytes))
}

fn place(place: Option<&Place>) -> Result<()> {
    let place =
        place.ok_or_else(|| Error::Invalid("the place is missing: name a namespace and a key".into()))?;
    length("namespace", place.namespace.len(), 1, MAX_LABEL_BYTES)?;
    length("key", place.key.len(), 1, MAX_KEY_BYTES)?;
    length("schema", place.schema.len(), 0, MAX_LABEL_BYTES)
}

fn claim(claim: &str) -> Result<()> {
    Proof::from_claim(claim)
        .map(drop)
        .ok_or_else(|| Error::Invalid("the claim is not one that lockd gave out".into()))
}

impl Check for Lookup {
    fn namespace(&self) -> &str {
        &place_of(&self.place).namespace
    }

    fn check(&self) -> Result<()> {
        place(self.place.as_ref())?;
        if !self.tags.is_empty() {
            texts("tag", &self.tags, MAX_TAGS, MAX_TAG_BYTES)?;
        }
        number("wait_ms", Some(self.wait_ms), 0, MAX_CLAIM_MS)?;
        number("claim_ttl_ms", self.claim_ttl_ms, 10, MAX_CLAIM_MS)
    }
}

impl Check for Filling {
    fn namespace(&self) -> &str {
        &place_of(&self.place).namespace
    }

    fn check(&self) -> Result<()> {
        place(self.place.as_ref())?;
        claim(&self.claim)?;
        if self.absent && !self.value.is_empty() {
            return Err(Error::Invalid("a fill that says `absent` takes no value".into()));
        }
        length("value", self.value.len(), 0, MAX_VALUE_BYTES)?;
        number("ttl_ms", self.ttl_ms, 1, MAX_TTL_MS)?;
        number("absent_ttl_ms", self.absent_ttl_ms, 1, MAX_TTL_MS)?;
        number("stale_ms", Some(self.stale_ms), 0, MAX_TTL_MS)?;
        number("jitter_percent", self.jitter_percent.map(u64::from), 0, 100)
    }
}

impl Check for HeldClaim {
    fn namespace(&self) -> &str {
        &place_of(&self.place).namespace
    }

    fn check(&self) -> Result<()> {
        place(self.place.as_ref())?;
        claim(&self.claim)?;
        number("claim_ttl_ms", self.claim_ttl_ms, 10, MAX_CLAIM_MS)
    }
}

impl Check for Invalidation {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn check(&self) -> Result<()> {
        length("namespace", self.namespace.len(), 1, MAX_LABEL_BYTES)?;
        if self.keys.is_empty() && self.tags.is_empty() && !self.all {
            return Err(Error::Invalid("an invalidation needs keys, tags or `all`".into()));
        }
        number("again_after_ms", Some(self.again_after_ms), 0, MAX_CLAIM_MS)?;
        texts("key", &self.keys, MAX_BATCH, MAX_KEY_BYTES)?;
        texts("tag", &self.tags, MAX_BATCH, MAX_TAG_BYTES)
    }
}

impl Check for BeginGuardRequest {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn check(&self) -> Result<()> {
        length("namespace", self.namespace.len(), 1, MAX_LABEL_BYTES)
    }
}

impl Check for GuardKeys {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn check(&self) -> Result<()> {
        texts("key", &self.keys, MAX_BATCH, MAX_KEY_BYTES)
    }
}

impl Check for GuardRequest {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn check(&self) -> Result<()> {
        length("namespace", self.namespace.len(), 1, MAX_LABEL_BYTES)?;
        [&self.add, &self.check].into_iter().try_for_each(|keys| texts("key", keys, MAX_BATCH, MAX_KEY_BYTES))
    }
}
