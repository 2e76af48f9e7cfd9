//! This node's seat in the authority: founding it, committing edits, and choosing its voters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{Bus, errands::TRY, wire::Dialer};
use crate::{
    authority::{self, Failure, Machine, Seat, Seating, Server, next_move},
    cluster::{
        Edit, Map, Member, NodeId, SlotState, TICK,
        message::{Answer, Request},
    },
    failover::AuthorityId,
};

pub type Group = authority::Group<Map, Dialer>;

impl Machine for Map {
    type Command = Edit;
    const VERSION: u32 = 1;

    fn apply(&mut self, edit: Edit) -> bool {
        self.edited(edit).map(|next| next.into_iter().for_each(|next| *self = next)).is_ok()
    }
}

/// The nodes that are to vote: five, three or one, those that answer first, and spread over the hosts and the shards.
fn choose(member: &Member, own: Seat, seating: &Seating) -> BTreeMap<Seat, Server> {
    let map = member.map();
    let seated =
        seating.servers.iter().filter_map(|(seat, it)| Some((NodeId::parse(it.id.as_bytes())?, *seat)));
    let told = member.told().filter_map(|(id, seat, _)| Some((id, seat?)));
    let seats: BTreeMap<NodeId, Seat> = seated.chain(told).chain([(member.id, own)]).collect();
    let mut left: Vec<_> =
        seats.iter().filter_map(|(id, seat)| Some((id, *seat, map.nodes.get(id)?))).collect();
    let wanted = if left.len() >= 5 {
        5
    } else if left.len() >= 3 {
        3
    } else {
        1
    };
    let mut chosen: Vec<(_, Seat, &crate::cluster::Node)> = Vec::new();
    while chosen.len() < wanted {
        let rank = |at: &usize| {
            let (id, seat, node) = left[*at];
            let on_host = chosen.iter().filter(|(.., it)| it.address.host == node.address.host).count();
            let in_shard = chosen.iter().filter(|(.., it)| it.shard == node.shard).count();
            (
                member.health().suspects.contains_key(id),
                on_host,
                !seating.voters.contains(&seat),
                in_shard,
                *id != member.id,
            )
        };
        let Some(best) = (0..left.len()).min_by_key(rank) else { break };
        chosen.push(left.remove(best));
    }
    chosen
        .into_iter()
        .map(|(id, seat, node)| (seat, Server { address: node.address.clone(), id: id.to_string() }))
        .collect()
}

impl Bus {
    async fn open_group(&self, cluster: AuthorityId) -> Result<Group, Failure> {
        let down_after = self.state.lock().settings.timeout;
        Group::open(&self.journal_of(cluster), cluster, down_after, self.dialer.clone()).await
    }

    pub(super) async fn close_group(&self) {
        let group = self.state.lock().group.take();
        if let Some(group) = group {
            group.close().await;
        }
    }

    /// Every node has a seat, so that any may be made a voter.
    pub(super) async fn govern(&self) {
        loop {
            if let Err(cause) = self.govern_once().await {
                tracing::error!("this node cannot take part in the cluster's authority: {cause}");
                sleep(Duration::from_secs(1)).await;
            }
            sleep(TICK).await;
        }
    }

    async fn govern_once(&self) -> Result<(), Failure> {
        let Some(group) = self.state.lock().group.clone() else {
            let _joining = self.joining.lock().await;
            let is_open = self.state.lock().group.is_some();
            if let Some(cluster) = self.map().cluster.filter(|_| !is_open) {
                let group = Arc::new(self.open_group(cluster).await?);
                self.state.lock().group = Some(group);
            }
            return Ok(());
        };
        if let Some(cause) = group.breakdown() {
            self.close_group().await;
            return Err(cause);
        }
        let committed = Some(group.state().borrow())
            .filter(|map| map.version > self.map().version)
            .map(|map| map.clone());
        committed
            .into_iter()
            .for_each(|map| self.offer(map).unwrap_or_else(|cause| tracing::error!("{cause}")));
        if group.is_leader() {
            let seating = group.seating();
            let chosen = choose(&self.state.lock().member, group.seat, &seating);
            // Nobody is let go before those who replace it have caught up.
            let is_ready =
                chosen.keys().all(|seat| seating.voters.contains(seat) || seating.caught_up.contains(seat));
            let spare = seating
                .servers
                .keys()
                .filter(|seat| !chosen.contains_key(seat) && (is_ready || !seating.voters.contains(seat)));
            if let Some(next) = next_move(&seating, &chosen, &spare.copied().collect::<BTreeSet<_>>()) {
                let _ = timeout(TRY, group.make(next)).await;
            }
        }
        Ok(())
    }

