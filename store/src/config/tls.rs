//! Which ports and links have TLS, and with which certificates.

use std::{path::Path, sync::Arc};

use rustls::{ClientConfig, ServerConfig};

use super::{Config, ConfigError};
use crate::{
    Tls,
    credentials::{self, Identity, TlsError},
    socket::ClientTls,
};

/// Whether a client must show a certificate.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ClientCertificates {
    #[default]
    Required,
    Optional,
    Ignored,
}

impl ClientCertificates {
    pub const NAMES: [(&str, Self); 3] =
        [("yes", Self::Required), ("optional", Self::Optional), ("no", Self::Ignored)];
}

/// A path is empty if it was not given.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TlsSettings {
    /// Beside it, a `port` of 0 is none.
    pub port: Option<u16>,
    pub cert_file: String,
    pub key_file: String,
    pub client_cert_file: String,
    pub client_key_file: String,
    pub ca_file: String,
    pub client_certificates: ClientCertificates,
    /// For links to a primary, and all of a sentinel's.
    pub for_replication: bool,
    /// For the bus, `MIGRATE`, and a proxy's links to the nodes.
    pub for_cluster: bool,
    loaded: Loaded,
}

#[derive(Clone, Default)]
struct Loaded {
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
}

impl PartialEq for Loaded {
    fn eq(&self, other: &Self) -> bool {
        let places = |it: &Self| (it.server.as_ref().map(Arc::as_ptr), it.client.as_ref().map(Arc::as_ptr));
        places(self) == places(other)
    }
}

impl Eq for Loaded {}

fn wrong(directive: &str, cause: &str) -> ConfigError {
    ConfigError::Directive(directive.into(), cause.into())
}

fn unusable(cause: TlsError) -> ConfigError {
    wrong("TLS", &cause.to_string())
}

/// `prefix` begins the names of the two directives.
fn identity<'a>(prefix: &str, chain: &'a str, key: &'a str) -> Result<Option<Identity<'a>>, ConfigError> {
    match (chain, key) {
        ("", "") => Ok(None),
        ("", _) => Err(wrong(&format!("{prefix}-key-file"), &format!("it needs {prefix}-cert-file too"))),
        (_, "") => Err(wrong(&format!("{prefix}-cert-file"), &format!("it needs {prefix}-key-file too"))),
        _ => Ok(Some(Identity { chain: chain.as_ref(), key: key.as_ref() })),
    }
}

impl TlsSettings {
    /// Reads the files that are needed.
    pub fn load(&mut self) -> Result<(), ConfigError> {
        let dials = self.for_replication || self.for_cluster;
        if self.port.is_none() && !dials {
            return Ok(());
        }
        let own = identity("tls", &self.cert_file, &self.key_file)?;
        let authorities = (!self.ca_file.is_empty()).then(|| Path::new(&self.ca_file));
        if self.port.is_some() {
            let own = own.ok_or_else(|| wrong("tls-port", "it needs tls-cert-file and tls-key-file"))?;
            let verifier = match (self.client_certificates, authorities) {
                (ClientCertificates::Ignored, _) => None,
                (wanted, Some(path)) => Some(
                    credentials::client_verifier(path, wanted == ClientCertificates::Required)
                        .map_err(unusable)?,
                ),
                (_, None) => {
                    let cause = "clients' certificates are checked against tls-ca-cert-file; give that, \
                        or set `tls-auth-clients no`";
                    return Err(wrong("tls-port", cause));
                }
            };
            self.loaded.server = Some(credentials::server_config(own, verifier).map_err(unusable)?);
        }
        if dials {
            let shown = identity("tls-client", &self.client_cert_file, &self.client_key_file)?.or(own);
            self.loaded.client = Some(credentials::client_config(authorities, shown).map_err(unusable)?);
        }
        Ok(())
    }

    /// For the connections that come to its port.
    pub fn server(&self) -> Option<Arc<ServerConfig>> {
        self.loaded.server.clone()
    }

    pub fn replication(&self) -> ClientTls {
        self.loaded.client.clone().filter(|_| self.for_replication)
    }

    pub fn cluster(&self) -> ClientTls {
        self.loaded.client.clone().filter(|_| self.for_cluster)
    }
}

impl Config {
    /// Makes its one port, and all that it dials, TLS.
    pub(super) fn use_only(&mut self, Tls { server, client }: Tls) {
        self.tls = TlsSettings {
            port: self.tls.port.or(Some(self.port)),
            client_certificates: ClientCertificates::Ignored,
            for_replication: true,
            for_cluster: true,
            loaded: Loaded { server: Some(server), client: Some(client) },
            ..TlsSettings::default()
        };
        self.port = 0;
    }

    pub(crate) fn has_plain_port(&self) -> bool {
        self.port > 0 || self.tls.port.is_none()
    }

    /// The port that it tells other nodes of.
    pub(crate) fn own_port(&self) -> u16 {
        self.tls.port.filter(|_| self.tls.for_replication || !self.has_plain_port()).unwrap_or(self.port)
    }

    /// Sentinels, and the nodes of a cluster, are dialled as they dial. `directive` is what says how.
    pub(crate) fn check_port_for_peers(&self, directive: &str) -> Result<(), ConfigError> {
        match (self.tls.for_replication, self.tls.port) {
            (true, None) => {
                Err(wrong(directive, "the others will dial this node with TLS, so it needs tls-port"))
            }
            (false, _) if !self.has_plain_port() => {
                Err(wrong(directive, "with `port 0` it must be yes, or the others cannot reach this node"))
            }
            _ => Ok(()),
        }
    }
}
