//! Which store the cache is in, and where its primary is now.

use std::time::Duration;

use lockd_store::sentinel::Observer;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates,
    io::tcp::TcpSettings,
};

const SENTINEL_PATIENCE: Duration = Duration::from_millis(500);
const ASK_EVERY: Duration = Duration::from_millis(250);

/// How the primary is found.
#[derive(Clone)]
enum Place {
    Fixed,
    /// The addresses of sentinels, and the name that they know it by.
    Sentinels(Vec<ConnectionInfo>, String),
    Embedded(Observer),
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
            _ => return Err("it must begin with redis://, rediss:// or redis+sentinel://".into()),
        };
        let login =
            password.into_iter().fold(info.redis_settings().clone(), |login, word| login.set_password(word));
        Ok(Self { info: info.set_redis_settings(login), place, is_embedded: false })
    }

    /// The node's own store, or whichever of its peers' stores is the primary.
    pub fn embedded(own: &str, peers: Option<Observer>) -> Result<Self, String> {
        Ok(Self {
            info: connection(&format!("redis://{own}"))?,
            place: peers.map_or(Place::Fixed, Place::Embedded),
            is_embedded: true,
        })
    }

    pub(super) async fn primary(&self) -> Result<ConnectionInfo, String> {
        let (host, port) = match &self.place {
            Place::Fixed => return Ok(self.info.clone()),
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
        Ok(self.info.clone().set_addr(ConnectionAddr::Tcp(host, port)))
    }

    /// Returns once the primary is known to be elsewhere.
    pub(super) async fn moved_from(&self, old: &ConnectionInfo) {
        loop {
            match &self.place {
                Place::Fixed => std::future::pending().await,
                Place::Embedded(_) => tokio::time::sleep(ASK_EVERY / 5).await,
                Place::Sentinels(..) => tokio::time::sleep(ASK_EVERY).await,
            }
            if self.primary().await.is_ok_and(|primary| primary.addr() != old.addr()) {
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
