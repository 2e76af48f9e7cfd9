//! The examples that need PostgreSQL, curl, or Python with grpcio.

use std::process::Command;

use cache_sdk::Client;
use lockd::testing::{Database, Engine, Node, Process, eventually};

use crate::{
    catalogue, flash_sale,
    harness::{example, numbers_after, run, with_lockd},
    leader,
};

const LOCK: &str = "order:1001";

async fn postgres() -> Database {
    Database::start(Engine::Postgres).await.unwrap()
}

#[tokio::test]
async fn the_catalogue_runs_on_postgres() {
    let database = postgres().await;
    catalogue::loads_once_until_a_write(Some(&database.url())).await;
    catalogue::guards_the_database(Some(&database.url())).await;
    catalogue::falls_back_and_recovers(&database.url()).await;
}

#[tokio::test]
async fn the_flash_sale_runs_on_postgres() {
    let database = postgres().await;
    flash_sale::oversells_without_the_check(Some(&database.url()));
    flash_sale::sells_exactly_its_stock(Some(&database.url()));
    let orders = database.connect().await.unwrap().run("SELECT buyer FROM flash_sale_orders").await.unwrap();
    assert_eq!(orders.len(), 20);
}

#[tokio::test]
async fn the_leader_runs_on_postgres() {
    let database = postgres().await;
    leader::a_successor_takes_over(Some(&database.url()));
}

/// Finds the packages where `.ci/run` installs them.
fn with_packages(mut command: Command) -> Command {
    command.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/../target/clients/python"));
    command
}

/// Runs a script against a node, checks what it has left there, and returns what it has told.
async fn locks_and_fills(mut script: Command) -> String {
    let node = Node::start().await;
    let client = Client::connect([node.endpoint()]).await.unwrap();
    let before = client.lock(LOCK).acquire().await.unwrap();
    let earlier = before.token().get();
    before.release().await.unwrap();

    let told = run(script.env("LOCKD_ENDPOINTS", node.endpoint()));

    let after = client.lock(LOCK).acquire().await.expect("the script has released the lock");
    let token = numbers_after("lock: held with token ", &told)[0];
    assert!(earlier < token && token < after.token().get(), "{told}");
    let products = client.cache::<serde_json::Value>("product").build();
    let product = products.get_or_load(42, || async { Err("the script has not filled it") }).await;
    assert_eq!(product.unwrap().unwrap()["name"], "Teapot");
    told
}

#[tokio::test]
async fn the_shell_script_locks_and_fills_what_the_sdk_then_reads() {
    let told = locks_and_fills(with_lockd(&["shell/client.sh"])).await;
    for line in ["cache: loaded", "lock: renewed", "cache: hit", "lock: released"] {
        assert_eq!(told.matches(line).count(), 1, "{told}");
    }
}

#[tokio::test]
async fn the_python_client_holds_past_its_ttl_and_fills_what_the_sdk_then_reads() {
    let told = locks_and_fills(with_packages(with_lockd(&["python3", "python/client.py"]))).await;
    assert_eq!((told.matches("database: queried").count(), told.matches("Teapot").count()), (1, 2), "{told}");
    assert!(told.contains("still held after 3 s, on a lease of 2 s"), "{told}");
}

async fn python_stops_work_after(fault: impl AsyncFnOnce(&mut Node)) {
    let (mut node, dir) = (Node::start().await, tempfile::tempdir().unwrap());
    let (log, mut command) = (dir.path().join("log"), with_packages(example("python3")));
    command.args(["python/client.py", "60"]).env("LOCKD_ENDPOINTS", node.endpoint());
    let mut python = Process::spawn(&mut command, &log).unwrap();
    python.ready(async || std::fs::read_to_string(&log).unwrap().contains("lock: held")).await.unwrap();
    fault(&mut node).await;
    assert_eq!(python.exit().await.code(), Some(1), "{}", python.log());
    assert!(python.log().ends_with("lock: lost, so the work stops\n"), "{}", python.log());
}

#[tokio::test]
async fn the_python_client_stops_work_when_its_lock_is_revoked() {
    python_stops_work_after(async |node| {
        let client = Client::connect([node.endpoint()]).await.unwrap();
        client.revoke(LOCK).send().await.unwrap();
        eventually("it lets go", async || client.inspect(LOCK).await.unwrap().holders.is_empty()).await;
    })
    .await;
}

#[tokio::test]
async fn the_python_client_stops_work_when_its_node_is_gone() {
    python_stops_work_after(async |node| node.stop()).await;
}
