//! What the secret guards, and where it must not show.

use std::future::poll_fn;

use lockd_store::voter::{CoordinatorId, CoordinatorWire, EncodedOps, Event, Op, View};

use super::*;
use crate::{cluster::NODE, harness::Node};

/// Gives the error, if the voter does not tell its status.
async fn coordinate(address: SocketAddr, credentials: &Credentials) -> Result<(), String> {
    let connected = CoordinatorWire::connect(&address.to_string(), credentials).await;
    let mut wire = connected.map_err(|cause| cause.to_string())?;
    wire.send_some(View::default(), &EncodedOps::new([Op::Ping(CoordinatorId(1), None)].iter()), |_| true);
    let answer = poll_fn(|cx| {
        wire.poll_flush(cx)?;
        wire.poll_receive(cx)
    });
    let events = answer.await.unwrap();
    std::assert_matches!(events[..], [Event::Status(_), ..]);
    Ok(())
}

fn secret(secret: &str) -> Credentials {
    Credentials { secret: secret.into(), tls: None }
}

#[tokio::test]
async fn the_voter_asks_for_the_password_that_the_store_has_now() {
    let node = Node::start("");
    let (address, mut client) = (node.store.address(), node.client());
    assert_eq!(coordinate(address, &secret("")).await, Ok(()));
    client.call(["CONFIG", "SET", "requirepass", SECRET]);
    for wrong in ["", "other", &SECRET[1..]] {
        let error = coordinate(address, &secret(wrong)).await.unwrap_err();
        assert!(error.contains("secret") && !error.contains(&SECRET[1..]), "{error}");
    }
    assert_eq!(coordinate(address, &secret(SECRET)).await, Ok(()));

    // As an ordinary command, it comes to the voter by way of the server.
    for (given, answer) in [("other", "-VOTER it has another secret than this node"), (SECRET, "+OK")] {
        let mut late = node.client();
        assert!(late.run("VOTER 2").text().contains("asks for a secret"));
        late.write(format!("${}\r\n{given}\r\n", given.len()).as_bytes()).unwrap();
        assert_eq!(late.read(), answer);
    }
}

#[tokio::test]
async fn a_coordinator_needs_the_secret_and_checks_the_voters_certificate() {
    let certificates = Certificates::new();
    let right = certificates.credentials();
    let (_dir, store) = embedded(Ipv4Addr::LOCALHOST, &right);
    assert_eq!(coordinate(store.address(), &right).await, Ok(()));
    for (wrong, cause) in [
        (Credentials { secret: "other".into(), ..right.clone() }, "secret"),
        (secret(SECRET), "it speaks TLS"),
        (Certificates::new().credentials(), "certificate"),
    ] {
        let error = coordinate(store.address(), &wrong).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let (_dir, misnamed) = embedded(Ipv4Addr::new(127, 0, 0, 2), &right);
    assert!(coordinate(misnamed.address(), &right).await.unwrap_err().contains("not valid for name"));

    let mut late = certificates.client(store.address());
    assert!(late.run("VOTER 2").text().contains("asks for a secret"));
    late.write(format!("${}\r\n{SECRET}\r\n", SECRET.len()).as_bytes()).unwrap();
    assert_eq!(late.read(), "+OK");
}

#[test]
fn replicas_sentinels_and_the_nodes_of_a_cluster_are_refused_without_it() {
    let guarded = format!("requirepass {SECRET}");
    let (node, sentinel) = (Process::node(&guarded), Process::sentinel(&guarded));
    for command in ["SYNC", "PSYNC ? -1", "REPLCONF listening-port 1", "PUBLISH __sentinel__:hello x"] {
        assert!(node.run(command).text().starts_with("NOAUTH"), "{command}");
    }
    for command in ["SENTINEL RAFT 1 main x", "SENTINEL GOSSIP 1 main x", "PUBLISH __sentinel__:hello x"] {
        assert!(sentinel.run(command).text().starts_with("NOAUTH"), "{command}");
    }
    let [stranger, member] = [NODE, &format!("{NODE} --requirepass {SECRET}")].map(Process::start);
    let refusal = stranger.client().run(&format!("CLUSTER MEET {}", member.words())).text();
    assert!(refusal.contains("another password"), "{refusal}");
}

#[tokio::test]
async fn it_shows_in_no_log_monitor_or_report() {
    let directives =
        format!("requirepass {SECRET}\nmasterauth {SECRET}\nloglevel debug\nslowlog-log-slower-than 0\n");
    let primary = Process::node(&directives);
    let [mut monitor, mut client] = [(); 2].map(|()| logged_in(primary.client()));
    monitor.run_all("MONITOR");
    let replica = Process::node(&format!("{directives}replicaof 127.0.0.1 {}", primary.port()));
    replica.logs("joined the primary");
    coordinate(primary.address, &secret(SECRET)).await.unwrap();
    client.run_all(&format!(
        "AUTH default {SECRET}; HELLO 2 AUTH default {SECRET}; CONFIG SET masterauth {SECRET} requirepass {SECRET}; \
         MIGRATE 127.0.0.1 {} none 0 100 AUTH {SECRET}; ECHO last",
        replica.port()
    ));
    let mut shown: Vec<_> =
        ["SLOWLOG GET 128", "INFO everything", "CLIENT LIST"].map(|it| client.run(it).to_string()).into();
    assert!(shown[0].contains("(redacted)"));
    shown.extend([primary.log(), replica.log(), logged_in(replica.client()).run("INFO everything").text()]);
    shown.extend(std::iter::repeat_with(|| monitor.read().text()).take_while(|line| !line.contains("last")));
    shown.iter().for_each(|text| assert!(!text.contains(SECRET), "{text}"));
}
