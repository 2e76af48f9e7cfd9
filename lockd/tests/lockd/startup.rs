//! The ways to set a deployment up, and the settings that are refused.

use std::{fs, net::TcpListener, process::Command};

use lockd::testing::{Cluster, Ports, Process, Program, Relay};
use lockd_store::Store;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::api::{Http, LOCKD, all_vote, formed, status_shows};

/// A node whose every setting the test gives itself.
struct Bare {
    dir: TempDir,
    ports: Ports,
}

impl Bare {
    fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), ports: Ports::reserve().unwrap() }
    }

    fn command(&self) -> Command {
        let mut command = Program::new(LOCKD).command();
        command.arg("serve").current_dir(&self.dir);
        command
    }

    fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.dir.path().join("log")).unwrap()
    }

    /// Asserts that the node grants a lock on the HTTP port at `offset`, and keeps its data in `data`.
    async fn assert_serves(&self, command: &mut Command, offset: u16, data: &str) {
        let (mut process, http) = (self.spawn(command), Http(self.ports.address(offset)));
        process.ready(async || http.is_ready().await).await.unwrap();
        http.take("job").await;
        assert!(self.dir.path().join(data).join("voter.journal").is_file(), "no journal in {data}");
    }
}

/// Asserts that a node gives up, and that its log names `cause`.
pub async fn assert_refuses(process: &mut Process, cause: &str) {
    let (status, log) = (process.exit().await, process.log());
    assert!(
        matches!(status.code(), Some(1 | 2)) && log.contains(cause),
        "{status}, without {cause:?}:\n{log}"
    );
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let bare = Bare::new();
    let (listen, apart) = (bare.ports.address(0), bare.ports.address(5));
    let file = format!(
        "listen = \"{listen}\"\ndir = \"by-file\"\npeers = [\"{listen}\"]\nthreads = 2\nlog = \"Info\"\n"
    );
    fs::write(bare.dir.path().join("lockd.toml"), file).unwrap();
    bare.assert_serves(bare.command().args(["--config", "lockd.toml"]), 1, "by-file").await;

    let mut command = bare.command();
    command.env("LOCKD_CONFIG", "lockd.toml").env("LOCKD_DIR", "by-variable").env("LOCKD_LOG", "INFO");
    bare.assert_serves(command.env("LOCKD_HTTP_LISTEN", apart.to_string()), 5, "by-variable").await;
    bare.assert_serves(command.args(["--dir", "by-flag"]), 5, "by-flag").await;
    bare.assert_serves(bare.command().env("LOCKD_LISTEN", listen.to_string()), 1, "lockd-data").await;
}

#[tokio::test]
async fn a_bad_config_file_is_refused_with_its_cause() {
    for (text, cause) in [
        (None, "cannot read lockd.toml"),
        (Some("lisen = \"127.0.0.1:1\""), "lisen"),
        (Some("dir = \"a\"\nthreads = "), "line 2"),
        (Some("peers = [7400]"), "list of addresses"),
        (Some("log = \"loud\""), "not error, warn, info or debug"),
        (Some("dir = \"\""), "`dir` is empty"),
    ] {
        let bare = Bare::new();
        text.inspect(|text| fs::write(bare.dir.path().join("lockd.toml"), text).unwrap());
        let args = ["--config", "lockd.toml", "--listen", &bare.ports.address(0).to_string()];
        assert_refuses(&mut bare.spawn(bare.command().args(args)), cause).await;
    }
}

