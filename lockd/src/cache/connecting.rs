//! Makes the link to the store's primary, looks after it, and makes it anew.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use futures_util::future::try_join_all;
use lockd_store::{clock::Moment, proxy, voter::CacheId};
use redis::{
    AsyncConnectionConfig, ConnectionInfo, InfoDict, Pipeline, RedisError, aio::MultiplexedConnection,
};
use tokio::{sync::Notify, time::sleep};

use super::{
    Cache, Error, Result, Target,
    backend::{Link, OUTAGE, Run, SCRIPTS},
    lane::Lane,
    layout::Layout,
    target::Primaries,
};
use crate::locks::Locks;

const RETRY: Duration = Duration::from_millis(50);
const TEND_EVERY: Duration = Duration::from_millis(100);

fn settings() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_pipeline_buffer_size(1 << 14)
        .set_write_backpressure_boundary(1 << 18)
        .set_connection_timeout(Some(Duration::from_secs(1)))
        .set_response_timeout(Some(OUTAGE))
}

async fn connect(info: &ConnectionInfo) -> redis::RedisResult<MultiplexedConnection> {
    redis::Client::open(info.clone())?.get_multiplexed_async_connection_with_config(&settings()).await
}

/// Neither kind of connection ever reaches a later run of a server than the one that it began with.
async fn connect_to(primaries: &Primaries) -> anyhow::Result<MultiplexedConnection> {
    let Some((listed, login)) = &primaries.cluster else { return Ok(connect(&primaries.nodes[0]).await?) };
    let stream = proxy::pinned(listed, login.clone()).await?;
    let (connection, driver) =
        MultiplexedConnection::new_with_config(&Default::default(), stream, settings()).await?;
    tokio::spawn(driver);
    Ok(connection)
}

/// Runs each command that the cache needs on a key of its own, and names those that the user may not.
async fn check_permissions(connection: &mut MultiplexedConnection, key: &str) -> anyhow::Result<()> {
    let probes = "TIME; GET k; MGET k; SET k 1 PX 1000; APPEND k 1; SETRANGE k 0 1; GETRANGE k 0 0; STRLEN k; PTTL k; \
        ZADD k 1 m; ZRANGEBYSCORE k 0 0; ZREM k m; XADD k * f 1; XRANGE k - +; XREVRANGE k + -; XREAD STREAMS k 0; \
        EVALSHA 0 1 k; PEXPIRE k 1000; DEL k";
    let (mut pipeline, mut names) = (Pipeline::new(), Vec::new());
    for words in
        probes.split("; ").map(|probe| probe.split(' ').map(|word| if word == "k" { key } else { word }))
    {
        let words: Vec<_> = words.collect();
        pipeline.cmd(words[0]).arg(&words[1..]);
        names.push(words[0]);
    }
    // Most of them meet the wrong type, which is found only after the permission.
    let errors = pipeline.exec_async(connection).await.err().and_then(RedisError::into_server_errors);
    let denied = errors.iter().flat_map(|errors| errors.iter()).filter(|(_, error)| error.code() == "NOPERM");
    let denied: Vec<_> = denied.map(|(at, _)| names[*at]).collect();
    anyhow::ensure!(denied.is_empty(), "its user may not run {} on keys such as {key}", denied.join(", "));
    Ok(())
}

/// Checks a primary and gives it the scripts. Gives its run, unless it keeps what it has acknowledged.
async fn prepare(info: &ConnectionInfo, in_cluster: bool) -> anyhow::Result<Option<Run>> {
    let mut connection = connect(info).await?;
    let about: InfoDict = redis::cmd("INFO").query_async(&mut connection).await?;
    let field = |name| about.get::<String>(name).unwrap_or_default();
    anyhow::ensure!(field("role") == "master", "it is not a primary");
    anyhow::ensure!(field("loading") == "0", "it is not ready yet");
    anyhow::ensure!(
        in_cluster || field("cluster_enabled") != "1",
        "it is a node of a cluster, so its URL must begin with redis+cluster://"
    );
    let major = field("redis_version").split('.').next().and_then(|major| major.parse::<u32>().ok());
    anyhow::ensure!(major >= Some(7), "it is Redis {}, and 7.0 or later is needed", field("redis_version"));
    for script in SCRIPTS {
        script.load_async(&mut connection).await?;
    }
    if field("keeps_acknowledged_writes") == "1" {
        return Ok(None);
    }
    let run = const_hex::decode(field("run_id")).ok().and_then(|id| id.first_chunk().copied());
    run.map(Some).ok_or_else(|| anyhow::anyhow!("its INFO has no run_id"))
}

