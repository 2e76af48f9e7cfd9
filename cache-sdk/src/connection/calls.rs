//! Plain gRPC calls, beside the stream.

use std::{error::Error as _, future::pending, time::Duration};

use futures_util::future::join_all;
use lockd_proto::v1::StatusRequest;
use tokio::time::{sleep, timeout};
use tonic::{Code, Response};

use super::{
    Endpoint, Shared,
    endpoint::{Stub, cause},
};
use crate::{Error, Status, machine::PATIENCE};

const RETRY: Duration = Duration::from_millis(50);

impl Shared {
    /// Makes a call that is safe to repeat, on whichever node the stream is attached to.
    pub async fn read<T, F>(&self, call: impl Fn(Stub) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, tonic::Status>>,
    {
        let mut stubs = self.stub.subscribe();
        let mut refusal = None;
        let tries = async {
            loop {
                let stub = stubs.borrow_and_update().clone();
                let answer = async {
                    let Some(stub) = stub else { return pending().await };
                    call(stub).await
                };
                let status = tokio::select! {
                    _ = stubs.changed() => continue,
                    answer = answer => match answer {
                        Ok(reply) => return Ok(reply.into_inner()),
                        Err(status) => status,
                    },
                };
                // A status with a source comes from the transport, not from the node.
                if status.code() != Code::Unavailable && status.source().is_none() {
                    return Err(Error::from_status(status.code(), cause(&status)));
                }
                refusal = Some(Error::Unavailable(cause(&status)));
                self.distrust(cause(&status));
                sleep(RETRY).await;
            }
        };
        let result = timeout(PATIENCE, tries).await;
        result.unwrap_or_else(|_| {
            Err(refusal.unwrap_or_else(|| self.with(|core, _| core.machine.unavailable())))
        })
    }

    /// Makes a call that must not be repeated.
    pub async fn call_once<T, F>(&self, call: impl FnOnce(Stub) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, tonic::Status>>,
    {
        let stub = self.read(async |stub| Ok(Response::new(stub))).await?;
        let answer = timeout(2 * PATIENCE, call(stub)).await;
        let answer =
            answer.map_err(|_| Error::Unavailable("the node has not answered, and may yet act".into()))?;
        answer.map(Response::into_inner).map_err(|status| Error::from_status(status.code(), cause(&status)))
    }

    /// A node that is cut off from the voters still answers pings, so the stream would stay with it.
    fn distrust(&self, cause: String) {
        self.with(|core, now| {
            if let Some(connection) = core.machine.connection().filter(|_| core.machine.is_attached()) {
                core.machine.handle_closed(now, connection, cause);
            }
        });
    }
}

/// Asks every endpoint for its status at once. The answers are in the order of the endpoints.
pub(crate) async fn probe(
    endpoints: &[Endpoint],
    limit: Duration,
) -> Result<Vec<Result<Status, Error>>, Error> {
    let answers = join_all(endpoints.iter().map(|endpoint| status(endpoint, limit))).await;
    let mut named =
        answers.iter().flatten().filter_map(|status| Some((&status.endpoint, status.deployment.as_ref()?)));
    if let Some(first) = named.next()
        && let Some(other) = named.find(|other| other.1 != first.1)
    {
        return Err(Error::MixedDeployments {
            endpoints: [first.0.clone(), other.0.clone()],
            deployments: [first.1.clone(), other.1.clone()],
        });
    }
    Ok(answers)
}

/// The first node that is ready, or else the first that knows its deployment, or else the first at all.
pub(crate) fn best_status(answers: Vec<Result<Status, Error>>) -> Result<(usize, Status), Error> {
    let errors: Vec<_> = answers.iter().filter_map(|answer| answer.clone().err()).collect();
    let answered = answers.into_iter().enumerate().filter_map(|(index, answer)| Some((index, answer.ok()?)));
    answered.min_by_key(|(_, status)| (!status.ready, status.deployment.is_none())).ok_or_else(|| {
        let mut problems = Vec::new();
        for error in errors {
            let Error::Unavailable(problem) = error else { return error };
            problems.push(problem);
        }
        Error::Unavailable(problems.join("; "))
    })
}

/// Fails with [`Error::Denied`] or [`Error::Unavailable`].
async fn status(endpoint: &Endpoint, limit: Duration) -> Result<Status, Error> {
    let away = |cause| Error::Unavailable(format!("{}: {cause}", endpoint.name));
    let asking = async {
        let answer = endpoint.dial().await.map_err(away)?.status(StatusRequest {}).await;
        answer.map_err(|status| match status.code() {
            Code::Unauthenticated => Error::Denied(cause(&status)),
            _ => away(endpoint.first_failure(&status)),
        })
    };
    let reply = timeout(limit, asking).await.map_err(|_| away(format!("silent for {limit:?}")))??;
    Ok(Status::new(endpoint.name.clone(), reply.into_inner()))
}
