//! The voter's rules one by one, and its storage under disk errors. The simulator tests them together.

use std::{fs, time::Duration};

use super::{storage::Storage, *};
use crate::{
    clock::{BootId, Moment},
    journal::FAIL_SYNCS,
};

const ID: VoterId = VoterId(7);
const SESSION: SessionId = SessionId(1);
const TTL: Ttl = Ttl::from_millis(400);

/// A lone voter that has been admitted, and all that it has journalled.
struct Bench {
    voter: Voter,
    now: Moment,
    journal: Vec<u8>,
}

fn roster() -> Roster {
    Roster::after(&[], &[ID])
}

fn lease(id: u128, token: u64) -> Lease {
    Lease { id: id.into(), attempt: AttemptId(token), token: Token(token), mode: Mode::Exclusive }
}

fn names(list: &str) -> Names {
    let mut all: Vec<Name> = list.split(' ').map(Name::from).collect();
    Names::new(all.remove(0), all)
}

fn ballot(name: &str, lease: Lease) -> Ballot {
    Ballot { names: names(name), lease, ttl: TTL, hold: Ttl::ZERO, owner: "test".into() }
}

impl Bench {
    fn new() -> Self {
        let mut bench = Self::start(Vec::new(), "first", Moment::BOOT);
        bench.send(Op::Enlist(roster()));
        std::assert_matches!(bench.ask(Question::Admit(DeploymentId(1))), Answer::Yes);
        bench
    }

    fn start(journal: Vec<u8>, boot: &str, now: Moment) -> Self {
        let mut state = State::default();
        state.replay(&journal).unwrap();
        let mut voter = Voter::start(state, ID, BootId(boot.into()), now);
        voter.open_session(now, SESSION);
        Self { voter, now, journal }
    }

