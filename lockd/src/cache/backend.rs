//! The connection to the store's primary. A pipeline that meets a failover waits for the next one, and runs again.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, ConnectionInfo, InfoDict, Pipeline, RedisError, Script, Value,
    aio::MultiplexedConnection,
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{Cache, Error, Result, Target};

/// Calls wait for a store that has been away for less than this, which covers a failover.
const OUTAGE: Duration = Duration::from_millis(2500);
const RETRY: Duration = Duration::from_millis(50);
const CONNECTING: &str = "it is being connected to";

macro_rules! scripts {
    ($($name:ident = $($file:literal)+,)*) => {
        $(pub static $name: LazyLock<Script> = LazyLock::new(|| Script::new(concat!($(include_str!($file)),+)));)*
        static SCRIPTS: &[&LazyLock<Script>] = &[$(&$name),*];
    };
}

scripts! {
    CLAIM = "scripts/prelude.lua" "scripts/claim.lua",
    DELAY = "scripts/delay.lua",
    FILL = "scripts/prelude.lua" "scripts/fill.lua",
    GUARD = "scripts/guard.lua",
    HOLD = "scripts/prelude.lua" "scripts/hold.lua",
    PACE = "scripts/pace.lua",
    STAMP = "scripts/stamp.lua",
}

/// Adds a call of a script on one key. Its arguments follow.
pub fn call<'a>(pipeline: &'a mut Pipeline, script: &Script, key: &str) -> &'a mut Pipeline {
    pipeline.cmd("EVALSHA").arg(script.get_hash()).arg(1).arg(key)
}

/// Anything but a string is empty.
pub fn bytes(reply: Value) -> bytes::Bytes {
    if let Value::BulkString(bytes) = reply { bytes.into() } else { bytes::Bytes::new() }
}

/// Names the store's run if a restart or a failover can undo its writes, and is zeros otherwise. Every stamp
/// begins with it, so nothing that was cached before such an event is served after it.
pub type Run = [u8; 8];

struct Link {
    connection: MultiplexedConnection,
    run: Run,
    broken: Notify,
}

#[derive(Clone)]
enum State {
    /// Nobody has used the cache yet.
    Idle,
    Up(Arc<Link>),
    Down {
        since: Instant,
        cause: String,
    },
}

pub struct Backend(watch::Sender<State>);

/// Whether the same commands may work on a new connection.
fn is_passing(error: &RedisError) -> bool {
    let codes = ["READONLY", "LOADING", "MASTERDOWN", "NOSCRIPT", "UNBLOCKED"];
    error.code().is_none_or(|code| codes.contains(&code))
}

impl Backend {
    pub fn new() -> Self {
        Self(watch::Sender::new(State::Idle))
    }

    pub async fn give_up(&self, cause: &str) {
        let since = Instant::now().checked_sub(OUTAGE).unwrap_or_else(Instant::now);
        self.0.send_replace(State::Down { since, cause: cause.into() });
        std::future::pending().await
    }

    /// Waits until there is a connection, without asking for one.
    pub async fn come_up(&self) {
        let _ = self.0.subscribe().wait_for(|state| matches!(state, State::Up(_))).await;
    }

    fn set_down(&self, cause: String) {
        self.0.send_modify(|state| match state {
            State::Down { cause: old, .. } => *old = cause,
            State::Idle | State::Up(_) => *state = State::Down { since: Instant::now(), cause },
        });
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut states = self.0.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                State::Idle => self.set_down(CONNECTING.into()),
                State::Up(link) => return Ok(link),
                State::Down { since, cause } => {
                    timeout_at(since + OUTAGE, states.changed())
                        .await
                        .map_err(|_| Error::Unavailable(cause))?
                        .ok();
                }
            }
        }
    }

    /// The commands must be safe to repeat.
    pub async fn run(&self, pipeline: &Pipeline) -> Result<(Vec<Value>, Run)> {
        let deadline = Instant::now() + OUTAGE;
        loop {
            let link = self.link().await?;
            let (mut connection, mut states) = (link.connection.clone(), self.0.subscribe());
            let is_replaced = |state: &State| !matches!(state, State::Up(it) if Arc::ptr_eq(it, &link));
            let outcome = tokio::select! {
                biased;
                outcome = pipeline.query_async(&mut connection) => Some(outcome),
                _ = states.wait_for(is_replaced) => None,
            };
            let cause = match outcome {
                Some(Ok(replies)) => return Ok((replies, link.run)),
                Some(Err(error)) => {
                    let first = error
                        .clone()
                        .into_server_errors()
                        .and_then(|all| Some(all.first()?.1.clone().into()));
                    let error: RedisError = first.unwrap_or(error);
                    match error.code() {
                        _ if is_passing(&error) => link.broken.notify_one(),
                        Some("OOM") => return Err(Error::Full(error.to_string())),
                        _ => return Err(Error::Unavailable(error.to_string())),
                    }
                    error.to_string()
                }
                None => "the connection has broken".into(),
            };
            if Instant::now() >= deadline {
                return Err(Error::Unavailable(cause));
            }
            sleep(RETRY / 5).await;
        }
    }
}

