//! What sentinels say to each other: `SENTINEL GOSSIP`, with each one's seat and opinion, and `SENTINEL RAFT`.

use std::{collections::BTreeMap, hash::BuildHasher, io, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{View, Watch};
use crate::{
    authority::{Channel, Seat, Server, Transport, encode},
    clock::Moment,
    failover::{Address, AuthorityId, Order},
    link::{Link, Login},
    sentinel::context::Complaint,
    socket::ClientTls,
};

/// The version of both commands' bytes.
pub const PROTOCOL: &str = "1";

/// Both the question and the answer.
#[derive(Serialize, Deserialize)]
pub struct Gossip {
    id: String,
    address: Option<Address>,
    seat: Option<(AuthorityId, Seat)>,
    order: Option<Order>,
    nodes: Vec<Address>,
    primary: Address,
    is_down: bool,
}

impl Watch {
    fn gossip(&self, view: &View) -> Gossip {
        Gossip {
            id: self.context.id.clone(),
            address: self.context.own().map(|own| own.address),
            seat: view.group.as_ref().map(|group| (group.authority, group.seat)),
            // One that waits to be admitted must not keep a forgotten authority alive.
            order: view.judge.order().filter(|_| !view.seating.servers.is_empty()).cloned(),
            nodes: view.judge.nodes().keys().cloned().collect(),
            primary: view.judge.primary().clone(),
            is_down: view.judge.is_down(view.judge.primary()),
        }
    }

    pub fn answer_gossip(&self, gossip: &Gossip) -> Gossip {
        let mut view = self.view.lock();
        if let Some(address) = &gossip.address
            && self.is_related(&view, gossip)
        {
            view.meet(&self.context, Moment::now(), address, &gossip.id);
            self.hear(&mut view, address, gossip);
        }
        self.gossip(&view)
    }

    /// Whether it watches the same nodes, and does not merely use the same name.
    fn is_related(&self, view: &View, gossip: &Gossip) -> bool {
        match view.authority.zip(gossip.seat) {
            Some((own, (other, _))) => own == other,
            None => gossip.nodes.iter().any(|address| view.judge.nodes().contains_key(address)),
        }
    }

    fn hear(&self, view: &mut View, from: &Address, gossip: &Gossip) {
        let now = Moment::now();
        if gossip.id == self.context.id || !view.others.contains_key(from) {
            return;
        }
        if let Some(order) = &gossip.order {
            view.offer(now, order);
        }
        let seat =
            gossip.seat.filter(|(authority, _)| view.authority == Some(*authority)).map(|(_, seat)| seat);
        if let Some(seat) = seat {
            let mut directions = view.directions.lock();
            directions.retain(|_, address| address != from);
            directions.insert(seat, from.clone());
        }
        let server = foldhash::fast::FixedState::default().hash_one(&gossip.id);
        view.judge.handle_opinion(now, server, &gossip.primary, gossip.is_down);
        if let Some(other) = view.others.get_mut(from) {
            (other.id, other.seat, other.finds_primary_down) = (gossip.id.clone(), seat, gossip.is_down);
        }
        self.wake.notify_one();
    }

    pub(super) async fn gossip_with(self: Arc<Self>, address: Address) {
        let (mut link, mut news) = (self.context.link(&address), self.news.subscribe());
        let mut complaint = Complaint::default();
        loop {
            match self.exchange(&mut link).await {
                Err(cause) if cause.kind() == io::ErrorKind::Other => {
                    complaint.raise(format!("{}: the sentinel at {address} {cause}", self.name));
                }
                Err(_) => {}
                Ok(()) => complaint.settle(),
            }
            self.rest(&address, &mut news).await;
        }
    }

    async fn exchange(&self, link: &mut Link) -> io::Result<()> {
        let (own, problem) = (encode(&self.gossip(&self.view.lock())), io::Error::other::<String>);
        let words = [b"SENTINEL", &b"GOSSIP"[..], PROTOCOL.as_bytes(), self.name.as_bytes(), &own];
        let reply = link.call(&self.context.config.login, &words).await?;
        link.ends().inspect(|(local, _)| self.context.learn_host(*local));
        let (mut view, is_stock) = (self.view.lock(), reply.is_unknown());
        if !is_stock {
            let answer = reply.text().map_err(|cause| problem(format!("answers: {cause}")))?;
            let gossip: Gossip =
                postcard::from_bytes(&answer).map_err(|_| problem("answers in another version".into()))?;
            if gossip.id == self.context.id {
                view.others.remove(&link.address);
                return Ok(());
            }
            if !self.is_related(&view, &gossip) {
                return Err(problem("uses this name for other nodes, or for another authority".into()));
            }
            self.hear(&mut view, &link.address, &gossip);
        }
        let Some(other) = view.others.get_mut(&link.address) else { return Ok(()) };
        other.seat = other.seat.filter(|_| !is_stock);
        if other.answered_at.replace(Moment::now()).is_none() {
            self.tell_of_other(&view, "+sentinel", &link.address);
        }
        if is_stock {
            return Err(problem(
                "is Redis's own. It has no vote, and a failover by it can lose writes".into(),
            ));
        }
        Ok(())
    }
}

/// Where each seat was last heard from, which may be newer than what the group has recorded.
pub type Directions = Arc<Mutex<BTreeMap<Seat, Address>>>;

#[derive(Clone)]
pub struct Wires {
    pub name: String,
    pub login: Login,
    pub tls: ClientTls,
    pub directions: Directions,
}

pub struct Wire {
    wires: Wires,
    seat: Seat,
    link: Link,
}

impl Transport for Wires {
    type Channel = Wire;

    fn channel(&self, seat: Seat, server: &Server) -> Wire {
        Wire { wires: self.clone(), seat, link: Link::new(server.address.clone(), self.tls.clone()) }
    }
}

impl Channel for Wire {
    async fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>> {
        let Wires { name, login, tls, directions } = &self.wires;
        if let Some(moved) =
            directions.lock().get(&self.seat).filter(|address| **address != self.link.address)
        {
            self.link = Link::new(moved.clone(), tls.clone());
        }
        self.link
            .call(login, &[b"SENTINEL", b"RAFT", PROTOCOL.as_bytes(), name.as_bytes(), &request])
            .await?
            .text()
    }
}
