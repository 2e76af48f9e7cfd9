//! Runs a script with `lockd` on its `PATH`, and with a node of its own unless `LOCKD_ENDPOINTS` is set.
//!
//! Run it with `cargo run -p lockd-examples --bin with-lockd COMMAND [ARGS…]`. It only saves the scripts
//! among the examples from installing and starting lockd.

use std::{
    env,
    os::unix::fs::symlink,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use lockd_examples::endpoints_or_node;
use tokio::signal::unix::{SignalKind, signal};

fn main() -> Result<ExitCode> {
    // Under the name of the link below, this program is lockd.
    if env::args_os().next().is_some_and(|name| name == "lockd") {
        return Ok(lockd::cli::main(env::args_os()));
    }
    run_script()
}

#[tokio::main(flavor = "current_thread")]
async fn run_script() -> Result<ExitCode> {
    let mut args = env::args_os().skip(1);
    let script = args.next().context("usage: with-lockd COMMAND [ARGS…]")?;
    // Ctrl-C ends the script, and this process stays to clear up.
    let _interrupt = signal(SignalKind::interrupt())?;
    let (bin, (endpoints, _node)) = (tempfile::tempdir()?, endpoints_or_node().await);
    symlink(env::current_exe()?, bin.path().join("lockd"))?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([bin.path().to_owned()].into_iter().chain(env::split_paths(&path)))?;

    let mut command = Command::new(&script);
    command.args(args).env("PATH", path).env("LOCKD_ENDPOINTS", endpoints.join(","));
    let status = command.status().with_context(|| format!("cannot run {}", script.display()))?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
