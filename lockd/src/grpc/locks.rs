//! The `Locks` service: plain calls and the batched stream.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use lockd_proto::{
    MAX_BATCH,
    v1::{self, acquire_reply, locks_server, release_reply, renew_reply},
};
use lockd_store::sentinel::Observer;
use tonic::{Request, Response, Result, Status, Streaming};

use super::messages;
use crate::locks::{Call, Error, Locks, Outcome, Session};

pub struct Service(pub Locks, pub Option<Observer>);

#[tonic::async_trait]
impl locks_server::Locks for Service {
    async fn acquire(&self, request: Request<v1::AcquireRequest>) -> Result<Response<v1::AcquireReply>> {
        let outcome = match self.0.call(messages::acquire(request.get_ref())?).await? {
            Outcome::Granted(grant) => acquire_reply::Outcome::Granted(grant.into()),
            Outcome::Held(holders) => acquire_reply::Outcome::Held(messages::held(holders)),
            other => other.unexpected(),
        };
        Ok(Response::new(v1::AcquireReply { outcome: Some(outcome) }))
    }

    async fn renew(&self, request: Request<v1::RenewRequest>) -> Result<Response<v1::RenewReply>> {
        let v1::RenewRequest { name, lease } = request.get_ref();
        let outcome = match self.0.call(Call::renew(name, lease)?).await? {
            Outcome::Renewed { valid } => renew_reply::Outcome::Renewed(messages::renewed(valid)),
            Outcome::Lost => renew_reply::Outcome::Lost(v1::Lost {}),
            other => other.unexpected(),
        };
        Ok(Response::new(v1::RenewReply { outcome: Some(outcome) }))
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Result<Response<v1::ReleaseReply>> {
        let v1::ReleaseRequest { name, lease } = request.get_ref();
        let outcome = match self.0.call(Call::release(name, lease)?).await? {
            Outcome::Released => release_reply::Outcome::Released(v1::Released {}),
            Outcome::Lost => release_reply::Outcome::Lost(v1::Lost {}),
            other => other.unexpected(),
        };
        Ok(Response::new(v1::ReleaseReply { outcome: Some(outcome) }))
    }

    async fn inspect(&self, request: Request<v1::InspectRequest>) -> Result<Response<v1::Lock>> {
        match self.0.call(Call::inspect(&request.get_ref().name)?).await? {
            Outcome::Lock(lock) => Ok(Response::new((*lock).into())),
            other => other.unexpected(),
        }
    }

    async fn list(&self, request: Request<v1::ListRequest>) -> Result<Response<v1::ListReply>> {
        let v1::ListRequest { prefix, cursor } = request.get_ref();
        match self.0.call(Call::list(prefix, cursor)?).await? {
            Outcome::Listing(listing) => Ok(Response::new((*listing).into())),
            other => other.unexpected(),
        }
    }

    async fn status(&self, _: Request<v1::StatusRequest>) -> Result<Response<v1::StatusReply>> {
        let stores = self.1.as_ref().map(Observer::nodes).unwrap_or_default();
        Ok(Response::new(messages::status(&self.0.health().borrow(), &stores)))
    }

    type BatchStream = BoxStream<'static, Result<v1::Replies>>;

    async fn batch(&self, request: Request<Streaming<v1::Requests>>) -> Result<Response<Self::BatchStream>> {
        let (session, deployment) = self.0.open()?;
        let first = v1::Replies { deployment: deployment.to_string(), ..v1::Replies::default() };
        let rest =
            stream::try_unfold((session, Some(request.into_inner())), async |(mut session, mut requests)| {
                let replies = exchange(&mut session, &mut requests).await?;
                Ok(replies.map(|replies| (replies, (session, requests))))
            });
        Ok(Response::new(stream::iter([Ok(first)]).chain(rest).boxed()))
    }
}

/// Passes requests on until there are replies. Requests are read only here, as replies are taken, so a
/// client that does not read cannot make them pile up.
async fn exchange(
    session: &mut Session,
    requests: &mut Option<Streaming<v1::Requests>>,
) -> Result<Option<v1::Replies>> {
    while let Some(open) = requests {
        let batch = tokio::select! {
            biased;
            delivery = session.receive() => return Ok(Some(delivery.ok_or(Error::Stopping)?.into())),
            batch = open.message() => batch?,
        };
        match batch.map(|batch| batch.requests) {
            Some(batch) if batch.len() > MAX_BATCH => {
                let cause = format!("one message has {} requests; the most is {MAX_BATCH}", batch.len());
                return Err(Status::from(Error::Limit(cause)));
            }
            Some(batch) => {
                session
                    .send(batch.iter().map(|request| (request.id, messages::call(request))).collect())
                    .await
            }
            None => {
                *requests = None;
                session.finish();
            }
        }
    }
    Ok(session.receive().await.map(Into::into))
}
