use std::time::Duration;

use super::*;
use crate::clock::Moment;

const PATIENCE: Duration = Duration::from_secs(1);
const OWN: DataId = DataId(1);
const REPLICA: DataId = DataId(2);

fn at(millis: u64) -> Moment {
    Moment::BOOT + Duration::from_millis(millis)
}

fn address(data: DataId) -> Address {
    Address { host: "node".into(), port: data.0 as u16 }
}

fn primary(data: DataId) -> Primary {
    Primary { address: address(data), data, run: RunId(data.0) }
}

fn order(record: &Record) -> Order {
    Order { authority: AuthorityId(7), record: record.clone() }
}

/// A primary whose replica has confirmed offset 10 at 5 ms, and has been asked for as a member.
fn with_replica() -> (Standing, Record) {
    let (mut node, record) = (Standing::new(at(0), OWN, RunId(1), None, true), Record::new(primary(OWN)));
    node.handle_order(order(&record), 0);
    node.in_sync.handle_link(REPLICA, address(REPLICA));
    node.in_sync.handle_writes(at(1), 10);
    node.in_sync.handle_confirmation(REPLICA, 10);
    node.in_sync.tick(at(5), PATIENCE);
    (node, record)
}

fn grant_wish(node: &mut Standing, record: &mut Record, now: Moment) {
    assert!(record.apply(node.in_sync.wish().unwrap()));
    node.handle_order(order(record), 0);
    node.in_sync.tick(now, PATIENCE);
}

#[test]
fn a_silent_member_holds_replies_until_the_record_is_without_it() {
    let (mut node, mut record) = with_replica();
    grant_wish(&mut node, &mut record, at(6));
    assert!(record.members.contains_key(&REPLICA) && node.in_sync.has_lease(at(300)));
    node.in_sync.handle_writes(at(300), 20);
    [300, 5000].into_iter().for_each(|now| node.in_sync.tick(at(now), PATIENCE));
    assert_eq!((node.in_sync.replicated(), node.in_sync.has_lease(at(5000))), (10, false));
    grant_wish(&mut node, &mut record, at(5001));
    assert!(record.members.is_empty() && node.in_sync.replicated() > 20 && node.in_sync.has_lease(at(5001)));
}

#[test]
fn a_replica_can_succeed_only_once_the_record_has_it() {
    let (mut node, mut record) = with_replica();
    assert!(node.in_sync.awaits(REPLICA) && !node.in_sync.can_succeed(REPLICA));
    grant_wish(&mut node, &mut record, at(6));
    assert!(node.in_sync.can_succeed(REPLICA));
}

#[test]
fn a_replica_that_was_asked_for_is_awaited_although_it_has_gone() {
    let (mut node, mut record) = with_replica();
    node.in_sync.handle_unlink(REPLICA);
    node.in_sync.tick(at(6), PATIENCE);
    assert!(node.in_sync.awaits(REPLICA));
    grant_wish(&mut node, &mut record, at(7));
    assert!(node.in_sync.awaits(REPLICA));
    grant_wish(&mut node, &mut record, at(8));
    assert!(!node.in_sync.awaits(REPLICA));
}

#[test]
fn a_successor_waits_out_its_promise_and_a_restarted_one_its_confirmation() {
    let (mut node, mut record) =
        (Standing::new(at(0), REPLICA, RunId(2), None, true), Record::new(primary(OWN)));
    node.handle_order(order(&record), 0);
    node.promise(at(100));
    record.apply(Change { base: 1, step: Step::Promote(primary(REPLICA), Members::new()) });
    node.handle_order(order(&record), 0);
    assert_eq!([499, 500].map(|now| node.in_sync.has_lease(at(now))), [false, true]);

    let mut node = Standing::new(at(900), REPLICA, RunId(9), Some(order(&record)), false);
    assert_eq!(node.duty(), Duty::Wait);
    record.apply(Change { base: 2, step: Step::Confirm(RunId(9)) });
    node.handle_order(order(&record), 0);
    assert_eq!(node.duty(), Duty::Lead(Epoch(2)));
    assert_eq!(
        node.must_save(&Order { authority: AuthorityId(8), record }),
        Err(OtherAuthority(AuthorityId(7)))
    );
}

#[test]
fn without_an_authority_a_silent_replica_is_let_go() {
    let mut set = InSync::default();
    set.handle_link(REPLICA, address(REPLICA));
    set.tick(at(0), PATIENCE);
    set.handle_writes(at(20), 10);
    [20, 1019].into_iter().for_each(|now| set.tick(at(now), PATIENCE));
    assert_eq!(set.replicated(), 0);
    set.tick(at(1020), PATIENCE);
    assert!(!set.awaits(REPLICA));
}
