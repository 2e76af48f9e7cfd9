//! Leaving a node for another.

use super::*;
use crate::{Error, machine::PATIENCE};

#[test]
fn a_waiter_moves_with_its_ticket_and_remaining_wait_under_a_new_id() {
    let mut bench = Bench::new();
    let handle = bench.acquire(Ask { wait: ms(10_000), ..ask() });
    let (id, Call::Acquire(old)) = bench.only() else { panic!("no acquire") };
    bench.reply(id, Outcome::Queued(v1::Queued { ticket: 9 }));
    bench.pass(ms(4000));
    let left = bench.machine.connection().unwrap();
    bench.close();
    assert_eq!((bench.endpoint(), bench.sent()), (Some(1), vec![]));

    bench.greet("ours");
    let [(_, Call::Abandon(abandon)), (_, Call::Acquire(new))] = &bench.sent()[..] else {
        panic!("wrong calls")
    };
    assert_eq!((&abandon.lease_id, abandon.acquire_id), (&old.lease_id, None));
    assert_ne!(new.lease_id, old.lease_id);
    assert_eq!((new.ticket, new.wait_ms), (Some(9), 6000));

    let late = Replies { replies: vec![Reply { id, outcome: Some(granted()) }], ..Replies::default() };
    bench.machine.handle_replies(bench.now, left, late);
    assert_eq!(bench.state(handle), State::Acquiring);
}

#[test]
fn a_node_without_a_quorum_is_left_at_once_and_leases_are_renewed_on_the_next() {
    let (mut bench, handle) = Bench::holding(ask());
    bench.pass(ms(1000));
    bench.answer(failure(Code::Unavailable));
    assert_eq!(bench.endpoint(), Some(1));
    bench.greet("ours");
    bench.answer(RENEWED);

    bench.close();
    bench.greet("ours");
    bench.pass(ms(1));
    std::assert_matches!(bench.answer(RENEWED), Call::Renew(_));
    assert!(bench.is_held(handle));
}

#[test]
fn a_lease_that_was_valid_when_it_was_let_go_is_released_even_if_the_voters_lack_it() {
    for resent in [true, false] {
        let (mut bench, handle) = Bench::holding(ask());
        bench.machine.release(bench.now, handle);
        if resent {
            bench.only();
            bench.close();
            bench.greet("ours");
        }
        bench.answer(LOST);
        assert_eq!(bench.state(handle), State::Released);
    }
}

#[test]
fn a_silent_node_is_left_after_half_a_second_unless_it_is_the_only_one() {
    for (endpoints, silence) in [(3, ms(500)), (1, ms(2000))] {
        let mut bench = Bench::detached(endpoints);
        bench.greet("ours");
        bench.pass(ms(10_000));
        bench.answers_pings = false;
        bench.pass(silence);
        assert!(bench.machine.is_attached());
        bench.pass(ms(100));
        assert!(!bench.machine.is_attached());
    }
}

#[test]
fn a_stall_of_this_process_is_not_held_against_the_node() {
    let mut bench = Bench::new();
    let handle = bench.acquire(Ask { ttl: ms(60_000), ..ask() });
    bench.stall(ms(2500));
    bench.machine.tick(bench.now);
    assert_eq!(bench.endpoint(), Some(0));
    bench.answer(granted());
    assert!(bench.is_held(handle));
}

#[test]
fn an_acquire_gives_up_after_its_patience_or_its_wait_and_names_each_node() {
    let mut bench = Bench::detached(2);
    let (trying, waiting) = (bench.acquire(ask()), bench.acquire(Ask { wait: ms(5000), ..ask() }));
    bench.close();
    bench.pass(PATIENCE - ms(1));
    assert_eq!(bench.state(trying), State::Acquiring);
    bench.pass(ms(1));
    let State::Failed(Error::Unavailable(cause)) = bench.state(trying) else { panic!("still trying") };
    assert!(cause.contains("node-0: ") && cause.contains("node-1: silent"), "{cause}");
    bench.pass(ms(3000));
    assert_eq!(bench.state(waiting), State::Acquiring);
    bench.pass(ms(500));
    std::assert_matches!(bench.state(waiting), State::Failed(Error::Unavailable(_)));
}

#[test]
fn a_release_that_failed_for_its_caller_is_still_sent_when_a_node_returns() {
    let (mut bench, handle) = Bench::holding(ask());
    bench.close();
    bench.machine.release(bench.now, handle);
    bench.pass(PATIENCE);
    std::assert_matches!(bench.state(handle), State::Failed(Error::Unavailable(_)));
    bench.machine.forget(bench.now, handle);
    bench.greet("ours");
    std::assert_matches!(bench.answer(RELEASED), Call::Release(_));
    assert!(bench.machine.is_idle());
}

#[test]
fn cleaning_up_stops_once_the_lease_has_expired_anyway() {
    let (mut bench, handle) = Bench::holding(ask());
    bench.close();
    bench.machine.forget(bench.now, handle);
    bench.pass(TTL + PATIENCE);
    assert!(bench.machine.is_idle());
}

#[test]
fn failing_endpoints_are_tried_in_order_with_a_pause_after_each_round() {
    let mut bench = Bench::detached(3);
    for pause in [25, 50, 100, 200, 200] {
        for endpoint in 0..3 {
            assert_eq!(bench.endpoint(), Some(endpoint));
            bench.close();
        }
        assert_eq!((bench.endpoint(), bench.machine.deadline()), (None, bench.now + ms(pause)));
        bench.pass(ms(pause));
    }
}

#[test]
fn another_deployment_is_refused_until_every_endpoint_names_it_and_then_leases_are_lost() {
    let (mut bench, handle) = Bench::holding(ask());
    bench.close();
    bench.acquire(ask());
    for _ in 0..2 {
        bench.greet("theirs");
        assert_eq!(bench.sent(), []);
    }
    assert!(bench.machine.unavailable().to_string().contains("deployment theirs, not to ours"));
    assert!(bench.is_held(handle));

    bench.pass(ms(25));
    bench.greet("theirs");
    std::assert_matches!(bench.only().1, Call::Acquire(_));
    assert_eq!(bench.state(handle), State::Failed(Error::Lost));
}

#[test]
fn a_node_that_is_slow_to_refuse_does_not_use_up_the_patience_but_only_once() {
    let mut bench = Bench::new();
    let handle = bench.acquire(ask());
    bench.pass(ms(1900));
    bench.answer(failure(Code::Unavailable));
    bench.greet("ours");
    bench.pass(ms(1900));
    assert_eq!(bench.state(handle), State::Acquiring);
    bench.close();
    bench.pass(ms(100));
    std::assert_matches!(bench.state(handle), State::Failed(Error::Unavailable(_)));
}
