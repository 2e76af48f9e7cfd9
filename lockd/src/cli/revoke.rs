//! `lockd revoke`: takes a lock from its holders.

use super::{endpoints::Endpoints, exit::Failure, output};
use crate::shown::Revoked;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The lock
    name: String,
    /// Free it at once. Its holder may still be at work, and only a resource that checks the token is safe from that
    #[arg(long)]
    now: bool,
    /// Revoke only the holder with this token
    #[arg(long)]
    token: Option<u64>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    endpoints: Endpoints,
}

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let mut request = args.endpoints.connect().await?.revoke(&args.name);
    if let Ok(user) = std::env::var("USER") {
        request = request.by(format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy()));
    }
    request = args.token.into_iter().fold(request, |request, token| request.only(token));
    let holders = if args.now { request.now() } else { request }.send().await?;
    output::print(&match &holders[..] {
        _ if args.json => output::json(&Revoked { revoked: holders.into_iter().map(Into::into).collect() }),
        [] => "There was no holder to revoke.".into(),
        _ => output::table(
            ["REVOKED", "TOKEN", "ENDS WITHIN"],
            holders.iter().map(|holder| {
                let left = holder.expires_in.as_secs_f64();
                [holder.owner.clone(), holder.token.to_string(), format!("{left:.1}s")]
            }),
        ),
    })?;
    Ok(0)
}
