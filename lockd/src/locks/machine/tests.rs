//! Transcripts of what the coordinator sends, for rules whose faults are too rare for the simulator to meet.

use lockd_store::voter::{
    Answer, DeploymentId, Mode, Question, Roster, Standing, Status, Ttl, VoteInfo, VoterId,
};

use super::*;
use crate::locks::{Call, Error, Terms};

const TTL: Ttl = Ttl::from_millis(300);

fn lease() -> Lease {
    Lease { id: 1.into(), attempt: AttemptId(1), token: Token(100), mode: Mode::Exclusive }
}

/// A coordinator of three voters, whose answers the test makes up.
struct Bench {
    coordinator: Coordinator,
    now: Now,
    calls: u64,
}

impl Bench {
    fn new() -> Self {
        let now = Now { boot: Moment::BOOT, wall: 1000 };
        let coordinator = Coordinator::new(&["a", "b", "c"].map(String::from), 1, now);
        let mut bench = Self { coordinator, now, calls: 0 };
        (0..3).for_each(|voter| bench.connect(voter));
        bench.sent_to(0);
        bench
    }

    fn connect(&mut self, voter: usize) {
        let ids = [1, 2, 3].map(VoterId);
        let (roster, deployment) = (Roster::after(&[], &ids), Some(DeploymentId(1)));
        let status = Status {
            id: ids[voter],
            deployment,
            roster,
            voting: true,
            locks: 0,
            waiters: 0,
            caches: Vec::new(),
        };
        self.coordinator.link_up(self.now, voter);
        self.coordinator.handle(self.now, voter, vec![Event::Status(Box::new(status))]);
    }

    fn pass(&mut self, millis: u64) {
        self.now.boot = self.now.boot + Duration::from_millis(millis);
        self.coordinator.tick(self.now);
    }

    fn call(&mut self, call: Call) {
        self.calls += 1;
        self.coordinator.call(self.now, Caller { stream: StreamId(0), id: self.calls }, call);
    }

    fn acquire(&mut self, wait_ms: u64) {
        self.call(Call::Acquire(
            Terms { name: "x", ttl_ms: Some(300), wait_ms, ..Terms::default() }.check().unwrap(),
        ));
    }

    fn renew(&mut self) {
        self.call(Call::Renew { names: Name::from("x").into(), lease: lease() });
    }

    fn release(&mut self) {
        self.call(Call::Release { names: Name::from("x").into(), lease: lease() });
    }

    fn answer(&mut self, voters: &[usize], round: u64, answer: &Answer) {
        for &voter in voters {
            self.coordinator.handle(self.now, voter, vec![Event::Answer(RoundId(round), answer.clone())]);
        }
    }

    /// The ops that leave for one voter now, heartbeats aside.
    fn sent_to(&mut self, voter: usize) -> Vec<Op> {
        let requests =
            self.coordinator.take_output().batches.into_iter().filter_map(|batch| batch.request(voter));
        requests
            .flat_map(|request| request.ops)
            .filter(|op| !matches!(op, Op::Ping(..) | Op::Limit(_)))
            .collect()
    }
}

fn renewed() -> Answer {
    Answer::Renewed { ttl: TTL, hold: Ttl::ZERO, owner: "".into() }
}

fn held(token: u64) -> Answer {
    let lease = Lease { id: 9.into(), attempt: AttemptId(9), token: Token(token), ..lease() };
    let rival = VoteInfo {
        lease,
        owner: "".into(),
        ttl: TTL,
        left: TTL.duration(),
        hold: Duration::ZERO,
        standing: Standing::Live,
    };
    Answer::Held { rival: rival.into(), last_ticket: Ticket(0), free: None }
}

const LACKING: Answer = Answer::Lacking { witness: 7 };

#[test]
fn a_voter_that_lacked_a_lease_is_repaired_only_if_it_said_so_within_the_validity() {
    for (delay, repairs) in [(294, 1), (295, 0)] {
        let mut bench = Bench::new();
        bench.renew();
        bench.answer(&[0, 1], 1, &renewed());
        bench.pass(delay);
        bench.answer(&[2], 1, &LACKING);
        let sent = bench.sent_to(2);
        assert_eq!(sent.iter().filter(|op| matches!(op, Op::Repair { witness: 7, .. })).count(), repairs);
    }
}

