//! Runs the load test as its users do, briefly. Speed is not judged here.

#![cfg(test)]

mod cache;
mod calls;
mod chaos;
mod locks;
#[cfg(feature = "outside")]
mod outside;
mod store;

use std::process::{Command, Output};

use serde_json::Value;

fn loadtest(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loadtest"));
    command.args(args.split(' '));
    command
}

fn last_line(output: &Output) -> Value {
    let last = str::from_utf8(&output.stdout).unwrap().lines().last();
    serde_json::from_str(last.unwrap_or_default()).unwrap_or_else(|_| panic!("no JSON in {output:?}"))
}

fn succeed(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    last_line(&output)
}
