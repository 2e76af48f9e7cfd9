//! A node's address, and how to reach it.

use std::error::Error as StdError;

use lockd_proto::{
    WINDOW_BYTES,
    v1::{cache_client::CacheClient, locks_client::LocksClient},
};
use tonic::transport::{self, Channel, Uri};

use crate::Error;

/// A page of locks with long queues is far above tonic's default of 4 MiB.
const MAX_REPLY_BYTES: usize = 512 << 20;

pub(crate) type Stub = LocksClient<Channel>;

#[derive(Clone)]
pub(crate) struct Endpoint {
    /// As the user wrote it.
    pub name: String,
    transport: transport::Endpoint,
}

impl Endpoint {
    /// Takes `HOST:PORT`, with or without `http://`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let name = text.trim();
        let malformed = |why: &str| Error::Endpoint(format!("the endpoint {text:?} {why}; write HOST:PORT"));
        let address = match name.split_once("://") {
            None => name,
            Some(("http", address)) => address.strip_suffix('/').unwrap_or(address),
            Some((scheme, _)) => return Err(malformed(&format!("has the unsupported scheme {scheme:?}"))),
        };
        if address.is_empty() {
            return Err(malformed("is empty"));
        }
        if address.contains(',') {
            return Err(malformed("is a list, where each node must be an item of its own"));
        }
        if address.contains(['/', '?', '#', '@']) {
            return Err(malformed("has more than a host and a port"));
        }
        match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            None => return Err(malformed("has no port")),
            Some(("", _)) => return Err(malformed("has no host")),
            Some((_, port)) if !matches!(port.parse::<u16>(), Ok(1..)) => {
                return Err(malformed("has a port that is not a number from 1 to 65535"));
            }
            Some(_) => {}
        }
        let uri: Uri = format!("http://{address}").parse().map_err(|_| malformed("has an invalid host"))?;
        let transport = transport::Endpoint::from(uri)
            .tcp_nodelay(true)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        Ok(Self { name: name.to_owned(), transport })
    }

    /// Makes a new connection, looking the host up again.
    async fn connect(&self) -> Result<Channel, String> {
        self.transport.connect().await.map_err(|error| root_cause(&error))
    }

    pub(super) async fn dial(&self) -> Result<Stub, String> {
        Ok(LocksClient::new(self.connect().await?).max_decoding_message_size(MAX_REPLY_BYTES))
    }

    /// The cache has a connection of its own, so that no renewal queues behind large values.
    pub async fn dial_cache(&self) -> Result<CacheClient<Channel>, String> {
        Ok(CacheClient::new(self.connect().await?).max_decoding_message_size(usize::MAX))
    }
}

/// What a node said, or else what went wrong on the way to it.
pub(crate) fn cause(status: &tonic::Status) -> String {
    status.source().map_or_else(|| status.message().to_owned(), root_cause)
}

/// The outer errors say no more than "transport error".
fn root_cause(mut error: &(dyn StdError + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_addresses_are_taken_with_or_without_a_scheme() {
        for (text, uri) in [
            ("127.0.0.1:7400", "http://127.0.0.1:7400/"),
            (" localhost:1 ", "http://localhost:1/"),
            ("http://localhost:7400/", "http://localhost:7400/"),
            ("[::1]:7400", "http://[::1]:7400/"),
        ] {
            assert_eq!(Endpoint::parse(text).unwrap().transport.uri().to_string(), uri);
        }
    }

    #[test]
    fn a_malformed_endpoint_is_refused_with_its_fault() {
        for (text, fault) in [
            ("", "is empty"),
            ("localhost", "has no port"),
            ("[::1]", "has no port"),
            (":7400", "has no host"),
            ("localhost:0", "1 to 65535"),
            ("localhost:74000", "1 to 65535"),
            ("local host:7400", "invalid host"),
            ("localhost:1,localhost:2", "is a list"),
            ("localhost:7400/locks", "more than a host and a port"),
            ("https://localhost:7400", "unsupported scheme \"https\""),
        ] {
            let error = Endpoint::parse(text).err().unwrap().to_string();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }
}
