//! A key's entry in the store: one string, which is only ever replaced whole, and only if it is as it was seen.
//!
//! ```text
//! mark:4   LKDc while it holds a claim, so that eviction can spare it; otherwise LKDv
//! edition:8   random, and new at each change. An entry that is only a new claim has one made from that claim's id and schema
//! Record      in Protocol Buffers. Times are milliseconds since 1970 on the store's clock
//! ```

use bytes::Bytes;
use lockd_proto::cache::MAX_SCHEMAS;
use prost::Message;
use redis::{Cmd, Pipeline, Value};

use super::{backend::SWAP, stamps::Proof};

pub const CLAIM_MARK: &[u8; 4] = b"LKDc";
const VALUE_MARK: &[u8; 4] = b"LKDv";
const HEAD: usize = 12;

#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(message, repeated, tag = 1)]
    slots: Vec<Slot>,
}

/// What one schema has.
#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(string, tag = 1)]
    schema: String,
    #[prost(message, optional, tag = 2)]
    pub value: Option<Stored>,
    #[prost(message, optional, tag = 3)]
    pub claim: Option<Claim>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Stored {
    #[prost(message, required, tag = 1)]
    pub proof: Proof,
    #[prost(fixed64, tag = 2)]
    pub fresh_until: u64,
    #[prost(fixed64, tag = 3)]
    pub expires_at: u64,
    /// None is absence.
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub bytes: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Claim {
    #[prost(message, required, tag = 1)]
    pub proof: Proof,
    #[prost(fixed64, tag = 2)]
    pub expires_at: u64,
    /// Whether its end must be announced.
    #[prost(bool, tag = 3)]
    pub is_awaited: bool,
}

impl Slot {
    /// Comparing two empty strings reads from a dangling address, which some processors take 100 ns to forgive.
    fn is_of(&self, schema: &str) -> bool {
        if schema.is_empty() { self.schema.is_empty() } else { self.schema == schema }
    }

    fn expires_at(&self) -> Option<u64> {
        self.value.as_ref().map(|it| it.expires_at).max(self.claim.as_ref().map(|it| it.expires_at))
    }
}

/// An entry as it was seen, without what has expired, to be read or changed.
#[derive(Default)]
pub struct Seen {
    /// None if there was no entry.
    head: Option<([u8; HEAD], usize)>,
    record: Record,
    /// That of the replacement which has been sent.
    edition: u64,
}

fn head(mark: &[u8; 4], edition: u64) -> [u8; HEAD] {
    let mut head = [0; HEAD];
    head[..4].copy_from_slice(mark);
    head[4..].copy_from_slice(&edition.to_le_bytes());
    head
}

/// The schema is part of it, so that a claim which is used with another is not taken for the entry.
fn first_edition(claim: u64, schema: &str) -> u64 {
    schema.bytes().fold(claim, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Seen {
    /// A string that is no entry counts as an empty one.
    pub fn new(reply: Value, now: u64) -> Self {
        let Value::BulkString(bytes) = reply else { return Self::default() };
        let (mut bytes, mut head) = (Bytes::from(bytes), [0; HEAD]);
        let len = bytes.len().min(HEAD);
        bytes::Buf::copy_to_slice(&mut bytes, &mut head[..len]);
        let is_entry = head.starts_with(VALUE_MARK) || head.starts_with(CLAIM_MARK);
        let mut record = Record::decode(bytes).ok().filter(|_| is_entry).unwrap_or_default();
        for slot in &mut record.slots {
            slot.value.take_if(|value| value.expires_at <= now);
            slot.claim.take_if(|claim| claim.expires_at <= now);
        }
        Self { head: Some((head, len)), record, edition: 0 }
    }

    /// What is there if nothing has happened since a claim on a missing key. The store's own TTL ends that claim.
    pub fn only_claimed(schema: &str, proof: &Proof) -> Self {
        let claim = Some(Claim { proof: proof.clone(), expires_at: u64::MAX, is_awaited: false });
        let record = Record { slots: vec![Slot { schema: schema.into(), value: None, claim }] };
        Self { head: Some((head(CLAIM_MARK, first_edition(proof.id, schema)), HEAD)), record, edition: 0 }
    }

    pub fn slot(&self, schema: &str) -> Option<&Slot> {
        self.record.slots.iter().find(|slot| slot.is_of(schema))
    }

    /// A schema too many displaces the one that would expire first.
    pub fn slot_mut(&mut self, schema: &str) -> &mut Slot {
        let slots = &mut self.record.slots;
        let at = slots.iter().position(|slot| slot.is_of(schema)).unwrap_or_else(|| {
            slots.sort_by_key(|slot| std::cmp::Reverse((slot.claim.is_some(), slot.expires_at())));
            slots.truncate(MAX_SCHEMAS - 1);
            slots.push(Slot { schema: schema.into(), ..Slot::default() });
            slots.len() - 1
        });
        &mut slots[at]
    }

    /// Adds the one command that writes the changes, whose reply is for [`Self::check_swap`].
    /// `claim` is the id of a claim that has just been put in.
    pub fn swap(&mut self, pipeline: &mut Pipeline, key: &str, now: u64, claim: Option<u64>) {
        self.record.slots.retain(|slot| slot.expires_at().is_some());
        let slots = &self.record.slots;
        self.edition = match (claim, &slots[..]) {
            (Some(claim), [Slot { value: None, schema, .. }]) => first_edition(claim, schema),
            _ => lockd_store::random_id(),
        };
        let ttl_ms = slots.iter().filter_map(Slot::expires_at).max().unwrap_or(0).saturating_sub(now).max(1);
        let mut bytes = Vec::new();
        if !slots.is_empty() {
            let mark = if slots.iter().any(|slot| slot.claim.is_some()) { CLAIM_MARK } else { VALUE_MARK };
            bytes.reserve_exact(HEAD + self.record.encoded_len());
            bytes.extend(head(mark, self.edition));
            self.record.encode_raw(&mut bytes);
        }
        pipeline.add_command(Cmd::with_capacity(8, key.len() + bytes.len() + 96));
        match &self.head {
            None => pipeline.arg(("SET", key, &bytes, "NX", "GET", "PX", ttl_ms)),
            Some((head, len)) => {
                pipeline.arg(("EVALSHA", SWAP.get_hash(), 1, key, &head[..*len], &bytes, ttl_ms))
            }
        };
    }

    /// Says whether the changes are in the store. If not, this becomes what is there instead.
    pub fn check_swap(&mut self, reply: Value, now: u64) -> bool {
        let is_done = match &reply {
            Value::Int(_) => true,
            // The command was sent again after its reply had been lost.
            Value::BulkString(bytes) => bytes.get(4..HEAD) == Some(&self.edition.to_le_bytes()),
            _ => self.head.is_none(),
        };
        if !is_done {
            *self = Self::new(reply, now);
        }
        is_done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read() {
        let stored = "4c4b4476 0100000000000000 0a2e 0a027632 1228 \
            0a12 090200000000000000 110300000000000000 11e803000000000000 19d007000000000000 2200";
        let reply = || Value::BulkString(const_hex::decode(stored.replace(' ', "")).unwrap());
        let proof = Proof { id: 2, namespace: 3, tags: Vec::new() };
        let value = Stored { proof, fresh_until: 1000, expires_at: 2000, bytes: Some(Bytes::new()) };
        assert_eq!(Seen::new(reply(), 1999).slot("v2").unwrap().value, Some(value));
        assert_eq!(Seen::new(reply(), 2000).slot("v2").unwrap().value, None);
    }

    #[test]
    fn a_schema_too_many_displaces_the_value_that_ends_first() {
        let mut seen = Seen::default();
        for expires_at in 1..=MAX_SCHEMAS as u64 + 1 {
            seen.slot_mut(&expires_at.to_string()).value = Some(Stored { expires_at, ..Stored::default() });
        }
        assert!(seen.record.slots.len() == MAX_SCHEMAS && seen.slot("1").is_none());
    }
}
