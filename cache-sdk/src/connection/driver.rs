//! The client's one task: it keeps the machine's timer and the stream that the machine asks for.

use std::{convert::Infallible, future::pending, sync::Arc};

use tokio::time::timeout;

use super::{Shared, endpoint::cause, gathering};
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
        let shared = self.0.clone();
        let outbound = gathering(move |cx| shared.poll_requests(connection, cx));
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
