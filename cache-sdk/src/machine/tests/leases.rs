//! A lease's life on one working node.

use lockd_proto::{MAX_BATCH, MAX_WAIT_MS};

use super::*;
use crate::Error;

#[test]
fn a_lease_counts_from_when_its_request_was_sent() {
    let mut bench = Bench::new();
    let handle = bench.acquire(ask());
    bench.pass(ms(400));
    bench.answer(granted());
    let State::Held(hold) = bench.state(handle) else { panic!("not held") };
    assert_eq!((hold.token.get(), hold.until), (7, Moment::default() + ms(VALID_MS)));
    assert_eq!(bench.machine.poll_changed(), Some(handle));
}

#[test]
fn the_watchdog_renews_every_third_of_the_ttl_and_retries_a_refusal() {
    let (mut bench, handle) = Bench::holding(ask());
    for _ in 0..10 {
        bench.pass(ms(999));
        assert_eq!(bench.sent(), []);
        bench.pass(ms(1));
        bench.answer(failure(Code::ResourceExhausted));
        bench.pass(ms(50));
        std::assert_matches!(bench.answer(RENEWED), Call::Renew(renew) if renew.lease == "lease");
    }
    std::assert_matches!(bench.state(handle), State::Held(hold) if hold.renewals == 10 && !hold.at_risk);
}

#[test]
fn an_unrenewed_lease_is_at_risk_then_lost_and_is_released_only_when_dropped() {
    let (mut bench, handle) = Bench::holding(ask());
    bench.machine.poll_changed();
    bench.pass(ms(2000));
    std::assert_matches!(bench.state(handle), State::Held(hold) if hold.at_risk);
    assert_eq!(bench.machine.poll_changed(), Some(handle));
    bench.pass(ms(968));
    assert_eq!(bench.state(handle), State::Failed(Error::Lost));
    assert_eq!(bench.machine.poll_changed(), Some(handle));
    std::assert_matches!(bench.only().1, Call::Renew(_));

    bench.machine.forget(bench.now, handle);
    std::assert_matches!(bench.answer(LOST), Call::Release(_));
    assert!(bench.machine.is_idle());
}

#[test]
fn a_renewal_that_is_read_after_the_deadline_does_not_bring_the_lease_back() {
    let (mut bench, handle) = Bench::holding(ask());
    bench.pass(ms(1000));
    bench.stall(ms(1968));
    assert!(!bench.is_held(handle));
    bench.answer(RENEWED);
    assert!(!bench.is_held(handle));
}

#[test]
fn a_grant_after_a_long_wait_is_handed_over_only_if_a_renewal_confirms_it() {
    for (confirmation, held) in [(RENEWED, true), (LOST, false)] {
        let mut bench = Bench::new();
        let handle = bench.acquire(Ask { wait: ms(60_000), ..ask() });
        bench.pass(ms(5000));
        bench.answer(granted());
        assert_eq!(bench.state(handle), State::Acquiring);
        std::assert_matches!(bench.answer(confirmation), Call::Renew(_));
        assert_eq!(bench.is_held(handle), held);
        assert_eq!(bench.state(handle) == State::Failed(Error::Lost), !held);
    }
}

#[test]
fn a_fixed_lease_is_never_renewed() {
    let (mut bench, handle) = Bench::holding(Ask { fixed: true, ..ask() });
    bench.deliver(Replies { voter_returned: true, ..Replies::default() });
    bench.pass(TTL);
    assert_eq!((bench.sent(), bench.state(handle)), (vec![], State::Failed(Error::Lost)));
}

#[test]
fn a_fixed_lease_learns_of_its_revocation_and_gains_no_time_by_asking() {
    let (mut bench, handle) = Bench::holding(Ask { fixed: true, ..ask() });
    let rumour = || Replies { revoked: vec![7], ..Replies::default() };
    let before = bench.state(handle);
    bench.pass(ms(100));
    bench.deliver(rumour());
    bench.pass(ms(1));
    bench.answer(RENEWED);
    bench.pass(TTL / 2);
    assert_eq!((bench.sent(), bench.state(handle)), (vec![], before));
    bench.deliver(rumour());
    bench.pass(ms(1));
    bench.answer(Outcome::Lost(v1::Lost { revoked: true }));
    assert_eq!(bench.state(handle), State::Failed(Error::Revoked));
}

