//! Asking about a token, fenced keys, the layer for a resource, and cached reads under a read-write lock.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use cache_sdk::FenceLayer;
use tokio::sync::oneshot;
use tower::{Layer, ServiceExt, service_fn};

use super::*;

#[tokio::test]
async fn a_token_is_current_only_while_it_holds_and_a_fenced_key_refuses_it_afterwards() {
    let (mut node, client) = node().await;
    let guard = lock(&client, "doc").hold_at_least(ms(50)).acquire().await.unwrap();
    let old = guard.token();
    assert_eq!(
        [client.is_current("doc", old).await, client.is_current("other", old).await],
        [Ok(true), Ok(false)]
    );
    assert_eq!(client.read_fenced("doc").await, Ok(None));
    client.write_fenced("doc", old, "first").await.unwrap();
    guard.release().await.unwrap();
    assert_eq!(client.is_current("doc", old).await, Ok(false));

    let new = lock(&client, "doc").wait(PATIENCE).acquire().await.unwrap();
    for value in ["second", "third"] {
        client.write_fenced("doc", new.token(), value).await.unwrap();
    }
    node.restart().await;
    let client = connect([node.endpoint()]).await;
    assert_eq!(client.write_fenced("doc", old, "late").await, Err(Error::Stale));
    assert_eq!(client.read_fenced("doc").await, Ok(Some("third".into())));
}

#[tokio::test]
async fn the_layer_refuses_a_stale_token_and_lets_no_successor_overtake_work_under_way() {
    type Write = (u64, oneshot::Receiver<()>);
    let ((_node, client), begun) = (node().await, Arc::new(AtomicU64::new(0)));
    let (fence, last) =
        (FenceLayer::new(client.clone(), |write: &Write| Some(("doc".into(), write.0))), begun.clone());
    let service = fence.layer(service_fn(move |(token, pause): Write| {
        last.store(token, SeqCst);
        pause.map(|_| Ok::<_, Infallible>(()))
    }));
    let write = |token| service.clone().oneshot((token, oneshot::channel().1));

    let (guard, (resume, pause)) = (lock(&client, "doc").acquire().await.unwrap(), oneshot::channel());
    let old = guard.token().get();
    let slow = tokio::spawn(service.clone().oneshot((old, pause)));
    eventually("it has begun", async || begun.load(SeqCst) == old).await;
    write(old).await.unwrap();
    guard.release().await.unwrap();
    let new = lock(&client, "doc").acquire().await.unwrap();
    let mut next = tokio::spawn(write(new.token().get()));
    assert!(timeout(ms(100), &mut next).await.is_err() && begun.load(SeqCst) == old);
    drop(resume);
    assert!(slow.await.unwrap().is_ok() && next.await.unwrap().is_ok());
    for token in [old, u64::MAX] {
        assert_eq!(write(token).await.unwrap_err().downcast_ref(), Some(&Error::Stale));
    }
}

#[tokio::test]
async fn cached_reads_under_a_read_write_lock_give_the_very_last_write() {
    let (node, row) = (Node::start().await, Arc::new(AtomicU64::new(0)));
    let work = async |task: u32| {
        let client = connect([node.endpoint()]).await;
        let cache = client.cache::<u64>("row").local_bytes(0).build();
        for step in 0..40 {
            let request = lock(&client, "row:1").wait_forever();
            if (task + step).is_multiple_of(5) {
                let _writing = request.acquire().await.unwrap();
                cache.invalidate(1).await.unwrap();
                row.fetch_add(1, SeqCst);
                cache.invalidate(1).await.unwrap();
            } else {
                let (_reading, source) = (request.shared().acquire().await.unwrap(), row.clone());
                let read = cache.get_or_load(1, async move || anyhow::Ok(Some(source.load(SeqCst)))).await;
                assert_eq!(*read.unwrap().unwrap(), row.load(SeqCst));
            }
        }
    };
    join_all((0..4).map(work)).await;
}