    /// Makes a lone node the first of a cluster, and the only voter of its authority.
    pub(super) async fn found_if_lone(&self) -> Result<(), String> {
        if self.map().cluster.is_some() {
            return Ok(());
        }
        let _joining = self.joining.try_lock().map_err(|_| "the other node is meeting another")?;
        let (cluster, id) = (AuthorityId::random(), self.state.lock().member.id);
        let first = Map { cluster: Some(cluster), ..self.own_map()? };
        let own = Server { address: first.nodes[&id].address.clone(), id: id.to_string() };
        let founding = async {
            let group = self.open_group(cluster).await?;
            group.found(own).await?;
            group.propose(&Edit::Found(Box::new(first))).await.map(|_| group)
        };
        let group = founding.await.map_err(|cause| format!("cannot found an authority: {cause}"))?;
        let (map, mut state) = (group.state().borrow().clone(), self.state.lock());
        self.adopt(&mut state, id, map)?;
        state.group = Some(Arc::new(group));
        Ok(())
    }

    /// Tries once. If it holds, this node's own map has the edit too.
    pub(super) async fn try_edit(&self, edit: Edit, is_passed_on: bool) -> Answer {
        let (map, group) = (self.map(), self.state.lock().group.clone());
        let answer = match (map.cluster, group.filter(|group| group.is_leader())) {
            (None, _) => return self.edit_alone(edit),
            (_, Some(group)) => timeout(TRY, commit(&group, edit))
                .await
                .unwrap_or_else(|_| unable("most voters do not answer")),
            _ if is_passed_on => unable("the authority has no leader"),
            (Some(cluster), None) => self.pass_on(&map, cluster, edit).await,
        };
        match &answer {
            Answer::Map(map) => self.offer((**map).clone()).map_or_else(Answer::Unable, |()| answer),
            _ => answer,
        }
    }

    fn edit_alone(&self, edit: Edit) -> Answer {
        let Ok(_joining) = self.joining.try_lock() else { return unable("the node is meeting another") };
        let mut state = self.state.lock();
        let (id, edited) = (state.member.id, state.member.map().edited(edit));
        let adopted = edited.and_then(|next| next.map_or(Ok(()), |next| self.adopt(&mut state, id, next)));
        adopted.map_or_else(Answer::Refused, |()| Answer::Done)
    }

    /// A node that hears from nobody, as after a change of its address, asks any other to find the leader.
    async fn pass_on(&self, map: &Map, cluster: AuthorityId, edit: Edit) -> Answer {
        let id = self.state.lock().member.id;
        let leader = self.state.lock().member.leader();
        let others: Vec<_> = map.nodes.keys().filter(|other| **other != id).copied().collect();
        let Some(node) = leader.or_else(|| fastrand::choice(others)).and_then(|id| map.nodes.get(&id)) else {
            return unable("the authority has no leader");
        };
        let idle = self.links.lock().pop().filter(|link| link.address == node.address);
        let mut link = idle.unwrap_or_else(|| self.dialer.link(node.address.clone()));
        // Only a node's own errand may take a detour, or one could go round in circles.
        let is_passed_on = leader.is_some() || !matches!(&edit, Edit::Moved(node, _) if *node == id);
        let answer = link.ask(&Request::Propose { cluster, edit, is_passed_on }, TRY).await;
        self.links.lock().push(link);
        answer.unwrap_or_else(|cause| unable(&format!("the authority's leader cannot be reached: {cause}")))
    }
}

fn unable(cause: &str) -> Answer {
    Answer::Unable(cause.into())
}

async fn commit(group: &Group, edit: Edit) -> Answer {
    let latest = || group.state().borrow().clone();
    let edited = group.state().borrow().edited(edit.clone());
    // What is refused, or changes nothing, needs no sync.
    let has_held = match (edited, &edit) {
        (Ok(Some(_)), _) => group.propose(&edit).await,
        // Tools repeat the end of each move on every primary.
        (Ok(None), Edit::SetSlot(.., SlotState::Node(_))) => group.confirm_by_lease().await.map(|()| false),
        _ => group.confirm().await.map(|()| false),
    };
    match has_held {
        Ok(true) => return Answer::Map(Box::new(latest())),
        Ok(false) => {}
        Err(cause) => return unable(&cause.to_string()),
    }
    let map = latest();
    match map.edited(edit) {
        Ok(None) => Answer::Map(Box::new(map)),
        Ok(Some(_)) => unable("the map has changed meanwhile"),
        Err(cause) => Answer::Refused(cause),
    }
}
