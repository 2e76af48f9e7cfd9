//! Where the database is. No error or display of it has the password.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
}

pub struct Source {
    pub dialect: Dialect,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
    /// With TLS, the server's certificate and name are always checked.
    pub has_tls: bool,
    /// The authority to trust instead of the usual ones.
    pub ca_file: Option<PathBuf>,
}

impl Source {
    pub fn parse(text: &str, password: Option<String>, ca_file: Option<PathBuf>) -> Result<Self> {
        const ENCODE: &str = "percent-encode any /, ?, # or @ in the password, or use `password-file`";
        let url = Url::parse(text).with_context(|| format!("it is not a URL; {ENCODE}"))?;
        let (dialect, usual_port) = match url.scheme() {
            "postgres" | "postgresql" => (Dialect::Postgres, 5432),
            "mysql" | "mariadb" => (Dialect::MySql, 3306),
            _ => bail!("it must begin with postgres:// or mysql://"),
        };
        ensure!(!url[url::Position::BeforePath..].contains('@'), ENCODE);
        let plain = |text: &str| percent_decode_str(text).decode_utf8().map(String::from);
        let (user, database) = (plain(url.username())?, plain(url.path().trim_start_matches('/'))?);
        ensure!(!user.is_empty(), "it names no user; write USER@ before the host");
        ensure!(!database.is_empty(), "it names no database; write /DATABASE after the host");
        let mut has_tls = ca_file.is_some();
        for (name, value) in url.query_pairs() {
            ensure!(matches!(&*name, "sslmode" | "ssl-mode"), "its only parameter is sslmode, not {name}");
            match &*value.to_lowercase().replace('_', "-") {
                "require" | "required" | "verify-ca" | "verify-full" | "verify-identity" => has_tls = true,
                "disable" | "disabled" => ensure!(!has_tls, "it turns TLS off, and `ca-file` turns it on"),
                _ => bail!("its sslmode must be disable or verify-full"),
            }
        }
        if ca_file.is_some() {
            lockd_store::Tls::client_config(ca_file.as_deref())?;
        }
        Ok(Self {
            dialect,
            host: url.host_str().context("it names no host")?.trim_matches(['[', ']']).to_lowercase(),
            port: url.port().unwrap_or(usual_port),
            password: password.map_or_else(|| plain(url.password().unwrap_or_default()), Ok)?,
            user,
            database,
            has_tls,
            ca_file,
        })
    }

    /// Says why no connection was made, and what to look at.
    pub fn unreachable(&self, cause: &dyn fmt::Display) -> anyhow::Error {
        let (cause, server) =
            (format!("{cause:#}"), if self.dialect == Dialect::Postgres { "PostgreSQL" } else { "MySQL" });
        let advice = if cause.contains("UnknownIssuer") {
            "name its certificate's authority in `ca-file`".into()
        } else if cause.contains("not valid for name") {
            format!("give {server} a certificate for {}", self.host)
        } else {
            format!("check that {server} listens there")
        };
        anyhow::anyhow!("cannot connect to {self}: {cause}; {advice}")
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host, self.port, self.database)
    }
}
