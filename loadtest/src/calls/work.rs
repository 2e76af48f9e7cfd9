//! What is timed, whatever the interface.

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{HumanBytes, HumanCount};
use lockd::testing::Cluster;
use lockd_proto::{
    MAX_FENCED_BYTES, MAX_NAMES, MAX_TTL_MS,
    cache::MAX_VALUE_BYTES,
    v1::{AcquireRequest, locks_client::LocksClient},
};

use crate::{
    locks::{
        clients::{Locker, Release},
        kind::{self, Order},
    },
    servers::channel,
};

pub const NAMESPACE: &str = "calls";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// Acquire and release a lease of more and more names
    Lock,
    /// List more and more locks
    List,
    /// Write a larger and larger fenced key
    Fenced,
    /// Fill, read and invalidate a larger and larger value
    Value,
    /// The same for more and more small values
    Keys,
    /// The same for more and more large values
    Bulk,
    /// Build a guard of more and more keys
    Guard,
}

pub enum Call {
    Cycle(Order),
    /// So many are held.
    List(usize),
    WriteFenced(Bytes),
    /// Claims keys that are missing, and gives each this value.
    Fill(Vec<String>, Bytes),
    /// Each has a value of this length.
    Read(Vec<String>, usize),
    Invalidate(Vec<String>),
    BuildGuard(Vec<String>),
}

pub struct Step {
    pub title: String,
    pub call: Call,
}

impl Call {
    /// What an interface must count: the bytes of a read, and otherwise the leases, locks, keys or guards that it got.
    pub fn expected(&self) -> usize {
        match self {
            Self::Cycle(_) | Self::WriteFenced(_) | Self::BuildGuard(_) => 1,
            Self::List(held) => *held,
            Self::Fill(keys, _) | Self::Invalidate(keys) => keys.len(),
            Self::Read(keys, bytes) => keys.len() * bytes,
        }
    }
}

impl Kind {
    pub fn sizes(self) -> [usize; 3] {
        match self {
            Self::Lock => [1, 25, MAX_NAMES],
            Self::List => [1000, 100_000, 1_000_000],
            Self::Fenced => [100, 100 << 10, MAX_FENCED_BYTES],
            Self::Value => [100, 800 << 10, MAX_VALUE_BYTES],
            Self::Keys => [100, 10_000, 100_000],
            Self::Bulk => [10, 100, 1000],
            Self::Guard => [100_000, 1_000_000, 10_000_000],
        }
    }

    /// The steps leave the cluster ready for their next round.
    pub async fn prepare(self, size: usize, cluster: &Cluster) -> Result<Vec<Step>> {
        let (count, bytes) = (HumanCount(size as u64), HumanBytes(size as u64));
        let one = |title, call| vec![Step { title, call }];
        Ok(match self {
            Self::Lock => {
                let order = Order::new(kind::Kind::Exclusive, 0, "first".into(), 0);
                one(format!("Lock and release {count}"), Call::Cycle(Order { also: keys(size - 1), ..order }))
            }
            Self::List => {
                hold(size, cluster).await?;
                one(format!("List {count} locks"), Call::List(size))
            }
            Self::Fenced => one(format!("Write a fenced {bytes}"), Call::WriteFenced(value(size))),
            Self::Value => cached(1, size),
            Self::Keys => cached(size, 100),
            Self::Bulk => cached(size, 256 << 10),
            Self::Guard => one(format!("Build a guard of {count}"), Call::BuildGuard(keys(size))),
        })
    }
}

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("order:{number}")).collect()
}

fn value(bytes: usize) -> Bytes {
    let mut value = vec![0; bytes];
    fastrand::fill(&mut value);
    value.into()
}

fn cached(count: usize, bytes: usize) -> Vec<Step> {
    let what = format!("{} × {}", HumanCount(count as u64), HumanBytes(bytes as u64));
    let steps = [
        ("Fill", Call::Fill(keys(count), value(bytes))),
        ("Read", Call::Read(keys(count), bytes)),
        ("Invalidate", Call::Invalidate(keys(count))),
    ];
    steps.map(|(verb, call)| Step { title: format!("{verb} {what}"), call }).into()
}

async fn hold(locks: usize, cluster: &Cluster) -> Result<()> {
    let (stub, names) = (LocksClient::new(channel(&cluster.endpoint(0))?), keys(locks));
    let acquire = async |names: &[String]| {
        let (name, also) = (names[0].clone(), names[1..].into());
        let request = AcquireRequest { name, also, ttl_ms: Some(MAX_TTL_MS), ..AcquireRequest::default() };
        stub.clone().acquire(request).await.map(drop)
    };
    Ok(stream::iter(names.chunks(MAX_NAMES)).map(acquire).buffer_unordered(4).try_collect().await?)
}

/// Counts the lease if it lasted until its release.
pub async fn cycle(locker: &mut impl Locker, order: &Order) -> Result<usize> {
    let (lease, _) = locker.acquire(order).await?;
    Ok((locker.release(order, lease).await? == Release::Done).into())
}
