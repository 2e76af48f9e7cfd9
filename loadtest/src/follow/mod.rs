//! `loadtest follow`: a real database, three lockd nodes and their followers, all on this machine.

mod faults;
mod speed;

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Result, ensure};
use cache_sdk::{Cache, Client};
use clap::ValueEnum;
use lockd::testing::{Cluster, Database, Engine, Process};

use crate::{
    report::{Output, Report},
    rounds, servers,
};

const RULE: &str = "[[table]]\nname = 'products'\nnamespace = 'price'\nkey = '{id}'\n";

#[derive(clap::Args)]
pub struct Args {
    /// Which rows to measure [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Kind>,
    /// How many rows the large transaction changes
    #[arg(long, default_value = "1000000")]
    changed: NonZeroUsize,
    /// How long the latency is measured, and the time between faults
    #[arg(long, default_value = "5", value_parser = rounds::seconds)]
    seconds: Duration,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// From a commit until 8 clients have dropped their copies
    Latency,
    /// One large transaction
    Bulk,
    /// The active follower, the database and a node are killed under reads and writes
    Faults,
}

/// A table of products whose prices are cached.
struct Shop {
    /// The first is the active one.
    followers: Vec<Process>,
    cluster: Cluster,
    database: Database,
    client: Client,
}

impl Shop {
    async fn open(engine: Engine, products: usize) -> Result<Self> {
        let (database, cluster) = (Database::start(engine).await?, servers::lockd(3).await?);
        let sql = format!(
            "CREATE TABLE products (id int PRIMARY KEY, name varchar(80), category int, stock int, price int); \
             INSERT INTO products SELECT seq, concat('product number ', seq), seq % 100, 10, 0 FROM ({}) numbers",
            database.numbers(products)
        );
        database.connect().await?.run(&sql).await?;
        let (client, mut followers) = (Client::connect(cluster.endpoints()).await?, Vec::new());
        for awaited in ["following the log", "waiting to be the active follower"] {
            let mut follower =
                database.follow(&servers::program()?, &cluster.endpoints(), &database.url(), RULE)?;
            follower.logs(awaited).await?;
            followers.push(follower);
        }
        database.is_followed(&client).await?;
        Ok(Self { followers, cluster, database, client })
    }

    /// Each has a client of its own, and they are spread over the nodes.
    async fn caches(&self, count: usize) -> Result<Vec<Cache<u64>>> {
        let (mut endpoints, mut caches) = (self.cluster.endpoints(), Vec::new());
        for _ in 0..count {
            endpoints.rotate_left(1);
            caches.push(
                Client::connect(&endpoints).await?.cache("price").ttl(Duration::from_secs(3600)).build(),
            );
        }
        Ok(caches)
    }
}

/// Fails, after it has reported, if a value was left stale.
pub async fn run(args: Args) -> Result<()> {
    args.output.prepare()?;
    let mut report = Report::begin(Vec::new(), 1, args.seconds)?;
    for kind in if args.rows.is_empty() { Kind::value_variants() } else { &args.rows } {
        for engine in [Engine::Postgres, Engine::MariaDb] {
            let value = kind.to_possible_value().unwrap_or_default();
            let title =
                format!("{engine:?}: {}", value.get_help().map(ToString::to_string).unwrap_or_default());
            let row = match kind {
                Kind::Latency => speed::latency(title, engine, args.seconds).await,
                Kind::Bulk => speed::bulk(title, engine, args.changed.get()).await,
                Kind::Faults => faults::row(title, engine, args.seconds).await,
            };
            report.add(value.get_name(), row?)?;
        }
    }
    report.finish(&args.output)?;
    let stale = report.entries().filter_map(|entry| entry.figures.get(faults::STALE)).sum::<f64>();
    ensure!(stale == 0.0, "{stale} cached values differ from their rows");
    Ok(())
}
