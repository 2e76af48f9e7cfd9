//! The connections that all clients share, so that a node gets the commands of many in one write.

use std::{
    mem,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{
    Shared,
    topology::NodeIndex,
    upstream::{Errand, Line},
};
use crate::resp::Protocol;

type Job = (Errand, oneshot::Sender<Errand>);

/// One for each node and protocol, from its first use.
#[derive(Default)]
pub struct Pipes(Mutex<HashMap<(NodeIndex, bool), mpsc::UnboundedSender<Job>>>);

pub async fn run(shared: &Arc<Shared>, node: NodeIndex, protocol: Protocol, errand: &mut Errand) {
    let (back, done) = oneshot::channel();
    let open = || {
        let (pipe, jobs) = mpsc::unbounded_channel();
        tokio::spawn(carry(Arc::downgrade(shared), node, protocol, jobs));
        pipe
    };
    let key = (node, protocol == Protocol::Resp3);
    let _ = shared.pipes.0.lock().entry(key).or_insert_with(open).send((mem::take(errand), back));
    // A pipe ends only with its runtime.
    *errand = match done.await {
        Ok(errand) => errand,
        Err(_) => std::future::pending().await,
    };
}

async fn carry(
    shared: Weak<Shared>,
    node: NodeIndex,
    protocol: Protocol,
    mut queue: mpsc::UnboundedReceiver<Job>,
) {
    let (mut line, mut all, mut jobs) = (Line::default(), Errand::default(), Vec::new());
    while queue.recv_many(&mut jobs, 256).await > 0
        && let Some(shared) = shared.upgrade()
    {
        jobs.iter().for_each(|(errand, _)| all.join(errand));
        line.run(&shared, node, protocol, &mut all).await;
        let mut first = 0;
        for (mut errand, back) in jobs.drain(..) {
            first += errand.take_share(&all, first);
            let _ = back.send(errand);
        }
        all.clear();
    }
}
