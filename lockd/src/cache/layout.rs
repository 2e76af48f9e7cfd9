//! What the cache keeps in its store. The format's version is part of every key's name.
//!
//! ```text
//! PREFIX 1:e:LENGTH:NAMESPACE:KEY   a hash. For each schema, the fields
//!     vSCHEMA   fresh_until:f64 expires_at:f64 proof is_found:u8 value
//!     cSCHEMA   expires_at:f64 proof
//!     wSCHEMA   there if somebody waits for that claim
//! PREFIX 1:n:NAMESPACE              a stamp
//! PREFIX 1:t:LENGTH:NAMESPACE:TAG   a stamp
//! PREFIX 1:g:NAMESPACE              a guard, as `filter` describes it
//! PREFIX 1:p:NAMESPACE              when the next load may begin
//! PREFIX 1:delayed                  a sorted set of invalidations, by when they are due
//! PREFIX 1:events                   the stream
//! ```
//!
//! Times are milliseconds since 1970, little-endian, and a proof is in postcard.

use bytes::Bytes;
use lockd_proto::v1::Place;
use serde::{Deserialize, Serialize};

/// Eight bytes that name the store's run, if it can forget writes, and eight random ones.
pub type Stamp = [u8; 16];

/// What one load began under. Its hexadecimal form is the claim that the caller gets.
#[derive(Serialize, Deserialize)]
pub struct Proof {
    pub id: [u8; 8],
    pub namespace: Stamp,
    pub tags: Vec<(String, Stamp)>,
}

impl Proof {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a proof is plain data")
    }

    pub fn from_claim(claim: &str) -> Option<Self> {
        postcard::from_bytes(&const_hex::decode(claim).ok()?).ok()
    }
}

fn time(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(time, rest)| (f64::from_le_bytes(*time) as u64, rest))
}

pub struct StoredValue {
    pub fresh_until: u64,
    pub expires_at: u64,
    pub proof: Proof,
    pub value: Option<Bytes>,
}

impl StoredValue {
    /// So many of its first bytes tell one from another.
    pub const HEAD: usize = 24;

    pub fn decode(bytes: &Bytes) -> Option<Self> {
        let (fresh_until, rest) = time(bytes)?;
        let (expires_at, rest) = time(rest)?;
        let (proof, rest) = postcard::take_from_bytes(rest).ok()?;
        let (is_found, value) = rest.split_first()?;
        Some(Self { fresh_until, expires_at, proof, value: (*is_found == 1).then(|| bytes.slice_ref(value)) })
    }
}

pub struct StoredClaim {
    pub expires_at: u64,
    pub proof: Proof,
}

impl StoredClaim {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (expires_at, proof) = time(bytes)?;
        Some(Self { expires_at, proof: postcard::from_bytes(proof).ok()? })
    }
}

pub struct Layout(String);

impl Layout {
    pub fn new(prefix: &str) -> Self {
        Self(format!("{prefix}1:"))
    }

    fn within(&self, kind: &str, namespace: &str, name: &str) -> String {
        [&self.0, kind, itoa::Buffer::new().format(namespace.len()), ":", namespace, ":", name].concat()
    }

    pub fn entry(&self, namespace: &str, key: &str) -> String {
        self.within("e:", namespace, key)
    }

    pub fn namespace(&self, namespace: &str) -> String {
        [&self.0, "n:", namespace].concat()
    }

    pub fn tag(&self, namespace: &str, tag: &str) -> String {
        self.within("t:", namespace, tag)
    }

    pub fn guard(&self, namespace: &str) -> String {
        [&self.0, "g:", namespace].concat()
    }

    pub fn pace(&self, namespace: &str) -> String {
        [&self.0, "p:", namespace].concat()
    }

    pub fn delayed(&self) -> String {
        [&self.0, "delayed"].concat()
    }

    /// A key that holds nothing of use.
    pub fn probe(&self) -> String {
        [&self.0, "probe"].concat()
    }

    pub fn events(&self) -> String {
        [&self.0, "events"].concat()
    }

    /// The key of each stamp that a proof names, with that stamp.
    pub fn stamps<'a>(
        &'a self,
        namespace: &'a str,
        proof: &'a Proof,
    ) -> impl Iterator<Item = (String, &'a Stamp)> {
        let tags = proof.tags.iter().map(move |(tag, stamp)| (self.tag(namespace, tag), stamp));
        [(self.namespace(namespace), &proof.namespace)].into_iter().chain(tags)
    }
}

/// The place of an item that has passed its check.
pub fn place_of(place: &Option<Place>) -> &Place {
    place.as_ref().expect("the item has been checked")
}

pub fn random_id() -> [u8; 8] {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).to_le_bytes()
}
