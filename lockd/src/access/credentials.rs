//! The directory of a deployment's credentials: how it is made, and how it is read.

use std::{
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use lockd_store::{Credentials, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};

use super::{Role, Tokens, tokens::checked_secret};
use crate::config::files;

const SECRET: &str = "secret";
const TOKENS: &str = "tokens.toml";
/// These three are named as in a Kubernetes secret.
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
pub const AUTHORITY: &str = "ca.crt";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const VALID_DAYS: u32 = 3650;

#[derive(Clone, Default)]
pub struct Access {
    pub tokens: Tokens,
    pub between_nodes: Credentials,
    /// What its own store's certificate is checked against, in PEM.
    pub authority: Option<Vec<u8>>,
}

impl Access {
    /// It has TLS unless all three of those files are missing.
    pub fn read(dir: &Path) -> Result<Self> {
        let [secret, tokens, certificate, key, authority] =
            [SECRET, TOKENS, CERTIFICATE, KEY, AUTHORITY].map(|name| dir.join(name));
        let text = files::text(&secret)?;
        let secret =
            checked_secret(&text).with_context(|| format!("cannot use {}", secret.display()))?.into();
        let is_there = |path: &Path| path.symlink_metadata().is_ok();
        let authority = Some(&*authority).filter(|path| is_there(path));
        let has_tls = is_there(&certificate) || is_there(&key) || authority.is_some();
        let tls = has_tls.then(|| Tls::load(&certificate, &key, authority)).transpose()?;
        Ok(Self {
            tokens: Tokens::read(&tokens)?,
            between_nodes: Credentials { secret, tls },
            authority: authority.map(files::text).transpose()?.map(String::into_bytes),
        })
    }
}

fn random_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).context("the system has no randomness")?;
    Ok(const_hex::encode(bytes))
}

/// Makes the directory, which must be new. With no hosts, there is no TLS.
pub fn make(dir: &Path, hosts: Option<&[String]>) -> Result<()> {
    let mut files = vec![(SECRET.to_owned(), random_secret()? + "\n")];
    let mut tokens = String::from(
        "# A token may also have a list of `prefixes`, and is then only for names that begin with one.\n",
    );
    for role in [Role::Admin, Role::Use, Role::Read] {
        let secret = random_secret()?;
        tokens += &format!("\n[[token]]\nname = \"{role}\"\nrole = \"{role}\"\nsecret = \"{secret}\"\n");
        files.push((format!("{role}.token"), secret + "\n"));
    }
    files.push((TOKENS.into(), tokens));
    if let Some(hosts) = hosts {
        let pems = certify(hosts).context("cannot make a certificate for these hosts")?;
        files.extend([AUTHORITY, CERTIFICATE, KEY].map(String::from).into_iter().zip(pems));
    }
    let made = DirBuilder::new().mode(0o700).create(dir);
    made.with_context(|| {
        format!("cannot make {}, which must be new so that nothing is overwritten", dir.display())
    })?;
    for (name, text) in files {
        let path = dir.join(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Gives an authority, the one certificate that it has signed, and that one's key. The authority's own key is not
/// kept, so it can never sign another.
fn certify(hosts: &[String]) -> Result<[String; 3], rcgen::Error> {
    let params = |names: Vec<String>, title: &str| {
        let (mut params, now) = (CertificateParams::new(names)?, SystemTime::now());
        (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * VALID_DAYS).into());
        params.distinguished_name.push(DnType::CommonName, title);
        Ok(params)
    };
    let mut root = params(Vec::new(), &format!("lockd authority {:016x}", lockd_store::random_id()))?;
    (root.is_ca, root.key_usages) =
        (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    let (authority, key) = (CertifiedIssuer::self_signed(root, KeyPair::generate()?)?, KeyPair::generate()?);
    let names = hosts.iter().cloned().chain(["localhost", "127.0.0.1", "::1"].map(String::from));
    let mut leaf = params(names.collect(), "lockd")?;
    leaf.use_authority_key_identifier_extension = true;
    leaf.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    Ok([authority.pem(), leaf.signed_by(&key, &authority)?.pem(), key.serialize_pem()])
}
