//! `lockd watch`: a line for each change of a lock.

use std::io::{self, Write};

use super::{endpoints::Endpoints, exit::Failure, output};
use crate::shown;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The lock, or the election
    name: String,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    endpoints: Endpoints,
}

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let mut watch = args.endpoints.connect().await?.watch(args.name);
    loop {
        let lock = watch.next().await?;
        let holders: Vec<_> = lock.holders.iter().map(ToString::to_string).collect();
        let line = match &holders[..] {
            _ if args.json => output::json(&shown::Lock::from(lock)),
            [] => format!("free; {} waiting", lock.waiters.len()),
            _ => format!("held by {}; {} waiting", holders.join(" and "), lock.waiters.len()),
        };
        if writeln!(io::stdout(), "{line}").is_err() {
            return Ok(0);
        }
    }
}
