//! `lockd status`: whether locks can be granted, and the state of each voter and store.

use cache_sdk::{Status, Store, Voter, VoterState};
use serde_json::{Value, json};

use super::{
    endpoints::Endpoints,
    exit::{Failure, UNAVAILABLE},
    output,
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    endpoints: Endpoints,
}

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let status = args.endpoints.connect().await?.status().await?;
    output::print(&if args.json { to_json(&status).to_string() } else { to_text(&status) })?;
    Ok(if status.ready { 0 } else { UNAVAILABLE })
}

fn to_text(status: &Status) -> String {
    let facts = [
        ("node", Some(status.endpoint.as_str())),
        ("version", Some(status.version.as_str())),
        ("deployment", status.deployment.as_deref()),
        ("ready", Some(if status.ready { "yes" } else { "no" })),
        ("problem", status.problem.as_deref()),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(label, fact)| Some(format!("{label:12}{}\n", output::harmless(fact?))));
    let voters =
        output::table(["VOTER", "STATE", "ID", "LOCKS", "WAITERS", "PROBLEM"], status.voters.iter().map(row));
    let mut text = format!("{}\n{voters}", facts.collect::<String>());
    if !status.stores.is_empty() {
        text += "\n\n";
        text += &output::table(["STORE", "ROLE", "LAG"], status.stores.iter().map(store_row));
    }
    text
}

fn store_row(store: &Store) -> [String; 3] {
    let lag = store.lag_bytes.map_or_else(|| "-".to_owned(), |bytes| format!("{bytes} B"));
    [store.address.clone(), store.role.to_string(), lag]
}

fn row(voter: &Voter) -> [String; 6] {
    let count =
        |count: u64| if voter.state == VoterState::Unreachable { "-".to_owned() } else { count.to_string() };
    [
        voter.address.clone(),
        voter.state.to_string(),
        voter.id.clone().unwrap_or_else(|| "-".to_owned()),
        count(voter.locks),
        count(voter.waiters),
        voter.problem.clone().unwrap_or_default(),
    ]
}

fn to_json(status: &Status) -> Value {
    let voter = |voter: &Voter| {
        json!({
            "address": voter.address,
            "state": voter.state.to_string(),
            "id": voter.id,
            "locks": voter.locks,
            "waiters": voter.waiters,
            "problem": voter.problem,
        })
    };
    let store = |store: &Store| json!({ "address": store.address, "role": store.role.to_string(), "lag_bytes": store.lag_bytes });
    json!({
        "endpoint": status.endpoint,
        "version": status.version,
        "deployment": status.deployment,
        "ready": status.ready,
        "problem": status.problem,
        "voters": status.voters.iter().map(voter).collect::<Value>(),
        "stores": status.stores.iter().map(store).collect::<Value>(),
    })
}
