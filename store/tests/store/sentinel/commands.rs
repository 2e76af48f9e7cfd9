//! What one sentinel answers.

use super::deployment::{field, monitor};
use crate::process::Process;

#[test]
fn a_client_can_greet_it_in_either_protocol() {
    let absent = Process::plan_with_file(false, "");
    let sentinel = Process::sentinel(&monitor(absent.port()));
    let mut client = sentinel.client();
    assert_eq!(client.run("ROLE"), "[sentinel, [main]]");
    assert_eq!(client.run("CLIENT SETINFO lib-name test"), "+OK");
    assert_eq!(client.run("SENTINEL get-master-addr-by-name other"), "nil[]");
    assert!(client.run("GET key").text().starts_with("ERR unknown command 'get'"));
    assert!(client.info("master0").starts_with("name=main,status=ok,address=127.0.0.1:"));
    assert_eq!(field(&client.run("HELLO 3 SETNAME me"), "mode"), "sentinel");
    assert_eq!(client.run("CLIENT GETNAME"), "me");
    assert!(client.run("SENTINEL MASTERS").to_string().starts_with("[%[name, main, ip, 127.0.0.1"));
    assert_eq!(client.run("SUBSCRIBE +set"), ">[subscribe, +set, :1]");
    assert_eq!(client.run("SENTINEL SET main auth-pass secret"), "+OK");
    assert_eq!(
        client.read(),
        &*format!(">[message, +set, master main 127.0.0.1 {} auth-pass ******]", absent.port())
    );

    let asked = format!("SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {} 0 *", absent.port());
    sentinel.comes_to(&asked, "[:1, *, :0]");
    assert_eq!(sentinel.says("flags"), "master,s_down,disconnected");
}

#[test]
fn commands_outlast_a_restart_until_the_file_is_changed() {
    let absent = Process::plan_with_file(false, "");
    let mut sentinel = Process::sentinel(&monitor(absent.port()));
    let add = format!("SENTINEL MONITOR more 127.0.0.1 {} 1", absent.port());
    assert_eq!([sentinel.run(&add), sentinel.run(&add)], ["+OK", "-ERR Duplicate master name."]);
    assert_eq!(sentinel.run("SENTINEL SET main quorum 3"), "+OK");
    assert!(sentinel.run("SENTINEL SET main quorum 4 parallel-syncs many").is_error());
    sentinel.restart();
    assert_eq!(
        (sentinel.says("quorum"), sentinel.run("ROLE").to_string()),
        ("3".into(), "[sentinel, [main, more]]".into())
    );

    assert_eq!(sentinel.run("SENTINEL REMOVE more"), "+OK");
    sentinel.configure(&(monitor(absent.port()) + "sentinel parallel-syncs main 2"));
    sentinel.restart();
    assert_eq!(
        (sentinel.says("quorum"), sentinel.run("ROLE").to_string()),
        ("2".into(), "[sentinel, [main]]".into())
    );
}

#[test]
fn bad_input_is_refused_by_name() {
    let absent = Process::plan_with_file(false, "");
    let sentinel = Process::sentinel(&monitor(absent.port()));
    for (command, error) in [
        ("SENTINEL MASTER other", "No such master"),
        ("SENTINEL MONITOR a,b 127.0.0.1 1 1", "no space or comma"),
        ("SENTINEL MONITOR more 127.0.0.1 65536 1", "a port must be"),
        ("SENTINEL MONITOR more localhost 1 1", "resolve-hostnames"),
        ("SENTINEL SET main notification-script x", "not supported"),
        ("SENTINEL FAILOVER main", "NOQUORUM"),
        ("SENTINEL GOSSIP 9 main x", "speaks protocol 1"),
        ("SENTINEL GOSSIP 1 main x", "ERR"),
        ("SENTINEL", "wrong number"),
    ] {
        let reply = sentinel.run(command);
        assert!(reply.is_error() && reply.text().contains(error), "{command}: {reply}");
    }
    let mut client = sentinel.client();
    client.write(&[b"*1\r\n$9999999\r\n", &[0; 1 << 20][..]].concat()).unwrap();
    assert_eq!(client.read(), "-ERR Protocol error: too big request");
}
