//! Turns users' settings into a checked plan for one node.

mod address;
pub mod files;
mod limits;
mod settings;

use std::{net::SocketAddr, num::NonZeroUsize};

use anyhow::{Context, anyhow, bail, ensure};
use lockd_store::sentinel::{self, SentinelConfig};

use self::address::Peer;
pub use self::{
    address::{Address, DEFAULT_ADDRESS, HTTP_OFFSET, RESP_OFFSET, SENTINEL_OFFSET},
    limits::{LONGEST_REQUEST, Limits, MOST_PLAIN_ACQUIRES, MOST_REQUESTS},
    settings::{Level, LogFormat, Settings},
};
use crate::{access::credentials::Access, cache::Target};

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
    pub access: Access,
    /// With TLS, the name by which this node dials its own store, since the certificate may have no other.
    pub own_host: Option<String>,
    pub limits: Limits,
}

impl Config {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let listen = settings.listen.clone().unwrap_or_else(|| DEFAULT_ADDRESS.into());
        let apart = |set: &Option<Address>, offset| set.clone().map_or_else(|| listen.offset(offset), Ok);
        let http = apart(&settings.http_listen, HTTP_OFFSET).map_err(|cause| anyhow!(cause))?;
        let access = settings.credentials.as_deref().map(Access::read).transpose()?;
        let is_open = access.is_none();
        let (access, resolve) = (access.unwrap_or_default(), |address: &Address| resolve(address, is_open));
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
        let own = voters.iter().position(Option::is_none);
        let (store, sentinel) = if let Some(own) = own {
            let listen =
                resolve(&apart(&settings.resp_listen, RESP_OFFSET).map_err(|cause| anyhow!(cause))?)?;
            let dir = settings.dir.clone().unwrap_or_else(|| "lockd-data".into());
            ensure!(!dir.as_os_str().is_empty(), "`dir` is empty; name a directory, or leave the key out");
            let mut store = lockd_store::Config::new(listen, dir.clone());
            store.bound_memory(
                settings.cache_memory_mib.map_or(1024, NonZeroUsize::get).saturating_mul(1 << 20),
                crate::cache::CLAIM_MARK,
            );
            store.secure(&access.between_nodes);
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
                let mut sentinel =
                    SentinelConfig::embedded(resolve(&listen)?, dir, peers.iter().map(peer).collect(), own);
                sentinel.secure(&access.between_nodes);
                anyhow::Ok(sentinel)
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
        let listed = settings.peers.as_ref().zip(own).map(|(peers, own)| &peers.0[own].resp);
        let is_one_host =
            |address: &&Address| resolve(address).is_ok_and(|found| !found.ip().is_unspecified());
        let own = listed.or(settings.resp_listen.as_ref().filter(is_one_host));
        let own = own.or(settings.advertise.as_ref()).or(Some(&listen).filter(is_one_host));
        let own_host = own.filter(|_| access.between_nodes.tls.is_some()).map(|own| own.host.clone());
        let (http, limits) = (resolve(&http)?, Limits::new(settings));
        Ok(Self {
            grpc,
            http,
            host_names,
            store,
            sentinel,
            voters,
            cache,
            cache_prefix,
            access,
            own_host,
            limits,
        })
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

/// Finds where to listen. It prefers IPv4, which is what `localhost` means to most clients.
fn resolve(address: &Address, is_open: bool) -> anyhow::Result<SocketAddr> {
    let found = address.resolve().with_context(|| format!("cannot look up {address}"))?;
    let found = found
        .into_iter()
        .min_by_key(SocketAddr::is_ipv6)
        .with_context(|| format!("{address} has no IP address"))?;
    ensure!(
        !is_open || found.ip().to_canonical().is_loopback(),
        "{address} is beyond loopback, where anybody could take locks and read keys, so it needs credentials. Make them \
         once with `lockd credentials DIR --hosts HOST,...`, and start every node with `--credentials DIR`"
    );
    Ok(found)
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
