//! An operator's settings for one monitored name, from a file or from `SENTINEL MONITOR` and `SET`.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    failover::{Address, Rules},
    link::Login,
};

pub const OPTIONS: [&str; 7] = [
    "auth-pass",
    "auth-user",
    "down-after-milliseconds",
    "failover-timeout",
    "master-reboot-down-after-period",
    "parallel-syncs",
    "quorum",
];
/// Whoever sets these relies on them in a failover, so they are refused and not ignored.
pub const UNSUPPORTED: [&str; 3] = ["client-reconfig-script", "notification-script", "rename-command"];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Monitor {
    /// Where to look first. Once there is a record, that says where the primary is.
    pub address: Address,
    pub rules: Rules,
    /// For the nodes.
    pub login: Login,
    pub known_replicas: BTreeSet<Address>,
    pub known_sentinels: BTreeSet<Address>,
}

impl Monitor {
    /// With Redis's defaults.
    pub fn new(address: Address, quorum: usize) -> Self {
        let (down_after, failover_timeout) = (Duration::from_secs(30), Duration::from_secs(180));
        Self {
            address,
            rules: Rules { quorum, down_after, parallel_syncs: 1, failover_timeout },
            login: Login::default(),
            known_replicas: BTreeSet::new(),
            known_sentinels: BTreeSet::new(),
        }
    }

    pub fn parse(name: &str, host: &str, port: &str, quorum: &str) -> Result<Self, String> {
        if !is_word(name) {
            return Err("a name has 1 to 255 printable characters, and no space or comma".into());
        }
        Ok(Self::new(address(host, port)?, positive("quorum", quorum)? as usize))
    }

    /// `option` is in lower case.
    pub fn set(&mut self, option: &str, value: &str) -> Result<(), String> {
        let millis = || positive(option, value).map(|millis| Duration::from_millis(millis.into()));
        match option {
            "auth-pass" => self.login.password = value.into(),
            "auth-user" => self.login.user = value.into(),
            "down-after-milliseconds" => self.rules.down_after = millis()?,
            "failover-timeout" => self.rules.failover_timeout = millis()?,
            "parallel-syncs" => self.rules.parallel_syncs = positive(option, value)? as usize,
            "quorum" => self.rules.quorum = positive(option, value)? as usize,
            // A primary that restarts without its data is always replaced.
            "master-reboot-down-after-period" if value == "0" => {}
            "master-reboot-down-after-period" => drop(millis()?),
            _ if UNSUPPORTED.contains(&option) => {
                return Err(format!(
                    "{option} is not supported, and ignoring it would not be safe; remove it"
                ));
            }
            _ => return Err(format!("Unknown option or number of arguments for SENTINEL SET '{option}'")),
        }
        Ok(())
    }
}

fn positive(what: &str, text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| format!("{what} must be a whole number from 1 to {}", u32::MAX))
}

pub fn port(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|&port| port > 0).ok_or_else(|| "a port must be from 1 to 65535".into())
}

pub fn address(host: &str, port_text: &str) -> Result<Address, String> {
    if !is_word(host) {
        return Err("a host must be an IP address or a name".into());
    }
    Ok(Address { host: host.into(), port: port(port_text)? })
}

/// Whether it can stand in a hello message or an event.
fn is_word(text: &str) -> bool {
    (1..=255).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
}

pub fn is_id(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
