//! Addresses as users write them. Host names are kept as text, to be looked up at each connection.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
};

use http::uri::Authority;
use lockd_store::failover;
use serde::Deserialize;

/// Where a node serves gRPC, and where commands look for one, unless they are told otherwise.
pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7400);

/// A node's HTTP, RESP and Sentinel ports are this far after its gRPC port, unless they are set apart.
pub const HTTP_OFFSET: u16 = 1;
pub const RESP_OFFSET: u16 = 2;
pub const SENTINEL_OFFSET: u16 = 3;

/// `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Address {
    /// In lower case. An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        Ok(self.to_string().to_socket_addrs()?.collect())
    }

    /// Port 0, which asks for any free port, stays 0.
    pub fn offset(&self, by: u16) -> Result<Self, String> {
        let port = if self.port == 0 { Some(0) } else { self.port.checked_add(by) };
        let port =
            port.ok_or_else(|| format!("{self} leaves no room for the node's other ports; use a lower one"))?;
        Ok(Self { host: self.host.clone(), port })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let authority = text.trim().parse::<Authority>().ok().filter(|_| !text.contains('@'));
        let parts =
            authority.and_then(|parsed| Some((parsed.host().to_ascii_lowercase(), parsed.port_u16()?)));
        match parts {
            Some((host, port)) if !host.is_empty() => Ok(Self { host, port }),
            _ => Err(format!("{text:?} is not HOST:PORT, such as 127.0.0.1:7400 or [::1]:7400")),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let host = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
        Self { host, port: address.port() }
    }
}

impl From<&Address> for failover::Address {
    fn from(Address { host, port }: &Address) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port: *port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// `HOST:PORT`, or `HOST:PORT/RESP_PORT[/SENTINEL_PORT]` for a node whose other ports are set apart.
#[derive(Clone, Debug)]
pub struct Peer {
    pub grpc: Address,
    pub resp: Address,
    pub sentinel: Address,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut rest, mut ports) = (text, Vec::new());
        while let Some((before, port)) = rest.rsplit_once('/')
            && let Ok(port) = port.parse()
            && ports.len() < 2
        {
            rest = before;
            ports.insert(0, port);
        }
        let grpc: Address = rest.parse()?;
        let apart = |place: usize, offset| match ports.get(place) {
            Some(&port) => Ok(Address { port, ..grpc.clone() }),
            None => grpc.offset(offset),
        };
        Ok(Self { resp: apart(0, RESP_OFFSET)?, sentinel: apart(1, SENTINEL_OFFSET)?, grpc })
    }
}

/// Items with commas between them. A file may also give them as a list.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Listed", bound = "T: FromStr<Err = String>")]
pub struct List<T>(pub Vec<T>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of addresses, each in quotes")]
enum Listed {
    Joined(String),
    Apart(Vec<String>),
}

impl<T: FromStr<Err = String>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl<T: FromStr<Err = String>> TryFrom<Listed> for List<T> {
    type Error = String;

    fn try_from(listed: Listed) -> Result<Self, String> {
        match listed {
            Listed::Joined(text) => text.parse(),
            Listed::Apart(items) => items.join(",").parse(),
        }
    }
}
