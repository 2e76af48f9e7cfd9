//! Which roster the voters work under, and the seating of those that are new. Why this is safe is told
//! with [`Roster`]. Every coordinator does this work, and any of them may finish it.

use std::time::Duration;

use lockd_store::{
    clock::Moment,
    voter::{Answer, DeploymentId, Name, Op, Question, Roster, RoundId, Status, VoterId},
};

use super::{
    Coordinator, GRACE,
    links::{Haste, Links, Voters},
    rounds::{Purpose, Round},
};
use crate::locks::{Error, Health, Problem};

/// Voters get this long to follow one order to enlist before they are given the next.
const ENLIST_PAUSE: Duration = Duration::from_millis(200);

/// The copying of every other member's votes to one newcomer, a page at a time.
struct Join {
    newcomer: usize,
    /// The members still to be copied from.
    sources: Voters,
    /// How far the first of them has been copied.
    after: Option<Name>,
    step: Step,
    round: RoundId,
}

#[derive(Clone, Copy)]
enum Step {
    List,
    Import,
    Admit,
}

pub struct Membership {
    /// The roster that a majority has.
    roster: Option<Roster>,
    seated: Voters,
    voting: Voters,
    deployment: Option<DeploymentId>,
    /// Since when too few have been voting.
    lost_since: Option<Moment>,
    /// When the node will call itself ready although a voter is missing. Unset until the first quorum.
    settled_at: Option<Moment>,
    problem: Option<Problem>,
    next_enlist: Moment,
    join: Option<Join>,
}

impl Membership {
    pub fn new(now: Moment) -> Self {
        Self {
            roster: None,
            seated: Voters::default(),
            voting: Voters::default(),
            deployment: None,
            lost_since: Some(now),
            settled_at: None,
            problem: None,
            next_enlist: now,
            join: None,
        }
    }

    /// The reachable members of the roster.
    pub fn seated(&self) -> Voters {
        self.seated
    }

    pub fn voting(&self) -> Voters {
        self.voting
    }

    pub fn lost_since(&self) -> Option<Moment> {
        self.lost_since
    }

    pub fn stop_joining(&mut self) {
        self.join = None;
    }
}

impl Coordinator {
    pub(super) fn take_status(&mut self, voter: usize, status: Status) {
        let (roster, voting) = (status.roster.clone(), status.voting);
        let before = self.links.set_status(voter, status);
        self.output.health_changed = true;
        if before.is_none() {
            self.register_waiters(voter);
        }
        if before.is_none_or(|before| (before.roster, before.voting) != (roster, voting)) {
            self.review_membership();
        }
    }

    pub(super) fn review_membership(&mut self) {
        self.count_members();
        if self.membership.problem.is_none() {
            self.enlist();
            self.begin_join();
        }
    }

    fn count_members(&mut self) {
        let (links, membership, now) = (&mut self.links, &mut self.membership, self.now.boot);
        membership.problem = conflict(links);
        let roster =
            working_roster(links).filter(|_| !matches!(membership.problem, Some(Problem::Repeated(..))));
        // A status from an earlier roster could hide that its voter has been admitted to a deployment.
        if roster != membership.roster || !all_are_on(links, roster.as_ref()) {
            membership.join = None;
        }
        links.set_roster(roster.as_ref());
        let members =
            links.statuses().filter(|(_, status)| roster.iter().any(|on| on.seat_of(status.id).is_some()));
        let voting =
            members.clone().filter(|(_, status)| status.voting && Some(&status.roster) == roster.as_ref());
        let was_voting = membership.voting;
        membership.seated = members.map(|(voter, _)| voter).collect();
        membership.voting = voting.clone().map(|(voter, _)| voter).collect();
        if membership.voting.len() >= links.majority() {
            membership.lost_since = None;
            membership.deployment = voting.filter_map(|(_, status)| status.deployment).next();
            let settled_at = membership.settled_at.get_or_insert(now + GRACE);
            if membership.voting == links.all() {
                *settled_at = now.min(*settled_at);
            }
            self.output.voter_returned |= !membership.voting.without(was_voting).is_empty();
        } else {
            membership.lost_since.get_or_insert(now);
        }
        membership.roster = roster;
        self.output.health_changed = true;
    }

