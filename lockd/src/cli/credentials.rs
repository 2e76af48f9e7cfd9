//! `lockd credentials`: makes what a deployment needs before it may listen beyond loopback.

use std::path::PathBuf;

use super::{
    exit::{Failure, WRONG_SET_UP},
    output,
};
use crate::access::credentials::{AUTHORITY, make};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The directory to make
    dir: PathBuf,
    /// Every name or address by which nodes are reached, such as lockd-1,*.lockd.internal,10.0.0.7. Loopback is always included
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', value_parser = host)]
    hosts: Vec<String>,
    /// Make no certificate, as where a service mesh encrypts. Tokens and the secret then travel as they are
    #[arg(long, conflicts_with = "hosts")]
    no_tls: bool,
}

fn host(text: &str) -> Result<String, String> {
    let host = text.trim().trim_matches(['[', ']']);
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
    };
    let is_right = host.parse::<std::net::IpAddr>().is_ok() || is_name(host.trim_start_matches("*."));
    is_right
        .then(|| host.to_lowercase())
        .ok_or_else(|| "it must be a host's name or address, without a port".into())
}

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let made = make(&args.dir, (!args.no_tls).then_some(&args.hosts));
    made.map_err(|cause| Failure { status: WRONG_SET_UP, message: format!("{cause:#}") })?;
    let dir = args.dir.display();
    let authority = if args.no_tls { String::new() } else { format!(" --ca-file {dir}/{AUTHORITY}") };
    output::print(&format!(
        "Copy {dir} to every node, and keep it secret.\n  \
         lockd serve --credentials {dir}\n\
         Give each client one of admin.token, use.token and read.token.\n  \
         lockd status --token-file {dir}/read.token{authority}"
    ))?;
    Ok(0)
}
