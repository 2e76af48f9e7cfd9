//! The Rust client against real nodes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use cache_sdk::{Client, Error};
use futures_util::{FutureExt, future::join_all};
use lockd::testing::{Cluster, Direction, Node, PATIENCE, Relay, eventually};
use tokio::time::{sleep, timeout};

use crate::api::LOCKD;

/// Longer than any test waits, so a lock with this TTL that comes free was released.
const LONG: Duration = Duration::from_secs(600);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn connect(endpoints: impl IntoIterator<Item = String>) -> Client {
    Client::connect(endpoints).await.expect("cannot connect")
}

pub async fn until_queued(client: &Client, name: &str, waiters: usize) {
    let queued = async || client.inspect(name).await.is_ok_and(|lock| lock.waiters.len() == waiters);
    eventually(&format!("{waiters} wait for {name}"), queued).await;
}

async fn until_all_free(client: &Client) {
    eventually("every lock is free", async || client.list("").await.is_ok_and(|locks| locks.is_empty()))
        .await;
}

#[tokio::test]
async fn a_refusal_names_the_holder_and_a_dropped_guard_frees_the_lock() {
    let node = Node::start().await;
    let client = connect([node.endpoint()]).await;
    let first = client.lock("a").ttl(LONG).acquire().await.unwrap();
    assert!(first.remaining() > LONG / 2 && first.remaining() < LONG);

    for wait in [ms(0), ms(50)] {
        let Err(Error::Held { holders }) = client.lock("a").wait(wait).acquire().await else {
            panic!("not refused")
        };
        assert!(holders[0].owner.ends_with(&format!(":{}", std::process::id())));
        assert!(holders[0].token == first.token() && holders[0].expires_in > LONG / 2);
    }

    let token = first.token();
    drop(first);
    client.flush().await.unwrap();
    let second = client.lock("a").owner("second").acquire().await.unwrap();
    assert!(second.token() > token);
    assert_eq!(client.inspect("a").await.unwrap().holders[0].owner, "second");
    second.release().await.unwrap();
    assert_eq!(client.inspect("a").await.unwrap().holders, []);
}

#[tokio::test]
async fn a_guard_outlives_its_client_and_its_release_outlives_both() {
    let node = Node::start().await;
    let guard = connect([node.endpoint()]).await.lock("a").ttl(LONG).acquire().await.unwrap();
    let observer = connect([node.endpoint()]).await;
    assert_eq!(observer.list("").await.unwrap().len(), 1);
    drop(guard);
    until_all_free(&observer).await;
}

#[tokio::test]
async fn a_list_runs_over_several_pages_in_name_order() {
    let node = Node::start().await;
    let client = connect([node.endpoint()]).await;
    let names: Vec<_> = (0..2500).map(|index| format!("job:{index:04}")).collect();
    let all = names.iter().map(String::as_str).chain(["other"]);
    let _guards = join_all(all.map(|name| client.lock(name).ttl(LONG).wait(PATIENCE).acquire())).await;
    let listed: Vec<_> = client.list("job:").await.unwrap().into_iter().map(|lock| lock.name).collect();
    assert_eq!(listed, names);
}

#[tokio::test]
async fn a_thousand_acquires_cancelled_at_random_leave_every_lock_free() {
    let cluster = Cluster::start(LOCKD, 3).await;
    let client = connect(cluster.endpoints()).await;
    let tasks = (0..50).map(async |task| {
        let mut cancelled = 0;
        while cancelled < 20 {
            // Five tasks share each name, so that waiters are cancelled too.
            let acquire = client.lock(format!("lock-{}", task % 10)).ttl(LONG).wait_forever().acquire();
            let moment = async {
                match fastrand::u64(..40) {
                    turns @ ..30 => drop(join_all((0..turns).map(|_| tokio::task::yield_now())).await),
                    millis => sleep(ms(millis - 30)).await,
                }
            };
            tokio::select! {
                guard = acquire => guard.unwrap().release().await.unwrap(),
                () = moment => cancelled += 1,
            }
        }
    });
    join_all(tasks).await;
    until_all_free(&client).await;
}

#[tokio::test]
async fn an_acquire_whose_reply_is_lost_is_held_once_and_freed_by_one_release() {
    let cluster = Cluster::start(LOCKD, 3).await;
    let relay = Relay::start(cluster.grpc(0)).await.unwrap();
    let client = connect([relay.endpoint(), cluster.endpoint(1)]).await;
    client.inspect("a").await.unwrap();
    relay.silence(Direction::Replies);
    let guard = client.lock("a").ttl(LONG).wait(PATIENCE).acquire().await.unwrap();
    let holders = client.inspect("a").await.unwrap().holders;
    assert_eq!(holders.iter().map(|holder| holder.token).collect::<Vec<_>>(), [guard.token()]);
    guard.release().await.unwrap();
    until_all_free(&client).await;
}

