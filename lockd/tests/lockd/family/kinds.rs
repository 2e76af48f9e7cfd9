//! Readers, permits, several names, re-entry and the minimum hold, through the SDK.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cache_sdk::Mode;
use lockd::testing::Ports;

use super::*;

#[tokio::test]
async fn readers_share_but_none_passes_a_waiting_writer() {
    let (_node, client) = node().await;
    let readers =
        join_all((0..300).map(async |_| lock(&client, "doc").shared().acquire().await.unwrap())).await;
    let holders = client.inspect("doc").await.unwrap().holders;
    assert!(holders.len() == 300 && holders.iter().all(|holder| holder.mode == Mode::Shared));
    let writer = tokio::spawn(lock(&client, "doc").wait_forever().acquire());
    until_queued(&client, "doc", 1).await;
    assert!(is_busy(lock(&client, "doc").shared()).await);
    let late: Vec<_> =
        (0..600).map(|_| tokio::spawn(lock(&client, "doc").shared().wait_forever().acquire())).collect();
    until_queued(&client, "doc", 601).await;

    let highest = readers.into_iter().map(|reader| reader.token()).max().unwrap();
    let writer = writer.await.unwrap().unwrap();
    assert!(writer.token() > highest && late.iter().all(|reader| !reader.is_finished()));
    let token = writer.token();
    drop(writer);
    assert!(join_all(late).await.into_iter().all(|reader| reader.unwrap().unwrap().token() > token));
}

#[tokio::test]
async fn a_writer_waits_for_the_longest_reader_although_another_has_died() {
    let (_node, client) = node().await;
    let long = lock(&client, "doc").shared().acquire().await.unwrap();
    let _dying = client.lock("doc").shared().ttl(ms(1000)).fixed().acquire().await.unwrap();
    eventually("one is left", async || client.inspect("doc").await.unwrap().holders.len() == 1).await;
    assert!(is_busy(lock(&client, "doc")).await);
    long.release().await.unwrap();
    assert!(!is_busy(lock(&client, "doc")).await);
}

#[tokio::test]
async fn a_semaphore_admits_all_its_permits_and_no_more_and_its_size_is_agreed() {
    let cluster = formed(3).await;
    let clients = join_all((0..3).map(|node| connect([cluster.endpoint(node)]))).await;
    let permit = |at: usize| lock(&clients[at % 3], "pool").permits(100);
    let mut permits =
        join_all((0..100).map(async |at| permit(at).wait_forever().acquire().await.unwrap())).await;
    assert!(is_busy(permit(0)).await && is_busy(lock(&clients[0], "pool").shared()).await);
    let disagreeing = lock(&clients[0], "pool").permits(101).wait_forever().acquire().await;
    std::assert_matches!(disagreeing, Err(Error::Invalid(cause)) if cause.contains("has 100 permits"));

    permits.truncate(97);
    let inside = AtomicU32::new(0);
    join_all((0..60).map(async |at| {
        let _permit = permit(at).wait_forever().acquire().await.unwrap();
        assert!(inside.fetch_add(1, SeqCst) < 3);
        sleep(ms(2)).await;
        inside.fetch_sub(1, SeqCst);
    }))
    .await;
}

#[tokio::test]
async fn of_three_clients_that_each_reach_another_pair_of_voters_at_most_two_get_a_permit() {
    let (voters, nowhere) = (formed(3).await, Ports::reserve().unwrap());
    let (mut nodes, mut permits) = (Vec::new(), Vec::new());
    for blind in 0..3 {
        let list = (0..3)
            .map(|voter| if voter == blind { nowhere.address(0) } else { voters.resp(voter) }.to_string());
        let mut node = Cluster::plan(LOCKD, 1).unwrap();
        node.set_args(0, ["--voters", &list.collect::<Vec<_>>().join(",")]);
        node.start_all().await.unwrap();
        permits.push(lock(&connect(node.endpoints()).await, "pool").permits(2).acquire().await);
        nodes.push(node);
    }
    assert!(matches!(permits[..], [Ok(_), Ok(_), Err(Error::Held { .. })]), "{permits:?}");
}

#[tokio::test]
async fn several_names_are_taken_all_or_none_and_in_either_order_without_deadlock() {
    let cluster = formed(3).await;
    let (one, other) = (connect([cluster.endpoint(0)]).await, connect([cluster.endpoint(1)]).await);
    let b = lock(&one, "b").acquire().await.unwrap();
    let both = tokio::spawn(lock(&one, "a").also(["b"]).wait_forever().acquire());
    until_queued(&one, "a", 1).await;
    assert!(one.inspect("a").await.unwrap().holders.is_empty());
    both.abort();
    lock(&other, "a").wait(PATIENCE).acquire().await.unwrap().release().await.unwrap();
    drop(b);

    let inside = AtomicU32::new(0);
    let looping = async |(client, first, second): (&Client, &str, &str)| {
        for _ in 0..50 {
            let _both = lock(client, first).also([second]).wait(PATIENCE).acquire().await.unwrap();
            assert_eq!(inside.fetch_add(1, SeqCst), 0);
            tokio::task::yield_now().await;
            inside.fetch_sub(1, SeqCst);
        }
    };
    join_all([(&one, "a", "b"), (&other, "b", "a")].map(looping)).await;
    let many = one
        .lock("0")
        .also((1..256).map(|name| format!("{name:0100}")))
        .ttl(ms(3000))
        .acquire()
        .await
        .unwrap();
    many.renewed().await.unwrap();
    assert!(is_busy(lock(&other, &format!("{:0100}", 255))).await);
}

#[tokio::test]
async fn a_re_entry_needs_no_node_and_the_last_guard_releases() {
    let (mut node, client) = node().await;
    let order = lock(&client, "order").reentrant();
    let outer = order.acquire().await.unwrap();
    node.stop();
    let inner = order.acquire().now_or_never().unwrap().unwrap();
    let innermost = inner.reenter();
    assert_eq!([inner.token(), innermost.token()], [outer.token(); 2]);
    assert_eq!(outer.release().now_or_never(), Some(Ok(())));
    drop(inner);
    node.restart().await;
    assert!(is_busy(lock(&connect([node.endpoint()]).await, "order")).await);
    let token = innermost.token();
    innermost.release().await.unwrap();
    assert!(order.acquire().await.unwrap().token() > token);
}

#[tokio::test]
async fn a_minimum_hold_outlasts_a_release_and_a_ttl() {
    let (_node, client) = node().await;
    for releases in [true, false] {
        let (began, request) = (Instant::now(), client.lock("cron").hold_at_least(ms(1500)).wait_forever());
        let guard = if releases { request } else { request.ttl(ms(1000)).fixed() }.acquire().await.unwrap();
        let _kept = (!releases).then_some(guard);
        let next = lock(&client, "cron").wait(PATIENCE).acquire().await.unwrap();
        assert!(began.elapsed() >= ms(1500));
        next.release().await.unwrap();
    }
}
