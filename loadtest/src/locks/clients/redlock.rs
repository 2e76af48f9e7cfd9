//! Redlock on Redis or Valkey, as cheap as it can be made: one command to each server, all at once.
//!
//! It has no token, no watchdog and no queue.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Result, ensure};
use futures_util::{
    StreamExt,
    future::{BoxFuture, try_join_all},
    stream::FuturesUnordered,
};
use redis::{Cmd, RedisResult, Value, aio::MultiplexedConnection, cmd};

use super::{Locker, Order, Release, TTL};
use crate::servers::Redis;

const UNLOCK_SCRIPT: &str =
    "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) else return 0 end";
/// How many answers a task may be owed before it waits for the slowest server after all.
const MOST_OWED: usize = 8;

/// Which answers a task waits for. A majority comes sooner, and all cost less to keep track of.
#[derive(Clone, Copy)]
pub enum Patience {
    Majority,
    All,
}

/// The cheapest compare-and-delete that a server has.
#[derive(Clone)]
enum Unlock {
    /// Redis 8.4 and later.
    Delex,
    /// Valkey 9 and later.
    Delifeq,
    Script {
        sha: String,
    },
}

impl Unlock {
    async fn choose(servers: &mut [MultiplexedConnection]) -> Result<Self> {
        for native in [Self::Delex, Self::Delifeq] {
            if native.command("probe", "").exec_async(&mut servers[0]).await.is_ok() {
                return Ok(native);
            }
        }
        let mut sha = String::new();
        for server in servers {
            sha = cmd("SCRIPT").arg("LOAD").arg(UNLOCK_SCRIPT).query_async(server).await?;
        }
        Ok(Self::Script { sha })
    }

    fn command(&self, name: &str, secret: &str) -> Cmd {
        match self {
            Self::Delex => command(&["DELEX", name, "IFEQ", secret]),
            Self::Delifeq => command(&["DELIFEQ", name, secret]),
            Self::Script { sha } => command(&["EVALSHA", sha, "1", name, secret]),
        }
    }
}

pub struct Redlock {
    servers: Vec<MultiplexedConnection>,
    unlock: Unlock,
    patience: Patience,
    ttl_ms: String,
    round: u64,
    /// Answers still to come, with their rounds. redis-rs may not send a command whose future is dropped.
    owed: FuturesUnordered<BoxFuture<'static, (u64, RedisResult<bool>)>>,
}

impl Redlock {
    /// Syncs each write before its answer, as lockd's voters sync each vote, and never forks.
    pub const DIRECTIVES: &[(&str, &str)] = &[
        ("appendonly", "yes"),
        ("appendfsync", "always"),
        ("save", ""),
        ("auto-aof-rewrite-percentage", "0"),
    ];

    /// The tasks share one multiplexed connection to each server.
    pub async fn connect(addresses: &[SocketAddr], tasks: usize, patience: Patience) -> Result<Vec<Self>> {
        let mut servers = try_join_all(addresses.iter().copied().map(Redis::connect)).await?;
        let unlock = Unlock::choose(&mut servers).await?;
        let locker = |_| Self {
            servers: servers.clone(),
            unlock: unlock.clone(),
            patience,
            ttl_ms: TTL.as_millis().to_string(),
            round: 0,
            owed: FuturesUnordered::new(),
        };
        Ok((0..tasks).map(locker).collect())
    }

    /// Says whether a majority of the servers agreed.
    async fn ask(&mut self, command: Cmd) -> RedisResult<bool> {
        let majority = self.servers.len() / 2 + 1;
        match (self.patience, self.servers.as_mut_slice()) {
            (_, [only]) => agrees(only, &command).await,
            (Patience::All, servers) => {
                let answers = try_join_all(servers.iter_mut().map(|server| agrees(server, &command))).await?;
                Ok(answers.into_iter().filter(|&agreed| agreed).count() >= majority)
            }
            (Patience::Majority, _) => self.ask_until(majority, Arc::new(command)).await,
        }
    }

    async fn ask_until(&mut self, majority: usize, command: Arc<Cmd>) -> RedisResult<bool> {
        self.round += 1;
        for server in &self.servers {
            let (mut server, command, round) = (server.clone(), command.clone(), self.round);
            self.owed.push(Box::pin(async move { (round, agrees(&mut server, &command).await) }));
        }
        let mut agreed = 0;
        while (agreed < majority || self.owed.len() > MOST_OWED)
            && let Some((round, answer)) = self.owed.next().await
        {
            agreed += usize::from(answer? && round == self.round);
        }
        Ok(agreed >= majority)
    }
}

impl Locker for Redlock {
    type Lease = String;

    async fn acquire(&mut self, Order { name, .. }: &Order) -> Result<(String, Option<u64>)> {
        let secret = format!("{:032x}", fastrand::u128(..));
        let won = self.ask(command(&["SET", name, &secret, "NX", "PX", &self.ttl_ms])).await?;
        if !won {
            self.ask(self.unlock.command(name, &secret)).await?;
        }
        ensure!(won, "{name} is held");
        Ok((secret, None))
    }

    async fn release(&mut self, Order { name, .. }: &Order, secret: String) -> Result<Release> {
        let released = self.ask(self.unlock.command(name, &secret)).await?;
        Ok(if released { Release::Done } else { Release::Lost })
    }
}

/// Sized at once, to spare the allocator.
fn command(words: &[&str]) -> Cmd {
    let mut command = Cmd::with_capacity(words.len(), words.iter().map(|word| word.len()).sum());
    command.arg(words);
    command
}

async fn agrees(server: &mut MultiplexedConnection, command: &Cmd) -> RedisResult<bool> {
    Ok(matches!(server.send_packed_command(command).await?.extract_error()?, Value::Okay | Value::Int(1)))
}
