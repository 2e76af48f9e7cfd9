//! Sends commands as fast as a server takes them, and checks every reply.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use super::wire::{Connection, encode};

/// Sends `command(0)` to `command(count - 1)`, each once. A few connections keep the server busy while the
/// next commands are made.
pub async fn fill(
    address: SocketAddr,
    count: usize,
    command: impl Fn(usize) -> String,
    expected: &str,
) -> Result<()> {
    const CONNECTIONS: usize = 4;
    const BATCH: usize = 128;
    let send_share = async |share: usize| {
        let (mut connection, mut batch) = (Connection::open(address).await?, Vec::new());
        for first in (share * BATCH..count).step_by(CONNECTIONS * BATCH) {
            let numbers = first..count.min(first + BATCH);
            batch.clear();
            numbers.clone().for_each(|number| encode(&command(number), &mut batch));
            connection.expect(&batch, numbers.len(), expected).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..CONNECTIONS).map(send_share)).await.map(drop)
}

/// Commands encoded beforehand, in batches of one pipeline each. Every contender gets the same.
pub struct Batches {
    batches: Vec<Box<[u8]>>,
    pipeline: usize,
    /// How each reply begins.
    expected: String,
}

impl Batches {
    /// `count` is rounded up to whole batches.
    pub fn new(count: usize, pipeline: usize, command: impl Fn(usize) -> String, expected: &str) -> Self {
        let mut batch = Vec::new();
        let batches = (0..count).step_by(pipeline).map(|first| {
            batch.clear();
            (first..first + pipeline).for_each(|number| encode(&command(number), &mut batch));
            batch[..].into()
        });
        Self { batches: batches.collect(), pipeline, expected: expected.into() }
    }
}

/// Connections that take the batches in turn, round and round, until this is dropped.
pub struct Load {
    tasks: JoinSet<Result<()>>,
    answered: Arc<AtomicUsize>,
}

impl Load {
    pub async fn start(address: SocketAddr, connections: usize, work: &Arc<Batches>) -> Result<Self> {
        let (mut load, next) =
            (Self { tasks: JoinSet::new(), answered: Arc::default() }, Arc::<AtomicUsize>::default());
        for mut connection in try_join_all((0..connections).map(|_| Connection::open(address))).await? {
            let (work, next, answered) = (work.clone(), next.clone(), load.answered.clone());
            load.tasks.spawn(async move {
                loop {
                    let batch = &work.batches[next.fetch_add(1, Relaxed) % work.batches.len()];
                    connection.expect(batch, work.pipeline, &work.expected).await?;
                    answered.fetch_add(work.pipeline, Relaxed);
                }
            });
        }
        Ok(load)
    }

    /// Also reads what a subscriber is sent.
    pub fn read_messages(&mut self, mut subscriber: Connection) {
        self.tasks.spawn(async move {
            loop {
                subscriber.expect(&[], 1024, "*3\r\n$7\r\nmessage\r\n").await?;
            }
        });
    }

    /// How many commands have been answered, unless one was answered wrongly.
    pub fn answered(&mut self) -> Result<usize> {
        self.tasks.try_join_next().transpose()?.transpose()?;
        Ok(self.answered.load(Relaxed))
    }
}
