//! Stamps, by which a namespace or a tag is invalidated at the cost of one key.
//!
//! In the store a stamp is 16 bytes: the [`Run`] in which it was made, and a random number.

use std::iter;

use foldhash::HashMap;
use lockd_proto::cache::{MAX_CLAIM_MS, MAX_TAG_BYTES, MAX_TAGS};
use prost::Message;
use redis::{Pipeline, Value};

use super::{
    Cache, Result,
    backend::{self, Run, STAMP, bytes},
    layout::Layout,
};

/// A stamp outlives every claim that is made under it. Fills make it outlive their values too.
pub const STAMP_TTL_MS: u64 = 2 * MAX_CLAIM_MS;

/// What one load began under. Its hexadecimal form is the claim that the caller gets.
#[derive(Clone, PartialEq, Message)]
pub struct Proof {
    #[prost(fixed64, tag = 1)]
    pub id: u64,
    #[prost(fixed64, tag = 2)]
    pub namespace: u64,
    #[prost(message, repeated, tag = 3)]
    pub tags: Vec<Tag>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tag {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(fixed64, tag = 2)]
    stamp: u64,
}

impl Proof {
    pub fn to_claim(&self) -> String {
        const_hex::encode(self.encode_to_vec())
    }

    pub fn from_claim(claim: &str) -> Option<Self> {
        let proof = Self::decode(&const_hex::decode(claim).ok()?[..]).ok()?;
        let is_tag = |tag: &Tag| (1..=MAX_TAG_BYTES).contains(&tag.name.len());
        (proof.id != 0 && proof.tags.len() <= MAX_TAGS && proof.tags.iter().all(is_tag)).then_some(proof)
    }

    /// The namespace's stamp goes by the empty tag.
    pub fn stamps(&self) -> impl Iterator<Item = (&str, u64)> {
        iter::once(("", self.namespace)).chain(self.tags.iter().map(|tag| (&*tag.name, tag.stamp)))
    }
}

/// Those of one namespace. The outer option says whether it is wanted.
#[derive(Default)]
struct Scope {
    own: Option<Option<u64>>,
    tags: HashMap<String, Option<u64>>,
}

impl Scope {
    fn set(&mut self, tag: &str, stamp: Option<u64>) {
        if tag.is_empty() { self.own = Some(stamp) } else { _ = self.tags.insert(tag.into(), stamp) }
    }
}

/// The stamps that one batch needs, each read once.
#[derive(Default)]
pub struct Stamps {
    known: HashMap<String, Scope>,
    wanted: Vec<(String, String)>,
}

impl Stamps {
    fn entry(&self, namespace: &str, tag: &str) -> Option<Option<u64>> {
        let scope = self.known.get(namespace)?;
        if tag.is_empty() { scope.own } else { scope.tags.get(tag).copied() }
    }

    pub fn get(&self, namespace: &str, tag: &str) -> Option<u64> {
        self.entry(namespace, tag)?
    }

    /// Says whether it is new.
    pub fn want(&mut self, namespace: &str, tag: &str) -> bool {
        let is_new = self.entry(namespace, tag).is_none();
        if is_new {
            self.known.entry(namespace.into()).or_default().set(tag, None);
            self.wanted.push((namespace.into(), tag.into()));
        }
        is_new
    }

    pub fn want_all(&mut self, namespace: &str, proof: &Proof) {
        proof.stamps().for_each(|(tag, _)| _ = self.want(namespace, tag));
    }

    /// Adds a read of each that is wanted. The replies are for [`Self::note`].
    pub fn ask(&self, layout: &Layout, pipeline: &mut Pipeline) {
        self.wanted
            .iter()
            .for_each(|(namespace, tag)| _ = pipeline.cmd("GET").arg(layout.stamp(namespace, tag)));
    }

    pub fn note(&mut self, replies: impl IntoIterator<Item = Value>, run: Run) {
        for ((namespace, tag), reply) in self.wanted.drain(..).zip(replies) {
            let stamp =
                bytes(reply).strip_prefix(&run).and_then(|id| id.try_into().ok()).map(u64::from_le_bytes);
            self.known.entry(namespace).or_default().set(&tag, stamp);
        }
    }

    pub fn uphold(&self, namespace: &str, proof: &Proof) -> bool {
        proof.stamps().all(|(tag, stamp)| self.get(namespace, tag) == Some(stamp))
    }

    /// None if a stamp is missing.
    pub fn prove(&self, id: u64, namespace: &str, tags: &[String]) -> Option<Proof> {
        let tag = |name: &String| Some(Tag { name: name.clone(), stamp: self.get(namespace, name)? });
        Some(Proof {
            id,
            namespace: self.get(namespace, "")?,
            tags: tags.iter().map(tag).collect::<Option<_>>()?,
        })
    }
}

impl Cache {
    pub(super) async fn read_stamps(&self, stamps: &mut Stamps) -> Result<()> {
        if !stamps.wanted.is_empty() {
            let mut pipeline = Pipeline::new();
            stamps.ask(&self.0.layout, &mut pipeline);
            let (replies, run) = self.0.backend.run_unsynced(&pipeline).await?;
            stamps.note(replies, run);
        }
        Ok(())
    }

    /// Makes sure of the stamps that claims are about to name, each by its namespace and tag.
    pub(super) async fn make_stamps(&self, stamps: &mut Stamps, mut names: Vec<(&str, &str)>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        names.sort_unstable();
        names.dedup();
        let (mut pipeline, run) = (Pipeline::new(), self.0.backend.current_run().await?);
        for (namespace, tag) in names {
            let stamp = [run, lockd_store::random_id().to_le_bytes()].concat();
            backend::call(&mut pipeline, &STAMP, &self.0.layout.stamp(namespace, tag))
                .arg((stamp, STAMP_TTL_MS));
            stamps.wanted.push((namespace.into(), tag.into()));
        }
        let (replies, run) = self.0.backend.run_once(&pipeline).await?.unwrap_or_default();
        stamps.note(replies, run);
        Ok(())
    }
}
