//! How a command that fails tells its caller why.

use std::{io, process::ExitCode};

use cache_sdk::Error;

/// The same as clap's for a bad argument.
const USAGE: u8 = 2;
pub(super) const UNAVAILABLE: u8 = 69;
const SYSTEM: u8 = 71;
const BUSY: u8 = 75;
pub(super) const LOST: u8 = 76;
const DENIED: u8 = 77;
pub(super) const WRONG_SET_UP: u8 = 78;

/// A message for the user and an exit status for scripts.
#[derive(Debug)]
pub(super) struct Failure {
    pub status: u8,
    pub message: String,
}

impl Failure {
    /// The operating system would not let this process do `what`.
    pub fn system(what: &str, cause: impl Into<io::Error>) -> Self {
        Self { status: SYSTEM, message: format!("cannot {what}: {}", cause.into()) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Held { .. } => BUSY,
            Error::Lost | Error::Revoked => LOST,
            Error::Invalid(_) | Error::Endpoint(_) | Error::MixedDeployments { .. } => USAGE,
            Error::Denied(_) => DENIED,
            _ => UNAVAILABLE,
        };
        Self { status, message: error.to_string() }
    }
}

/// Runs a command to its exit status. One thread is all that a client needs.
pub(super) fn run_to_end(command: impl Future<Output = Result<u8, Failure>>) -> ExitCode {
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(command);
            // A host name may still be being looked up, which nothing can cancel.
            runtime.shutdown_background();
            result
        }
        Err(cause) => Err(Failure::system("start", cause)),
    };
    ExitCode::from(result.unwrap_or_else(|failure| {
        super::output::tell(&failure.message);
        failure.status
    }))
}
