//! Other people's clients, cases and files.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use lockd_store::{Config, Store};
use tempfile::TempDir;

use crate::harness::{Client, Node};

pub fn here(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where `.ci/run` installs the clients.
pub fn installed(path: &str) -> PathBuf {
    here("../target/clients").join(path)
}

/// A file of the public test data, which is kept outside the project.
pub fn public(path: &str) -> PathBuf {
    let root = env::var_os("LOCKD_TEST_DATA").expect("this test needs LOCKD_TEST_DATA, as .ci/run sets it");
    Path::new(&root).join(path)
}

/// Runs a program with the ports of so many fresh stores as its last arguments, and returns its output.
fn passes(command: &mut Command, stores: usize) -> String {
    let nodes: Vec<Node> = (0..stores).map(|_| Node::start("")).collect();
    let output = command.args(nodes.iter().map(|node| node.store.address().port().to_string())).output();
    let output = output.unwrap_or_else(|cause| panic!("this test needs {command:?}: {cause}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text
}

#[test]
fn redis_py_and_its_lock_work() {
    passes(
        Command::new("python3").arg(here("tests/clients/redis_py.py")).env("PYTHONPATH", installed("python")),
        1,
    );
}

#[test]
fn ioredis_works() {
    passes(
        Command::new("node")
            .arg(here("tests/clients/ioredis.js"))
            .env("NODE_PATH", installed("node_modules")),
        1,
    );
}

pub fn cargo_run(program: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--locked", "--bin", program, "--target-dir"]).arg(installed("rust"));
    cargo.current_dir(here("tests/clients/rust"));
    cargo
}

#[test]
fn redis_rs_and_rslock_work() {
    passes(&mut cargo_run("store-clients"), 3);
}

#[test]
fn redis_benchmark_runs_all_its_tests() {
    let output = passes(Command::new("redis-benchmark").args(["-q", "-n", "200", "-P", "4", "-p"]), 1);
    assert!(output.contains("MSET (10 keys): ") && !output.contains("WARNING"), "{output}");
}

#[test]
fn all_public_compatibility_cases_pass() {
    assert_eq!(passes(&mut Command::new(public("compat-cases")), 1), "350 passed, 0 failed\n");
}

#[test]
fn the_stock_configuration_loads_with_any_line_ends() {
    let (dir, stock) = (TempDir::new().unwrap(), fs::read_to_string(public("data/conf/redis.conf")).unwrap());
    for content in [stock.replace('\n', "\r\n"), stock] {
        let path = dir.path().join("redis.conf");
        fs::write(&path, content).unwrap();
        let args =
            [path.to_str().unwrap(), "--port", "0", "--dir", dir.path().to_str().unwrap()].map(String::from);
        let store = Store::start(&Config::from_args(&args).unwrap()).unwrap();
        assert_eq!(
            Client::connect(store.address()).unwrap().run("CONFIG GET pidfile"),
            "[pidfile, /var/run/redis_6379.pid]"
        );
    }
}
