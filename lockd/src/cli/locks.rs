//! `lockd locks`: the locks in use.

use cache_sdk::{Holder, LockInfo, Mode};
use serde_json::{Value, json};

use super::{endpoints::Endpoints, exit::Failure, output};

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

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let locks = args.endpoints.connect().await?.list(args.prefix.unwrap_or_default()).await?;
    output::print(&if args.json {
        // One at a time: as one tree, a long list would take several times the memory.
        let each: Vec<_> = locks.iter().map(|lock| to_json(lock).to_string()).collect();
        format!(r#"{{"locks":[{}]}}"#, each.join(","))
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

/// As the HTTP API has it.
pub(super) fn holder_json(holder: &Holder) -> Value {
    let mut json = json!({ "owner": holder.owner, "token": holder.token.get(), "expires_in_ms": holder.expires_in.as_millis() });
    let flags = [
        ("shared", holder.mode == Mode::Shared),
        ("revoked", holder.is_revoked),
        ("released", holder.is_released),
    ];
    flags.into_iter().filter(|(_, is_set)| *is_set).for_each(|(flag, _)| json[flag] = true.into());
    if let Mode::Permit(of) = holder.mode {
        json["permits"] = of.into();
    }
    json
}

pub(super) fn to_json(lock: &LockInfo) -> Value {
    json!({
        "name": lock.name,
        "holders": lock.holders.iter().map(holder_json).collect::<Value>(),
        "waiters": lock.waiters.iter().map(|waiter| json!({ "owner": waiter.owner })).collect::<Value>(),
    })
}
