//! Gives each check a history that is known to be bad, and its nearest good twin.

use std::time::Duration;

use super::{Check, Checks, Ledger, Tally};
use crate::{
    chaos::{
        CLIENTS,
        event::{
            Answer, CacheEvent,
            CacheEvent::{Added, Deleted, Guarded, Invalidated, LoadBegan, LoadEnded, Stampede},
            Event::{self, Crashed, Healed, Pulse, Settled, Struck, Weighed},
            Harm,
            LockEvent::{Asked, Granted, LetGo, Probed, Renewal, Valid},
            Names,
            StoreEvent::{Failed, Listed, Written},
        },
    },
    locks::checker::Role::{self, Permit, Reader, Writer},
};

/// Events, each after its time in milliseconds.
macro_rules! history {
    ($($at:expr => $event:expr),* $(,)?) => { vec![$(($at, Event::from($event))),*] };
}

type History = Vec<(u64, Event)>;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Adds the pulses of a machine that is prompt but for `stall`.
fn judged(mut history: History, stall: std::ops::Range<u64>) -> Ledger {
    let end = history.iter().map(|(at, _)| at + 200).max().unwrap();
    history.extend((0..end).step_by(100).filter(|at| !stall.contains(at)).map(|at| (at, Pulse)));
    history.sort_by_key(|(at, _)| *at);
    let mut checks = Checks::default();
    history.iter().for_each(|(at, event)| checks.see(ms(*at), event));
    checks.finish()
}

/// The bad history must break `check`. The good one must break nothing, and give `check` a case.
#[track_caller]
fn tells_apart<T>(check: Check, [good, bad]: [T; 2], history: impl Fn(T) -> History) {
    let kept = judged(history(good), 0..0);
    assert!(kept.breaches.is_empty(), "{:?}", kept.breaches);
    assert!(kept.tally(check).cases > 0, "the good history had no case");
    assert!(judged(history(bad), 0..0).tally(check).broken > 0, "the bad history passed");
}

#[track_caller]
fn passes(history: History) {
    let breaches = judged(history, 0..0).breaches;
    assert!(breaches.is_empty(), "{breaches:?}");
}

fn grant_of(lease: usize, names: Names, role: Role, token: u64, until: u64) -> Event {
    Granted { lease, client: 0, names, role, token, until: ms(until), reserved: None }.into()
}

fn grant(lease: usize, until: u64) -> Event {
    grant_of(lease, &["a"], Writer, lease as u64, until)
}

fn read(client: usize, began: u64, answer: Answer) -> CacheEvent {
    CacheEvent::Read { client, key: 0, began: ms(began), answer }
}

/// Each version is read by the load of the same number.
fn found(version: u64) -> Answer {
    Answer::Found { version, load: version as usize }
}

fn invalidated(version: u64) -> CacheEvent {
    Invalidated { client: 0, key: 0, version, is_everywhere: false }
}

fn load(load: usize) -> CacheEvent {
    LoadBegan { load, client: 0, key: 0, version: load as u64 }
}

#[test]
fn the_catalogue_is_in_the_order_of_the_checks() {
    assert!(Check::ALL.iter().enumerate().all(|(place, entry)| entry.0 as usize == place));
}

#[test]
fn a_grant_must_wait_for_a_release_or_for_the_deadline() {
    tells_apart(Check::Exclusion, [100, 99], |at| history![0 => grant(1, 100), at => grant(2, 900)]);
    tells_apart(
        Check::Exclusion,
        [10, 30],
        |at| history![0 => grant(1, 100), at => LetGo { lease: 1 }, 20 => grant(2, 900)],
    );
}

#[test]
fn readers_permits_and_several_names_exclude_what_they_should() {
    let second = |names, role| history![0 => grant_of(1, &["a", "b"], Reader, 1, 99), 1 => grant_of(2, names, role, 2, 99)];
    tells_apart(Check::Exclusion, [Reader, Writer], |role| second(&["a"], role));
    tells_apart::<Names>(Check::Exclusion, [&["c", "d"], &["c", "b"]], |names| second(names, Writer));
    tells_apart(Check::Exclusion, [2, 3], |holders| {
        (0..holders).map(|lease| (0, grant_of(lease, &["a"], Permit(2), 1, 99))).collect()
    });
}

#[test]
fn a_permit_that_turns_out_to_have_been_renewed_counts_again() {
    tells_apart(Check::Exclusion, [15, 99], |until| {
        let permit = |lease, until| grant_of(lease, &["a"], Permit(1), 1, until);
        history![0 => permit(1, 10), 20 => permit(2, 99), 30 => Valid { lease: 1, until: ms(until) }]
    });
}

