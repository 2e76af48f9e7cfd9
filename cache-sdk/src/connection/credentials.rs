//! Who a client is, and whom it trusts.

use std::fmt;

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::Interceptor,
    transport::{Certificate, ClientTlsConfig},
};

use crate::Error;

#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub token: Option<String>,
    /// In PEM.
    pub authority: Option<Vec<u8>>,
}

/// Adds the token to each call.
#[derive(Clone)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Credentials {
    pub fn bearer(&self) -> Result<Bearer, Error> {
        let Some(token) = self.token.as_deref().map(str::trim) else { return Ok(Bearer(None)) };
        let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let header = format!("Bearer {token}").parse().ok().filter(|_| is_plain);
        let mut header: AsciiMetadataValue =
            header.ok_or_else(|| Error::Invalid("a token is one word of printable ASCII".into()))?;
        header.set_sensitive(true);
        Ok(Bearer(Some(header)))
    }

    pub fn check_authority(&self) -> Result<(), Error> {
        let is_pem = |pem: &Vec<u8>| String::from_utf8_lossy(pem).contains("-----BEGIN CERTIFICATE-----");
        let fault = || Error::Invalid("the authority to trust has no certificate in PEM".into());
        self.authority.as_ref().is_none_or(is_pem).then_some(()).ok_or_else(fault)
    }

    pub fn tls(&self) -> ClientTlsConfig {
        match &self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        }
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