#[test]
fn no_repair_follows_a_failed_renewal_or_a_release() {
    let mut bench = Bench::new();
    bench.renew();
    bench.answer(&[0], 1, &renewed());
    bench.answer(&[1, 2], 1, &LACKING);
    bench.renew();
    bench.answer(&[0, 1], 2, &renewed());
    bench.release();
    bench.answer(&[2], 2, &LACKING);
    assert!(bench.sent_to(2).iter().all(|op| matches!(op, Op::Ask(..))));
}

#[test]
fn a_lease_that_one_voter_refused_is_renewed_once_by_the_coordinator() {
    let mut bench = Bench::new();
    bench.acquire(0);
    bench.answer(&[0, 1], 1, &Answer::Yes);
    bench.sent_to(2);
    bench.answer(&[2], 1, &held(5));
    bench.pass(20);
    let sent = bench.sent_to(2);
    std::assert_matches!(
        sent[..],
        [Op::Undo { attempt: AttemptId(9), .. }, Op::Ask(_, Question::Renew { .. })]
    );

    bench.answer(&[0, 1], 2, &renewed());
    bench.answer(&[2], 2, &held(5000));
    bench.pass(100);
    assert!(bench.sent_to(2).is_empty(), "a later rival must be left alone, and the lease left to end");
}

#[test]
fn a_release_and_the_next_waiters_attempt_travel_together() {
    let mut bench = Bench::new();
    bench.acquire(1000);
    bench.answer(&[0, 1, 2], 1, &held(100));
    bench.sent_to(0);
    bench.release();
    let sent = bench.sent_to(0);
    std::assert_matches!(sent[..], [Op::Ask(_, Question::Release { .. }), Op::Ask(_, Question::Vote { .. })]);
}

#[test]
fn a_voter_that_returns_is_sent_the_releases_and_the_waiters_that_it_missed() {
    let mut bench = Bench::new();
    bench.coordinator.link_down(bench.now, 2, "gone".into());
    bench.release();
    bench.answer(&[0, 1], 1, &Answer::Yes);
    bench.acquire(1000);
    bench.answer(&[0, 1], 2, &held(200));
    assert!(bench.sent_to(2).is_empty());
    bench.connect(2);
    let sent = bench.sent_to(2);
    std::assert_matches!(sent[..], [Op::Ask(_, Question::Release { .. }), Op::Wait { .. }]);
}

#[test]
fn a_release_that_is_asked_again_does_not_take_its_own_work_for_a_loss() {
    let mut bench = Bench::new();
    bench.release();
    bench.answer(&[0], 1, &Answer::Yes);
    (1..3).for_each(|voter| bench.coordinator.link_down(bench.now, voter, "gone".into()));
    (1..3).for_each(|voter| bench.connect(voter));
    bench.pass(10);
    bench.answer(&[0, 1, 2], 2, &Answer::No);
    bench.release();
    bench.answer(&[0, 1, 2], 3, &Answer::No);
    let outcomes = bench.coordinator.take_output().outcomes;
    assert!(matches!(outcomes[..], [(_, Outcome::Released), (_, Outcome::Lost { .. })]), "{outcomes:?}");
}

#[test]
fn a_made_up_ticket_does_not_raise_later_ones() {
    let mut bench = Bench::new();
    let terms = Terms { name: "x", wait_ms: 1000, ticket: Some(u64::MAX), ..Terms::default() };
    bench.call(Call::Acquire(terms.check().unwrap()));
    bench.answer(&[0, 1, 2], 1, &held(100));
    std::assert_matches!(bench.coordinator.take_output().outcomes[..], [(_, Outcome::Queued(Ticket(1000)))]);
}

#[test]
fn under_overload_renewals_and_releases_pass_the_acquires_which_are_soon_refused() {
    let mut bench = Bench::new();
    (0..overload::MOST_ASKING + 3).for_each(|_| bench.acquire(0));
    assert_eq!(bench.sent_to(0).len(), overload::MOST_ASKING);
    bench.renew();
    bench.release();
    std::assert_matches!(
        bench.sent_to(0)[..],
        [Op::Ask(_, Question::Renew { .. }), Op::Ask(_, Question::Release { .. })]
    );

    (1..=3).for_each(|round| bench.answer(&[0, 1, 2], round, &Answer::Yes));
    bench.pass(499);
    std::assert_matches!(bench.sent_to(0)[..], [Op::Ask(_, Question::Vote { .. })]);
    bench.pass(1);
    let refused = bench.coordinator.take_output().outcomes;
    std::assert_matches!(
        refused[..],
        [(_, Outcome::Failed(Error::Limit(_))), (_, Outcome::Failed(Error::Limit(_)))]
    );
}
