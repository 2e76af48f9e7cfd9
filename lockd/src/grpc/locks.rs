//! The `Locks` service: plain calls and streams.

use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use lockd_proto::v1::{self, acquire_reply, hold_request, locks_server, release_reply, renew_reply};
use tonic::{Request, Response, Result, Status, Streaming};

use super::{check_batch, messages};
use crate::{
    gateway::{Gateway, Welcome},
    locks::{Call, Error, Holding, Locks, Outcome, Session, Word},
};

pub struct Service(pub Gateway);

impl Service {
    fn locks<T>(&self, request: &Request<T>) -> Result<Locks> {
        Ok(self.0.locks(Welcome::of(request.extensions())?))
    }

    fn stream<T>(
        &self,
        replies: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> Result<Response<BoxStream<'static, Result<T>>>> {
        Ok(Response::new(self.0.admit(replies)?.boxed()))
    }
}

#[tonic::async_trait]
impl locks_server::Locks for Service {
    async fn acquire(&self, request: Request<v1::AcquireRequest>) -> Result<Response<v1::AcquireReply>> {
        let outcome =
            match self.locks(&request)?.call(Call::Acquire(messages::acquire(request.get_ref())?)).await? {
                Outcome::Granted(grant) => acquire_reply::Outcome::Granted(grant.into()),
                Outcome::Held(holders) => acquire_reply::Outcome::Held(messages::held(holders)),
                other => other.unexpected(),
            };
        Ok(Response::new(v1::AcquireReply { outcome: Some(outcome) }))
    }