    /// Brings the voters onto one roster that seats all of them.
    fn enlist(&mut self) {
        let statuses: Vec<&Status> = self.links.statuses().map(|(_, status)| status).collect();
        let rosters: Vec<&Roster> = statuses.iter().map(|status| &status.roster).collect();
        let Some(mut target) = rosters.iter().copied().max_by_key(|roster| roster.epoch).cloned() else {
            return;
        };
        let suits_all = |roster: &Roster| {
            let suits = |status: &&Status| status.roster == *roster || status.accepts(roster);
            roster.seats.len() == self.links.len() && statuses.iter().all(suits)
        };
        if statuses.len() == self.links.len() && !suits_all(&target) {
            target =
                Roster::after(&rosters, &statuses.iter().map(|status| status.id).collect::<Vec<VoterId>>());
            if !suits_all(&target) {
                self.membership.problem = Some(Problem::DataLost);
                return;
            }
        }
        let behind: Voters = self
            .links
            .statuses()
            .filter(|(_, status)| status.accepts(&target))
            .map(|(voter, _)| voter)
            .collect();
        if !behind.is_empty()
            && target.seats.len() == self.links.len()
            && self.now.boot >= self.membership.next_enlist
        {
            self.membership.next_enlist = self.now.boot + ENLIST_PAUSE;
            self.links.send_to(behind, Op::Enlist(target), Haste::Now);
        }
    }

    fn begin_join(&mut self) {
        if self.membership.join.is_none()
            && all_are_on(&self.links, self.membership.roster.as_ref())
            && let Some(newcomer) = self.links.all().without(self.membership.voting).iter().next()
        {
            self.copy_next(newcomer, self.links.all().without(Voters::only(newcomer)), None);
        }
    }

    fn copy_next(&mut self, newcomer: usize, sources: Voters, after: Option<Name>) {
        let (to, step, question) = match sources.iter().next() {
            Some(source) => (
                source,
                Step::List,
                Question::List { prefix: Name::default(), after: after.clone(), most: u32::MAX },
            ),
            None => (newcomer, Step::Admit, Question::Admit(self.deployment_to_join())),
        };
        let round = self.ask(Voters::only(to), question, Purpose::Join, None);
        self.membership.join = Some(Join { newcomer, sources, after, step, round });
    }

    /// Coordinators that found a deployment at the same moment must give it the same id.
    fn deployment_to_join(&self) -> DeploymentId {
        let founded = || DeploymentId(self.links.statuses().fold(0, |id, (_, status)| id ^ status.id.0));
        self.links.statuses().find_map(|(_, status)| status.deployment).unwrap_or_else(founded)
    }

    /// After any failure, the next heartbeat starts afresh.
    pub(super) fn review_join(&mut self, id: RoundId, round: &mut Round) {
        let Some(mut join) =
            self.membership.join.take_if(|join| join.round == id && round.awaited.is_empty())
        else {
            return;
        };
        match (join.step, round.others.pop()) {
            (Step::List, Some((source, Answer::Page(page)))) => {
                join.after = page.names.last().filter(|_| page.more).map(|last| last.name.clone());
                if join.after.is_none() {
                    join.sources.remove(source);
                }
                let round =
                    self.ask(Voters::only(join.newcomer), Question::Import(page), Purpose::Join, None);
                self.membership.join = Some(Join { step: Step::Import, round, ..join });
            }
            (Step::Import, None) if !round.yes.is_empty() => {
                self.copy_next(join.newcomer, join.sources, join.after)
            }
            // Another coordinator may have admitted it first.
            _ if self.membership.voting.contains(join.newcomer) => self.begin_join(),
            _ => {}
        }
    }

