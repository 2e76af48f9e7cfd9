//! Securing, bounding, watching and looking after a deployment.

mod access;
mod limits;
mod observing;
mod procedures;

use std::{fs, io::Write, net::SocketAddr, path::Path};

use cache_sdk::{Client, ClientBuilder};
use lockd::testing::{Cluster, Program};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::api::LOCKD;

/// What `lockd credentials` makes, and the token `orders`, which is only for names that begin with `order`.
pub struct Credentials(TempDir);

impl Credentials {
    pub fn new(has_tls: bool) -> Self {
        let credentials = Self(TempDir::new().unwrap());
        let mut command = Program::new(LOCKD).command();
        command.args(["credentials", &credentials.path("")]).arg(if has_tls {
            "--hosts=127.0.0.2"
        } else {
            "--no-tls"
        });
        assert!(command.output().unwrap().status.success());
        let mut tokens = fs::File::options().append(true).open(credentials.path("tokens.toml")).unwrap();
        let secret = "0123456789abcdef-orders";
        write!(tokens, "\r\n[[token]]\r\nname = 'orders'\r\nrole = 'use'\r\nsecret = '{secret}'\r\nprefixes = ['order']\r\n").unwrap();
        fs::write(credentials.path("orders.token"), secret).unwrap();
        credentials
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join("made").join(file).display().to_string()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap().trim().into()
    }

    pub fn token(&self, name: &str) -> String {
        self.read(&format!("{name}.token"))
    }

    /// Nodes that are started, and may not be ready yet.
    pub fn nodes(&self, count: usize, args: &[&str]) -> Cluster {
        let mut cluster = Cluster::plan(LOCKD, count).unwrap();
        for node in 0..count {
            cluster.set_args(node, [&["--credentials", &self.path("")], args].concat());
            cluster.spawn(node).unwrap();
        }
        cluster
    }

    pub fn client(&self, cluster: &Cluster, token: &str) -> ClientBuilder {
        let client = Client::builder().endpoints(cluster.endpoints()).token(self.token(token));
        if Path::new(&self.path("ca.crt")).exists() {
            client.ca_certificate(self.read("ca.crt"))
        } else {
            client
        }
    }
}

/// The whole answer, with its head.
pub async fn get_text(http: SocketAddr, path: &str, headers: &str) -> String {
    let (mut stream, mut text) = (TcpStream::connect(http).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut text).await.unwrap();
    text
}
