//! The layer that finds out who a request is from, and gives it a trace id.

use std::{
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll},
};

use axum::extract::ConnectInfo;
use futures_util::future::BoxFuture;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Response, header::AUTHORIZATION};
use tokio::time::Instant;
use tower::Service;
use tracing::Level;

use super::{Gateway, Peer};
use crate::{
    access::{TraceId, Visitor},
    locks::Error,
};

const TRACE_ID: HeaderName = HeaderName::from_static("lockd-trace-id");
/// Waiters may have taken every connection, and must not cost the holder its lease.
const NEVER_REFUSED: [&str; 6] = ["/renew", "/release", "/resign", "/Renew", "/Release", "/Resign"];

/// The layer's verdict, in a request's extensions. Probes and pages that need no token ignore it.
#[derive(Clone)]
pub struct Welcome(Result<Visitor, Error>);

impl Welcome {
    pub fn of(extensions: &Extensions) -> Result<&Visitor, Error> {
        extensions.get::<Self>().expect("every request passes the reception").0.as_ref().map_err(Clone::clone)
    }
}

#[derive(Clone)]
pub struct Reception<S>(S, Gateway);

impl<S> Reception<S> {
    pub fn new(inner: S, gateway: &Gateway) -> Self {
        Self(inner, gateway.clone())
    }

    fn receive(
        &self,
        path: &str,
        headers: &HeaderMap,
        peer: &Peer,
        trace: TraceId,
    ) -> Result<Visitor, Error> {
        let parts = &self.1.0;
        if peer.is_past_limit && !NEVER_REFUSED.iter().any(|call| path.ends_with(call)) {
            parts.traffic.past_limit.fetch_add(1, Relaxed);
            let most = parts.limits.connections;
            return Err(Error::Limit(format!(
                "this node has {most} connections, which is its limit (max-connections)"
            )));
        }
        let pass = parts.tokens.pass(headers.get(AUTHORIZATION)).inspect_err(|_| {
            parts.traffic.unknown_tokens.fetch_add(headers.contains_key(AUTHORIZATION).into(), Relaxed);
        })?;
        peer.is_known.store(!peer.is_past_limit, Relaxed);
        Ok(Visitor { pass, origin: Some((peer.address, trace)) })
    }
}

impl<S, In, Out> Service<Request<In>> for Reception<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let (extensions, trace) = (request.extensions(), TraceId::of(request.headers()));
        let peer =
            extensions.get::<Peer>().or_else(|| extensions.get::<ConnectInfo<Peer>>().map(|info| &info.0));
        let peer = peer.expect("both servers say where a request is from");
        let (welcome, from) =
            (self.receive(request.uri().path(), request.headers(), peer, trace), peer.address);
        // The query is left out: it may have a claim.
        let logged = tracing::enabled!(Level::DEBUG).then(|| {
            let token = welcome.as_ref().map(|visitor| visitor.pass.name.clone()).unwrap_or_default();
            (format!("{} {}", request.method(), request.uri().path()), token, Instant::now())
        });
        request.extensions_mut().insert(Welcome(welcome));
        let answer = self.0.call(request);
        Box::pin(async move {
            let mut response = answer.await?;
            if let Some((request, token, began)) = logged {
                let (status, took_us) = (response.status().as_u16(), began.elapsed().as_micros() as u64);
                let grpc_status = response.headers().get("grpc-status").and_then(|code| code.to_str().ok());
                tracing::debug!(trace_id = %trace, %from, token, request, status, grpc_status, took_us, "answered");
            }
            response.headers_mut().extend(HeaderValue::try_from(trace.to_string()).map(|id| (TRACE_ID, id)));
            Ok(response)
        })
    }
}
