//! Why a read gave no answer.

use std::sync::Arc;

use crate::Error;

/// Why a read gave neither a value nor its absence. None of these is ever cached.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The loader's own error, which all who waited for that load share.
    #[error("the loader failed: {0}")]
    Loader(#[source] Arc<dyn std::error::Error + Send + Sync>),
    /// The loader panicked.
    #[error("the loader panicked")]
    Panicked,
    /// The load took longer than its timeout, here or in another process.
    #[error("the load took too long")]
    TimedOut,
    /// This process, or the fleet, is at its limit on loads, and no turn has come in time.
    #[error("too many loads are under way")]
    Overloaded,
    /// Loads have been failing, so the database is being left alone.
    #[error("the circuit breaker is open")]
    BreakerOpen,
    /// A key, a value or a setting is not allowed, or the runtime has shut down.
    #[error(transparent)]
    Call(#[from] Error),
}
