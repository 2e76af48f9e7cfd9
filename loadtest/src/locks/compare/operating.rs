//! The rows about running a node: its start, idle connections, and what access checks and TLS cost.

use std::{
    fs,
    net::SocketAddr,
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use cache_sdk::Client;
use lockd::testing::{Cluster, PATIENCE, poll_until};
use lockd_proto::v1::{StatusRequest, locks_client::LocksClient};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use super::{Bench, MANY_TASKS};
use crate::{
    locks::{
        clients::SdkLocker,
        load::{Load, Names},
        tally::CYCLES_PER_S,
    },
    report::{Fold, Metric, Row, Target},
    rounds::{Best, Candidate},
    servers::{self, LOCKD, resident_bytes},
    threads::Threads,
};

const FIRST_GRANT: Metric = Metric::new("first_grant_ms", "start to first grant, ms", Fold::Median);
const IDLE: Metric = Metric::new("idle_mb", "resident when idle, MB", Fold::Median);
const EACH: [Metric; 3] = [
    Metric::new("grpc_kb", "KB a gRPC connection", Fold::Median),
    Metric::new("http_kb", "KB an HTTP connection", Fold::Median),
    Metric::new("resp_kb", "KB a RESP connection", Fold::Median),
];

/// Returns once the answer has begun with `expected`.
async fn exchange(address: SocketAddr, request: &str, expected: &str) -> Result<TcpStream> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, [0; 1024]);
    stream.write_all(request.as_bytes()).await?;
    let length = stream.read(&mut answer).await?;
    ensure!(answer.starts_with(expected.as_bytes()), "{}", String::from_utf8_lossy(&answer[..length]));
    Ok(stream)
}

/// The worst of the rounds, each with an empty directory.
pub async fn start(bench: &Bench) -> Result<Row> {
    let (mut slowest, mut largest) = (Duration::ZERO, 0);
    for _ in 0..bench.args.rounds.get() {
        let (mut cluster, began) = (Cluster::plan(servers::program()?, 1)?, Instant::now());
        cluster.spawn(0)?;
        while let Err(cause) =
            exchange(cluster.http(0), "POST /v1/locks/a/acquire HTTP/1.0\r\n\r\n", "HTTP/1.0 200").await
        {
            ensure!(began.elapsed() < PATIENCE, cause);
            sleep(Duration::from_millis(1)).await;
        }
        slowest = slowest.max(began.elapsed());
        sleep(bench.args.seconds).await;
        largest = largest.max(resident_bytes(cluster.pid(0))?);
    }
    let measured = [
        (FIRST_GRANT, slowest.as_secs_f64() * 1e3, Target::AtMost(100.0)),
        (IDLE, largest as f64 / 1e6, Target::AtMost(30.0)),
    ];
    Ok(Row::of_lockd("One node from its start".into(), &measured))
}

/// Each connection has made one request. The kernel's own memory for a socket is not counted.
pub async fn idle(bench: &Bench) -> Result<Row> {
    lockd_store::prepare_process();
    let (count, mut measured) = (bench.args.held.get().div_ceil(100), Vec::new());
    for (protocol, metric) in EACH.into_iter().enumerate() {
        let cluster = servers::lockd(1).await?;
        let (before, mut stubs, mut streams) = (resident_bytes(cluster.pid(0))?, Vec::new(), Vec::new());
        for _ in 0..count {
            match protocol {
                0 => {
                    let mut stub = LocksClient::new(servers::channel(&cluster.endpoint(0))?);
                    stub.status(StatusRequest {}).await?;
                    stubs.push(stub);
                }
                1 => streams.push(
                    exchange(
                        cluster.http(0),
                        "GET /v1/locks/a HTTP/1.1\r\nHost: localhost\r\n\r\n",
                        "HTTP/1.1 200",
                    )
                    .await?,
                ),
                _ => streams.push(exchange(cluster.resp(0), "PING\r\n", "+PONG").await?),
            }
        }
        sleep(bench.args.seconds).await;
        let grown = resident_bytes(cluster.pid(0))?.saturating_sub(before);
        measured.push((metric, grown as f64 / 1e3 / count as f64, Target::AtMost(50.0)));
    }
    Ok(Row::of_lockd(format!("{count} idle connections"), &measured))
}

const CHECKED: &str = "lockd, tokens and scrapes";
const ENCRYPTED: &str = "lockd, tokens and TLS";

/// Makes credentials whose token `use` is limited to prefixes, so that each name is really checked.
fn credentials(home: &TempDir, has_tls: bool) -> Result<PathBuf> {
    let dir = home.path().join(if has_tls { "tls" } else { "plain" });
    let made = servers::program()?
        .command()
        .arg("credentials")
        .arg(&dir)
        .args((!has_tls).then_some("--no-tls"))
        .output()?;
    ensure!(made.status.success(), "cannot make credentials: {made:?}");
    let tokens = fs::read_to_string(dir.join("tokens.toml"))?;
    let limited = "role = \"use\"\nprefixes = [\"order:\", \"user:\", \"product:\", \"load\"]";
    fs::write(dir.join("tokens.toml"), tokens.replace("role = \"use\"", limited))?;
    Ok(dir)
}

/// Counting is always on. The second contender is also scraped ten times a second.
pub async fn access(bench: &Bench) -> Result<Row> {
    let home = TempDir::with_prefix("lockd-")?;
    let ways = [
        (LOCKD, None),
        (CHECKED, Some(credentials(&home, false)?)),
        (ENCRYPTED, Some(credentials(&home, true)?)),
    ];
    let candidates =
        ways.map(|(name, plan)| Candidate { contender: name.into(), setting: "1 thread".into(), plan });
    let measure = async |dir: &Option<PathBuf>| {
        let read = |file| fs::read_to_string(dir.as_ref()?.join(file)).ok();
        let mut cluster = Cluster::plan(servers::program()?, 3)?;
        for node in 0..3 {
            cluster.set_args(node, dir.iter().flat_map(|dir| ["--credentials".as_ref(), dir.as_os_str()]));
            cluster.spawn(node)?;
        }
        let builder = Client::builder().endpoints(cluster.endpoints());
        let builder = read("use.token").into_iter().fold(builder, |builder, token| builder.token(token));
        let builder = read("ca.crt").into_iter().fold(builder, |builder, pem| builder.ca_certificate(pem));
        let (threads, load) =
            (Threads::start(NonZeroUsize::MIN)?, Load::exclusive(Names::Own, bench.args.seconds));
        let is_ready =
            async || Some(builder.clone().connect().await.ok()?.status().await.ok()?).filter(|it| it.ready);
        poll_until(is_ready).await.with_context(|| cluster.log(0))?;
        let work = threads
            .run(async move { load.run(vec![vec![SdkLocker(builder.connect().await?); MANY_TASKS]]).await });
        let scrape = read("read.token").filter(|_| read("ca.crt").is_none());
        let scrapes = async {
            loop {
                sleep(Duration::from_millis(100)).await;
                if let Some(token) = &scrape {
                    let request =
                        format!("GET /metrics HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", token.trim());
                    exchange(cluster.http(0), &request, "HTTP/1.0 200").await?;
                }
            }
        };
        tokio::select! {
            tally = work => Ok(tally?.figures()),
            failed = scrapes => failed,
        }
    };
    let mut row = bench
        .measure("3 nodes, 256 tasks, with access control", Best::Highest(CYCLES_PER_S), &candidates, measure)
        .await?;
    row.check_ratio(CHECKED, LOCKD, Target::AtLeast(0.95));
    Ok(row)
}