    fn pass(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    fn send(&mut self, op: Op) -> Output {
        self.voter.handle(self.now, SESSION, Request { view: roster().view(ID), ops: vec![op] });
        let output = self.voter.take_output();
        self.journal.extend(&output.records);
        output
    }

    fn ask(&mut self, question: Question) -> Answer {
        let events = self.send(Op::Ask(RoundId(1), question)).events.into_iter().flat_map(|(_, all)| all);
        let mut answers = events.filter_map(|e| if let Event::Answer(_, a) = e { Some(a) } else { None });
        answers.next().unwrap()
    }

    fn vote(&mut self, lease: Lease) -> Answer {
        self.ask(Question::Vote { ballot: ballot("a", lease), ticket: None })
    }

    fn renew(&mut self, lease: Lease) -> Answer {
        self.ask(Question::Renew { names: names("a"), lease })
    }

    fn release(&mut self, lease: Lease) -> Answer {
        self.ask(Question::Release { names: names("a"), lease })
    }
}

#[test]
fn hand_overs_under_a_cover_need_no_sync_and_still_bind_after_a_power_cut() {
    let mut bench = Bench::new();
    let hand_over = |bench: &mut Bench, id: u128, token: u64, ttl: Ttl| {
        let ballot = Ballot { ttl, ..ballot("a", lease(id, token)) };
        let sync = bench.send(Op::Ask(RoundId(1), Question::Vote { ballot, ticket: Some(Ticket(1)) })).sync;
        let on_disk = bench.journal.clone();
        std::assert_matches!(bench.release(lease(id, token)), Answer::Yes);
        sync.then_some(on_disk)
    };
    let on_disk = hand_over(&mut bench, 1, 10, TTL).unwrap();
    assert!(hand_over(&mut bench, 2, 1_000_010, TTL).is_none());
    assert!(hand_over(&mut bench, 3, 1_000_011, TTL).is_some(), "the token is past the cover");
    assert!(
        hand_over(&mut bench, 4, 1_000_012, Ttl::from_millis(401)).is_some(),
        "the TTL is past the cover"
    );

    let mut cut = Bench::start(on_disk, "second", Moment::BOOT);
    std::assert_matches!(cut.renew(lease(1, 10)), Answer::Held { .. });
    cut.pass(399);
    std::assert_matches!(cut.vote(lease(5, 2_000_000)), Answer::Held { .. });
    cut.pass(1);
    std::assert_matches!(cut.vote(lease(5, 1_000_010)), Answer::LowToken { .. });

    bench.pass(100);
    bench.voter.tick(bench.now);
    assert!(bench.send(Op::Ping(CoordinatorId(1), None)).sync);
    let mut lifted = Bench::start(bench.journal, "second", Moment::BOOT);
    std::assert_matches!(lifted.vote(lease(5, 1_000_013)), Answer::Yes);
}

#[test]
fn a_lease_that_was_just_handed_over_is_renewed_after_a_clean_stop_and_a_reboot() {
    let dir = tempfile::tempdir().unwrap();
    let (mut storage, _) = Storage::open(dir.path()).unwrap();
    let mut bench = Bench::new();
    bench.ask(Question::Vote { ballot: ballot("a", lease(1, 10)), ticket: Some(Ticket(1)) });
    assert!(storage.commit(bench.now, &Output { records: bench.journal, ..Output::default() }));
    storage.close(bench.now, bench.voter);

    let mut journal = Vec::new();
    Snapshot::default().write_next(&Storage::open(dir.path()).unwrap().1, usize::MAX, &mut journal);
    let mut rebooted = Bench::start(journal, "second", Moment::BOOT);
    std::assert_matches!(rebooted.renew(lease(1, 10)), Answer::Renewed { .. });
}

#[test]
fn a_token_must_pass_the_mark_even_after_a_release_and_a_reboot() {
    let mut bench = Bench::new();
    std::assert_matches!(bench.vote(lease(1, 10)), Answer::Yes);
    std::assert_matches!(bench.release(lease(1, 10)), Answer::Yes);
    let mut bench = Bench::start(bench.journal, "second", Moment::BOOT);
    std::assert_matches!(bench.vote(lease(2, 10)), Answer::LowToken { mark: Token(10) });
    std::assert_matches!(bench.vote(lease(2, 11)), Answer::Yes);
}

#[test]
fn a_late_undo_or_release_spares_a_later_attempt_of_the_same_lease() {
    let mut bench = Bench::new();
    bench.vote(lease(1, 10));
    bench.vote(lease(1, 11));
    bench.send(Op::Undo { names: names("a"), attempt: AttemptId(10) });
    bench.release(lease(1, 10));
    std::assert_matches!(bench.renew(lease(1, 11)), Answer::Renewed { .. });
}

#[test]
fn undoing_a_later_attempt_spares_the_one_that_won() {
    let mut bench = Bench::new();
    bench.vote(lease(1, 10));
    bench.vote(lease(1, 11));
    bench.send(Op::Undo { names: names("a"), attempt: AttemptId(11) });
    std::assert_matches!(bench.vote(lease(2, 12)), Answer::Held { .. });
}

#[test]
fn only_the_very_attempt_is_renewed() {
    let mut bench = Bench::new();
    bench.vote(lease(1, 11));
    std::assert_matches!(bench.renew(lease(1, 10)), Answer::Lacking { .. });
    std::assert_matches!(bench.renew(lease(2, 9)), Answer::Held { .. });
}

#[test]
fn a_repair_is_synced_and_needs_an_unmoved_mark() {
    let mut bench = Bench::new();
    bench.vote(lease(2, 20));
    bench.release(lease(2, 20));
    bench.send(Op::Repair { ballot: ballot("a", lease(1, 10)), witness: 0 });
    std::assert_matches!(bench.renew(lease(1, 10)), Answer::Lacking { witness: 20 });
    assert!(bench.send(Op::Repair { ballot: ballot("a", lease(1, 10)), witness: 20 }).sync);
    std::assert_matches!(bench.renew(lease(1, 10)), Answer::Renewed { .. });
}

#[test]
fn a_minimum_hold_outlasts_a_release_and_a_reboot_but_not_a_revocation() {
    let mut bench = Bench::new();
    bench.ask(Question::Vote {
        ballot: Ballot { hold: Ttl::from_millis(1000), ..ballot("a", lease(1, 10)) },
        ticket: None,
    });
    std::assert_matches!(bench.release(lease(1, 10)), Answer::Yes);
    std::assert_matches!(bench.renew(lease(1, 10)), Answer::Lacking { .. });
    let mut rebooted = Bench::start(bench.journal.clone(), "second", Moment::BOOT);
    rebooted.pass(999);
    std::assert_matches!(rebooted.vote(lease(2, 11)), Answer::Held { .. });
    rebooted.pass(1);
    std::assert_matches!(rebooted.vote(lease(2, 11)), Answer::Yes);
    bench.ask(Question::Revoke { name: "a".into(), leases: vec![lease(1, 10)], at_once: false });
    std::assert_matches!(bench.vote(lease(2, 11)), Answer::Yes);
}

#[test]
fn a_revocation_is_synced_spares_a_successor_and_bars_a_repair() {
    let revoke = |id, token| {
        Op::Ask(
            RoundId(1),
            Question::Revoke { name: "a".into(), leases: vec![lease(id, token)], at_once: false },
        )
    };
    let mut bench = Bench::new();
    bench.send(revoke(1, 10));
    bench.send(Op::Repair { ballot: ballot("a", lease(1, 10)), witness: 0 });
    std::assert_matches!(bench.vote(lease(2, 11)), Answer::Yes);
    bench.send(revoke(1, 10));
    std::assert_matches!(bench.renew(lease(2, 11)), Answer::Renewed { .. });
    assert!(bench.send(revoke(2, 11)).sync);
    let mut rebooted = Bench::start(bench.journal, "second", Moment::BOOT);
    std::assert_matches!(rebooted.renew(lease(2, 11)), Answer::Revoked);
    std::assert_matches!(rebooted.vote(lease(3, 12)), Answer::Held { .. });
}

#[test]
fn a_readers_token_must_pass_only_its_own_lease_ids() {
    let reader = |id, token| Lease { mode: Mode::Shared, ..lease(id, token) };
    let mut bench = Bench::new();
    bench.vote(reader(1, 20));
    bench.release(reader(1, 20));
    std::assert_matches!(bench.vote(reader(1, 10)), Answer::LowToken { mark: Token(20) });
    std::assert_matches!(bench.vote(reader(2, 10)), Answer::Yes);
}

#[test]
fn a_retried_permit_is_led_to_the_number_that_it_has() {
    let permit = |id, token, number| Lease { mode: Mode::Permit { of: 3, number }, ..lease(id, token) };
    let mut bench = Bench::new();
    bench.vote(permit(1, 10, 2));
    std::assert_matches!(bench.vote(permit(1, 11, 0)), Answer::Held { free: Some(2), .. });
    std::assert_matches!(bench.vote(permit(2, 12, 2)), Answer::Held { free: Some(0 | 1), .. });
}

#[test]
fn a_permit_that_the_semaphore_does_not_have_gets_no_vote() {
    let permit = Lease { mode: Mode::Permit { of: 3, number: 3 }, ..lease(1, 10) };
    std::assert_matches!(Bench::new().vote(permit), Answer::No);
}

#[test]
fn a_reboot_starts_again_only_what_was_left_of_a_minimum_hold() {
    for (is_released, passed, left) in [(true, 900, 100), (false, 300, 700)] {
        let mut bench = Bench::new();
        let ballot = Ballot { hold: Ttl::from_millis(1000), ..ballot("a", lease(1, 10)) };
        bench.ask(Question::Vote { ballot, ticket: None });
        bench.pass(passed);
        let step = if is_released { Bench::release } else { Bench::renew };
        step(&mut bench, lease(1, 10));
        let mut rebooted = Bench::start(bench.journal, "second", Moment::BOOT);
        rebooted.pass(left - 1);
        std::assert_matches!(rebooted.vote(lease(2, 11)), Answer::Held { .. });
        rebooted.pass(1);
        std::assert_matches!(rebooted.vote(lease(2, 11)), Answer::Yes);
    }
}

#[test]
fn a_restart_keeps_deadlines_and_a_reboot_gives_a_full_ttl() {
    let mut bench = Bench::new();
    bench.vote(lease(1, 10));
    bench.pass(400);
    let mut restarted = Bench::start(bench.journal.clone(), "first", bench.now);
    std::assert_matches!(restarted.vote(lease(2, 11)), Answer::Yes);
    let mut rebooted = Bench::start(bench.journal, "second", bench.now);
    rebooted.pass(399);
    std::assert_matches!(rebooted.vote(lease(2, 11)), Answer::Held { .. });
    rebooted.pass(1);
    std::assert_matches!(rebooted.vote(lease(2, 11)), Answer::Yes);
}

#[test]
fn a_reboot_does_not_revive_an_expired_vote_beside_its_successor() {
    let mut bench = Bench::new();
    bench.vote(lease(1, 10));
    bench.pass(400);
    bench.vote(lease(2, 11));
    let mut bench = Bench::start(bench.journal, "second", Moment::BOOT);
    std::assert_matches!(bench.renew(lease(1, 10)), Answer::Held { .. });
}

#[test]
fn a_joining_voter_gives_no_vote_and_its_copies_confirm_no_renewal() {
    let mut bench = Bench::start(Vec::new(), "first", Moment::BOOT);
    bench.send(Op::Enlist(roster()));
    std::assert_matches!(bench.vote(lease(2, 11)), Answer::Refused);
    let vote = VoteInfo {
        lease: lease(1, 10),
        owner: "".into(),
        ttl: TTL,
        left: TTL.duration(),
        hold: Duration::ZERO,
        standing: Standing::Live,
    };
    let names = vec![Listed { name: "a".into(), votes: vec![vote], waiters: Vec::new() }];
    bench.ask(Question::Import(Box::new(Page { names, more: false, mark: Token(10) })));
    bench.ask(Question::Admit(DeploymentId(1)));
    std::assert_matches!(bench.vote(lease(2, 11)), Answer::Held { .. });
    std::assert_matches!(bench.renew(lease(1, 10)), Answer::Lacking { .. });
}

#[test]
fn a_voter_that_has_moved_to_another_roster_refuses_rounds_of_the_old_one() {
    let mut bench = Bench::new();
    bench.vote(lease(1, 10));
    bench.send(Op::Enlist(Roster::after(&[&roster()], &[ID])));
    std::assert_matches!(bench.renew(lease(1, 10)), Answer::Refused);
    std::assert_matches!(bench.vote(lease(1, 11)), Answer::Refused);
}

#[test]
fn nothing_is_answered_after_a_failed_sync_until_the_journal_is_written_anew() {
    let dir = tempfile::tempdir().unwrap();
    let (mut storage, _) = Storage::open(dir.path()).unwrap();
    let mut bench = Bench::new();
    let vote = Question::Vote { ballot: ballot("a", lease(1, 10)), ticket: None };
    let output = bench.send(Op::Ask(RoundId(1), vote));

    FAIL_SYNCS.set(true);
    assert!(!storage.commit(bench.now, &output));
    FAIL_SYNCS.set(false);
    assert!(!storage.commit(bench.now, &Output::default()));
    assert!(storage.failure().unwrap().contains("cannot write its journal"));

    bench.pass(500);
    storage.maintain(bench.now, bench.voter.state());
    assert!(storage.commit(bench.now, &Output::default()));
    assert_eq!(Storage::open(dir.path()).unwrap().1.votes.len(), 1);
}

#[test]
fn an_idle_journal_shrinks_to_its_live_votes_and_keeps_the_marks() {
    let dir = tempfile::tempdir().unwrap();
    let (mut storage, _) = Storage::open(dir.path()).unwrap();
    let mut bench = Bench::new();
    for token in 1..=5000 {
        bench.vote(lease(1, token));
        bench.release(lease(1, token));
    }
    bench.ask(Question::Vote { ballot: ballot("b", lease(2, 1)), ticket: None });
    assert!(storage.commit(bench.now, &Output { records: bench.journal.clone(), ..Output::default() }));
    bench.pass(1000);
    while storage.maintain(bench.now, bench.voter.state()) {}
    storage.close(bench.now, bench.voter);

    assert!(fs::metadata(dir.path().join("voter.journal")).unwrap().len() < 500);
    let (_, state) = Storage::open(dir.path()).unwrap();
    assert_eq!((state.votes.len(), state.marks.of("a", Mode::Exclusive)), (1, Token(5000)));
}

#[test]
fn a_release_that_a_successor_has_overtaken_still_finds_its_lease_once() {
    for (delay, was_live) in [(399, true), (400, false)] {
        let mut bench = Bench::new();
        bench.vote(lease(1, 10));
        bench.send(Op::Undo { names: names("a"), attempt: AttemptId(10) });
        std::assert_matches!(bench.vote(lease(2, 11)), Answer::Yes);
        bench.pass(delay);
        assert_eq!(matches!(bench.release(lease(1, 10)), Answer::Yes), was_live);
        std::assert_matches!(bench.release(lease(1, 10)), Answer::No);
    }
}

#[test]
fn an_owner_at_its_limit_gets_a_vote_again_once_one_has_ended() {
    let mut bench = Bench::new();
    bench.send(Op::Limit(2));
    let vote = |bench: &mut Bench, name, id: u64, owner: &str| {
        let ballot = Ballot { owner: owner.into(), ..ballot(name, lease(id.into(), id)) };
        matches!(bench.ask(Question::Vote { ballot, ticket: None }), Answer::Yes)
    };
    assert!(
        vote(&mut bench, "a", 1, "me") && !vote(&mut bench, "b c", 2, "me") && vote(&mut bench, "b", 3, "me")
    );
    assert!(vote(&mut bench, "c", 4, "other") && !vote(&mut bench, "d", 5, "me"));
    bench.renew(lease(1, 1));
    bench.release(lease(1, 1));
    assert!(vote(&mut bench, "d", 6, "me") && !vote(&mut bench, "e", 7, "me"));
    bench.pass(400);
    bench.voter.tick(bench.now);
    assert!(vote(&mut bench, "e f", 8, "me"));
}