async fn connect(info: &ConnectionInfo) -> redis::RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_pipeline_buffer_size(1 << 14)
        .set_write_backpressure_boundary(1 << 18)
        .set_connection_timeout(Some(Duration::from_secs(1)))
        .set_response_timeout(Some(OUTAGE));
    redis::Client::open(info.clone())?.get_multiplexed_async_connection_with_config(&config).await
}

/// Runs each command that the cache needs on a key of its own, and names those that the user may not.
async fn check_permissions(connection: &mut MultiplexedConnection, key: &str) -> anyhow::Result<()> {
    let probes = "TIME; GET k; SET k 1 PX 1000; APPEND k 1; SETRANGE k 0 1; GETRANGE k 0 0; STRLEN k; PTTL k; \
        HGET k f; HSET k f 1; HSETNX k f 1; HDEL k f; ZADD k 1 m; ZRANGEBYSCORE k 0 0; ZREM k m; XADD k * f 1; \
        XRANGE k - +; XREVRANGE k + -; XREAD STREAMS k 0; EVALSHA 0 1 k; PEXPIRE k 1000; DEL k";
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

async fn open(info: &ConnectionInfo) -> anyhow::Result<Link> {
    let mut connection = connect(info).await?;
    let about: InfoDict = redis::cmd("INFO").query_async(&mut connection).await?;
    let field = |name| about.get::<String>(name).unwrap_or_default();
    anyhow::ensure!(field("role") == "master", "it is not a primary");
    anyhow::ensure!(field("loading") == "0", "it is not ready yet");
    anyhow::ensure!(field("cluster_enabled") != "1", "it is a node of a cluster, which is not supported");
    let major = field("redis_version").split('.').next().and_then(|major| major.parse::<u32>().ok());
    anyhow::ensure!(major >= Some(7), "it is Redis {}, and 7.0 or later is needed", field("redis_version"));
    for script in SCRIPTS {
        script.load_async(&mut connection).await?;
    }
    let run = const_hex::decode(field("run_id")).ok().and_then(|id| id.first_chunk().copied());
    let run = if field("keeps_acknowledged_writes") == "1" { Some(Run::default()) } else { run };
    Ok(Link {
        connection,
        run: run.ok_or_else(|| anyhow::anyhow!("its INFO has no run_id"))?,
        broken: Notify::new(),
    })
}

impl Cache {
    pub(super) async fn keep_connected(&self, target: Target) {
        let (backend, mut place, mut logged) = (&self.0.backend, None, None);
        // A node that is used only for locks writes nothing to its own store. Another's is checked from the start.
        if target.is_embedded {
            let _ = backend.0.subscribe().wait_for(|state| !matches!(state, State::Idle)).await;
        }
        loop {
            let session = async {
                let info = target.primary().await?;
                let failure = |cause: anyhow::Error| format!("{}: {cause}", info.addr());
                let serve = async {
                    let (link, mut follower) = (Arc::new(open(&info).await?), connect(&info).await?);
                    if !target.is_embedded {
                        check_permissions(&mut follower, &self.0.layout.probe()).await?;
                    }
                    self.forget_guards();
                    backend.0.send_replace(State::Up(link.clone()));
                    if logged.take().is_some() {
                        tracing::info!(store = %info.addr(), "the cache can be used");
                    }
                    tokio::select! {
                        failed = self.follow(follower, link.run, &mut place) => failed,
                        () = link.broken.notified() => anyhow::bail!("a call has failed"),
                    }
                };
                tokio::select! {
                    failed = serve => failed.map_err(failure),
                    () = target.moved_from(&info) => Err("the primary has moved".into()),
                }
            };
            let Err(cause): std::result::Result<std::convert::Infallible, String> = session.await;
            backend.set_down(cause.clone());
            let is_long =
                matches!(*backend.0.borrow(), State::Down { since, .. } if since.elapsed() >= OUTAGE);
            if is_long && logged.as_ref() != Some(&cause) {
                tracing::warn!("the cache's store cannot be used: {cause}");
                logged = Some(cause);
            }
            sleep(if is_long { 4 * RETRY } else { RETRY }).await;
        }
    }
}
