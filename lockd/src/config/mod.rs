//! Turns users' settings into a checked plan for one node.

mod address;
pub mod files;
mod settings;

use std::{net::SocketAddr, num::NonZeroUsize, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use lockd_proto::MAX_WAIT_MS;
use lockd_store::sentinel::{self, SentinelConfig};

pub use self::address::Address;
use self::address::{HTTP_OFFSET, Peer, RESP_OFFSET, SENTINEL_OFFSET};
pub use self::settings::{Level, Settings};
use crate::cache::Target;

/// So many plain gRPC calls, and as many HTTP requests, may be under way on one node.
pub const MOST_REQUESTS: usize = 1 << 16;
/// No request is under way for longer: the longest wait, and a margin.
pub const LONGEST_REQUEST: Duration = Duration::from_millis(MAX_WAIT_MS + 60_000);

pub struct Config {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    /// What this node is called in its settings.
    pub host_names: Vec<String>,
    /// The embedded store, if there is one.
    pub store: Option<lockd_store::Config>,
    /// The embedded sentinel, which a node with peers has.
    pub sentinel: Option<SentinelConfig>,
    /// The RESP address of each voter. The embedded one has none until it listens.
    pub voters: Vec<Option<Address>>,
    /// The cache's store, unless it is the embedded one.
    pub cache: Option<Target>,
    pub cache_prefix: String,
}

impl Config {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let listen = settings.listen.clone().unwrap_or(Address { host: "127.0.0.1".into(), port: 7400 });
        let apart = |set: &Option<Address>, offset| set.clone().map_or_else(|| listen.offset(offset), Ok);
        let http = apart(&settings.http_listen, HTTP_OFFSET).map_err(|cause| anyhow!(cause))?;
        let grpc = resolve(&listen)?;
        let voters = match (&settings.peers, &settings.voters) {
            (Some(_), Some(_)) => bail!("--peers and --voters exclude each other: peers embed their voters"),
            (None, Some(voters)) => {
                check_list("--voters", &voters.0.iter().collect::<Vec<_>>())?;
                voters.0.iter().cloned().map(Some).collect()
            }
            (Some(peers), None) => {
                check_list("--peers", &peers.0.iter().map(|peer| &peer.grpc).collect::<Vec<_>>())?;
                let own = own_place(&peers.0, settings.advertise.as_ref(), &listen, grpc)?;
                peers
                    .0
                    .iter()
                    .enumerate()
                    .map(|(place, peer)| (place != own).then(|| peer.resp.clone()))
                    .collect()
            }
            (None, None) => vec![None],
        };
        let (store, sentinel) = if let Some(own) = voters.iter().position(Option::is_none) {
            let listen =
                resolve(&apart(&settings.resp_listen, RESP_OFFSET).map_err(|cause| anyhow!(cause))?)?;
            let dir = settings.dir.clone().unwrap_or_else(|| "lockd-data".into());
            ensure!(!dir.as_os_str().is_empty(), "`dir` is empty; name a directory, or leave the key out");
            let mut store = lockd_store::Config::new(listen, dir.clone());
            store.bound_memory(
                settings.cache_memory_mib.map_or(1024, NonZeroUsize::get).saturating_mul(1 << 20),
                crate::cache::CLAIM_MARK,
            );
            if let Some(peers) = &settings.peers {
                store.join_peers((&peers.0[own].resp).into());
            }
            let embed = |peers: &[Peer]| {
                let listen =
                    apart(&settings.sentinel_listen, SENTINEL_OFFSET).map_err(|cause| anyhow!(cause))?;
                let peer = |peer: &Peer| sentinel::Peer {
                    store: (&peer.resp).into(),
                    sentinel: (&peer.sentinel).into(),
                };
                anyhow::Ok(SentinelConfig::embedded(
                    resolve(&listen)?,
                    dir,
                    peers.iter().map(peer).collect(),
                    own,
                ))
            };
            let sentinel = settings.peers.as_ref().map(|peers| &peers.0[..]).map(embed).transpose()?;
            (Some(store), sentinel)
        } else {
            (None, None)
        };
        let host_names =
            [&listen, &http].into_iter().chain(&settings.advertise).map(|own| own.host.clone()).collect();
        let (cache, cache_prefix) =
            (cache(settings)?, settings.cache_prefix.clone().unwrap_or_else(|| "lockd:".into()));
        Ok(Self { grpc, http: resolve(&http)?, host_names, store, sentinel, voters, cache, cache_prefix })
    }
}

fn cache(settings: &Settings) -> anyhow::Result<Option<Target>> {
    let Some(url) = &settings.cache else {
        ensure!(settings.cache_password_file.is_none(), "--cache-password-file needs --cache");
        ensure!(settings.cache_ca_file.is_none(), "--cache-ca-file needs --cache");
        return Ok(None);
    };
    let password = settings.cache_password_file.as_deref().map(files::secret).transpose()?;
    let authority = settings.cache_ca_file.as_deref().map(files::text).transpose()?.map(String::into_bytes);
    Target::parse(url, password.as_deref(), authority)
        .map(Some)
        .map_err(|cause| anyhow!("--cache is wrong: {cause}"))
}

/// Prefers IPv4, which is what `localhost` means to most clients.
fn resolve(address: &Address) -> anyhow::Result<SocketAddr> {
    let found = address.resolve().with_context(|| format!("cannot look up {address}"))?;
    found.into_iter().min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{address} has no IP address"))
}

fn check_list(flag: &str, list: &[&Address]) -> anyhow::Result<()> {
    if let Some((_, twice)) =
        list.iter().enumerate().find(|(place, address)| list[..*place].contains(address))
    {
        bail!("{flag} lists {twice} twice; list each once");
    }
    ensure!(
        matches!(list.len(), 1 | 3 | 5),
        "{flag} lists {} addresses, and must list an odd number: 1, 3 or 5 (an even number survives no more \
         failures than one fewer)",
        list.len()
    );
    Ok(())
}

fn own_place(
    peers: &[Peer],
    advertise: Option<&Address>,
    listen: &Address,
    bound: SocketAddr,
) -> anyhow::Result<usize> {
    let named = peers.iter().position(|peer| peer.grpc == *advertise.unwrap_or(listen));
    if let Some(advertise) = advertise {
        return named.with_context(|| format!("--advertise {advertise} is not one of --peers"));
    }
    let resolves_here = |peer: &Peer| {
        peer.grpc.port == bound.port() && peer.grpc.resolve().is_ok_and(|to| to.contains(&bound))
    };
    named.or_else(|| peers.iter().position(resolves_here)).with_context(|| {
        format!(
            "--peers does not list this node's address, {listen}; add it, or name its entry with --advertise"
        )
    })
}
