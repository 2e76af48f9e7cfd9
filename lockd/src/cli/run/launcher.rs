//! The first moment of the job's process, before it becomes the command.
//!
//! It stops itself, and the wrapper continues it only once the guardian knows its id and it has the
//! terminal. So the command never runs unguarded, whenever the wrapper dies.

use std::{
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use cache_sdk::Token;
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::{group::Group, helper};
use crate::cli::output::tell;

pub(in crate::cli) const SUBCOMMAND: &str = "run-launcher";

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Args {
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Starts the job's process. The caller must wait for it.
pub(super) fn start(command: &[OsString], token: Token) -> io::Result<Group> {
    let child =
        helper(SUBCOMMAND)?.arg("--").args(command).env("LOCKD_FENCING_TOKEN", token.to_string()).spawn()?;
    Ok(Group(Pid::from_child(&child)))
}

pub(in crate::cli) fn main(args: Args) -> ExitCode {
    let Some((program, arguments)) = args.command.split_first() else { return ExitCode::FAILURE };
    let cause = match kill_process(getpid(), Signal::STOP) {
        Ok(()) => Command::new(program).args(arguments).exec(),
        Err(cause) => cause.into(),
    };
    tell(&format!("cannot run {}: {cause}", program.display()));
    // As a shell does.
    ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}
