//! `lockd locks`: the locks in use.

use cache_sdk::LockInfo;
use serde::Serialize;

use super::{endpoints::Endpoints, exit::Failure, output};
use crate::shown;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Show only the names that start with this
    prefix: Option<String>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    endpoints: Endpoints,
}

#[derive(Serialize)]
struct Listing {
    locks: Vec<shown::Lock>,
}

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let locks = args.endpoints.connect().await?.list(args.prefix.unwrap_or_default()).await?;
    output::print(&if args.json {
        output::json(&Listing { locks: locks.into_iter().map(Into::into).collect() })
    } else {
        output::table(["NAME", "OWNER", "TOKEN", "EXPIRES IN", "WAITERS", "HOW"], locks.iter().flat_map(rows))
    })?;
    Ok(0)
}

/// A row for each holder, or one for a lock that has only waiters.
fn rows(lock: &LockInfo) -> impl Iterator<Item = [String; 6]> {
    let holders = lock.holders.iter().map(|holder| {
        let how = match holder.mode {
            _ if holder.is_released => "minimum hold".into(),
            _ if holder.is_revoked => "revoked".into(),
            mode => mode.to_string(),
        };
        [
            holder.owner.clone(),
            holder.token.to_string(),
            format!("{:.1}s", holder.expires_in.as_secs_f64()),
            how,
        ]
    });
    let nobody = lock.holders.is_empty().then(|| ["-"; 4].map(String::from));
    holders.chain(nobody).map(|[owner, token, expires_in, how]| {
        [lock.name.clone(), owner, token, expires_in, lock.waiters.len().to_string(), how]
    })
}