#[tokio::test]
async fn bad_flags_are_refused_with_their_cause_before_anything_is_written() {
    let ports = Ports::reserve().unwrap();
    let [a, b, c, d] = [0, 3, 4, 5].map(|offset| ports.address(offset));
    for (flags, cause) in [
        (format!("--peers {a},{b}"), "odd number".into()),
        (format!("--voters {a},{b},{c},{d}"), "odd number".into()),
        (format!("--peers {a},{b},{b}"), format!("{b} twice")),
        (format!("--voters {b},{c},{b}"), format!("{b} twice")),
        (format!("--peers {b},{c},{d}"), "--advertise".into()),
        (format!("--peers {a},{b},{c} --advertise {d}"), "not one of --peers".into()),
        (format!("--peers {a} --voters {b}"), "exclude each other".into()),
        (format!("--peers {a},{b},localhost"), "\"localhost\" is not HOST:PORT".into()),
        ("--threads 0".into(), "--threads".into()),
    ] {
        let bare = Bare::new();
        let mut node = bare.spawn(bare.command().args(["--listen", &a.to_string()]).args(flags.split(' ')));
        assert_refuses(&mut node, &cause).await;
        assert!(!bare.dir.path().join("lockd-data").exists());
    }
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    for (at, protocol) in ["gRPC", "HTTP", "RESP"].into_iter().enumerate() {
        // New ports each time: a child that another test is starting may still hold the last listener.
        let mut cluster = Cluster::plan(LOCKD, 1).unwrap();
        let address = [cluster.grpc(0), cluster.http(0), cluster.resp(0)][at];
        let _taken = TcpListener::bind(address).unwrap();
        assert_refuses(cluster.spawn(0).unwrap(), &format!("{protocol} on {address}")).await;
    }
}

#[tokio::test]
async fn a_directory_in_use_is_refused_and_its_owner_is_not_disturbed() {
    let (cluster, bare) = (formed(1).await, Bare::new());
    let http = Http(cluster.http(0));
    let grant = http.take("job").await;
    let mut command = bare.command();
    command.args(["--listen", &bare.ports.address(0).to_string(), "--dir"]).arg(cluster.dir(0));
    assert_refuses(&mut bare.spawn(&mut command), "in use by another process").await;
    http.renew("job", &grant).await.ok();
}

#[tokio::test]
async fn the_embedded_store_serves_keys_that_have_nothing_to_do_with_locks_and_stops_with_the_node() {
    let mut cluster = formed(1).await;
    let http = Http(cluster.http(0));
    let grant = http.take("job").await;
    let mut resp = TcpStream::connect(cluster.resp(0)).await.unwrap();
    resp.write_all(b"SET job 1\r\nFLUSHALL\r\nCLIENT KILL TYPE normal\r\nCLIENT PAUSE 60000 WRITE\r\n")
        .await
        .unwrap();
    let mut replies = [0; 19];
    resp.read_exact(&mut replies).await.unwrap();
    assert_eq!(&replies, b"+OK\r\n+OK\r\n:0\r\n+OK\r\n");
    http.renew("job", &grant).await.ok();

    resp.write_all(b"SHUTDOWN\r\n").await.unwrap();
    assert!(cluster.process(0).exit().await.success());
}

/// Asserts that a lock taken on the first node is held on all the others.
async fn assert_one_deployment(cluster: &mut Cluster) {
    cluster.start_all().await.unwrap();
    all_vote(cluster).await;
    let grant = Http(cluster.http(0)).take("job").await;
    for node in 1..cluster.endpoints().len() {
        Http(cluster.http(node)).assert_held("job", &grant).await;
    }
}

#[tokio::test]
async fn peers_may_be_host_names() {
    let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
    cluster.set_peers(&[0, 1, 2].map(|node| format!("localhost:{}", cluster.grpc(node).port())));
    assert_one_deployment(&mut cluster).await;
}

#[tokio::test]
async fn a_node_behind_a_forwarded_port_advertises_it_and_another_sets_its_resp_port_apart() {
    let (mut cluster, outer) = (Cluster::plan(LOCKD, 3).unwrap(), Ports::reserve().unwrap());
    let _forwarding = Relay::start_at(outer.address(2), cluster.resp(0)).await.unwrap();
    let (advertised, apart) = (outer.address(0).to_string(), outer.address(5));
    cluster.set_args(0, ["--advertise", &advertised]);
    cluster.set_args(1, ["--resp-listen", &apart.to_string()]);
    cluster.set_peers(&[
        advertised,
        format!("{}/{}", cluster.endpoint(1), apart.port()),
        cluster.endpoint(2),
    ]);
    assert_one_deployment(&mut cluster).await;
}

