//! Reads `sentinel.conf` and the command line, as `redis-sentinel` does.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use super::monitor::{self, Monitor};
use crate::{
    Config, ConfigError,
    config::{DEEPEST_INCLUDE, for_each_directive},
    failover::Address,
    link::Login,
};

/// The name under which embedded sentinels know their primary.
pub const EMBEDDED_NAME: &str = "lockd";

/// One node of a deployment whose members are fixed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its store.
    pub store: Address,
    /// Its sentinel.
    pub sentinel: Address,
}

/// All nodes of such a deployment, and this one's place among them.
#[derive(Clone)]
pub(super) struct Fixed {
    pub peers: Vec<Peer>,
    pub own: usize,
}

/// How a sentinel runs.
#[derive(Clone)]
pub struct SentinelConfig {
    /// The directives that a sentinel shares with a store node.
    pub server: Config,
    pub(super) monitors: BTreeMap<String, Monitor>,
    pub(super) id: Option<String>,
    pub(super) announce_ip: Option<String>,
    pub(super) announce_port: Option<u16>,
    pub(super) resolve_hostnames: bool,
    pub(super) announce_hostnames: bool,
    /// For the other sentinels.
    pub(super) login: Login,
    pub(super) fixed: Option<Fixed>,
    /// Where a `user default` line has a password, which only `requirepass` can enforce.
    user_password_at: Option<String>,
}

impl SentinelConfig {
    fn new(server: Config) -> Self {
        Self {
            server,
            monitors: BTreeMap::new(),
            id: None,
            announce_ip: None,
            announce_port: None,
            resolve_hostnames: false,
            announce_hostnames: false,
            login: Login::default(),
            fixed: None,
            user_password_at: None,
        }
    }

    /// For the sentinel of `peers[own]`, which watches all the peers' stores as [`EMBEDDED_NAME`].
    ///
    /// # Panics
    /// If there is no such peer.
    pub fn embedded(listen: SocketAddr, dir: PathBuf, peers: Vec<Peer>, own: usize) -> Self {
        let mut monitor = Monitor::new(peers[0].store.clone(), peers.len() / 2 + 1);
        monitor.rules.down_after = Duration::from_secs(1);
        monitor.known_replicas = peers.iter().map(|peer| peer.store.clone()).collect();
        monitor.known_sentinels = peers.iter().map(|peer| peer.sentinel.clone()).collect();
        Self {
            monitors: [(EMBEDDED_NAME.into(), monitor)].into(),
            announce_ip: Some(peers[own].sentinel.host.clone()),
            announce_port: Some(peers[own].sentinel.port),
            resolve_hostnames: true,
            announce_hostnames: true,
            fixed: Some(Fixed { peers, own }),
            ..Self::new(Config::new(listen, dir))
        }
    }

    /// Has the sentinel ask for these credentials, and give them to the other sentinels and to the nodes.
    pub fn secure(&mut self, credentials: &crate::Credentials) {
        self.server.secure(credentials);
        self.login.password = credentials.secret.clone();
        self.monitors.values_mut().for_each(|monitor| monitor.login.password = credentials.secret.clone());
    }

    /// Reads the arguments that follow the program's name.
    pub fn from_args(args: &[String]) -> Result<Self, ConfigError> {
        let mut config = Self::new(Config { bind: "* -::*".into(), port: 26379, ..Config::default() });
        for group in args.chunk_by(|_, next| !next.starts_with("--")) {
            match (group[0].strip_prefix("--"), &group[1..]) {
                (None, []) => config.read_file(&group[0], 0)?,
                (None, [extra, ..]) => {
                    return Err(ConfigError::Directive(extra.clone(), "expected a --directive".into()));
                }
                (Some("sentinel"), []) => {}
                (Some(name), values) => config.take(name, values, &group[0], 0)?,
            }
        }
        config.check()?;
        config.server.tls.load()?;
        if config.login.password.is_empty() {
            config.login.password = config.server.access.password.clone();
        }
        Ok(config)
    }

    /// What depends on several lines, which may come in any order.
    fn check(&self) -> Result<(), ConfigError> {
        if let Some(place) = self.user_password_at.clone().filter(|_| self.server.access.is_open()) {
            return Err(ConfigError::Directive(place, "set this password with requirepass".into()));
        }
        self.server.check_port_for_peers("tls-replication")?;
        self.monitors.iter().try_for_each(|(name, monitor)| {
            self.check_host(&monitor.address)
                .map_err(|cause| ConfigError::Directive(format!("sentinel monitor {name}"), cause))
        })
    }

