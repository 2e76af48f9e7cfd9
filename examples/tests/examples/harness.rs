//! Starts examples, and reads what they tell.

use std::process::Command;

use lockd::testing::Program;

/// A command that no `LOCKD_*` variable or proxy of whoever runs the tests can lead away from its own nodes.
pub fn example(program: &str) -> Command {
    let mut command = Program::new(program).command();
    command.current_dir(env!("CARGO_MANIFEST_DIR")).env("no_proxy", "127.0.0.1").env_remove("no_grpc_proxy");
    command
}

pub fn with_lockd(script: &[&str]) -> Command {
    let mut command = example(env!("CARGO_BIN_EXE_with-lockd"));
    command.args(script);
    command
}

/// Runs an example that must succeed, and returns its output and then its errors.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let told = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{command:?} has ended with {}:\n{told}", output.status);
    told
}

/// The number that follows each `words`.
pub fn numbers_after(words: &str, told: &str) -> Vec<u64> {
    let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    told.split(words).skip(1).filter_map(number).collect()
}
