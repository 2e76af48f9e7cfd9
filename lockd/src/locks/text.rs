//! Values as both APIs write them: leases, lease ids, cursors and durations.
//!
//! No error repeats its input, which may be a secret.

use std::time::Duration;

use lockd_store::voter::{AttemptId, Lease, LeaseId, Token};
use uuid::{Uuid, Version};

use super::Error;

pub fn lease_text(lease: Lease) -> String {
    let proof = u128::from(lease.attempt.0) << 64 | u128::from(lease.token.0);
    const_hex::encode([u128::from(lease.id).to_be_bytes(), proof.to_be_bytes()].as_flattened())
}

/// A made-up lease could name the vote that a voter keeps for an unknown holder, whose id is zero.
pub fn lease(text: &str) -> Result<Lease, Error> {
    let mut halves = [[0; 16]; 2];
    let decoded = const_hex::decode_to_slice(text, halves.as_flattened_mut());
    let [id, proof] = halves.map(u128::from_be_bytes);
    let id = decoded.ok().and_then(|()| if_random(Uuid::from_u128(id))).ok_or_else(|| {
        Error::Invalid("the lease is not one that lockd gave; pass the `lease` of the grant unchanged".into())
    })?;
    Ok(Lease { id, attempt: AttemptId((proof >> 64) as u64), token: Token(proof as u64) })
}

/// Two callers with one id would both get the lock, so ids that are plainly not random are refused.
pub fn lease_id(text: &str) -> Result<LeaseId, Error> {
    Uuid::try_parse(text).ok().and_then(if_random).ok_or_else(|| {
        Error::Invalid("lease_id must be a random (version 4) UUID made for this one acquire".into())
    })
}

fn if_random(id: Uuid) -> Option<LeaseId> {
    (id.get_version() == Some(Version::Random)).then(|| id.as_u128().into())
}

/// Safe in a URL as it is, whatever the name.
pub fn cursor_text(after: &str) -> String {
    const_hex::encode(after)
}

pub fn cursor(text: &str) -> Result<String, Error> {
    let name = const_hex::decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    name.ok_or_else(|| {
        Error::Invalid("the cursor is not one that lockd gave; pass `next_cursor` unchanged".into())
    })
}

/// Rounded down, so that nobody is promised more time than there is.
pub fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