#[test]
fn a_minimum_hold_outlasts_its_release() {
    tells_apart(Check::MinimumHold, [500, 499], |at| {
        let (names, reserved) = (&["a"], Some(ms(500)));
        let first = Granted { lease: 1, client: 0, names, role: Writer, token: 1, until: ms(900), reserved };
        history![0 => first, 10 => LetGo { lease: 1 }, at => grant(2, 900)]
    });
}

#[test]
fn a_token_must_rise_and_fit_in_json() {
    for bad in [4, 5, 1 << 53] {
        tells_apart(
            Check::TokenOrder,
            [6, bad],
            |token| history![0 => grant(5, 10), 20 => grant_of(6, &["a"], Reader, token, 99)],
        );
    }
}

#[test]
fn answers_that_were_only_slow_break_nothing() {
    passes(history![0 => grant(2, 900), 500 => grant(1, 400)]);
    let renewal = Renewal { lease: 1, sent: ms(50), until: Some(ms(150)) };
    passes(history![0 => grant(1, 100), 200 => grant(2, 900), 300 => renewal]);
    passes(history![10 => invalidated(1), 5000 => read(0, 5, found(0))]);
    let written = Written { client: 0, number: 7, began: ms(0) };
    passes(history![10 => written, 5000 => Listed { began: ms(5), numbers: vec![] }]);
}

#[test]
fn a_renewal_after_a_rivals_grant_must_fail() {
    tells_apart(
        Check::StaysLost,
        [None, Some(ms(999))],
        |until| history![0 => grant(1, 100), 200 => grant(2, 250), 310 => Renewal { lease: 1, sent: ms(300), until }],
    );
}

#[test]
fn a_holder_must_not_believe_in_its_lease_once_a_successor_has_begun() {
    tells_apart(Check::HolderKnows, [200, 201], |until| history![0 => grant(1, until), 200 => grant(2, 900)]);
    tells_apart(
        Check::HolderKnows,
        [200, 400],
        |until| history![0 => grant(1, 100), 200 => grant(2, 900), 300 => Valid { lease: 1, until: ms(until) }],
    );
}

fn queue(second_asks: u64, served: usize) -> History {
    let asked = |lease| Asked { lease, names: &["a"], role: Writer, until: ms(9000) };
    history![0 => asked(1), second_asks => asked(2), 1000 => grant(served, 2000)]
}

#[test]
fn a_waiter_may_be_passed_only_within_message_delay_or_in_a_fault() {
    tells_apart(Check::ArrivalOrder, [1, 2], |served| queue(300, served));
    passes(queue(299, 2));
    passes([queue(300, 2), history![500 => Struck(Harm::Node(0))]].concat());
}

fn probe(node: usize, took: u64, is_granted: bool) -> History {
    history![0 => Struck(Harm::Node(0)), 5000 + took => Probed { node, began: ms(5000), is_granted }]
}

#[test]
fn losing_one_node_must_not_hold_up_another() {
    tells_apart(Check::NoPause, [500, 501], |took| probe(1, took, true));
    tells_apart(Check::NoPause, [true, false], |is_granted| probe(1, 5, is_granted));
    passes(probe(0, 900, false));
    passes([probe(1, 900, false), history![10 => Struck(Harm::Node(2))]].concat());
}

#[test]
fn a_stall_of_the_machine_excuses_only_timing_and_only_nearby() {
    let tally = |stall| judged(probe(1, 900, true), stall).tally(Check::NoPause);
    assert_eq!(tally(5200..5600), Tally { cases: 0, broken: 0, excused: 1 });
    assert_eq!(tally(1000..1400), Tally { cases: 1, broken: 1, excused: 0 });
    let overlap = history![0 => grant(1, 900), 500 => grant(2, 900)];
    assert_eq!(judged(overlap, 100..600).tally(Check::Exclusion).broken, 1);
}

#[test]
fn a_stampede_makes_one_load() {
    tells_apart(
        Check::OneLoad,
        [1, 2],
        |loads| history![50 => Stampede { began: ms(0), loads, bypasses: 0 }],
    );
}

#[test]
fn an_overtaken_load_reaches_no_later_read_even_in_another_client() {
    tells_apart(
        Check::OvertakenLoad,
        [1, 0],
        |version| history![0 => load(0), 10 => invalidated(1), 20 => LoadEnded { load: 0 }, 40 => read(1, 30, found(version))],
    );
}

#[test]
fn an_invalidation_binds_its_client_and_the_shared_tier_at_once_and_others_in_two_seconds() {
    let stale = |client, began, version| history![0 => invalidated(1), began + 1 => read(client, began, found(version))];
    for client in [0, super::CLIENT_WITHOUT_TIER] {
        tells_apart(Check::FreshAtOnce, [1, 0], |version| stale(client, 1, version));
    }
    tells_apart(Check::FreshEverywhere, [1, 0], |version| stale(1, 2000, version));
    passes(stale(1, 1999, 0));
    tells_apart(Check::FreshEverywhere, [1, 0], |version| {
        let everywhere = Invalidated { client: 0, key: 0, version: 1, is_everywhere: true };
        history![0 => everywhere, 2 => read(1, 1, found(version))]
    });
}

