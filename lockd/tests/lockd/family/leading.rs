//! Elections, watching and revocation, through the SDK.

use super::*;

#[tokio::test]
async fn candidates_lead_in_turn_and_an_observer_follows_them_past_its_nodes_death() {
    let mut cluster = formed(3).await;
    let (election, watcher) =
        (connect([cluster.endpoint(1)]).await.election("boss"), connect(cluster.endpoints()).await);
    let mut observer = watcher.election("boss").observe();
    assert_eq!(observer.next().await, Ok(None));
    let first = election.campaign("first").await.unwrap();
    let seen = observer.next().await.unwrap().unwrap();
    assert_eq!((&*seen.value, seen.term), ("first", first.term()));

    cluster.kill(0);
    let (second, resigned) = tokio::join!(election.campaign("second"), first.resign());
    let (second, ()) = (second.unwrap(), resigned.unwrap());
    while observer.next().await.unwrap().is_none_or(|leader| leader.term != second.term()) {}
    assert!(second.term() > seen.term);
    assert_eq!(election.leader().await.unwrap().unwrap().value, "second");
}

#[tokio::test]
async fn a_leader_that_outlives_all_nodes_has_stopped_before_the_next_term_begins() {
    let mut cluster = formed(3).await;
    let old =
        connect(cluster.endpoints()).await.election("boss").ttl(ms(1000)).campaign("old").await.unwrap();
    (0..3).for_each(|node| cluster.kill(node));
    old.lost().await;
    cluster.start_all().await.unwrap();
    let new = connect(cluster.endpoints()).await.election("boss").campaign("new").await.unwrap();
    assert!(!old.is_held() && new.term() > old.term());
}

#[tokio::test]
async fn a_watch_shows_holders_and_waiters_as_they_change() {
    let (_node, client) = node().await;
    let mut watch = client.watch("job");
    let mut next = async || {
        timeout(PATIENCE, watch.next()).await.unwrap().map(|it| (it.holders.len(), it.waiters.len()))
    };
    assert_eq!(next().await, Ok((0, 0)));
    let guard = lock(&client, "job").acquire().await.unwrap();
    assert_eq!(next().await, Ok((1, 0)));
    let waiter = tokio::spawn(lock(&client, "job").wait_forever().acquire());
    assert_eq!(next().await, Ok((1, 1)));
    waiter.abort();
    assert_eq!(next().await, Ok((1, 0)));
    drop(guard);
    assert_eq!(next().await, Ok((0, 0)));
    std::assert_matches!(client.watch("").next().await, Err(Error::Invalid(_)));
}

#[tokio::test]
async fn a_revoked_holder_is_told_at_once_and_keeps_others_out_until_it_lets_go() {
    let cluster = formed(3).await;
    let (holder, operator) = (connect([cluster.endpoint(0)]).await, connect([cluster.endpoint(1)]).await);
    let guard = lock(&holder, "job").owner("worker").acquire().await.unwrap();
    let revoked = operator.revoke("job").by("ops\nteam").send().await.unwrap();
    assert_eq!(revoked[0].token, guard.token());
    timeout(PATIENCE, guard.lost()).await.unwrap();
    assert!(guard.is_revoked() && operator.inspect("job").await.unwrap().holders[0].is_revoked);
    assert!(is_busy(lock(&operator, "job")).await);
    assert_eq!(guard.release().await, Err(Error::Revoked));
    let successor = lock(&holder, "job").wait(PATIENCE).acquire().await.unwrap();
    assert!(cluster.log(1).contains(r#"by="ops\nteam" from="127.0.0.1:"#), "{}", cluster.log(1));

    operator.revoke("job").now().send().await.unwrap();
    assert!(lock(&operator, "job").wait(PATIENCE).acquire().await.unwrap().token() > successor.token());
    timeout(PATIENCE, successor.lost()).await.unwrap();
    assert!(successor.is_revoked());
    assert_eq!(operator.revoke("free").send().await, Ok(Vec::new()));
}

#[tokio::test]
async fn one_reader_is_revoked_by_its_token() {
    let (_node, client) = node().await;
    let readers =
        join_all([(); 2].map(async |()| lock(&client, "doc").shared().acquire().await.unwrap())).await;
    assert_eq!(client.revoke("doc").only(readers[0].token()).now().send().await.unwrap().len(), 1);
    readers[0].lost().await;
    assert!(readers[1].is_held() && client.is_current("doc", readers[1].token()).await.unwrap());
}

#[tokio::test]
async fn a_revocation_says_how_long_is_left_once_the_minimum_hold_is_gone() {
    let (_node, client) = node().await;
    let request = client.lock("job").ttl(ms(60_000)).hold_at_least(ms(600_000));
    let left = async || client.revoke("job").send().await.unwrap()[0].expires_in;
    request.clone().acquire().await.unwrap().release().await.unwrap();
    assert_eq!(left().await, Duration::ZERO);
    let _guard = request.acquire().await.unwrap();
    assert_eq!(left().await, ms(60_000));
}

#[tokio::test]
async fn the_leader_is_read_afresh_although_another_observes_on_that_node() {
    let (_node, client) = node().await;
    let election = client.election("boss");
    let mut observer = election.observe();
    assert_eq!(observer.next().await, Ok(None));
    for _ in 0..20 {
        let leadership = election.campaign("me").await.unwrap();
        assert_eq!(election.leader().await.unwrap().map(|it| it.term), Some(leadership.term()));
        leadership.resign().await.unwrap();
        assert_eq!(election.leader().await, Ok(None));
    }
}