#[test]
fn the_longest_hold_ends_the_lease_and_frees_the_lock() {
    let (mut bench, handle) = Bench::holding(Ask { longest_hold: ms(1500), ..ask() });
    bench.pass(ms(1000));
    bench.answer(RENEWED);
    bench.pass(ms(499));
    assert!(bench.is_held(handle));
    bench.pass(ms(1));
    assert_eq!(bench.state(handle), State::Failed(Error::Lost));
    std::assert_matches!(bench.only().1, Call::Release(_));
}

#[test]
fn a_cancelled_acquire_is_abandoned_only_if_it_was_sent_and_its_late_grant_is_ignored() {
    let mut bench = Bench::new();
    let unsent = bench.machine.acquire(bench.now, ask());
    bench.machine.forget(bench.now, unsent);
    assert!(bench.machine.is_idle());

    let handle = bench.acquire(ask());
    let (id, Call::Acquire(acquire)) = bench.only() else { panic!("no acquire") };
    bench.machine.forget(bench.now, handle);
    bench.collect();
    bench.reply(id, granted());
    assert_eq!(bench.machine.releasing(), [handle]);
    let Call::Abandon(abandon) = bench.answer(RELEASED) else { panic!("no abandon") };
    assert_eq!((abandon.lease_id, abandon.acquire_id), (acquire.lease_id, Some(id)));
    assert!(bench.machine.is_idle());
}

#[test]
fn the_answer_to_a_renewal_is_not_taken_for_that_of_the_release_behind_it() {
    let (mut bench, handle) = Bench::holding(ask());
    bench.pass(ms(1000));
    let (renewal, _) = bench.only();
    bench.machine.release(bench.now, handle);
    bench.collect();
    bench.reply(renewal, LOST);
    assert_eq!(bench.state(handle), State::Releasing);
    bench.answer(RELEASED);
    assert_eq!(bench.state(handle), State::Released);
}

#[test]
fn an_endless_wait_asks_again_each_day_with_its_ticket() {
    let mut bench = Bench::new();
    let handle = bench.acquire(Ask { wait: Duration::MAX, ..ask() });
    let (id, _) = bench.only();
    bench.reply(id, Outcome::Queued(v1::Queued { ticket: 4 }));
    bench.stall(ms(MAX_WAIT_MS));
    bench.reply(id, Outcome::Held(v1::Held::default()));
    assert_eq!(bench.state(handle), State::Acquiring);
    let (_, Call::Acquire(again)) = bench.only() else { panic!("no acquire") };
    assert_eq!((again.ticket, again.wait_ms), (Some(4), MAX_WAIT_MS));
}

#[test]
fn a_returning_voter_brings_renewals_forward_and_a_crowd_of_them_is_paced() {
    let mut bench = Bench::new();
    for _ in 0..2000 {
        bench.machine.acquire(bench.now, ask());
    }
    let first = bench.machine.poll_requests(bench.now).unwrap().requests;
    assert_eq!(first.len(), MAX_BATCH);
    let ids: Vec<_> =
        first.iter().map(|request| request.id).chain(bench.sent().iter().map(|sent| sent.0)).collect();
    ids.iter().for_each(|id| bench.reply(*id, granted()));

    bench.deliver(Replies { voter_returned: true, ..Replies::default() });
    bench.pass(ms(50));
    assert_eq!(bench.sent().len(), 1001);
    bench.pass(ms(50));
    assert_eq!(bench.sent().len(), 999);
}

#[test]
fn terms_out_of_range_are_refused_without_a_request() {
    let mut bench = Bench::new();
    for (ask, cause) in [
        (Ask { name: String::new(), ..ask() }, "name is empty"),
        (Ask { name: "n".repeat(1025), ..ask() }, "1025 bytes"),
        (Ask { owner: "o".repeat(257).into(), ..ask() }, "257 bytes"),
        (Ask { ttl: Duration::ZERO, ..ask() }, "TTL"),
        (Ask { ttl: Duration::MAX, ..ask() }, "TTL"),
        (Ask { longest_hold: Duration::ZERO, ..ask() }, "longest hold"),
    ] {
        let handle = bench.acquire(ask);
        std::assert_matches!(bench.state(handle), State::Failed(Error::Invalid(why)) if why.contains(cause));
    }
    assert_eq!(bench.sent(), []);
}
