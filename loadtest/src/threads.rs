//! The threads that a load's clients run on, apart from the thread that directs the test.

use std::{num::NonZeroUsize, thread};

use anyhow::{Context, Result};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

/// Reads a number of threads from the command line.
pub fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().ok().filter(|count: &NonZeroUsize| count.get() <= 1024).ok_or("expected 1 to 1024 threads")
}

/// A tokio runtime of its own. Dropping it ends its tasks, and so closes their connections.
pub struct Threads {
    handle: Handle,
    stop: Option<oneshot::Sender<()>>,
    owner: Option<thread::JoinHandle<()>>,
}

impl Threads {
    /// One thread gets the single-threaded scheduler, which is faster than a pool of one.
    pub fn start(count: NonZeroUsize) -> Result<Self> {
        let runtime = match count.get() {
            1 => Builder::new_current_thread().enable_all().build(),
            count => Builder::new_multi_thread().worker_threads(count).enable_all().build(),
        };
        let runtime = runtime.context("cannot start the client's threads")?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let owner = thread::Builder::new().name("client".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self { handle, stop: Some(stop), owner: Some(owner) })
    }

    /// Runs `work` there.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.handle.spawn(work).await?
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.owner.take().map(thread::JoinHandle::join);
    }
}
