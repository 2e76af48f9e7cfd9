//! The rows that look for the longest time that a server holds a command up, in work that tempts it to.

use std::{
    net::SocketAddr,
    num::NonZeroUsize,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use redis::{InfoDict, Value};
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Bench, ask,
    load::fill,
    ours, start,
    wire::Connection,
    workloads::{key, set_key},
};
use crate::{
    report::{Check, Figures, Fold, Metric, Row, Target, readable},
    rounds::Best,
    servers::{PeerNode, Redis},
    threads::Threads,
};

const PROBE: Metric = Metric::new("longest_ping_ms", "longest PING, ms", Fold::Median);
const SLOWLOG: Metric = Metric::new("slowlog_ms", "longest in SLOWLOG, ms", Fold::Median);
const TURN: Metric = Metric::new("longest_turn_ms", "longest turn, ms", Fold::Median);
const TOOK: Metric = Metric::new("took_s", "took, s", Fold::Median);

const MOST_MS: f64 = 10.0;
/// For a server to finish in the background.
pub const PATIENCE: Duration = Duration::from_secs(300);
pub const SLOW_LOG: [(&str, &str); 2] = [("slowlog-log-slower-than", "1000"), ("slowlog-max-len", "1000000")];

#[derive(Clone, Copy)]
pub enum Strain {
    Growth,
    Expiry,
    Unlink,
}

pub async fn row(bench: &mut Bench, strain: Strain) -> Result<()> {
    let (name, size, title) = match strain {
        Strain::Growth => ("growth", bench.args.keys * 10, "Growing to N keys"),
        Strain::Expiry => ("expiry", bench.args.keys / 3, "N keys expiring at once"),
        Strain::Unlink => ("unlink", bench.args.keys * 5 / 3, "Unlinking a set of N members"),
    };
    let run = async |contender: &Redis| measure(contender, strain, size).await;
    let mut row = bench
        .measure(&title.replace('N', &readable(size as f64)), super::NO_PERSISTENCE, Best::Lowest(PROBE), run)
        .await?;
    check(&mut row);
    bench.report.add(name, row)
}

/// The probe also waits for a core and behind the load, so it is shown but not judged.
pub fn check(row: &mut Row) {
    for metric in [SLOWLOG, TURN] {
        row.checks.push(Check::new(metric.label, ours(row, metric), Target::AtMost(MOST_MS)));
    }
}

async fn measure(contender: &Redis, strain: Strain, size: usize) -> Result<Figures> {
    let node = start(contender, &SLOW_LOG).await?;
    strain.prepare(&node, size).await?;
    watch(&node, strain.apply(&node, size)).await
}

/// The longest stalls during `strain`, of a node that was started with [`SLOW_LOG`].
pub async fn watch(node: &PeerNode, strain: impl Future<Output = Result<()>>) -> Result<Figures> {
    for reset in ["SLOWLOG RESET", "CONFIG RESETSTAT"] {
        ask::<()>(node, reset).await?;
    }
    let (threads, (running, stopped)) = (Threads::start(NonZeroUsize::MIN)?, oneshot::channel());
    let work = async {
        let (_running, began) = (running, Instant::now());
        strain.await.map(|()| began.elapsed())
    };
    let (longest_ping, took) = tokio::try_join!(threads.run(probe(node.address(), stopped)), work)?;

    let turn = ask::<InfoDict>(node, "INFO stats").await?.get::<f64>("longest_turn_usec");
    let slow: Vec<Vec<Value>> = ask(node, "SLOWLOG GET -1").await?;
    let micros = slow
        .iter()
        .filter_map(|entry| if let Value::Int(micros) = entry.get(2)? { Some(*micros) } else { None });
    let figures = [
        (PROBE, 1e3 * longest_ping.as_secs_f64()),
        (SLOWLOG, micros.max().unwrap_or(0) as f64 / 1e3),
        (TOOK, took.as_secs_f64()),
    ];
    Ok(figures.into_iter().chain(turn.map(|micros| (TURN, micros / 1e3))).collect())
}

/// Pings until `stopped` is closed, and returns the longest wait.
async fn probe(address: SocketAddr, mut stopped: oneshot::Receiver<()>) -> Result<Duration> {
    let (mut connection, mut longest) = (Connection::open(address).await?, Duration::ZERO);
    loop {
        let sent = Instant::now();
        connection.expect(b"PING\r\n", 1, "+PONG").await?;
        longest = longest.max(sent.elapsed());
        if stopped.try_recv() != Err(TryRecvError::Empty) {
            return Ok(longest);
        }
        sleep(Duration::from_micros(500)).await;
    }
}

impl Strain {
    async fn prepare(self, node: &PeerNode, size: usize) -> Result<()> {
        match self {
            Self::Growth => Ok(()),
            Self::Expiry => expire_soon(node, size).await,
            Self::Unlink => fill(node.address(), size, |n| format!("SADD set {}", key(n)), ":1\r\n").await,
        }
    }

    async fn apply(self, node: &PeerNode, size: usize) -> Result<()> {
        match self {
            Self::Growth => return fill(node.address(), size, set_key, "+OK").await,
            Self::Expiry => {}
            Self::Unlink => ensure!(ask::<bool>(node, "UNLINK set").await?, "the set was not there"),
        }
        let emptied = async {
            loop {
                sleep(Duration::from_millis(100)).await;
                let pending = ask::<InfoDict>(node, "INFO memory").await?.get("lazyfree_pending_objects");
                if pending == Some(0) && ask::<usize>(node, "DBSIZE").await? == 0 {
                    return Ok(());
                }
            }
        };
        timeout(PATIENCE, emptied).await.context("the server never became empty")?
    }
}

/// Gives keys one deadline, and returns just before it.
async fn expire_soon(node: &PeerNode, keys: usize) -> Result<()> {
    const LEAD: Duration = Duration::from_millis(100);
    let began = Instant::now();
    fill(node.address(), keys, set_key, "+OK").await?;
    // Setting the deadlines takes about as long as setting the keys did.
    let wait = 2 * began.elapsed() + 10 * LEAD;
    let (start, deadline) =
        (Instant::now() + wait - LEAD, (SystemTime::UNIX_EPOCH.elapsed()? + wait).as_millis());
    fill(node.address(), keys, |n| format!("PEXPIREAT {} {deadline}", key(n)), ":1\r\n").await?;
    ensure!(Instant::now() < start, "the deadline came before every key had it: the machine is too busy");
    sleep_until(start).await;
    Ok(())
}