#[tokio::test]
async fn a_holder_keeps_its_lease_when_its_node_is_killed_or_frozen_just_before_a_renewal() {
    let scenario = async |harm: fn(&mut Cluster, usize)| {
        let mut cluster = Cluster::start(LOCKD, 3).await;
        let (holder, rival) = (connect(cluster.endpoints()).await, connect([cluster.endpoint(2)]).await);
        let guard = holder.lock("a").ttl(ms(3000)).acquire().await.unwrap();
        sleep(guard.remaining().saturating_sub(ms(2000))).await;
        harm(&mut cluster, 0);

        let end = Instant::now() + ms(3000);
        while Instant::now() < end {
            assert!(rival.lock("a").acquire().await.is_err());
            sleep(ms(20)).await;
        }
        assert_eq!(rival.inspect("a").await.unwrap().holders[0].token, guard.token());
        guard.release().await.unwrap();
    };
    tokio::join!(scenario(Cluster::kill), scenario(Cluster::freeze));
}

#[tokio::test]
async fn a_waiter_keeps_its_place_when_its_node_is_killed() {
    let mut cluster = Cluster::start(LOCKD, 3).await;
    let (mover, other) = (connect(cluster.endpoints()).await, connect([cluster.endpoint(2)]).await);
    let guard = other.lock("a").ttl(LONG).acquire().await.unwrap();
    let first = tokio::spawn(mover.lock("a").owner("first").wait_forever().acquire());
    until_queued(&other, "a", 1).await;
    let _second = tokio::spawn(other.lock("a").owner("second").wait_forever().acquire());
    until_queued(&other, "a", 2).await;

    cluster.kill(0);
    // This is answered only after the client has moved, and sent its waiter's request again.
    mover.lock("b").acquire().await.unwrap().release().await.unwrap();
    until_queued(&other, "a", 2).await;
    guard.release().await.unwrap();
    assert!(timeout(PATIENCE, first).await.unwrap().unwrap().unwrap().is_held());
}

#[tokio::test]
async fn a_release_at_the_moment_that_a_waiter_arrives_is_never_missed() {
    let cluster = Cluster::start(LOCKD, 3).await;
    let clients = [connect([cluster.endpoint(0)]).await, connect([cluster.endpoint(1)]).await];
    let mut guard = clients[0].lock("a").ttl(LONG).acquire().await.unwrap();
    let mut slow = 0;
    for _ in 0..1000 {
        let (token, started) = (guard.token(), Instant::now());
        let waiter = clients[fastrand::usize(..2)].lock("a").ttl(LONG).wait(PATIENCE).acquire();
        let release = async {
            for _ in 0..fastrand::u32(..20) {
                tokio::task::yield_now().await;
            }
            guard.release().await.unwrap();
        };
        guard = tokio::join!(waiter, release).0.unwrap();
        assert!(guard.token() > token);
        slow += u32::from(started.elapsed() > ms(900));
    }
    // A waiter that missed its wake-up asks again after a second. A busy disk can stall as long, but seldom.
    assert!(slow <= 2, "{slow} hand-overs were slow");
}