    pub(super) fn check_host(&self, Address { host, .. }: &Address) -> Result<(), String> {
        if self.resolve_hostnames || host.parse::<std::net::IpAddr>().is_ok() {
            return Ok(());
        }
        Err(format!("{host} is no IP address; a name needs `sentinel resolve-hostnames yes`"))
    }

    fn read_file(&mut self, path: &str, depth: usize) -> Result<(), ConfigError> {
        for_each_directive(path, |name, values, place| self.take(name, values, place, depth))
    }

    fn take(&mut self, name: &str, values: &[String], place: &str, depth: usize) -> Result<(), ConfigError> {
        let words: Vec<&str> = values.iter().map(String::as_str).collect();
        match (name.to_ascii_lowercase().as_str(), &words[..]) {
            ("include", [path]) if depth < DEEPEST_INCLUDE => self.read_file(path, depth + 1),
            ("sentinel", [option, values @ ..]) => self
                .take_option(&option.to_ascii_lowercase(), values)
                .map_err(|cause| ConfigError::Directive(place.into(), cause)),
            // Redis writes this line into every file that it rewrites.
            ("user", ["default", rules @ ..]) if rules.iter().all(|rule| restricts_nothing(rule)) => {
                let has_password = rules.iter().any(|rule| rule.starts_with(['#', '>']));
                self.user_password_at = has_password.then(|| place.into());
                Ok(())
            }
            _ => self.server.take(name, values, place, depth),
        }
    }

    fn take_option(&mut self, option: &str, values: &[&str]) -> Result<(), String> {
        let flag = |text: &str| match text.to_ascii_lowercase().as_str() {
            "yes" => Ok(true),
            "no" => Ok(false),
            _ => Err(format!("{option}: argument must be 'yes' or 'no'")),
        };
        match (option, values) {
            ("monitor", [name, host, port, quorum]) => {
                let monitor = Monitor::parse(name, host, port, quorum)?;
                if self.monitors.insert((*name).into(), monitor).is_some() {
                    return Err(format!("{name} is monitored twice"));
                }
            }
            ("myid", [id]) if monitor::is_id(id) => self.id = Some((*id).into()),
            ("myid", [_]) => return Err("myid must be 40 hexadecimal digits".into()),
            ("announce-ip", [host]) => self.announce_ip = (!host.is_empty()).then(|| (*host).into()),
            ("announce-port", ["0"]) => self.announce_port = None,
            ("announce-port", [port]) => self.announce_port = Some(monitor::port(port)?),
            ("resolve-hostnames", [text]) => self.resolve_hostnames = flag(text)?,
            ("announce-hostnames", [text]) => self.announce_hostnames = flag(text)?,
            ("deny-scripts-reconfig", [text]) => drop(flag(text)?),
            ("sentinel-user", [user]) => self.login.user = (*user).into(),
            ("sentinel-pass", [password]) => self.login.password = (*password).into(),
            // Epochs are the authority's here.
            ("current-epoch", [_]) | ("config-epoch" | "leader-epoch", [_, _]) => {}
            ("known-replica" | "known-slave", [name, host, port]) => {
                self.monitor(name)?.known_replicas.insert(monitor::address(host, port)?);
            }
            ("known-sentinel", [name, host, port] | [name, host, port, _]) => {
                self.monitor(name)?.known_sentinels.insert(monitor::address(host, port)?);
            }
            (_, [name, value, ..]) if monitor::UNSUPPORTED.contains(&option) => {
                self.monitor(name)?.set(option, value)?;
            }
            (_, [name, value]) if monitor::OPTIONS.contains(&option) => {
                self.monitor(name)?.set(option, value)?
            }
            _ => {
                return Err(format!(
                    "`sentinel {option}` with {} values is not a directive; check its spelling and its values",
                    values.len()
                ));
            }
        }
        Ok(())
    }

    fn monitor(&mut self, name: &str) -> Result<&mut Monitor, String> {
        self.monitors.get_mut(name).ok_or_else(|| format!("no earlier `sentinel monitor` line names {name}"))
    }
}

fn restricts_nothing(rule: &str) -> bool {
    const OPEN: [&str; 9] =
        ["on", "nopass", "sanitize-payload", "~*", "&*", "+@all", "allkeys", "allchannels", "allcommands"];
    OPEN.contains(&rule) || rule.starts_with(['#', '>'])
}
