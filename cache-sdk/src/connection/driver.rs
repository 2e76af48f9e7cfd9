//! The client's one task: it keeps the machine's timer and the stream that the machine asks for.

use std::{
    convert::Infallible,
    future::pending,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;
use lockd_proto::v1::Requests;
use tokio::time::timeout;

use super::{Shared, endpoint::cause};
use crate::machine::Connection;

pub(super) struct Driver(pub Arc<Shared>);

impl Driver {
    pub async fn run(self) {
        tokio::select! {
            // The timer goes first, so that a flood of replies cannot use up the task's turn.
            biased;
            () = self.keep_time() => {}
            _ = self.keep_connected() => {}
        }
    }

    async fn keep_time(&self) {
        while let Some(pause) = self.0.tick() {
            let _ = timeout(pause, self.0.rearm.notified()).await;
        }
    }

    async fn keep_connected(&self) -> Infallible {
        let mut wanted = self.0.connection.subscribe();
        loop {
            let connection = *wanted.borrow_and_update();
            let conversation = async {
                let Some(connection) = connection else { return pending().await };
                let Err(cause) = self.converse(connection).await;
                self.0.with(|core, now| core.machine.handle_closed(now, connection, cause));
            };
            tokio::select! {
                biased;
                _ = wanted.changed() => {}
                () = conversation => {}
            }
            self.0.stub.send_replace(None);
        }
    }

    async fn converse(&self, connection: Connection) -> Result<Infallible, String> {
        let endpoint = &self.0.endpoints[connection.endpoint];
        let mut stub = endpoint.dial().await?;
        let outbound = Outbound { shared: self.0.clone(), connection, idle: false };
        let mut inbound =
            stub.batch(outbound).await.map_err(|status| endpoint.first_failure(&status))?.into_inner();
        let mut unpublished = Some(stub);
        while let Some(replies) = inbound.message().await.map_err(|status| cause(&status))? {
            let attached = self.0.with(|core, now| {
                core.machine.handle_replies(now, connection, replies);
                core.machine.is_attached()
            });
            if attached && unpublished.is_some() {
                self.0.stub.send_replace(unpublished.take());
            }
        }
        Err("it closed the stream".to_owned())
    }
}

/// Also runs when the runtime shuts down, which callers on other runtimes must hear of.
impl Drop for Driver {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// The body of the `Batch` call, which takes its messages straight from the machine.
struct Outbound {
    shared: Arc<Shared>,
    connection: Connection,
    idle: bool,
}

impl Stream for Outbound {
    type Item = Requests;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Requests>> {
        // tokio runs a woken task ahead of all others, which would make a batch of each request. Going to
        // the back of the queue once lets every caller that is ready to run add its own.
        if mem::take(&mut self.idle) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = self.shared.poll_requests(self.connection, cx);
        self.idle = polled.is_pending();
        polled
    }
}