#[tokio::test]
async fn restarting_every_node_in_turn_under_load_loses_no_lease_and_causes_no_error() {
    let mut cluster = Cluster::start(LOCKD, 3).await;
    let mut endpoints = cluster.endpoints();
    let (stop, cycles) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
    let last_token = Arc::new(AtomicU64::new(0));
    let (mut kept, mut workers) = (Vec::new(), Vec::new());
    for index in 0..3 {
        endpoints.rotate_left(1);
        let client = connect(endpoints.clone()).await;
        kept.push(client.lock(format!("kept-{index}")).ttl(LONG).acquire().await.unwrap());
        let (stop, cycles, last_token) = (stop.clone(), cycles.clone(), last_token.clone());
        workers.push(tokio::spawn(async move {
            while !stop.load(SeqCst) {
                let own = client.lock(format!("own-{index}")).wait(PATIENCE).acquire().await?;
                let shared = client.lock("shared").wait(PATIENCE).acquire().await?;
                assert!(last_token.swap(shared.token().get(), SeqCst) < shared.token().get());
                shared.release().await?;
                own.release().await?;
                cycles.fetch_add(1, SeqCst);
            }
            Ok::<_, Error>(())
        }));
    }
    for node in 0..3 {
        let progress = async || {
            let goal = cycles.load(SeqCst) + 100;
            let done =
                async || cycles.load(SeqCst) >= goal || workers.iter().any(|worker| worker.is_finished());
            eventually("locks are being taken", done).await;
        };
        if node == 1 {
            cluster.stop(node).await;
        } else {
            cluster.kill(node);
        }
        progress().await;
        cluster.restart(node).await;
        for endpoint in cluster.endpoints() {
            let client = connect([endpoint]).await;
            let all_vote = |status: cache_sdk::Status| {
                status.voters.iter().all(|voter| voter.state == cache_sdk::VoterState::Voting)
            };
            eventually("every node has the voter back", async || client.status().await.is_ok_and(all_vote))
                .await;
        }
        progress().await;
    }
    stop.store(true, SeqCst);
    for worker in workers {
        worker.await.unwrap().unwrap();
    }
    for guard in kept {
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn the_longest_hold_ends_a_lease_that_is_still_in_hand() {
    let node = Node::start().await;
    let client = connect([node.endpoint()]).await;
    let started = Instant::now();
    let guard = client.lock("a").ttl(LONG).longest_hold(ms(300)).acquire().await.unwrap();
    let _next = client.lock("a").wait(PATIENCE).acquire().await.unwrap();
    assert!(started.elapsed() >= ms(300) && !guard.is_held());
    assert_eq!(guard.release().await, Err(Error::Lost));
}

#[tokio::test]
async fn a_fixed_lease_is_over_for_its_holder_before_the_next_begins() {
    let node = Node::start().await;
    let client = connect([node.endpoint()]).await;
    let guard = client.lock("a").ttl(ms(1000)).fixed().acquire().await.unwrap();
    let renewed = guard.renewed();
    let _next = client.lock("a").wait(PATIENCE).acquire().await.unwrap();
    assert_eq!((guard.remaining(), guard.lost().now_or_never()), (Duration::ZERO, Some(())));
    assert_eq!(renewed.await, Err(Error::Lost));
}

#[tokio::test]
async fn an_outage_puts_a_lease_at_risk_before_it_is_lost_and_it_stays_lost() {
    let mut node = Node::start().await;
    let client = connect([node.endpoint()]).await;
    let guard = client.lock("a").ttl(ms(3000)).acquire().await.unwrap();
    let lasting = client.lock("b").ttl(LONG).acquire().await.unwrap();
    guard.renewed().await.unwrap();
    assert_eq!(guard.at_risk().now_or_never(), None);

    node.stop();
    let warned = async {
        guard.at_risk().await;
        guard.remaining()
    };
    let (remaining, (), refused) = tokio::join!(warned, guard.lost(), client.lock("c").acquire());
    assert!(remaining > Duration::ZERO && remaining <= ms(1000), "{remaining:?}");
    std::assert_matches!(refused, Err(Error::Unavailable(cause)) if cause.contains(&node.endpoint()));

    let renewed = lasting.renewed();
    node.restart().await;
    renewed.await.unwrap();
    assert_eq!(guard.release().await, Err(Error::Lost));
}

#[tokio::test]
async fn a_client_made_while_lockd_is_down_works_once_it_is_up() {
    let mut node = Node::start().await;
    node.stop();
    let client = connect([node.endpoint()]).await;
    let (guard, ()) = tokio::join!(client.lock("a").wait(PATIENCE).acquire(), node.restart());
    assert!(guard.unwrap().is_held());
}

#[tokio::test]
async fn endpoints_of_two_deployments_are_refused_at_once_or_when_the_second_appears() {
    let (mut ours, mut theirs) = tokio::join!(Node::start(), Node::start());
    let endpoints = [ours.endpoint(), theirs.endpoint()];
    let error = Client::connect(&endpoints).await.unwrap_err();
    assert!(
        matches!(&error, Error::MixedDeployments { endpoints: named, .. } if *named == endpoints),
        "{error}"
    );

    theirs.stop();
    let client = connect(endpoints).await;
    client.inspect("a").await.unwrap();
    theirs.restart().await;
    ours.stop();
    let error = client.lock("a").acquire().await.unwrap_err();
    assert!(
        matches!(&error, Error::Unavailable(cause) if cause.contains("belongs to deployment")),
        "{error}"
    );
}

#[test]
fn a_client_whose_runtime_has_shut_down_says_so_instead_of_hanging() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (first, second) = (runtime(), runtime());
    let node = second.block_on(Node::start());
    let client = first.block_on(connect([node.endpoint()]));
    let guard = first.block_on(client.lock("a").acquire()).unwrap();
    drop(first);
    assert!(!guard.is_held());
    assert_eq!(second.block_on(client.lock("b").acquire()).unwrap_err(), Error::Stopped);
}
