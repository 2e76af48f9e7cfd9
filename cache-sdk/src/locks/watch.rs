//! Follows a lock or an election, from node to node.

use std::{fmt, sync::Arc};

use lockd_proto::v1::{self, InspectRequest};
use tonic::{Response, Status, Streaming};

use crate::{
    Client, Error, LockInfo,
    connection::{Link, Stub},
};

/// A stream of states that is opened anew when it breaks, or when the client moves to another node.
pub(super) struct Follower<T> {
    link: Arc<Link>,
    request: InspectRequest,
    open: Option<(Streaming<T>, tokio::sync::watch::Receiver<Option<Stub>>)>,
}

impl<T> Follower<T> {
    pub fn new(link: Arc<Link>, name: String) -> Self {
        Self { link, request: InspectRequest { name }, open: None }
    }

    pub async fn next<F>(&mut self, call: impl Fn(Stub, InspectRequest) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<Streaming<T>>, Status>>,
    {
        if let Some((states, moves)) = &mut self.open {
            tokio::select! {
                state = states.message() => if let Ok(Some(state)) = state {
                    return Ok(state);
                },
                _ = moves.changed() => {}
            }
        }
        self.open = None;
        let opening = self.link.read(|stub| async {
            let moves = self.link.stub.subscribe();
            let mut states = call(stub, self.request.clone()).await?.into_inner();
            let first = states.message().await?.ok_or_else(|| Status::unavailable("the stream has ended"))?;
            Ok(Response::new((first, states, moves)))
        });
        let (first, states, moves) = opening.await?;
        self.open = Some((states, moves));
        Ok(first)
    }
}

/// The states of one lock. It ends when it is dropped.
pub struct LockWatch(Follower<v1::Lock>);

impl Client {
    /// Watches who holds a lock and who waits for it.
    pub fn watch(&self, name: impl Into<String>) -> LockWatch {
        LockWatch(Follower::new(self.link.clone(), name.into()))
    }
}

impl LockWatch {
    /// The lock as it is now, and from then on its next state. States that pass quickly may be skipped, and one may be
    /// repeated after a move to another node. The future may be dropped at any time.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if no node has worked for about 2 s. It may be called again.
    pub async fn next(&mut self) -> Result<LockInfo, Error> {
        Ok(self.0.next(|mut stub, request| async move { stub.watch(request).await }).await?.into())
    }
}

impl fmt::Debug for LockWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockWatch").field(&self.0.request.name).finish()
    }
}