    /// How the node and its voters are doing.
    pub fn health(&self) -> Health {
        let Membership { deployment, lost_since, settled_at, ref problem, .. } = self.membership;
        // An operator who sees a new node ready may stop another, so it gives all voters a moment first.
        let obstacle = match lost_since {
            _ if self.stopping => Some(Problem::Stopping),
            Some(_) => Some(self.why_no_quorum()),
            None => settled_at.is_some_and(|at| self.now.boot < at).then_some(Problem::Starting),
        };
        Health {
            deployment,
            ready: obstacle.is_none(),
            problem: obstacle.or(problem.clone()),
            voters: self.links.health(),
        }
    }

    pub(super) fn no_quorum(&self) -> Error {
        Error::NoQuorum(if self.membership.lost_since.is_some() {
            self.why_no_quorum()
        } else {
            Problem::Slow
        })
    }

    fn why_no_quorum(&self) -> Problem {
        let voting =
            if self.membership.roster.is_some() { self.membership.voting } else { willing(&self.links) };
        self.membership.problem.clone().unwrap_or_else(|| {
            let idle =
                self.links.health().into_iter().enumerate().filter(|(voter, _)| !voting.contains(*voter));
            let causes = idle.map(|(_, voter)| match voter.status {
                Ok(status) if status.voting => format!("{}: waiting for the others", voter.address),
                Ok(_) => format!("{}: new, and joins once every voter is reachable", voter.address),
                Err(cause) => format!("{}: {cause}", voter.address),
            });
            let (voters, needed) = (self.links.len(), self.links.majority());
            Problem::TooFew {
                voting: voting.len(),
                voters,
                needed,
                causes: causes.collect::<Vec<_>>().join("; "),
            }
        })
    }
}

fn all_are_on(links: &Links, roster: Option<&Roster>) -> bool {
    links.statuses().filter(|(_, status)| Some(&status.roster) == roster).count() == links.len()
}

/// Those who would vote under the latest roster, if a majority were on it.
fn willing(links: &Links) -> Voters {
    let fitting = links.statuses().filter(|(_, status)| status.roster.seats.len() == links.len());
    let latest = fitting.clone().map(|(_, status)| &status.roster).max_by_key(|roster| roster.epoch);
    fitting
        .filter(|(_, status)| status.voting && Some(&status.roster) == latest)
        .map(|(voter, _)| voter)
        .collect()
}

fn working_roster(links: &Links) -> Option<Roster> {
    let rosters = links.statuses().map(|(_, status)| &status.roster);
    let shared =
        |roster: &&Roster| rosters.clone().filter(|other| other == roster).count() >= links.majority();
    rosters.clone().filter(|roster| roster.seats.len() == links.len()).find(shared).cloned()
}

/// What in the list of voters forbids any change of roster.
fn conflict(links: &Links) -> Option<Problem> {
    let pairs = || {
        links
            .statuses()
            .flat_map(|one| links.statuses().filter(move |two| one.0 < two.0).map(move |two| (one, two)))
    };
    if let Some(((one, _), (two, _))) = pairs().find(|((_, one), (_, two))| one.id == two.id) {
        return Some(Problem::Repeated(links.address(one), links.address(two)));
    }
    let differ =
        |one: &Status, two: &Status| one.deployment.zip(two.deployment).is_some_and(|(one, two)| one != two);
    if let Some(((one, _), (two, _))) = pairs().find(|((_, one), (_, two))| differ(one, two)) {
        return Some(Problem::TwoDeployments(links.address(one), links.address(two)));
    }
    let (voter, status) = links.statuses().find(|(_, status)| status.roster.seats.len() > links.len())?;
    Some(Problem::ListTooShort {
        address: links.address(voter),
        members: status.roster.seats.len(),
        listed: links.len(),
    })
}
