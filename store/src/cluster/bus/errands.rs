//! What operators ask for: edits, a failover, and joining or leaving a cluster.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Bus, fresh_id, lone_map};
use crate::{
    cluster::{
        Edit, Map, SlotState, TICK,
        message::{Answer, Request},
    },
    failover::{Address, AuthorityId, Primary},
};

/// How long an errand is tried for, which covers an election.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long one try waits for another node.
pub const TRY: Duration = Duration::from_secs(2);

pub enum Errand {
    Edit(Edit),
    Meet(Address),
    Failover { takes_over: bool },
    Reset { is_hard: bool },
}

impl Bus {
    pub(super) async fn run_errand(&self, errand: Errand) -> Result<(), String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let answer = match &errand {
                Errand::Edit(edit) => self.edit(edit).await,
                Errand::Meet(address) => self.meet(address.clone()).await,
                Errand::Failover { takes_over } => {
                    let edit = self.state.lock().member.succession(*takes_over)?;
                    match self.try_edit(edit, false).await {
                        Answer::Refused(cause) => Answer::Unable(cause),
                        answer => answer,
                    }
                }
                Errand::Reset { is_hard } => self.reset(*is_hard, Instant::now() + TRY >= deadline).await,
            };
            match answer {
                Answer::Refused(cause) => return Err(cause),
                Answer::Unable(cause) if Instant::now() >= deadline => {
                    return Err(format!("It is not done, and yet may be: {cause}"));
                }
                // Two nodes that meet each other at once must not keep doing so.
                Answer::Unable(_) => sleep(TICK.mul_f32(fastrand::f32())).await,
                _ => return Ok(()),
            }
        }
    }

    /// A tool that mends a slot has one node disown it and give it to another, and then sends keys there. Gossip may
    /// have told the other only of the first step, and it would refuse them, so it is told of the second at once.
    async fn edit(&self, edit: &Edit) -> Answer {
        let heir = match *edit {
            Edit::SetSlot(own, slot, SlotState::Node(to))
                if to != own && self.map().owner(slot).is_none() =>
            {
                Some(to)
            }
            _ => None,
        };
        let answer = self.try_edit(edit.clone(), false).await;
        if let Answer::Map(map) = &answer
            && let Some(heir) = heir.and_then(|id| map.nodes.get(&id))
        {
            // The edit holds either way, and gossip reaches a node that does not answer now.
            let _ = self.dialer.link(heir.address.clone()).ask(&Request::Adopt(map.clone()), TRY).await;
        }
        answer
    }

    /// Whether it is in a cluster of several, which has not forgotten it.
    pub(super) fn is_member(&self) -> bool {
        let state = self.state.lock();
        state.member.map().order_for(state.member.id).is_some()
    }

    async fn meet(&self, address: Address) -> Answer {
        let (Some(cluster), true) = (self.map().cluster, self.is_member()) else {
            return self.join(address).await;
        };
        let (own, mut link) = (self.own_address(&self.state.lock()), self.dialer.link(address.clone()));
        let answer = link.ask(&Request::Invite(cluster, own), 2 * TRY).await;
        answer.unwrap_or_else(|cause| Answer::Refused(format!("Cannot meet {address}: {cause}")))
    }

    /// This lone node's map, with its true address and data.
    pub(super) fn own_map(&self) -> Result<Map, String> {
        let state = self.state.lock();
        let (mut map, address) = ((**state.member.map()).clone(), self.own_address(&state));
        let (report, _) = state.report.as_ref().ok_or("the node is still loading")?;
        map.nodes.values_mut().for_each(|node| node.address = address.clone());
        let primary = Primary { address, data: report.data, run: report.run };
        map.shards.values_mut().for_each(|shard| shard.record.primary = primary.clone());
        Ok(map)
    }

    pub(super) async fn join(&self, address: Address) -> Answer {
        let Ok(_joining) = self.joining.try_lock() else {
            return Answer::Unable("the node is meeting another".into());
        };
        if self.map().cluster.is_some() {
            return Answer::Refused(
                "Both nodes have been in clusters, which cannot be merged; CLUSTER RESET one".into(),
            );
        }
        let mut link = self.dialer.link(address.clone());
        if let Err(cause) = link.connect().await {
            return Answer::Refused(format!("Cannot meet {address}: {cause}"));
        }
        let joined = async {
            let lone = self.own_map()?;
            if lone.nodes.values().any(|node| node.address == address) {
                return Ok(Answer::Done);
            }
            match link
                .ask(&Request::Join(Box::new(lone)), 2 * TRY)
                .await
                .map_err(|cause| cause.to_string())?
            {
                Answer::Map(map) => {
                    let mut state = self.state.lock();
                    let id = state.member.id;
                    self.adopt(&mut state, id, *map).map(|()| Answer::Done)
                }
                other => Ok(other),
            }
        };
        joined.await.unwrap_or_else(Answer::Unable)
    }

    /// A voter first leaves the others time to replace it, unless it `is_late`.
    async fn reset(&self, is_hard: bool, is_late: bool) -> Answer {
        let _joining = self.joining.lock().await;
        let (map, group) = (self.map(), self.state.lock().group.clone());
        if let Some(group) = group {
            let id = self.state.lock().member.id;
            // Whether it has been forgotten, it may learn only by asking.
            let is_forgotten = !map.nodes.contains_key(&id) || {
                let address = self.own_address(&self.state.lock());
                let asking = self.try_edit(Edit::Moved(id, address), false).await;
                matches!(asking, Answer::Refused(_))
            };
            if is_forgotten && !is_late && group.is_leader() {
                return Answer::Unable("it leads the authority".into());
            }
        }
        self.close_group().await;
        let mut state = self.state.lock();
        let id = if is_hard { fresh_id() } else { state.member.id };
        let epoch = if is_hard { 0 } else { map.epoch };
        let lone = Map { epoch, ..lone_map(id, self.own_address(&state)) };
        let adopted = self.adopt(&mut state, id, lone);
        if let Some(cluster) = map.cluster.filter(|_| adopted.is_ok()) {
            let _ = std::fs::remove_file(self.journal_of(cluster));
        }
        adopted.map_or_else(Answer::Refused, |()| Answer::Done)
    }

    pub(super) fn journal_of(&self, cluster: AuthorityId) -> std::path::PathBuf {
        self.dir.join(format!("authority-{cluster}.journal"))
    }
}
