//! Runs commands on the store's primary. A pipeline that meets a failover waits for the next one, and runs again.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{FromRedisValue, Pipeline, RedisError, Script, Value};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{Error, Result, clock::Clock, lane::Lane};

/// Calls wait for a store that has been away for less than this, which covers a failover.
pub const OUTAGE: Duration = Duration::from_millis(2500);
const RETRY: Duration = Duration::from_millis(10);
const CONNECTING: &str = "it is being connected to";

macro_rules! scripts {
    ($($name:ident = $file:literal,)*) => {
        $(pub static $name: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!($file)));)*
        pub static SCRIPTS: &[&LazyLock<Script>] = &[$(&$name),*];
    };
}

scripts! {
    GUARD = "scripts/guard.lua",
    PACE = "scripts/pace.lua",
    STAMP = "scripts/stamp.lua",
    SWAP = "scripts/swap.lua",
}

/// Adds a call of a script on one key. Its arguments follow.
pub fn call<'a>(pipeline: &'a mut Pipeline, script: &Script, key: &str) -> &'a mut Pipeline {
    pipeline.cmd("EVALSHA").arg((script.get_hash(), 1, key))
}

/// Anything but a string is empty.
pub fn bytes(reply: Value) -> bytes::Bytes {
    if let Value::BulkString(bytes) = reply { bytes.into() } else { bytes::Bytes::new() }
}

/// Names the store's run if a restart or a failover can undo its writes, and an embedded store's deployment. Every stamp
/// begins with it, so nothing that was cached before such an event is served after it.
pub type Run = [u8; 8];

type Choice = fn(&Link) -> &Lane;

pub struct Link {
    pub synced: Lane,
    /// On `lockd-store`, its replies wait for neither the disk nor the replicas.
    pub unsynced: Lane,
    pub run: Run,
    pub broken: Notify,
}

impl Link {
    /// Tries once.
    pub async fn query<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T> {
        self.synced.query(pipeline).await.map_err(|error| self.failure(error).0)
    }

    /// Also says whether the same commands may work on a new connection, which it then asks for.
    fn failure(&self, error: RedisError) -> (Error, bool) {
        let first = error.clone().into_server_errors().and_then(|all| Some(all.first()?.1.clone().into()));
        let error: RedisError = first.unwrap_or(error);
        match error.code() {
            None
            | Some(
                "READONLY" | "LOADING" | "MASTERDOWN" | "NOSCRIPT" | "UNBLOCKED" | "CLUSTERDOWN" | "TRYAGAIN",
            ) => {
                self.broken.notify_one();
                (Error::Unavailable(error.to_string()), true)
            }
            Some("OOM") => (Error::Full(error.to_string()), false),
            Some(_) => (Error::Unavailable(error.to_string()), false),
        }
    }
}

#[derive(Clone, Default)]
enum State {
    /// Nobody has used the cache yet.
    #[default]
    Idle,
    Up(Arc<Link>),
    Down {
        since: Instant,
        cause: String,
    },
}

#[derive(Default)]
pub struct Backend {
    state: watch::Sender<State>,
    /// It is right from the first time that there is a link.
    pub clock: Clock,
    /// Whether another node of the deployment uses another cache.
    pub is_divided: AtomicBool,
}

impl Backend {
    pub fn give_up(&self, cause: &str) {
        let since = Instant::now().checked_sub(OUTAGE).unwrap_or_else(Instant::now);
        self.state.send_replace(State::Down { since, cause: cause.into() });
    }

    pub async fn first_use(&self) {
        let _ = self.state.subscribe().wait_for(|state| !matches!(state, State::Idle)).await;
    }

    pub fn set_up(&self, link: Arc<Link>) {
        self.state.send_replace(State::Up(link));
    }

    /// Says whether calls have stopped waiting for it.
    pub fn set_down(&self, cause: String) -> bool {
        self.state.send_modify(|state| match state {
            State::Down { cause: old, .. } => *old = cause,
            State::Idle | State::Up(_) => *state = State::Down { since: Instant::now(), cause },
        });
        matches!(*self.state.borrow(), State::Down { since, .. } if since.elapsed() >= OUTAGE)
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut states = self.state.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                State::Idle => _ = self.set_down(CONNECTING.into()),
                State::Up(_) if self.is_divided.load(Relaxed) => return Err(Error::Divided),
                State::Up(link) => return Ok(link),
                State::Down { since, cause } => {
                    _ = timeout_at(since + OUTAGE, states.changed())
                        .await
                        .map_err(|_| Error::Unavailable(cause))?;
                }
            }
        }
    }

    /// The store's time.
    pub async fn now(&self) -> Result<u64> {
        self.link().await.map(|_| self.clock.now())
    }

    pub async fn current_run(&self) -> Result<Run> {
        Ok(self.link().await?.run)
    }

    /// The commands must be safe to repeat.
    pub async fn run(&self, pipeline: &Pipeline) -> Result<(Vec<Value>, Run)> {
        self.run_on(|link| &link.synced, pipeline).await
    }

    /// For reads, claims and fills. A crash takes back only the end of the store's history, and every invalidation
    /// is synced, so losing these can cost a load but never brings an old value back.
    pub async fn run_unsynced(&self, pipeline: &Pipeline) -> Result<(Vec<Value>, Run)> {
        self.run_on(|link| &link.unsynced, pipeline).await
    }

    /// As [`Self::run_unsynced`], for commands that put a new id where there is none, and so must not be repeated: the
    /// first copy could reach the store late, and bring back an id that has been invalidated since. None means that
    /// they may or may not have run, and are to be made anew.
    pub async fn run_once(&self, pipeline: &Pipeline) -> Result<Option<(Vec<Value>, Run)>> {
        Ok(self.try_on(|link| &link.unsynced, pipeline).await?.ok())
    }

    async fn run_on(&self, lane: Choice, pipeline: &Pipeline) -> Result<(Vec<Value>, Run)> {
        let deadline = Instant::now() + OUTAGE;
        loop {
            let outcome = self.try_on(lane, pipeline).await?;
            if outcome.is_ok() || Instant::now() >= deadline {
                return outcome;
            }
        }
    }

    /// The inner error may pass with a new connection.
    async fn try_on(&self, lane: Choice, pipeline: &Pipeline) -> Result<Result<(Vec<Value>, Run)>> {
        let link = self.link().await?;
        let mut states = self.state.subscribe();
        let is_replaced = |state: &State| !matches!(state, State::Up(it) if Arc::ptr_eq(it, &link));
        let (error, is_passing) = tokio::select! {
            biased;
            outcome = lane(&link).query(pipeline) => match outcome {
                Ok(replies) => return Ok(Ok((replies, link.run))),
                Err(error) => link.failure(error),
            },
            _ = states.wait_for(is_replaced) => (Error::Unavailable("the connection has broken".into()), true),
        };
        if !is_passing {
            return Err(error);
        }
        sleep(RETRY).await;
        Ok(Err(error))
    }
}
