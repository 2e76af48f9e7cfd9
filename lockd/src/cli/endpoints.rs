//! The flags that tell a client command where the nodes are, and who it is.

use std::{env, path::PathBuf};

use cache_sdk::{Client, Error};

use crate::config::{DEFAULT_ADDRESS, files};

/// There is no such flag, since a command line is public.
const TOKEN: &str = "LOCKD_TOKEN";

#[derive(Debug, clap::Args)]
pub(super) struct Endpoints {
    /// The nodes of one deployment, separated by commas. https:// before one asks for TLS
    #[arg(
        long,
        env = "LOCKD_ENDPOINTS",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = DEFAULT_ADDRESS.to_string()
    )]
    endpoints: Vec<String>,
    /// A file with the bearer token. Without it, the variable LOCKD_TOKEN is the token
    #[arg(long, env = "LOCKD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the authority in this PEM file
    #[arg(long, env = "LOCKD_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Endpoints {
    pub async fn connect(&self) -> Result<Client, Error> {
        let read = |path: &Option<PathBuf>| {
            path.as_deref().map(files::text).transpose().map_err(|cause| Error::Invalid(format!("{cause:#}")))
        };
        let mut client = Client::builder().endpoints(&self.endpoints);
        if let Some(token) =
            read(&self.token_file)?.or(env::var(TOKEN).ok().filter(|token| !token.is_empty()))
        {
            client = client.token(token);
        }
        if let Some(authority) = read(&self.ca_file)? {
            client = client.ca_certificate(authority);
        }
        client.connect().await
    }
}
