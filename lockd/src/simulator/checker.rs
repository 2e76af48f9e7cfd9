//! Judges what clients believed, in true time, against L1 to L4.

use std::collections::BTreeMap;

use super::world::Time;

struct Hold {
    client: usize,
    token: u64,
    began: Time,
    /// When its holder's own clock says that it is over.
    until: Time,
}

#[derive(Default)]
pub struct Checker {
    holds: BTreeMap<&'static str, Vec<Hold>>,
    /// The highest token that any client was told of, in time to use it or not.
    highest: BTreeMap<&'static str, u64>,
}

impl Checker {
    pub fn highest_token(&self, name: &str) -> u64 {
        self.highest.get(name).copied().unwrap_or(0)
    }

    /// A grant arrived. `floor` is what [`Self::highest_token`] was when it was asked for.
    pub fn granted(&mut self, name: &'static str, token: u64, floor: u64) {
        assert!(token < 1 << 53, "L2: token {token} is too large");
        assert!(token > floor, "L2: token {token} was granted after {floor}");
        self.highest.insert(name, self.highest_token(name).max(token));
    }

    /// A renewal succeeded. `floor` is what the highest token of other leases was when it was sent.
    pub fn renewed(&self, token: u64, floor: u64) {
        assert!(token >= floor, "L3: token {token} was renewed after {floor} was granted");
    }

    /// From `now`, a client believes that it holds the lock until `until`.
    pub fn holds(&mut self, now: Time, name: &'static str, client: usize, token: u64, until: Time) {
        if until <= now {
            return;
        }
        let holds = self.holds.entry(name).or_default();
        match holds.last_mut() {
            Some(own) if (own.client, own.token) == (client, token) => return own.until = until,
            Some(rival) => {
                let Hold { client: other, began, until: ends, .. } = rival;
                assert!(
                    *ends <= now,
                    "L1, L4: client {client} holds {name} at {now}, and {other} from {began} to {ends}"
                );
                assert!(rival.token < token, "L2, L3: {name} is held with {token} after {}", rival.token);
            }
            None => {}
        }
        holds.push(Hold { client, token, began: now, until });
    }

    pub fn lets_go(&mut self, now: Time, name: &str, client: usize) {
        let last = self.holds.get_mut(name).and_then(|holds| holds.last_mut());
        if let Some(hold) = last.filter(|hold| hold.client == client) {
            hold.until = hold.until.min(now);
        }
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

    #[test]
    #[should_panic(expected = "L1")]
    fn overlapping_holds_are_caught() {
        let mut checker = Checker::default();
        checker.holds(0, "a", 0, 1, 100);
        checker.holds(99, "a", 1, 2, 200);
    }

    #[test]
    #[should_panic(expected = "L3")]
    fn a_lease_that_comes_back_is_caught() {
        let mut checker = Checker::default();
        checker.holds(0, "a", 0, 1, 100);
        checker.holds(100, "a", 1, 2, 200);
        checker.holds(200, "a", 0, 1, 300);
    }
}
