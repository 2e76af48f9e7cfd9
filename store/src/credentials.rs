//! What nodes prove themselves with: a shared secret, and certificates.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// The same on every node of a deployment. The default has neither part.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The password of the stores, their voters and the sentinels. Empty is none.
    pub secret: String,
    /// With it, all that a node listens for and dials is TLS.
    pub tls: Option<Tls>,
}

/// A node's certificate, and whom it trusts.
#[derive(Clone)]
pub struct Tls {
    /// For the connections that it accepts.
    pub server: Arc<ServerConfig>,
    /// For those that it makes. The other's certificate must have the name that was dialled.
    pub client: Arc<ClientConfig>,
}

/// Why a PEM file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}", path.display())]
pub struct TlsError {
    path: PathBuf,
    cause: String,
}

fn fault<E: ToString>(path: &Path) -> impl Fn(E) -> TlsError {
    |cause| TlsError { path: path.into(), cause: cause.to_string() }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, and builds in a fraction of aws-lc's time"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Without the byte-order mark that an editor may have added.
fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    Ok(std::fs::read_to_string(path).map_err(fault(path))?.trim_start_matches('\u{feff}').into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<_, _>>().map_err(fault(path))?;
    if all.is_empty() { Err(fault(path)("it has no certificate in PEM")) } else { Ok(all) }
}

impl Tls {
    /// Reads a certificate chain, its key, and the authorities as [`Self::client_config`] does.
    pub fn load(chain: &Path, key: &Path, authorities: Option<&Path>) -> Result<Self, TlsError> {
        let private = PrivateKeyDer::from_pem_slice(&read(key)?)
            .map_err(|_| fault(key)("it has no private key in PEM"))?;
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("ring has these versions").with_no_client_auth();
        let server = builder.with_single_cert(certificates(chain)?, private).map_err(fault(key))?;
        Ok(Self { server: server.into(), client: Self::client_config(authorities)? })
    }

    /// Trusts the authorities in the file, or else the system's.
    pub fn client_config(authorities: Option<&Path>) -> Result<Arc<ClientConfig>, TlsError> {
        let (mut roots, system) =
            (RootCertStore::empty(), || Ok(rustls_native_certs::load_native_certs().certs));
        roots.add_parsable_certificates(authorities.map_or_else(system, certificates)?);
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        Ok(builder
            .expect("ring has these versions")
            .with_root_certificates(roots)
            .with_no_client_auth()
            .into())
    }
}