    async fn renew(&self, request: Request<v1::RenewRequest>) -> Result<Response<v1::RenewReply>> {
        let v1::RenewRequest { name, also, lease } = request.get_ref();
        let outcome = match self.locks(&request)?.call(Call::renew(name, also, lease)?).await? {
            Outcome::Renewed { valid } => renew_reply::Outcome::Renewed(messages::renewed(valid)),
            Outcome::Lost { is_revoked } => renew_reply::Outcome::Lost(v1::Lost { revoked: is_revoked }),
            other => other.unexpected(),
        };
        Ok(Response::new(v1::RenewReply { outcome: Some(outcome) }))
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Result<Response<v1::ReleaseReply>> {
        let v1::ReleaseRequest { name, also, lease } = request.get_ref();
        let outcome = match self.locks(&request)?.call(Call::release(name, also, lease)?).await? {
            Outcome::Released => release_reply::Outcome::Released(v1::Released {}),
            Outcome::Lost { .. } => release_reply::Outcome::Lost(v1::Lost::default()),
            other => other.unexpected(),
        };
        Ok(Response::new(v1::ReleaseReply { outcome: Some(outcome) }))
    }

    async fn inspect(&self, request: Request<v1::InspectRequest>) -> Result<Response<v1::Lock>> {
        Ok(Response::new((&self.locks(&request)?.inspect(&request.get_ref().name).await?).into()))
    }

    type WatchStream = BoxStream<'static, Result<v1::Lock>>;

    async fn watch(&self, request: Request<v1::InspectRequest>) -> Result<Response<Self::WatchStream>> {
        self.stream(self.locks(&request)?.watch(&request.get_ref().name)?.map(|lock| Ok((&*lock?).into())))
    }

    type HoldStream = BoxStream<'static, Result<v1::HoldReply>>;

    async fn hold(&self, request: Request<Streaming<v1::HoldRequest>>) -> Result<Response<Self::HoldStream>> {
        let (locks, mut requests) = (self.locks(&request)?, request.into_inner());
        // The first message is read in the stream: some clients send nothing until they have the headers.
        let told = stream::once(async move {
            let Some(hold_request::Word::Acquire(first)) = requests.message().await?.and_then(|it| it.word)
            else {
                return Err(Status::invalid_argument("the first message must be `acquire`"));
            };
            let words = requests.map(|request| match request.map(|it| it.word) {
                Ok(Some(hold_request::Word::Pong(_))) => Word::Pong,
                Ok(Some(hold_request::Word::Release(_))) => Word::Release,
                _ => Word::Other,
            });
            let holding = Holding::new(locks, messages::acquire(&first)?, words);
            Ok(stream::try_unfold(holding, async |mut it| Ok(it.next().await?.map(|told| (told.into(), it)))))
        });
        self.stream(told.try_flatten())
    }

    async fn revoke(&self, request: Request<v1::RevokeRequest>) -> Result<Response<v1::RevokeReply>> {
        let v1::RevokeRequest { name, now, token, by } = request.get_ref();
        let holders = self.locks(&request)?.revoke(name, *now, *token, by).await?;
        Ok(Response::new(v1::RevokeReply { holders: messages::held(holders).holders }))
    }

    async fn check(&self, request: Request<v1::CheckRequest>) -> Result<Response<v1::CheckReply>> {
        let v1::CheckRequest { name, token } = request.get_ref();
        Ok(Response::new(v1::CheckReply { current: self.locks(&request)?.is_current(name, *token).await? }))
    }

    async fn campaign(&self, request: Request<v1::CampaignRequest>) -> Result<Response<v1::AcquireReply>> {
        let acquire = |v1::CampaignRequest { name, value, ttl_ms, wait_ms, lease_id }| v1::AcquireRequest {
            name,
            owner: value,
            ttl_ms,
            wait_ms,
            lease_id,
            ..Default::default()
        };
        self.acquire(request.map(acquire)).await
    }

    async fn resign(&self, request: Request<v1::ReleaseRequest>) -> Result<Response<v1::ReleaseReply>> {
        self.release(request).await
    }

    type ObserveStream = BoxStream<'static, Result<v1::Leadership>>;

    async fn observe(&self, request: Request<v1::InspectRequest>) -> Result<Response<Self::ObserveStream>> {
        self.stream(
            self.locks(&request)?.observe(&request.get_ref().name)?.map(|it| Ok(messages::leadership(it?))),
        )
    }

    async fn write_fenced(
        &self,
        request: Request<v1::WriteFencedRequest>,
    ) -> Result<Response<v1::WriteFencedReply>> {
        let v1::WriteFencedRequest { key, token, value } = request.get_ref();
        Ok(Response::new(v1::WriteFencedReply {
            stale: !super::cache_for(&self.0, &request)?.write_fenced(key, *token, value).await?,
        }))
    }

    async fn read_fenced(
        &self,
        request: Request<v1::ReadFencedRequest>,
    ) -> Result<Response<v1::ReadFencedReply>> {
        Ok(Response::new(v1::ReadFencedReply {
            value: super::cache_for(&self.0, &request)?.read_fenced(&request.get_ref().key).await?,
        }))
    }

    async fn list(&self, request: Request<v1::ListRequest>) -> Result<Response<v1::ListReply>> {
        let v1::ListRequest { prefix, cursor } = request.get_ref();
        match self.locks(&request)?.call(Call::list(prefix, cursor)?).await? {
            Outcome::Listing(listing) => Ok(Response::new((*listing).into())),
            other => other.unexpected(),
        }
    }

    async fn status(&self, _: Request<v1::StatusRequest>) -> Result<Response<v1::StatusReply>> {
        Ok(Response::new(messages::status(&self.0.health().borrow(), &self.0.stores())))
    }

    type BatchStream = BoxStream<'static, Result<v1::Replies>>;

    async fn batch(&self, request: Request<Streaming<v1::Requests>>) -> Result<Response<Self::BatchStream>> {
        let (session, deployment) = self.locks(&request)?.open()?;
        let first = v1::Replies { deployment: deployment.to_string(), ..v1::Replies::default() };
        let rest =
            stream::try_unfold((session, Some(request.into_inner())), async |(mut session, mut requests)| {
                let replies = exchange(&mut session, &mut requests).await?;
                Ok(replies.map(|replies| (replies, (session, requests))))
            });
        self.stream(stream::iter([Ok(first)]).chain(rest))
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
            Some(batch) => {
                check_batch(batch.len())?;
                session.send(batch.iter().map(|request| (request.id, messages::call(request)))).await
            }
            None => {
                *requests = None;
                session.finish();
            }
        }
    }
    Ok(session.receive().await.map(Into::into))
}
