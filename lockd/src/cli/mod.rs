//! The `lockd` command line.

mod credentials;
mod endpoints;
mod exit;
mod follow;
mod locks;
mod logging;
mod output;
mod revoke;
mod run;
mod serve;
mod status;
mod watch;

use std::{ffi::OsString, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::{
    exit::run_to_end,
    run::{guardian, launcher},
};
use crate::config::Settings;

/// Fenced distributed locks, and a cache.
#[derive(Parser)]
#[command(name = "lockd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a node
    Serve(Box<Settings>),
    /// Runs a command while holding a lock
    #[command(after_help = run::EXIT_STATUSES)]
    Run(run::Args),
    /// Invalidates the cache from the change log of PostgreSQL, MySQL or MariaDB
    Follow(follow::Args),
    /// Lists the locks in use
    Locks(locks::Args),
    /// Prints a line each time that a lock changes
    Watch(watch::Args),
    /// Stops the renewals of a lock's holders, and tells them
    Revoke(revoke::Args),
    /// Shows whether locks can be granted, and the state of each voter
    Status(status::Args),
    /// Makes a deployment's secret, tokens and certificate
    Credentials(credentials::Args),
    /// Prints a script that has a shell complete this command
    Completions { shell: Shell },
    #[command(name = guardian::SUBCOMMAND, hide = true)]
    Guardian,
    #[command(name = launcher::SUBCOMMAND, hide = true)]
    Launcher(launcher::Args),
}

/// Runs the command. `args` begin with the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    match Cli::parse_from(args).command {
        Command::Serve(settings) => serve::run(*settings).unwrap_or_else(|cause| {
            eprintln!("lockd: {cause:#}");
            ExitCode::FAILURE
        }),
        Command::Run(args) => run_to_end(run::main(args)),
        Command::Follow(args) => run_to_end(follow::main(args)),
        Command::Locks(args) => run_to_end(locks::main(args)),
        Command::Watch(args) => run_to_end(watch::main(args)),
        Command::Revoke(args) => run_to_end(revoke::main(args)),
        Command::Status(args) => run_to_end(status::main(args)),
        Command::Credentials(args) => run_to_end(credentials::main(args)),
        Command::Completions { shell } => {
            run_to_end(async { output::print(&completions(shell)).map(|()| 0) })
        }
        Command::Guardian => guardian::main(),
        Command::Launcher(args) => launcher::main(args),
    }
}

fn completions(shell: Shell) -> String {
    let (all, mut script) = (Cli::command(), Vec::new());
    // The generators would offer the hidden subcommands too.
    let shown = all.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    let mut command =
        clap::Command::new("lockd").version(env!("CARGO_PKG_VERSION")).subcommands(shown.cloned());
    clap_complete::generate(shell, &mut command, "lockd", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
