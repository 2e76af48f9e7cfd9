//! Inspection and listing: the voters' pages, merged into what a majority may stand behind.

use std::collections::{BTreeMap, BTreeSet};

use lockd_store::voter::{Answer, Listed, Mode, Name, Page, Question, RoundId, VoteInfo};

use super::{
    CallKey, Coordinator,
    rounds::{Purpose, Round},
};
use crate::locks::{Call, Holder, Listing, Lock, Outcome};

impl Coordinator {
    pub(super) fn list(
        &mut self,
        prefix: Name,
        after: Option<Name>,
        most: u32,
        call: Option<CallKey>,
    ) -> RoundId {
        self.ask(self.membership.voting(), Question::List { prefix, after, most }, Purpose::List, call)
    }

    pub(super) fn review_listing(&mut self, id: RoundId, round: &mut Round) {
        if round.call.is_none() || !self.has_heard_enough(id, round) {
            return;
        }
        let Some(call) = self.settle(round) else { return };
        let pages = round.others.drain(..).filter_map(|(_, answer)| match answer {
            Answer::Page(page) => Some(*page),
            _ => None,
        });
        let pages: Vec<Page> = pages.collect();
        if pages.len() < self.links.majority() {
            return self.retry(call, round.began);
        }
        // A voter that was not heard may have anything.
        let needed = self.links.majority() - (self.links.len() - pages.len());
        let listing = merge(pages, needed, self.links.majority());
        let Some(pending) = self.calls.get_mut(call) else { return };
        let outcome = match &pending.call {
            Call::Revoke { name, only, at_once } => {
                let holders =
                    listing.locks.into_iter().filter(|lock| lock.name == *name).flat_map(|lock| lock.holders);
                let holders = holders.filter(|holder| only.is_none_or(|token| token == holder.lease.token));
                let holders = holders.map(|holder| holder.once_revoked(*at_once));
                (pending.round, pending.targets) = (None, Some(Box::new(holders.collect())));
                return self.begin(call);
            }
            Call::Inspect { name } => {
                let free = || Lock { name: name.clone(), holders: Vec::new(), waiters: Vec::new() };
                let lock = listing.locks.into_iter().find(|lock| lock.name == *name);
                Outcome::Lock(Box::new(lock.unwrap_or_else(free)))
            }
            _ => Outcome::Listing(Box::new(listing)),
        };
        self.finish(call, outcome);
    }
}

/// Keeps what `needed` of the pages agree on, as far as all of them reach.
fn merge(pages: Vec<Page>, needed: usize, majority: usize) -> Listing {
    let ends = pages.iter().filter(|page| page.more).filter_map(|page| page.names.last());
    let next = ends.map(|last| last.name.clone()).min();
    let mut by_name: BTreeMap<Name, Vec<Listed>> = BTreeMap::new();
    for listed in pages.into_iter().flat_map(|page| page.names) {
        if next.as_ref().is_none_or(|end| listed.name <= *end) {
            by_name.entry(listed.name.clone()).or_default().push(listed);
        }
    }
    let locks = by_name.into_iter().map(|(name, views)| merge_lock(name, &views, needed, majority));
    Listing {
        locks: locks.filter(|lock| !lock.holders.is_empty() || !lock.waiters.is_empty()).collect(),
        next,
    }
}

fn merge_lock(name: Name, views: &[Listed], needed: usize, majority: usize) -> Lock {
    let mut votes: BTreeMap<_, (Holder, usize)> = BTreeMap::new();
    for vote @ VoteInfo { lease, left, standing, .. } in views.iter().flat_map(|view| &view.votes) {
        let (holder, count) = votes.entry((lease.token, lease.attempt)).or_insert_with(|| (vote.into(), 0));
        *count += 1;
        (holder.expires_in, holder.standing) = (holder.expires_in.max(*left), holder.standing.max(*standing));
        holder.is_certain = *count >= majority;
    }
    // Of those that conflict, only one can be a lease: one that has a majority, or else the latest.
    let mut backed: Vec<_> =
        votes.into_values().filter(|(_, count)| *count >= needed).map(|(it, _)| it).collect();
    backed.sort_by_key(|holder| std::cmp::Reverse((holder.is_certain, holder.lease.token)));
    let (kind, mut shown, mut modes) =
        (backed.first().map(|it| it.lease.mode.kind()), BTreeSet::new(), BTreeSet::new());
    backed.retain(|Holder { lease, .. }| {
        Some(lease.mode.kind()) == kind
            && (lease.mode == Mode::Shared || modes.insert(lease.mode))
            && shown.insert(lease.id)
    });
    backed.sort_by_key(|holder| holder.lease.token);

    let mut places = BTreeMap::new();
    for (ticket, lease, owner) in views.iter().flat_map(|view| &view.waiters) {
        places.entry((ticket, lease)).or_insert((owner, 0)).1 += 1;
    }
    let waiters =
        places.into_iter().filter(|((_, lease), (_, count))| *count >= needed && shown.insert(**lease));
    let waiters = waiters.map(|(_, (owner, _))| owner.clone()).collect();
    Lock { name, holders: backed, waiters }
}
