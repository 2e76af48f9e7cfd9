//! What nodes prove themselves with: a shared secret, and certificates.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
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

/// The files of a certificate chain and of its key.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub chain: &'a Path,
    pub key: &'a Path,
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(|_| fault(path)("it has no private key in PEM"))
}

/// Those in the file, or else the system's.
fn roots(authorities: Option<&Path>) -> Result<RootCertStore, TlsError> {
    let (mut roots, system) = (RootCertStore::empty(), || Ok(rustls_native_certs::load_native_certs().certs));
    roots.add_parsable_certificates(authorities.map_or_else(system, certificates)?);
    Ok(roots)
}

/// Unless a certificate `is_required`, a client may also show none.
pub(crate) fn client_verifier(
    authorities: &Path,
    is_required: bool,
) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let builder = WebPkiClientVerifier::builder_with_provider(roots(Some(authorities))?.into(), provider());
    if is_required { builder } else { builder.allow_unauthenticated() }.build().map_err(fault(authorities))
}

/// Without a verifier it asks no client for a certificate.
pub(crate) fn server_config(
    Identity { chain, key }: Identity<'_>,
    verifier: Option<Arc<dyn ClientCertVerifier>>,
) -> Result<Arc<ServerConfig>, TlsError> {
    let (private, verifier) =
        (private_key(key)?, verifier.unwrap_or_else(WebPkiClientVerifier::no_client_auth));
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has these versions").with_client_cert_verifier(verifier);
    Ok(builder.with_single_cert(certificates(chain)?, private).map_err(fault(key))?.into())
}

/// `own` is shown to a server that asks.
pub(crate) fn client_config(
    authorities: Option<&Path>,
    own: Option<Identity<'_>>,
) -> Result<Arc<ClientConfig>, TlsError> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has these versions").with_root_certificates(roots(authorities)?);
    let Some(Identity { chain, key }) = own else { return Ok(builder.with_no_client_auth().into()) };
    Ok(builder.with_client_auth_cert(certificates(chain)?, private_key(key)?).map_err(fault(key))?.into())
}

impl Tls {
    /// Reads a certificate chain, its key, and the authorities as [`Self::client_config`] does.
    pub fn load(chain: &Path, key: &Path, authorities: Option<&Path>) -> Result<Self, TlsError> {
        Ok(Self {
            server: server_config(Identity { chain, key }, None)?,
            client: Self::client_config(authorities)?,
        })
    }

    /// Trusts the authorities in the file, or else the system's.
    pub fn client_config(authorities: Option<&Path>) -> Result<Arc<ClientConfig>, TlsError> {
        client_config(authorities, None)
    }
}
