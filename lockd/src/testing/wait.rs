//! Waits for conditions, so that no test depends on how fast the machine is.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a condition may take. Only a failing test waits this long, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(30);

const PAUSE: Duration = Duration::from_millis(10);

/// Calls `probe` until it finds something, for at most [`PATIENCE`].
pub async fn poll_until<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let polling = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(PAUSE).await,
            }
        }
    };
    timeout(PATIENCE, polling).await.ok()
}

/// Waits until `condition` holds.
///
/// # Panics
/// After [`PATIENCE`], naming `what` did not happen.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let held = poll_until(async || condition().await.then_some(())).await;
    assert!(held.is_some(), "waited {PATIENCE:?} in vain until {what}");
}
