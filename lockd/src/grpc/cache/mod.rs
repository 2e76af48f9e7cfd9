//! The `Cache` service.

mod session;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use lockd_proto::v1::{self, cache_server};
use tokio::task::yield_now;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Result, Status, Streaming};

use self::session::Session;
use crate::{
    cache::{Check, Error},
    gateway::Gateway,
    locks,
};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) => Self::invalid_argument(error.to_string()),
            Error::Unavailable(_) | Error::Divided => Self::unavailable(error.to_string()),
            Error::Overtaken => Self::aborted(error.to_string()),
            Error::Denied(denial) => locks::Error::Denied(denial).into(),
            Error::Full(_) => Self::resource_exhausted(error.to_string()),
        }
    }
}

pub struct Service(pub Gateway, pub CancellationToken);

fn stopping() -> Status {
    Status::unavailable("this node is stopping; ask another")
}

#[tonic::async_trait]
impl cache_server::Cache for Service {
    async fn get(&self, request: Request<v1::Lookups>) -> Result<Response<v1::Entries>> {
        Ok(Response::new(v1::Entries {
            entries: super::cache_for(&self.0, &request)?.get(&request.get_ref().lookups).await?,
        }))
    }

    async fn claim(&self, request: Request<v1::Lookups>) -> Result<Response<v1::Entries>> {
        let cache = super::cache_for(&self.0, &request)?;
        let claiming = cache.claim_or_wait(&request.get_ref().lookups);
        Ok(Response::new(v1::Entries {
            entries: self.1.run_until_cancelled(claiming).await.ok_or_else(stopping)??,
        }))
    }

    async fn fill(&self, request: Request<v1::Fillings>) -> Result<Response<v1::Outcomes>> {
        Ok(Response::new(v1::Outcomes {
            outcomes: super::cache_for(&self.0, &request)?.fill(&request.get_ref().fillings).await?,
        }))
    }

    async fn extend(&self, request: Request<v1::Claims>) -> Result<Response<v1::Outcomes>> {
        Ok(Response::new(v1::Outcomes {
            outcomes: super::cache_for(&self.0, &request)?.extend(&request.get_ref().claims).await?,
        }))
    }

    async fn abandon(&self, request: Request<v1::Claims>) -> Result<Response<v1::Outcomes>> {
        Ok(Response::new(v1::Outcomes {
            outcomes: super::cache_for(&self.0, &request)?.abandon(&request.get_ref().claims).await?,
        }))
    }

    async fn invalidate(&self, request: Request<v1::Invalidations>) -> Result<Response<v1::Invalidated>> {
        super::cache_for(&self.0, &request)?.invalidate(request.into_inner().invalidations).await?;
        Ok(Response::new(v1::Invalidated {}))
    }

    async fn begin_guard(
        &self,
        request: Request<v1::BeginGuardRequest>,
    ) -> Result<Response<v1::BeginGuardReply>> {
        Ok(Response::new(v1::BeginGuardReply {
            build: super::cache_for(&self.0, &request)?.begin_guard(request.into_inner()).await?,
        }))
    }

    async fn build_guard(
        &self,
        request: Request<Streaming<v1::GuardKeys>>,
    ) -> Result<Response<v1::GuardStatus>> {
        let cache = super::cache_for(&self.0, &request)?;
        let (mut messages, cut_short) =
            (request.into_inner(), || Status::invalid_argument("no message had is_last"));
        let mut message = messages.message().await?.ok_or_else(cut_short)?;
        let mut build = cache.build_guard(
            message.namespace.clone(),
            &message.build,
            message.capacity,
            message.false_positive_rate,
        )?;
        loop {
            message.check()?;
            message.keys.iter().for_each(|key| build.filter.add(key.as_bytes()));
            if message.is_last {
                return Ok(Response::new(cache.finish_guard(build).await?));
            }
            // Messages that have queued up must not keep the thread from locks.
            yield_now().await;
            message = messages.message().await?.ok_or_else(cut_short)?;
        }
    }

    async fn guard(&self, request: Request<v1::GuardRequest>) -> Result<Response<v1::GuardStatus>> {
        Ok(Response::new(super::cache_for(&self.0, &request)?.guard(request.into_inner()).await?))
    }

    type BatchStream = BoxStream<'static, Result<v1::CacheReplies>>;

    async fn batch(
        &self,
        request: Request<Streaming<v1::CacheRequests>>,
    ) -> Result<Response<Self::BatchStream>> {
        let session =
            Session::new(super::cache_for(&self.0, &request)?, self.1.clone(), request.into_inner());
        let rest = stream::try_unfold(session, async |mut session| {
            Ok(session.next().await?.map(|it| (it, session)))
        });
        Ok(Response::new(self.0.admit(stream::iter([Ok(v1::CacheReplies::default())]).chain(rest))?.boxed()))
    }
}
