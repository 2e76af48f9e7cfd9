//! The high-water marks, which a token must pass.
//!
//! **Guarantee.** A vote's token is above that of every earlier vote on its name that it conflicts with.
//!
//! **Mechanism.** Names share a fixed number of slots, so that a released name costs no memory. Sharing only makes a
//! token fail that could have passed. Readers need not pass each other, or those on different nodes would keep failing
//! each other's attempts. So a slot knows which kind of vote was highest, and the highest of all other kinds. Each of
//! a semaphore's numbers has a slot too. And the tokens of one lease id always rise, since a release removes its votes up to
//! a token: it must reach an earlier attempt, and must not reach a later one.

use std::hash::{BuildHasher, Hash};

use super::{Lease, LeaseId, Mode, Token};

const SLOTS: usize = 16_384;

#[derive(Clone, Copy, Default)]
struct Slot {
    top: Token,
    kind: Mode,
    /// The highest of any other kind.
    other: Token,
}

pub struct Marks {
    slots: Vec<Slot>,
    /// By lease id, for the modes that need not pass their own kind.
    leases: Vec<Token>,
    /// No mark is below this.
    floor: Token,
    highest: Token,
}

impl Default for Marks {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); SLOTS],
            leases: vec![Token(0); SLOTS],
            floor: Token(0),
            highest: Token(0),
        }
    }
}

/// No file or message depends on this hash: a replay rebuilds the marks.
fn slot(of: impl Hash) -> usize {
    foldhash::quality::FixedState::default().hash_one(of) as usize % SLOTS
}

/// The slots that a vote raises, and as which kind.
fn places(name: &str, mode: Mode) -> impl Iterator<Item = (usize, Mode)> {
    let number = if let Mode::Permit { number, .. } = mode { Some(slot((name, number))) } else { None };
    [(slot(name), mode.kind())].into_iter().chain(number.map(|slot| (slot, Mode::Exclusive)))
}

impl Marks {
    pub fn highest(&self) -> Token {
        self.highest
    }

    pub fn raise_all(&mut self, mark: Token) {
        (self.floor, self.highest) = (self.floor.max(mark), self.highest.max(mark));
    }

    pub fn raise(&mut self, name: &str, mode: Mode, token: Token) {
        for (at, kind) in places(name, mode) {
            let slot = &mut self.slots[at];
            if kind != slot.kind {
                (slot.other, slot.kind) = (slot.top, kind);
            }
            // A vote that had not to pass the top still moves it, for the sake of `witness`.
            let least =
                if kind == Mode::Exclusive { slot.top } else { Token(slot.top.0 + 1).min(Token::MAX) };
            slot.top = token.max(least);
            self.highest = self.highest.max(slot.top);
        }
    }

    pub fn raise_own(&mut self, lease: Lease) {
        if lease.mode != Mode::Exclusive {
            let mark = &mut self.leases[slot(lease.id)];
            *mark = lease.token.max(*mark);
        }
    }

    pub fn own(&self, lease: LeaseId, mode: Mode) -> Token {
        if mode == Mode::Exclusive { Token(0) } else { self.leases[slot(lease)] }
    }

    fn each(&self, name: &str, mode: Mode) -> impl Iterator<Item = Token> {
        places(name, mode).map(|(at, kind)| {
            let slot = self.slots[at];
            self.floor.max(if kind == slot.kind && kind != Mode::Exclusive { slot.other } else { slot.top })
        })
    }

    /// No vote that conflicts with this one has had a greater token.
    pub fn of(&self, name: &str, mode: Mode) -> Token {
        self.each(name, mode).max().unwrap_or_default()
    }

    /// A number that grows with each vote that conflicts with this one.
    pub fn witness(&self, name: &str, mode: Mode) -> u64 {
        self.each(name, mode).map(|mark| mark.0).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vote_passes_all_that_it_conflicts_with_and_is_witnessed_by_them() {
        let permit = |of, number| Mode::Permit { of, number };
        let modes = [Mode::Exclusive, Mode::Shared, permit(2, 0), permit(2, 1), permit(3, 0)];
        let (mut random, mut marks, mut given) = (fastrand::Rng::with_seed(1), Marks::default(), Vec::new());
        for _ in 0..2000 {
            let mode = modes[random.usize(..modes.len())];
            let token = Token(marks.of("a", mode).0 + 1 + random.u64(..4).pow(3));
            assert!(given.iter().all(|&(earlier, low)| !mode.conflicts_with(earlier) || low < token));
            let before = modes.map(|mode| marks.witness("a", mode));
            marks.raise("a", mode, token);
            for (other, before) in modes.into_iter().zip(before) {
                assert!(!mode.conflicts_with(other) || marks.witness("a", other) > before);
            }
            given.push((mode, token));
        }
    }

    #[test]
    fn readers_need_not_pass_each_other() {
        let mut marks = Marks::default();
        marks.raise("a", Mode::Exclusive, Token(5));
        marks.raise("a", Mode::Shared, Token(9));
        assert_eq!([Mode::Shared, Mode::Exclusive].map(|mode| marks.of("a", mode)), [Token(5), Token(9)]);
    }
}
