//! Pages of names with their votes and waiters, for users' listings and for voters that join.

use std::{collections::BTreeSet, ops::Bound};

use super::Voter;
use crate::{
    clock::Moment,
    voter::{Answer, Listed, Name, Page},
};

const MOST_NAMES: usize = 1000;
const MOST_WAITERS_OF_A_NAME: usize = 1000;
/// A page ends once it has this many holders and waiters.
const MOST_LEASES: usize = 2000;

impl Voter {
    pub(super) fn list(&mut self, now: Moment, prefix: &str, after: Option<Name>, most: u32) -> Answer {
        let most = (most as usize).clamp(1, MOST_NAMES);
        let start = match after.as_deref() {
            Some(after) if after >= prefix => Bound::Excluded(after),
            _ => Bound::Included(prefix),
        };
        self.state.votes.settle();
        let voted = self.state.votes.settled_from(start).map(|(name, _)| name).take(most + 1);
        let awaited = self.queues.names_from(start).take(most + 1);
        let names: BTreeSet<&Name> = voted.chain(awaited).filter(|name| name.starts_with(prefix)).collect();

        let mut page = Page { mark: self.state.marks.highest(), ..Page::default() };
        let mut leases = 0;
        for name in names {
            if page.names.len() == most || leases >= MOST_LEASES {
                page.more = true;
                break;
            }
            let listed = self.listed(now, name);
            leases += listed.votes.len() + listed.waiters.len();
            page.names.push(listed);
        }
        Answer::Page(Box::new(page))
    }

    fn listed(&self, now: Moment, name: &Name) -> Listed {
        let holders = self.state.votes.of(name);
        let live = holders.iter().filter(|vote| vote.deadline > now);
        let votes: Vec<_> = live.map(|vote| vote.info(now)).collect();
        let waiters = self
            .queues
            .in_order(name)
            .filter(|(place, _)| holders.of_lease(place.lease).all(|vote| vote.deadline <= now))
            .map(|(place, waiter)| (place.ticket, place.lease, waiter.owner.clone()));
        Listed { name: name.clone(), waiters: waiters.take(MOST_WAITERS_OF_A_NAME).collect(), votes }
    }
}