#[test]
fn absence_can_be_stale_too() {
    tells_apart(
        Check::FreshAtOnce,
        [1, 2],
        |version| history![0 => Deleted { key: 0, version: 1 }, 1 => invalidated(version), 3 => read(0, 2, Answer::Absent)],
    );
}

#[test]
fn the_guard_hides_no_row_that_was_added() {
    tells_apart(
        Check::Guard,
        [false, true],
        |is_absent| history![0 => Added { row: 1 }, 2 => Guarded { row: 1, began: ms(1), is_absent, is_guard_active: true }],
    );
}

#[test]
fn a_failure_is_cached_neither_as_absence_nor_as_itself() {
    let after_failure =
        |answer| history![1 => read(0, 0, Answer::Failed { load: 7 }), 3 => read(0, 2, answer)];
    tells_apart(Check::NotAbsent, [found(0), Answer::Absent], after_failure);
    tells_apart(Check::FailureForgotten, [8, 7], |load| after_failure(Answer::Failed { load }));
}

#[test]
fn a_client_that_is_cut_off_still_reads_in_time() {
    let cut_off = |at, answer| history![0 => Struck(Harm::Client(0)), at => read(0, 10, answer)];
    tells_apart(Check::ReadsGoOn, [found(0), Answer::Refused("no".into())], |answer| cut_off(20, answer));
    tells_apart(Check::ReadsGoOn, [8000, 8100], |at| cut_off(at, found(0)));
}

#[test]
fn a_client_keeps_to_its_load_limit() {
    tells_apart(
        Check::LoadLimit,
        [2, 4],
        |ended| history![0 => load(0), 1 => load(1), ended => LoadEnded { load: 0 }, 3 => load(2)],
    );
}

#[test]
fn an_acknowledged_write_must_be_there_or_be_overwritten_by_a_later_one() {
    let (earlier, number, later) = (7, 7 + super::SLOTS, 7 + 2 * super::SLOTS);
    for twins in [[vec![number], vec![]], [vec![later], vec![earlier, later + 1]]] {
        tells_apart(
            Check::WritesKept,
            twins,
            |numbers| history![1 => Written { client: 0, number, began: ms(0) }, 3 => Listed { began: ms(2), numbers }],
        );
    }
}

#[test]
fn chores_neither_stall_nor_fail_a_call() {
    let written = |took: u64| (10 + took, Written { client: 0, number: 1, began: ms(10) });
    for bad in [written(1000), (20, Failed { began: ms(10) })] {
        tells_apart(
            Check::NoStall,
            [written(999), bad],
            |(at, call)| history![0 => Struck(Harm::Chores), at => call],
        );
    }
}

/// All that is owed after healing.
fn recovery() -> History {
    let of_client = |client: usize| {
        let (lease, names, until) = (client + 1, &["b"], ms(900));
        history![
            200 => Granted { lease, client, names, role: Reader, token: 1, until, reserved: None },
            200 => read(client, 150, found(0)),
            200 => Invalidated { client, key: 1, version: 1, is_everywhere: false },
            200 => Written { client, number: client, began: ms(150) },
        ]
    };
    (0..CLIENTS).flat_map(of_client).chain(history![200 => Settled, 200 => grant(9, 900)]).collect()
}

#[test]
fn after_healing_the_nodes_every_client_and_every_name_must_make_progress() {
    // The first is client 0's grant, for which the last would stand in.
    for missing in 1..recovery().len() {
        tells_apart(Check::Recovery, [None, Some(missing)], |missing| {
            let kept = recovery().into_iter().enumerate().filter(|(place, _)| Some(*place) != missing);
            let kept = kept.map(|(_, event)| event);
            history![0 => grant(8, 50), 100 => Healed, 31_000 => Pulse].into_iter().chain(kept).collect()
        });
    }
}

#[test]
fn a_node_must_not_end_by_itself() {
    tells_apart(Check::NoCrash, [Pulse, Crashed { node: 0, status: "signal 6".into() }], |event| {
        [history![0 => event, 100 => Healed], recovery()].concat()
    });
}

#[test]
fn memory_may_warm_up_but_not_go_on_growing_even_if_a_restart_follows() {
    tells_apart(Check::FlatMemory, [20, 60], |grows_for: u64| {
        let weighed =
            |second: u64, pid, mib: u64| (1000 * second, Weighed { process: 0, pid, bytes: mib << 20 });
        (0..60)
            .map(|second| weighed(second, 1, 30 + second.min(grows_for)))
            .chain([weighed(60, 2, 30)])
            .collect()
    });
}
