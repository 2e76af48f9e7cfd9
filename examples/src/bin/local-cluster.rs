//! A cluster of three primaries and three replicas on this machine, with a proxy before it, until Ctrl-C.
//!
//! Run it with `cargo run -p lockd-examples --bin local-cluster [FIRST_PORT]`. Its keys go when it ends.

use std::env;

use anyhow::Result;
use lockd::testing::Shards;
use lockd_store::{Config, Proxy, Store};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let first: u16 = env::args().nth(1).map_or(Ok(7000), |port| port.parse())?;
    let (home, mut stores) = (tempfile::tempdir()?, Vec::new());
    // These are the arguments of `lockd-store`, which runs one such node in a process.
    let config = |port: u16, directive: &str, value: &str| {
        let dir = home.path().join(port.to_string()).display().to_string();
        Config::from_args(
            &["--bind", "127.0.0.1", "--port", &port.to_string(), "--dir", &dir, directive, value]
                .map(String::from),
        )
    };
    for port in (first..=u16::MAX).take(6) {
        stores.push(Store::start(&config(port, "--cluster-enabled", "yes")?)?);
    }
    // `redis-cli --cluster create` does the same.
    Shards(stores.iter().map(Store::address).collect()).form().await?;
    let seed = stores[0].address().to_string();
    let proxy = Proxy::start(&config(first.saturating_add(6), "--proxy", &seed)?)?;

    println!("As a cluster:  redis-cli -c -p {first}");
    println!("As one server: redis-cli -p {}", proxy.address().port());
    println!("As a cache:    lockd serve --cache redis+cluster://{seed}");
    Ok(tokio::signal::ctrl_c().await?)
}
