//! Which node has which slot, as far as the proxy knows.

use std::{io, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};

use super::Shared;
use crate::{
    cluster::{self, Listed, Slot},
    failover::Address,
    link::{Link, Login},
    socket::ClientTls,
};

const REFRESH: Duration = Duration::from_secs(1);
const SOONEST_REFRESH: Duration = Duration::from_millis(50);
/// A node that has not answered by then is not waited for alone.
const STAGGER: Duration = Duration::from_millis(100);

/// An index into [`Topology::nodes`], which only grows.
pub type NodeIndex = usize;

pub struct Node {
    pub address: Address,
    pub is_primary: bool,
}

pub struct Topology {
    pub nodes: Vec<Node>,
    owners: Box<[Option<u32>]>,
    /// Why the cluster could not be asked, the last time.
    pub trouble: Option<String>,
}

impl Default for Topology {
    fn default() -> Self {
        Self { nodes: Vec::new(), owners: vec![None; Slot::COUNT].into(), trouble: None }
    }
}

impl Topology {
    #[inline]
    pub fn owner(&self, slot: Slot) -> Option<NodeIndex> {
        self.owners[slot.index()].map(|node| node as NodeIndex)
    }

    pub fn assign(&mut self, slot: Slot, node: NodeIndex) {
        self.owners[slot.index()] = Some(node as u32);
    }

    fn note_primary(&mut self, address: &Address) -> NodeIndex {
        let node = self.nodes.iter().position(|node| node.address == *address).unwrap_or_else(|| {
            self.nodes.push(Node { address: address.clone(), is_primary: true });
            self.nodes.len() - 1
        });
        self.nodes[node].is_primary = true;
        node
    }

    pub fn adopt(&mut self, primaries: &[Listed]) {
        self.nodes.iter_mut().for_each(|node| node.is_primary = false);
        self.owners.fill(None);
        self.trouble = None;
        for primary in primaries {
            let node = self.note_primary(&primary.address);
            for (first, last) in primary.slots.ranges() {
                self.owners[first.index()..=last.index()].fill(Some(node as u32));
            }
        }
    }

    /// The reply to a command that has waited in vain for a slot to have an owner.
    pub fn down_error(&self) -> String {
        format!("CLUSTERDOWN {}", self.trouble.as_deref().unwrap_or("Hash slot not served"))
    }

    /// One slot of each node that has any.
    pub fn samples(&self) -> Vec<Slot> {
        let mut is_seen = vec![false; self.nodes.len()];
        let is_first =
            |slot: &Slot| self.owner(*slot).is_some_and(|node| !std::mem::replace(&mut is_seen[node], true));
        Slot::all().filter(is_first).collect()
    }
}

/// The nodes that can be asked about a cluster: those that were given, and the primaries that they have named.
pub struct Seeds {
    given: Vec<Address>,
    learnt: Vec<Address>,
    /// The one that answered last.
    link: Option<Link>,
    login: Login,
    tls: ClientTls,
}

impl Seeds {
    /// It connects only when it is asked.
    pub fn new(given: Vec<Address>, login: Login) -> Self {
        Self { given, learnt: Vec::new(), link: None, login, tls: None }
    }

    pub(super) fn with_tls(self, tls: ClientTls) -> Self {
        Self { tls, ..self }
    }

    /// What the first node to answer knows. One that finds the cluster down is believed only if no other answers.
    pub async fn primaries(&mut self) -> io::Result<Vec<Listed>> {
        let others = self.given.iter().chain(&self.learnt).map(|it| Link::new(it.clone(), self.tls.clone()));
        let (mut waiting, mut asked) = (self.link.take().into_iter().chain(others), FuturesUnordered::new());
        let mut outcome = Err(io::Error::other("no node was given"));
        loop {
            asked.extend(waiting.next().map(|link| ask(link, &self.login)));
            match timeout(STAGGER, asked.next()).await {
                Ok(Some(Ok((link, primaries, true)))) => {
                    (self.link, outcome) = (Some(link), Ok(primaries));
                    break;
                }
                Ok(Some(answer)) if outcome.is_err() => outcome = answer.map(|(_, primaries, _)| primaries),
                Ok(Some(_)) | Err(_) => {}
                Ok(None) => break,
            }
        }
        outcome.inspect(|primaries| self.learnt = primaries.iter().map(|it| it.address.clone()).collect())
    }
}

/// Also says whether the node finds the cluster up.
async fn ask(mut link: Link, login: &Login) -> io::Result<(Link, Vec<Listed>, bool)> {
    let address = link.address.clone();
    let mut call = async |what: &[u8]| {
        let text = link.call(login, &[b"CLUSTER", what]).await.and_then(|reply| reply.text());
        let text = text.map_err(|cause| io::Error::other(format!("{address}: {cause}")))?;
        io::Result::Ok(String::from_utf8_lossy(&text).into_owned())
    };
    let (is_up, nodes) = (call(b"INFO").await?.contains("cluster_state:ok"), call(b"NODES").await?);
    Ok((link, cluster::primaries(&nodes, &address), is_up))
}

pub async fn keep_current(mut seeds: Seeds, shared: Arc<Shared>) {
    loop {
        let found = seeds.primaries().await.map_err(|cause| cause.to_string());
        shared.topology.send_modify(|topology| match found {
            Ok(primaries) => topology.adopt(&primaries),
            Err(cause) if topology.trouble.is_some() => topology.trouble = Some(cause),
            Err(cause) => tracing::warn!(
                "the cluster cannot be asked for its slots: {}",
                topology.trouble.insert(cause)
            ),
        });
        sleep(SOONEST_REFRESH).await;
        let _ = timeout(REFRESH, shared.doubt.notified()).await;
    }
}