/// Also gives a connection for following the stream.
async fn open(primaries: &Primaries, layout: &Layout) -> anyhow::Result<(Link, MultiplexedConnection)> {
    // These come before INFO, so that its run is never older than the one that they reach.
    let (synced, mut unsynced, mut follower) =
        tokio::try_join!(connect_to(primaries), connect_to(primaries), connect_to(primaries))?;
    let layout = primaries.cluster.is_some().then(|| Arc::new(layout.clone()));
    let runs = try_join_all(primaries.nodes.iter().map(|info| prepare(info, layout.is_some()))).await?;
    let run = runs.into_iter().flatten().map(u64::from_le_bytes).reduce(|all, one| all ^ one);
    // Shards have histories of their own, so a cluster could take back an early write and keep a later one.
    if run.is_none() && layout.is_none() {
        for connection in [&mut unsynced, &mut follower] {
            redis::cmd("CLIENT").arg(("NO-SYNC", "ON")).exec_async(connection).await?;
        }
    }
    let [synced, unsynced] = [synced, unsynced].map(|connection| Lane { connection, layout: layout.clone() });
    Ok((Link { synced, unsynced, run: run.unwrap_or(0).to_le_bytes(), broken: Notify::new() }, follower))
}

impl Cache {
    pub(super) async fn keep_connected(&self, target: Target, locks: Locks) {
        let (backend, mut bookmark, mut logged) = (&self.0.backend, None, None);
        let mut id = CacheId(lockd_store::random_id());
        // A node that is used only for locks writes nothing to its own store. Another's is checked from the start.
        if target.is_embedded {
            backend.first_use().await;
        }
        loop {
            let session = async {
                let primaries = target.primaries().await?;
                let serve = async {
                    let (mut link, mut follower) = open(&primaries, &self.0.layout).await?;
                    if target.is_embedded {
                        // A backup is restored into a new deployment, and has values that were invalidated since.
                        let deployment =
                            locks.health().borrow().deployment.context("the voters are not reached yet")?;
                        link.run = (u64::from_le_bytes(link.run) ^ deployment.0).to_le_bytes();
                    } else {
                        check_permissions(&mut follower, &self.0.layout.probe()).await?;
                    }
                    self.forget_guards();
                    // Invalidations that have come due meanwhile go before any read.
                    self.tend(&link, &locks, &mut id).await?;
                    let link = Arc::new(link);
                    backend.set_up(link.clone());
                    if logged.take().is_some() {
                        tracing::info!(store = %primaries, "the cache can be used");
                    }
                    let tending = async {
                        loop {
                            sleep(TEND_EVERY).await;
                            // What has failed is still to do the next time.
                            let _ = self.tend(&link, &locks, &mut id).await;
                        }
                    };
                    tokio::select! {
                        failed = self.follow(follower, link.run, &mut bookmark) => failed,
                        () = link.broken.notified() => anyhow::bail!("a call has failed"),
                        never = tending => never,
                    }
                };
                tokio::select! {
                    failed = serve => failed.map_err(|cause| format!("{primaries}: {cause}")),
                    () = target.moved_from(&primaries) => Err("the primary has moved".into()),
                }
            };
            let Err(cause): std::result::Result<Infallible, String> = session.await;
            let is_long = backend.set_down(cause.clone());
            if is_long && logged.as_ref() != Some(&cause) {
                tracing::warn!("the cache's store cannot be used: {cause}");
                logged = Some(cause);
            }
            sleep(if is_long { 4 * RETRY } else { RETRY }).await;
        }
    }

    /// Sets the clock, compares this cache with the other nodes', and repeats the invalidations that are due.
    async fn tend(&self, link: &Link, locks: &Locks, id: &mut CacheId) -> Result<()> {
        let (backend, key, asked) = (&self.0.backend, self.0.layout.id(), Moment::now());
        let (time, mut found): (_, Option<u64>) =
            link.query(Pipeline::new().cmd("TIME").cmd("GET").arg(&key)).await?;
        backend.clock.correct(asked, time, Moment::now());
        if found.is_none() {
            // After a flush every node puts back the id that it knew, so that they never disagree.
            (found,) = link.query(Pipeline::new().cmd("SET").arg((&key, id.0, "NX", "GET"))).await?;
        }
        *id = found.map_or(*id, CacheId);
        locks.announce_cache(*id);
        let is_divided = locks.knows_other_cache(*id);
        match (backend.is_divided.swap(is_divided, Relaxed), is_divided) {
            (false, true) => tracing::error!("{}", Error::Divided),
            (true, false) => tracing::info!("all nodes use the same cache again"),
            _ => {}
        }
        self.repeat_due(link).await
    }
}
