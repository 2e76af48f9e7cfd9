//! Which store the cache is in, and where its primaries are now.

use std::{fmt, sync::Arc, time::Duration};

use lockd_store::{
    Credentials,
    cluster::Listed,
    failover::Address,
    proxy::{Login, Seeds},
    sentinel::Observer,
};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates,
    io::tcp::TcpSettings,
};

use crate::access::credentials::Access;

const SENTINEL_PATIENCE: Duration = Duration::from_millis(500);
const ASK_EVERY: Duration = Duration::from_millis(250);

/// How the primary is found.
#[derive(Clone)]
enum Place {
    Fixed,
    /// The addresses of sentinels, and the name that they know it by.
    Sentinels(Vec<ConnectionInfo>, String),
    Embedded(Observer),
    Cluster(Arc<tokio::sync::Mutex<Seeds>>),
}

/// The one primary, or those of a cluster.
pub(super) struct Primaries {
    pub nodes: Vec<ConnectionInfo>,
    pub cluster: Option<(Vec<Listed>, Login)>,
}

impl fmt::Display for Primaries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.cluster.is_some() { "the cluster of " } else { "" }, self.nodes[0].addr())
    }
}

fn login(info: &ConnectionInfo) -> Login {
    let [user, password] = [info.redis_settings().username(), info.redis_settings().password()]
        .map(|it| it.unwrap_or_default().into());
    Login { user, password }
}

#[derive(Clone)]
pub struct Target {
    /// How to log in. Its address counts only for a fixed place.
    info: ConnectionInfo,
    place: Place,
    pub(super) is_embedded: bool,
}

fn connection(url: &str) -> Result<ConnectionInfo, String> {
    let info = url.into_connection_info().map_err(|_| "it is not a Redis URL such as redis://HOST:PORT")?;
    Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

impl Target {
    /// `authority` is a certificate in PEM, to be trusted instead of the system's. No error repeats the URL, which may have a password.
    pub fn parse(url: &str, password: Option<&str>, authority: Option<Vec<u8>>) -> Result<Self, String> {
        let mut seeds = Vec::new();
        let (info, place) = match url.trim().split_once("://") {
            Some(("rediss", _)) => {
                let certificates = TlsCertificates { client_tls: None, root_cert: authority };
                let client = redis::Client::build_with_tls(connection(url.trim())?, certificates);
                (
                    client
                        .map_err(|cause| format!("TLS cannot be set up: {cause}"))?
                        .get_connection_info()
                        .clone(),
                    Place::Fixed,
                )
            }
            _ if authority.is_some() => {
                return Err("with --cache-ca-file it must begin with rediss://".into());
            }
            Some(("redis", _)) => (connection(url.trim())?, Place::Fixed),
            Some(("redis+sentinel", rest)) => {
                let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
                let (hosts, name) = rest
                    .split_once('/')
                    .filter(|(_, name)| !name.is_empty())
                    .ok_or("it must end in /NAME")?;
                let sentinels = hosts.split(',').map(|host| connection(&format!("redis://{}", host.trim())));
                let (name, db) = name.split_once('/').unwrap_or((name, "0"));
                let place = Place::Sentinels(sentinels.collect::<Result<_, _>>()?, name.into());
                (connection(&format!("redis://{login}primary/{db}"))?, place)
            }
            Some(("redis+cluster", rest)) => {
                let (login, hosts) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
                for host in hosts.trim_end_matches("/0").trim_end_matches('/').split(',') {
                    let seed = Address::parse(host.trim(), "").filter(|seed| !seed.host.is_empty());
                    seeds.push(seed.ok_or("its nodes must be HOST:PORT, with commas between them")?);
                }
                (connection(&format!("redis://{login}primary"))?, Place::Fixed)
            }
            _ => {
                return Err(
                    "it must begin with redis://, rediss://, redis+sentinel:// or redis+cluster://".into()
                );
            }
        };
        let settings =
            password.into_iter().fold(info.redis_settings().clone(), |login, word| login.set_password(word));
        let info = info.set_redis_settings(settings);
        let place = if seeds.is_empty() {
            place
        } else {
            Place::Cluster(Arc::new(Seeds::new(seeds, login(&info)).into()))
        };
        Ok(Self { info, place, is_embedded: false })
    }

    /// The node's own store, or whichever of its peers' stores is the primary.
    pub fn embedded(own: &str, peers: Option<Observer>, access: &Access) -> Result<Self, String> {
        let Credentials { secret, tls } = &access.between_nodes;
        let url = format!("{}://{own}", if tls.is_some() { "rediss" } else { "redis" });
        let Self { info, .. } =
            Self::parse(&url, Some(&**secret).filter(|it| !it.is_empty()), access.authority.clone())?;
        Ok(Self { info, place: peers.map_or(Place::Fixed, Place::Embedded), is_embedded: true })
    }

    pub(super) async fn primaries(&self) -> Result<Primaries, String> {
        let at = |host, port| {
            self.info.clone().set_addr(match self.info.addr().clone() {
                ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                    ConnectionAddr::TcpTls { host, port, insecure, tls_params }
                }
                _ => ConnectionAddr::Tcp(host, port),
            })
        };
        let (host, port) = match &self.place {
            Place::Fixed => return Ok(Primaries { nodes: vec![self.info.clone()], cluster: None }),
            Place::Cluster(seeds) => {
                let listed = seeds.lock().await.primaries().await.map_err(|cause| cause.to_string())?;
                if listed.iter().all(|it| it.slots.is_empty()) {
                    return Err("no node of the cluster has any slots".into());
                }
                let nodes = listed.iter().map(|it| at(it.address.host.clone(), it.address.port)).collect();
                return Ok(Primaries { nodes, cluster: Some((listed, login(&self.info))) });
            }
            Place::Embedded(observer) => {
                let primary =
                    observer.primary().borrow().clone().ok_or("the nodes have not chosen a primary yet")?;
                (primary.host, primary.port)
            }
            Place::Sentinels(sentinels, name) => {
                let asking = sentinels.iter().map(|sentinel| Box::pin(ask(sentinel, name)));
                futures_util::future::select_ok(asking).await?.0
            }
        };
        Ok(Primaries { nodes: vec![at(host, port)], cluster: None })
    }

    /// Returns once a primary is known to be elsewhere.
    pub(super) async fn moved_from(&self, old: &Primaries) {
        loop {
            match &self.place {
                Place::Fixed => std::future::pending().await,
                Place::Embedded(_) => tokio::time::sleep(ASK_EVERY / 5).await,
                Place::Sentinels(..) | Place::Cluster(_) => tokio::time::sleep(ASK_EVERY).await,
            }
            if self.primaries().await.is_ok_and(|new| {
                new.nodes.iter().map(ConnectionInfo::addr).ne(old.nodes.iter().map(ConnectionInfo::addr))
            }) {
                return;
            }
        }
    }
}

async fn ask(sentinel: &ConnectionInfo, name: &str) -> Result<(String, u16), String> {
    let limit = Some(SENTINEL_PATIENCE);
    let config = AsyncConnectionConfig::new().set_connection_timeout(limit).set_response_timeout(limit);
    let answer = async {
        let mut connection = redis::Client::open(sentinel.clone())?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        redis::cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(name)
            .query_async::<Option<_>>(&mut connection)
            .await
    };
    let answer = answer.await.map_err(|cause| format!("the sentinel {}: {cause}", sentinel.addr()))?;
    answer.ok_or_else(|| format!("the sentinel {} knows no primary named {name:?}", sentinel.addr()))
}
