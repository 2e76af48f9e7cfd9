//! Judges what clients believed, in true time, against L1 to L4 and the promises of each kind of lock.

use std::collections::{BTreeMap, BTreeSet};

use cache_sdk::Mode;

use super::{clients::Job, world::Time};

struct Hold {
    client: usize,
    /// When its job began.
    began: Time,
    mode: Mode,
    token: u64,
    /// When its holder's own clock says that it is over.
    until: Time,
    /// The earliest end of its minimum hold.
    kept_until: Time,
}

#[derive(Default)]
pub struct Checker {
    holds: BTreeMap<&'static str, Vec<Hold>>,
    /// Every token that a client was told of, in time to use it or not.
    told: BTreeMap<&'static str, Vec<(Mode, u64)>>,
    /// Names and tokens whose revocation has returned.
    revoked: BTreeSet<(String, u64)>,
    /// Once a lock has been freed at once, only tokens keep holders apart.
    pub is_forced: bool,
}

/// Permits of one semaphore conflict only in their number.
pub fn conflict(one: Mode, other: Mode) -> bool {
    one != other || matches!(one, Mode::Exclusive | Mode::Permit(1))
}

impl Checker {
    /// The highest token that is known to conflict with the job.
    pub fn highest_token(&self, job: &Job) -> u64 {
        let told = job.names.iter().filter_map(|name| self.told.get(name)).flatten();
        told.filter(|(mode, _)| conflict(*mode, job.mode)).map(|(_, token)| *token).max().unwrap_or(0)
    }

    /// A grant arrived. `floor` is what [`Self::highest_token`] was when it was asked for.
    pub fn granted(&mut self, job: &Job, token: u64, floor: u64) {
        assert!(token < 1 << 53, "L2: token {token} is too large");
        assert!(token > floor, "L2: token {token} was granted after {floor}");
        job.names.iter().for_each(|name| self.told.entry(name).or_default().push((job.mode, token)));
    }

    pub fn note_revoked(&mut self, name: &str, token: u64) {
        self.revoked.insert((name.into(), token));
    }

    /// Readers may have equal tokens, so nothing is known of them.
    pub fn is_revoked(&self, job: &Job, token: u64) -> bool {
        job.mode == Mode::Exclusive
            && job.names.iter().any(|name| self.revoked.contains(&(name.to_string(), token)))
    }

    /// A renewal succeeded. `floor` is what the highest token of other leases was when it was sent.
    pub fn renewed(&self, token: u64, floor: u64, was_revoked: bool) {
        assert!(token >= floor, "L3: token {token} was renewed after {floor} was granted");
        assert!(!was_revoked, "token {token} was renewed after its revocation");
    }

    /// From `now`, a client believes that it holds the job's names until `until`.
    pub fn holds(&mut self, now: Time, job: &Job, client: usize, token: u64, until: Time) {
        for name in job.names.iter().filter(|_| until > now) {
            let holds = self.holds.entry(name).or_default();
            let mut beside = 0;
            for rival in holds.iter().filter(|it| it.client != client && !self.is_forced) {
                let Hold { client: other, until: ends, .. } = rival;
                if conflict(rival.mode, job.mode) {
                    assert!(
                        *ends <= now,
                        "L1, L4: client {client} holds {name} at {now}, and {other} until {ends}"
                    );
                    assert!(rival.token < token, "L2, L3: {name} is held with {token} after {}", rival.token);
                    assert!(
                        rival.kept_until <= now,
                        "client {client} holds {name} within the minimum hold of {other}"
                    );
                } else {
                    beside += u32::from(*ends > now);
                }
            }
            assert!(
                !matches!(job.mode, Mode::Permit(of) if beside >= of),
                "L1: {name} has more holders than permits"
            );
            match holds.iter_mut().rfind(|it| (it.client, it.began) == (client, job.began)) {
                Some(own) => own.until = until,
                None => {
                    let kept_until = job.began + job.least_hold * 98 / 100;
                    holds.push(Hold { client, began: job.began, mode: job.mode, token, until, kept_until });
                }
            }
        }
    }

    pub fn lets_go(&mut self, now: Time, client: usize) {
        let own = self.holds.values_mut().flatten().filter(|hold| hold.client == client);
        own.for_each(|hold| hold.until = hold.until.min(now));
    }

    pub fn holders(&self, name: &str) -> Vec<usize> {
        self.holds.get(name).into_iter().flatten().map(|hold| hold.client).collect()
    }

    pub fn tokens(&self) -> Vec<u64> {
        self.holds.values().flatten().map(|hold| hold.token).collect()
    }
}

mod tests {
    use super::*;

    /// Each hold is a client's, and has its start, mode, token and end.
    fn play(least_hold: Time, holds: &[(usize, Time, Mode, u64, Time)]) {
        let mut checker = Checker::default();
        for &(client, now, mode, token, until) in holds {
            let mut job = Job::patient(&["a"], mode, 0);
            job.least_hold = least_hold;
            checker.holds(now, &job, client, token, until);
        }
    }

    #[test]
    #[should_panic(expected = "L1")]
    fn a_writer_beside_a_reader_is_caught() {
        play(0, &[(0, 0, Mode::Shared, 1, 100), (1, 99, Mode::Exclusive, 2, 200)]);
    }

    #[test]
    #[should_panic(expected = "more holders than permits")]
    fn a_permit_too_many_is_caught() {
        play(0, &[0, 1, 2].map(|client| (client, 0, Mode::Permit(2), 1, 100)));
    }

    #[test]
    #[should_panic(expected = "minimum hold")]
    fn a_grant_within_a_minimum_hold_is_caught() {
        play(500, &[(0, 0, Mode::Exclusive, 1, 100), (1, 200, Mode::Exclusive, 2, 300)]);
    }

    #[test]
    #[should_panic(expected = "L3")]
    fn a_lease_that_comes_back_is_caught() {
        play(
            0,
            &[(0, 0, 1), (1, 100, 2), (0, 200, 1)]
                .map(|(client, now, token)| (client, now, Mode::Exclusive, token, now + 100)),
        );
    }
}
