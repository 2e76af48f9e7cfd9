//! What the program that embeds a sentinel can see of a name.

use std::sync::Arc;

use tokio::sync::watch;

use super::{View, Watch};
use crate::failover::{Address, Sight};

/// What a node is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It does not answer.
    Unreachable,
    /// It serves nothing until the authority has given it a role.
    Waiting,
    /// It takes writes.
    Primary,
    /// It follows the primary, has every acknowledged write, and may be promoted.
    Replica,
    /// It follows the primary, and is not in sync yet.
    Syncing,
}

/// One node, as last polled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeState {
    /// Where it is.
    pub address: Address,
    /// What it is doing.
    pub role: Role,
    /// How many bytes of the primary's stream it lacks, to within one poll.
    pub lag: Option<u64>,
}

/// A cheap handle on one monitored name.
#[derive(Clone)]
pub struct Observer(pub(in crate::sentinel) Arc<Watch>);

impl Observer {
    /// The primary's address, from when one is known.
    pub fn primary(&self) -> watch::Receiver<Option<Address>> {
        self.0.primary.subscribe()
    }

    /// The configured peers in their order, or else every watched node.
    pub fn nodes(&self) -> Vec<NodeState> {
        let view = self.0.view.lock();
        let nodes = view.judge.nodes();
        let addresses: Vec<&Address> = match &self.0.context.config.fixed {
            Some(fixed) => fixed.peers.iter().map(|peer| &peer.store).collect(),
            None => nodes.keys().collect(),
        };
        let offset = |address| Some(nodes.get(address)?.answer.as_ref()?.offset());
        let state = |address| {
            let role = nodes.get(address).map_or(Role::Unreachable, |sight| role(&view, sight));
            let has_lag = matches!(role, Role::Primary | Role::Replica | Role::Syncing);
            let offsets = offset(view.judge.primary()).zip(offset(address)).filter(|_| has_lag);
            NodeState {
                address: Address::clone(address),
                role,
                lag: offsets.map(|(all, own)| all.saturating_sub(own)),
            }
        };
        addresses.into_iter().map(state).collect()
    }
}

fn role(view: &View, sight: &Sight) -> Role {
    let Some(answer) = sight.answer.as_ref().filter(|_| !sight.has_failed && !sight.is_down) else {
        return Role::Unreachable;
    };
    let leads = view.judge.order().zip(sight.report()).is_some_and(|(order, report)| {
        let is_told = report.order.as_ref().is_some_and(|own| own.record.primary == order.record.primary);
        is_told && (order.record.primary.data, order.record.primary.run) == (report.data, report.run)
    });
    match answer.follows() {
        None if leads => Role::Primary,
        None => Role::Waiting,
        Some(_) if answer.is_linked() && view.is_member(sight) => Role::Replica,
        Some(_) => Role::Syncing,
    }
}
