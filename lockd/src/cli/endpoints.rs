//! The flag that tells a client command where the nodes are.

use cache_sdk::{Client, Error};

#[derive(Debug, clap::Args)]
pub(super) struct Endpoints {
    /// The nodes of one deployment, separated by commas
    #[arg(
        long,
        env = "LOCKD_ENDPOINTS",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "127.0.0.1:7400"
    )]
    endpoints: Vec<String>,
}

impl Endpoints {
    pub async fn connect(&self) -> Result<Client, Error> {
        Client::connect(&self.endpoints).await
    }
}
