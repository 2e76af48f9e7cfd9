//! Decides who joins and leaves an authority, one step at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::{Seat, Seating, Server};

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    /// Ends a change of voters that an earlier leader left half done.
    Finish,
    /// Adds a learner, or records that a seat's server has moved.
    Admit(Seat, Server),
    /// Makes these the voters. The other voters leave the group.
    Voters(BTreeSet<Seat>),
    /// Drops learners.
    Dismiss(BTreeSet<Seat>),
}

/// `present` are those that are to vote.
pub fn next_move(
    seating: &Seating,
    present: &BTreeMap<Seat, Server>,
    given_up: &BTreeSet<Seat>,
) -> Option<Move> {
    let Seating { servers, voters, caught_up, .. } = seating;
    if seating.is_changing {
        return Some(Move::Finish);
    }
    if let Some((seat, server)) = present.iter().find(|(seat, server)| servers.get(seat) != Some(server)) {
        return Some(Move::Admit(*seat, server.clone()));
    }
    let ready = || present.iter().filter(|(seat, _)| caught_up.contains(seat) || voters.contains(seat));
    let is_gone = |seat: &Seat, old: &Server| {
        let is_replaced = ready().any(|(_, new)| new.address == old.address || new.id == old.id);
        !present.contains_key(seat) && (is_replaced || given_up.contains(seat))
    };
    let gone: BTreeSet<Seat> =
        servers.iter().filter(|(seat, old)| is_gone(seat, old)).map(|(seat, _)| *seat).collect();
    let wanted: BTreeSet<Seat> =
        voters.difference(&gone).chain(ready().map(|(seat, _)| seat)).copied().collect();
    // Two voters survive no more failures than one, and have twice as many.
    if wanted != *voters && (voters.len(), wanted.len()) != (1, 2) {
        return Some(Move::Voters(wanted));
    }
    Some(&gone - voters).filter(|learners| !learners.is_empty()).map(Move::Dismiss)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failover::Address;

    /// Seats 3 and 13 have the same address.
    fn servers(seats: &[Seat]) -> BTreeMap<Seat, Server> {
        let address = |seat| Address { host: "sentinel".into(), port: seat as u16 % 10 };
        seats.iter().map(|&seat| (seat, Server { address: address(seat), id: seat.to_string() })).collect()
    }

    fn decide(known: &[Seat], voters: &[Seat], caught_up: &[Seat], present: &[Seat]) -> Option<Move> {
        let (voters, caught_up) = (voters.iter().copied().collect(), caught_up.iter().copied().collect());
        let seating = Seating { servers: servers(known), voters, caught_up, ..Seating::default() };
        next_move(&seating, &servers(present), &BTreeSet::new())
    }

    #[test]
    fn a_founder_takes_voters_once_two_have_caught_up() {
        std::assert_matches!(decide(&[1], &[1], &[], &[1, 2]), Some(Move::Admit(2, _)));
        assert_eq!(decide(&[1, 2, 3], &[1], &[2], &[1, 2, 3]), None);
        assert_eq!(decide(&[1, 2, 3], &[1], &[2, 3], &[1, 2, 3]), Some(Move::Voters([1, 2, 3].into())));
    }

    #[test]
    fn a_silent_voter_keeps_its_seat_until_its_replacement_has_caught_up() {
        assert_eq!(decide(&[1, 2, 3, 13], &[1, 2, 3], &[2], &[1, 2, 13]), None);
        assert_eq!(
            decide(&[1, 2, 3, 13], &[1, 2, 3], &[13], &[1, 2, 13]),
            Some(Move::Voters([1, 2, 13].into()))
        );
    }
}
