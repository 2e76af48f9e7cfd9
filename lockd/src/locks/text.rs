//! Values as both APIs write them: leases, lease ids, cursors and durations.
//!
//! No error repeats its input, which may be a secret.

use std::time::Duration;

use lockd_store::voter::{AttemptId, Lease, LeaseId, Mode, Names, Token};
use uuid::{Uuid, Version};

use super::Error;

/// What a lease has beyond its 32 bytes, unless it is exclusive and of one name: its mode, and a digest of its names.
/// Without that, a caller who forgot some names could renew the rest, and believe that it held them all.
fn particulars(names: &Names, mode: Mode) -> Vec<u8> {
    if mode == Mode::Exclusive && names.more().is_empty() {
        return Vec::new();
    }
    let mut bytes = postcard::to_vec(&mode).expect("a mode is plain data");
    if !names.more().is_empty() {
        let names = postcard::to_vec(names).expect("names are plain data");
        bytes.extend(&sha1_smol::Sha1::from(names).digest().bytes()[..8]);
    }
    bytes
}

pub fn lease_text(names: &Names, lease: Lease) -> String {
    let proof = u128::from(lease.attempt.0) << 64 | u128::from(lease.token.0);
    let text = const_hex::encode([u128::from(lease.id).to_be_bytes(), proof.to_be_bytes()].as_flattened());
    let more = particulars(names, lease.mode);
    if more.is_empty() { text } else { text + &const_hex::encode(more) }
}

/// A made-up lease could name the vote that a voter keeps for an unknown holder, whose id is zero.
pub fn lease(text: &str, names: &Names) -> Result<Lease, Error> {
    let read = || {
        let ((head, more), mut halves) = (text.split_at_checked(64)?, [[0; 16]; 2]);
        const_hex::decode_to_slice(head, halves.as_flattened_mut()).ok()?;
        let [id, proof] = halves.map(u128::from_be_bytes);
        let more = if more.is_empty() { Vec::new() } else { const_hex::decode(more).ok()? };
        let mode = if more.is_empty() { Mode::Exclusive } else { postcard::from_bytes(&more).ok()? };
        let (attempt, token) = (AttemptId((proof >> 64) as u64), Token(proof as u64));
        mode.is_valid().then_some((Lease { id: if_random(Uuid::from_u128(id))?, attempt, token, mode }, more))
    };
    let cause = match read() {
        Some((lease, more)) if more.iter().eq(&particulars(names, lease.mode)) => return Ok(lease),
        Some(_) => "the lease is for other names; pass the same name and `also` as to the acquire",
        None => "the lease is not one that lockd gave; pass the `lease` of the grant unchanged",
    };
    Err(Error::Invalid(cause.into()))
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
