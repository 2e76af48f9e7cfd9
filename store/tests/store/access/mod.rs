//! The secret and TLS.

mod clients;
mod peers;
mod secret;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use lockd_store::{Config, Credentials, Store, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{harness::Client, process::Process};

pub const SECRET: &str = "never-to-be-shown";

/// The files `ca.crt`, and `tls.crt` and `tls.key`, which are for 127.0.0.1.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let (key, leaf) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
        let (leaf, own) = (leaf.signed_by(&key, &authority).unwrap(), Self(TempDir::new().unwrap()));
        for (name, pem) in
            [("ca.crt", authority.pem()), ("tls.crt", leaf.pem()), ("tls.key", key.serialize_pem())]
        {
            fs::write(own.path(name), pem).unwrap();
        }
        own
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn credentials(&self) -> Credentials {
        let tls = Tls::load(&self.path("tls.crt"), &self.path("tls.key"), Some(&self.path("ca.crt")));
        Credentials { secret: SECRET.into(), tls: Some(tls.unwrap()) }
    }

    /// It shows no certificate.
    pub fn client(&self, address: SocketAddr) -> Client {
        Client::connect_tls(address, Tls::client_config(Some(&self.path("ca.crt"))).unwrap()).unwrap()
    }

    /// The directives that name the files.
    pub fn directives(&self) -> String {
        let [ca, chain, key] = ["ca.crt", "tls.crt", "tls.key"].map(|name| self.path(name));
        format!("tls-ca-cert-file {ca:?}\ntls-cert-file {chain:?}\ntls-key-file {key:?}\n")
    }

    /// A process whose plain port is for the test to look through, with TLS at [`Process::tls_address`].
    pub fn server(&self, is_sentinel: bool, directives: &str) -> Process {
        let server = Process::plan_with_file(is_sentinel, "");
        server.configure(&format!("{}tls-port {}\n{directives}", self.directives(), server.tls_port()));
        server.started()
    }
}

impl Process {
    /// The next of its block.
    pub fn tls_port(&self) -> u16 {
        self.port() + 1
    }

    pub fn tls_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.tls_port()).into()
    }
}

/// A store as `lockd serve` embeds it. It must be dropped before its directory.
fn embedded(host: Ipv4Addr, credentials: &Credentials) -> (TempDir, Store) {
    let dir = TempDir::new().unwrap();
    let mut config = Config::new((host, 0).into(), dir.path().into());
    config.secure(credentials);
    let store = Store::start(&config).unwrap();
    (dir, store)
}

fn logged_in(mut client: Client) -> Client {
    assert_eq!(client.call(["AUTH", SECRET]), "+OK");
    client
}
