//! Raft's calls as bytes, on both the calling and the answering side.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use futures_util::Stream;
use openraft::{
    RaftMetrics, RaftNetworkFactory, RaftNetworkV2, Snapshot,
    async_runtime::WatchReceiver,
    base::{BoxFuture, BoxStream},
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, stream_append_sequential},
    raft::{
        AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
    type_config::alias::{LogIdOf, SnapshotOf, VoteOf, WatchReceiverOf},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Encoded, Failure, Group, Machine, Seat, Server, Types, encode, failure, pacing, storage::Image};
use crate::failover::AuthorityId;

/// How a group's servers reach each other.
pub trait Transport: Clone + Send + Sync + 'static {
    type Channel: Channel;

    /// Does not connect yet.
    fn channel(&self, seat: Seat, server: &Server) -> Self::Channel;
}

/// Carries requests to one server's [`Group::answer`].
pub trait Channel: Send + Sync + 'static {
    /// Must end within a bounded time, and may be dropped at any moment.
    fn call(&mut self, request: Vec<u8>) -> impl Future<Output = io::Result<Vec<u8>>> + Send;
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, Image),
    HandOver(TransferLeaderRequest<Types>),
    Propose(Encoded),
}

/// An [`AppendResult`], which openraft does not encode.
#[derive(Serialize, Deserialize)]
enum Appended {
    UpTo(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>),
    HigherVote(VoteOf<Types>),
}

impl<M: Machine, T: Transport> Group<M, T> {
    /// Answers what another server's [`Channel`] has carried here.
    pub async fn answer(&self, request: &[u8]) -> Result<Vec<u8>, Failure> {
        let (authority, seat, request): (AuthorityId, Seat, Request) =
            postcard::from_bytes(request).map_err(failure)?;
        if (authority, seat) != (self.authority, self.seat) {
            return Err(failure("this call is for a seat that this server does not have"));
        }
        Ok(match request {
            Request::Append(call) => encode(&match self.raft.append_entries(call).await.map_err(failure)? {
                Ok(last) => Appended::UpTo(last),
                Err(AppendError::Conflict { log_id, .. }) => Appended::Conflict(log_id),
                Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
            }),
            Request::Vote(call) => encode(&self.raft.vote(call).await.map_err(failure)?),
            Request::PreVote(call) => encode(&self.raft.pre_vote(call).await.map_err(failure)?),
            Request::Snapshot(vote, (meta, snapshot)) => encode(
                &self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(failure)?,
            ),
            Request::HandOver(call) => {
                encode(&self.raft.handle_transfer_leader(call).await.map_err(failure)?)
            }
            Request::Propose(command) => encode(&self.write(command).await?),
        })
    }
}

/// There are none until Raft has started, which needs the network.
type Metrics = Arc<OnceLock<WatchReceiverOf<Types, RaftMetrics<Types>>>>;

#[derive(Clone)]
pub struct Network<T> {
    pub authority: AuthorityId,
    pub transport: T,
    pub metrics: Metrics,
}

impl<T: Transport> Network<T> {
    pub fn connect(&self, seat: Seat, server: &Server) -> Caller<T::Channel> {
        let channel = self.transport.channel(seat, server);
        Caller { authority: self.authority, seat, channel, metrics: self.metrics.clone() }
    }
}

impl<T: Transport> RaftNetworkFactory<Types> for Network<T> {
    type Network = Caller<T::Channel>;

    async fn new_client(&mut self, seat: Seat, server: &Server) -> Self::Network {
        self.connect(seat, server)
    }
}

pub struct Caller<C> {
    authority: AuthorityId,
    seat: Seat,
    channel: C,
    metrics: Metrics,
}

impl<C: Channel> Caller<C> {
    pub async fn call<A: DeserializeOwned>(&mut self, request: Request) -> Result<A, Failure> {
        let answer = self.channel.call(encode(&(self.authority, self.seat, request))).await;
        postcard::from_bytes(&answer.map_err(failure)?).map_err(failure)
    }

    async fn rpc<A: DeserializeOwned>(&mut self, request: Request) -> Result<A, Unreachable<Types>> {
        self.call(request).await.map_err(|cause| Unreachable::new(&cause))
    }
}

type Rpc<A> = Result<A, RPCError<Types>>;

impl<C: Channel> RaftNetworkV2<Types> for Caller<C> {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        call: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Rpc<AppendResult<Types>> {
        Ok(match self.rpc(Request::Append(call)).await? {
            Appended::UpTo(last) => Ok(last),
            Appended::Conflict(log_id) => Err(AppendError::Conflict { log_id, hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
    }

    fn stream_append<'s, S>(
        &'s mut self,
        calls: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let (seat, metrics) = (self.seat, self.metrics.clone());
        let is_spare = move || metrics.get().is_some_and(|it| pacing::is_spare(seat, &it.borrow_watched()));
        stream_append_sequential(self, Box::pin(pacing::paced(calls, is_spare)), option)
    }

    async fn vote(&mut self, call: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        Ok(self.rpc(Request::Vote(call)).await?)
    }

    async fn pre_vote(&mut self, call: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        Ok(self.rpc(Request::PreVote(call)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: SnapshotOf<Types, Vec<u8>>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.rpc(Request::Snapshot(vote, (meta, snapshot))).await?)
    }

    async fn transfer_leader(
        &mut self,
        call: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        Ok(self.rpc(Request::HandOver(call)).await?)
    }
}
