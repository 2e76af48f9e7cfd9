//! Who the voters are, and how that may change.
//!
//! **Guarantee.** A voter that starts to vote knows every vote and mark that any majority relies on.
//!
//! **Mechanism.** Every request names the roster that it was counted under, and a voter refuses any but
//! its own. To seat an empty voter, a coordinator first moves *all* members to a new roster. From then on
//! no round that counts the lost disk can collect another answer, so what the others hold is final. It
//! copies that to the newcomer, which syncs and only then votes. First start, a replaced disk and growth
//! all take this one path, and none depends on a clock.
//!
//! **Limit.** Seating a voter needs every member to be reachable.

use serde::{Deserialize, Serialize};

use super::VoterId;

/// How many of so many voters decide.
pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// One member of a roster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    /// Who sits here.
    pub voter: VoterId,
    /// The epoch that gave it this seat. It must copy from the others once for each seat that it gets.
    pub since: u64,
}

/// The members of a deployment. The default is the roster of a voter that has never been enlisted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Rises with each change.
    pub epoch: u64,
    /// In the order of their ids.
    pub seats: Vec<Seat>,
}

/// A digest of a roster and of the member that a request is meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View(u64);

impl Roster {
    /// The roster of `voters` that follows all of `earlier`. A member keeps its seat unless the size
    /// changes, or some roster since its arrival has left it out.
    pub fn after(earlier: &[&Self], voters: &[VoterId]) -> Self {
        let epoch = earlier.iter().map(|roster| roster.epoch).max().unwrap_or(0).saturating_add(1);
        let same_size = || earlier.iter().filter(|roster| roster.seats.len() == voters.len());
        let unbroken = |seat: &Seat| {
            earlier.iter().all(|roster| roster.epoch < seat.since || roster.seats.contains(seat))
        };
        let seat = |&voter| {
            let latest = same_size().filter_map(|roster| roster.seat_of(voter)).max();
            latest.filter(unbroken).unwrap_or(Seat { voter, since: epoch })
        };
        let mut seats: Vec<Seat> = voters.iter().map(seat).collect();
        seats.sort();
        Self { epoch, seats }
    }

    /// Whether a voter that has voted under this roster may move to `next`. It may not if `next` could
    /// form a majority out of voters that have missed what was granted under this one.
    pub fn may_become(&self, next: &Self) -> bool {
        let kept = next.seats.iter().filter(|seat| self.seats.contains(seat)).count();
        let new = next.seats.iter().filter(|seat| seat.since > self.epoch).count();
        let known = self.seats.iter().filter(|seat| next.seat_of(seat.voter).is_some()).count();
        let grows = next.seats.len() > self.seats.len();
        next.epoch > self.epoch
            && next.seats.len() >= self.seats.len()
            && new + if grows { 0 } else { kept } == next.seats.len()
            && known >= majority(self.seats.len())
    }

    /// The seat of a voter, if it is a member.
    pub fn seat_of(&self, voter: VoterId) -> Option<Seat> {
        self.seats.iter().copied().find(|seat| seat.voter == voter)
    }

    /// What a request to `voter` under this roster must carry.
    pub fn view(&self, voter: VoterId) -> View {
        let seats = self.seats.iter().flat_map(|seat| [seat.voter.0, seat.since]);
        let words = [self.epoch, voter.0].into_iter().chain(seats);
        View(crc_fast::crc64_nvme(&words.flat_map(u64::to_le_bytes).collect::<Vec<u8>>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(earlier: &[&Roster], voters: &[u64]) -> Roster {
        Roster::after(earlier, &voters.iter().copied().map(VoterId).collect::<Vec<_>>())
    }

    fn since(roster: &Roster) -> Vec<u64> {
        roster.seats.iter().map(|seat| seat.since).collect()
    }

    #[test]
    fn replacing_a_disk_reseats_only_the_newcomer() {
        let first = after(&[], &[1, 2, 3]);
        let next = after(&[&first, &Roster::default()], &[1, 2, 4]);
        assert_eq!(since(&next), [1, 1, 2]);
        assert!(first.may_become(&next));
        assert!(!next.may_become(&first));
    }

    #[test]
    fn growth_reseats_everyone() {
        let lone = after(&[], &[1]);
        let three = after(&[&lone], &[1, 2, 3]);
        assert_eq!(since(&three), [2, 2, 2]);
        assert!(lone.may_become(&three));
    }

    #[test]
    fn a_member_that_was_left_out_must_copy_again() {
        let first = after(&[], &[1, 2, 3]);
        let without = after(&[&first], &[1, 2, 4]);
        assert_eq!(since(&after(&[&first, &without], &[1, 2, 3])), [1, 1, 3]);
        assert!(!without.may_become(&Roster { epoch: 3, ..first }));
    }

    #[test]
    fn shrinking_and_replacing_a_majority_are_refused() {
        let first = after(&[], &[1, 2, 3]);
        assert!(!first.may_become(&after(&[&first], &[1])));
        assert!(!first.may_become(&after(&[&first], &[1, 4, 5])));
    }
}
