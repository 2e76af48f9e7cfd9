//! A node's address, and how to reach it.

use std::error::Error as StdError;

use lockd_proto::{
    WINDOW_BYTES,
    v1::{cache_client::CacheClient, locks_client::LocksClient},
};
use tonic::{
    service::interceptor::InterceptedService,
    transport::{self, Channel, Uri},
};

use super::credentials::{Bearer, Credentials};
use crate::Error;

/// A page of locks with long queues is far above tonic's default of 4 MiB.
const MAX_REPLY_BYTES: usize = 512 << 20;

pub(crate) type Wire = InterceptedService<Channel, Bearer>;
pub(crate) type Stub = LocksClient<Wire>;

#[derive(Clone)]
pub(crate) struct Endpoint {
    /// As the user wrote it.
    pub name: String,
    transport: transport::Endpoint,
    bearer: Bearer,
}

impl Endpoint {
    /// Takes `HOST:PORT`, with or without `http://` or `https://`.
    pub fn parse(text: &str, credentials: &Credentials) -> Result<Self, Error> {
        let name = text.trim();
        let malformed = |why: &str| Error::Endpoint(format!("the endpoint {text:?} {why}; write HOST:PORT"));
        let (address, has_tls) = match name.split_once("://") {
            None => (name, credentials.authority.is_some()),
            Some(("http", _)) if credentials.authority.is_some() => {
                return Err(malformed("asks for no TLS, although there is an authority to trust"));
            }
            Some((scheme @ ("http" | "https"), address)) => {
                (address.strip_suffix('/').unwrap_or(address), scheme == "https")
            }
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
        let scheme = if has_tls { "https" } else { "http" };
        let uri: Uri =
            format!("{scheme}://{address}").parse().map_err(|_| malformed("has an invalid host"))?;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let mut transport = transport::Endpoint::from(uri)
            .tcp_nodelay(true)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        if has_tls {
            credentials.check_authority()?;
            let secured = transport.tls_config(credentials.tls().domain_name(host));
            transport = secured
                .map_err(|error| Error::Invalid(format!("TLS cannot be set up: {}", root_cause(&error))))?;
        }
        Ok(Self { name: name.to_owned(), transport, bearer: credentials.bearer()? })
    }

    /// Makes a new connection, looking the host up again.
    async fn connect(&self) -> Result<Wire, String> {
        let channel = self.transport.connect().await.map_err(|error| root_cause(&error))?;
        Ok(InterceptedService::new(channel, self.bearer.clone()))
    }

    pub(super) async fn dial(&self) -> Result<Stub, String> {
        Ok(LocksClient::new(self.connect().await?).max_decoding_message_size(MAX_REPLY_BYTES))
    }

    /// Why the first call on a connection has failed.
    pub fn first_failure(&self, status: &tonic::Status) -> String {
        let may_want_tls = status.source().is_some() && self.transport.uri().scheme_str() == Some("http");
        cause(status) + if may_want_tls { " (if the node has TLS, give its ca.crt)" } else { "" }
    }

    /// The cache has a connection of its own, so that no renewal queues behind large values.
    pub async fn dial_cache(&self) -> Result<CacheClient<Wire>, String> {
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
            assert_eq!(
                Endpoint::parse(text, &Credentials::default()).unwrap().transport.uri().to_string(),
                uri
            );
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
            ("redis://localhost:7400", "unsupported scheme \"redis\""),
        ] {
            let error = Endpoint::parse(text, &Credentials::default()).err().unwrap().to_string();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }
}
