//! Inspection and listing: the voters' pages, merged into what a majority may stand behind.

use std::collections::{BTreeMap, BTreeSet};

use lockd_store::voter::{Answer, Listed, Name, Page, Question, RoundId};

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
        let listing = merge(pages, needed);
        let outcome = match self.calls.get(call).map(|pending| &pending.call) {
            Some(Call::Inspect { name }) => {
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
fn merge(pages: Vec<Page>, needed: usize) -> Listing {
    let ends = pages.iter().filter(|page| page.more).filter_map(|page| page.names.last());
    let next = ends.map(|last| last.name.clone()).min();
    let mut by_name: BTreeMap<Name, Vec<Listed>> = BTreeMap::new();
    for listed in pages.into_iter().flat_map(|page| page.names) {
        if next.as_ref().is_none_or(|end| listed.name <= *end) {
            by_name.entry(listed.name.clone()).or_default().push(listed);
        }
    }
    let locks = by_name.into_iter().map(|(name, views)| merge_lock(name, &views, needed));
    Listing {
        locks: locks.filter(|lock| !lock.holders.is_empty() || !lock.waiters.is_empty()).collect(),
        next,
    }
}

fn merge_lock(name: Name, views: &[Listed], needed: usize) -> Lock {
    let votes = views.iter().flat_map(|view| &view.votes);
    let backed = votes
        .clone()
        .filter(|vote| votes.clone().filter(|other| other.lease == vote.lease).count() >= needed);
    let holder = backed.max_by_key(|vote| (vote.lease.token, vote.left));

    let mut places = BTreeMap::new();
    for (ticket, lease, owner) in views.iter().flat_map(|view| &view.waiters) {
        places.entry((ticket, lease)).or_insert((owner, 0)).1 += 1;
    }
    let mut shown: BTreeSet<_> = holder.iter().map(|vote| &vote.lease.id).collect();
    let waiters =
        places.into_iter().filter(|((_, lease), (_, count))| *count >= needed && shown.insert(lease));
    let waiters = waiters.map(|(_, (owner, _))| owner.clone()).collect();
    Lock { name, holders: holder.map(Holder::from).into_iter().collect(), waiters }
}