fn start_store(dir: &TempDir, ports: &Ports) -> Store {
    let (listen, dir) = (ports.address(0), dir.path().into());
    Store::start(&lockd_store::Config::new(listen, dir)).unwrap()
}

/// Nodes that embed no voter.
pub fn plan_with_voters(nodes: usize, voters: &[String]) -> Cluster {
    let mut cluster = Cluster::plan(LOCKD, nodes).unwrap();
    cluster.set_peers(&[]);
    (0..nodes).for_each(|node| cluster.set_args(node, ["--voters", &voters.join(",")]));
    cluster
}

#[tokio::test]
async fn nodes_share_outside_voters_and_keep_nothing_themselves() {
    let places = [(); 3].map(|()| Bare::new());
    let mut stores: Vec<Store> = places.iter().map(|place| start_store(&place.dir, &place.ports)).collect();
    let mut cluster =
        plan_with_voters(2, &stores.iter().map(|it| it.address().to_string()).collect::<Vec<_>>());
    assert_one_deployment(&mut cluster).await;
    assert!(!cluster.dir(0).exists());

    stores.pop();
    let grant = Http(cluster.http(0)).take("later").await;
    cluster.start_all().await.unwrap();
    Http(cluster.http(1)).renew("later", &grant).await.ok();
}

#[tokio::test]
async fn one_voter_under_two_addresses_is_refused() {
    let places = [(); 2].map(|()| Bare::new());
    let stores = places.each_ref().map(|place| start_store(&place.dir, &place.ports));
    let alias = Relay::start(stores[0].address()).await.unwrap();
    let voters = [stores[0].address(), stores[1].address(), alias.address()].map(|it| it.to_string());
    assert_refuses(plan_with_voters(1, &voters).spawn(0).unwrap(), "are the same voter").await;
}

#[tokio::test]
async fn five_voters_bear_two_failures_but_not_three() {
    let mut cluster = formed(5).await;
    let http = Http(cluster.http(0));
    cluster.kill(4);
    cluster.kill(3);
    let grant = http.take("job").await;
    Http(cluster.http(1)).assert_held("job", &grant).await;
    cluster.kill(2);
    http.acquire("other", json!({})).await.refused(503, "no_quorum", "quorum");
}

#[tokio::test]
async fn growing_from_one_node_to_three_keeps_locks_held_and_tokens_rising() {
    let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
    let [old, new] = [0, 1].map(|node| Http(cluster.http(node)));
    cluster.set_peers(&[]);
    cluster.restart(0).await;
    let (held, freed) = (old.take("held").await, old.take("freed").await);
    old.release("freed", &freed).await.ok();

    cluster.set_peers(&cluster.endpoints());
    cluster.start_all().await.unwrap();
    all_vote(&cluster).await;
    // The newcomers are now a majority by themselves.
    cluster.kill(0);
    new.assert_held("held", &held).await;
    assert!(new.take("freed").await.token > freed.token);
}

#[tokio::test]
async fn a_member_of_three_refuses_to_start_alone() {
    let mut cluster = formed(3).await;
    cluster.set_peers(&[]);
    assert_refuses(cluster.spawn(0).unwrap(), "cannot shrink").await;
}

#[tokio::test]
async fn voters_of_different_deployments_do_not_form_one() {
    let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
    cluster.set_peers(&[]);
    cluster.start_all().await.unwrap();
    cluster.set_peers(&cluster.endpoints());
    for node in 0..3 {
        cluster.spawn(node).unwrap();
    }
    status_shows(cluster.grpc(0), "the cause is named", |it| it.problem.contains("different deployments"))
        .await;
    Http(cluster.http(0)).acquire("job", json!({})).await.refused(503, "no_quorum", "different deployments");
}
