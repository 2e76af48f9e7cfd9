//! Through the `lockd` command, from its start to its end.

use anyhow::{Result, ensure};
use tokio::process::Command;

use super::work::Call;
use crate::servers;

pub struct Cli {
    pub endpoints: String,
    pub wants_json: bool,
}

impl Cli {
    pub async fn make(&self, call: &Call) -> Result<Option<usize>> {
        Ok(Some(match call {
            Call::Cycle(order) if !self.wants_json => {
                let also = order.also.iter().flat_map(|name| ["--also", name]);
                let args = ["run", &order.name].into_iter().chain(also).chain(["--", "echo"]);
                self.run(args).await?.lines().count()
            }
            Call::List(_) if self.wants_json => {
                self.run(["locks", "--json"]).await?.matches("\"name\"").count()
            }
            Call::List(_) => self.run(["locks"]).await?.lines().skip(1).count(),
            _ => return Ok(None),
        }))
    }

    async fn run(&self, args: impl IntoIterator<Item = &str>) -> Result<String> {
        let mut command = Command::from(servers::program()?.command());
        let output =
            command.args(args).env("LOCKD_ENDPOINTS", &self.endpoints).kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}
