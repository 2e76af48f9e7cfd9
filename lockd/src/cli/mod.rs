//! The `lockd` command line.

mod serve;

use std::{ffi::OsString, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::config::Settings;

/// Fenced distributed locks.
#[derive(Parser)]
#[command(name = "lockd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a node
    Serve(Settings),
}

/// Runs the command. `args` begin with the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let done = match Cli::parse_from(args).command {
        Command::Serve(settings) => serve::run(settings),
    };
    done.unwrap_or_else(|cause| {
        eprintln!("lockd: {cause:#}");
        ExitCode::FAILURE
    })
}
