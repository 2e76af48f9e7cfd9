//! Runs the coordinator in one task. Each turn takes all that has arrived, from voters and from callers,
//! and sends one batch to each of them.

mod connection;
mod streams;

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::SystemTime,
};

use lockd_store::{
    Credentials,
    clock::{Alarm, Moment},
    voter::{EncodedOps, Name, Token},
};
use tokio::sync::{Notify, Semaphore, broadcast, mpsc, watch};

use self::{
    connection::{Connection, News},
    streams::Streams,
};
use super::{Caller, Coordinator, Health, Now, Outcome, Problem, handle::Message};
use crate::config::Limits;

/// One voter's share of a turn.
const BATCHES_PER_TURN: usize = 64;
const MESSAGES_PER_TURN: usize = 1024;
/// The tasks of one client come to move as one batch, for which the client, this node and the voters each work while
/// the others wait. So a batch that finds the voters idle is halved, if each half still outweighs a sync.
const LEAST_TO_HALVE: usize = 192;

pub struct Driver {
    coordinator: Coordinator,
    connections: Vec<Connection>,
    inbox: mpsc::UnboundedReceiver<Message>,
    messages: Vec<Message>,
    /// It is taken in the next turn, before any later message.
    second_half: Option<Message>,
    room: Arc<Semaphore>,
    streams: Streams,
    health: watch::Sender<Health>,
    revocations: broadcast::Sender<Token>,
    watchers: HashMap<Name, Arc<Notify>>,
}

fn now() -> Now {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    Now { boot: Moment::now(), wall: wall.try_into().unwrap_or(u64::MAX) }
}

impl Driver {
    pub(super) fn new(
        voters: Vec<String>,
        credentials: &Credentials,
        limits: Limits,
        inbox: mpsc::UnboundedReceiver<Message>,
        room: Arc<Semaphore>,
        revocations: broadcast::Sender<Token>,
    ) -> (Self, watch::Receiver<Health>) {
        let mut coordinator = Coordinator::new(&voters, lockd_store::random_id(), now());
        coordinator.limits = limits;
        let (health, watcher) = watch::channel(coordinator.health());
        let connections =
            voters.into_iter().map(|voter| Connection::new(voter, credentials.clone())).collect();
        let (messages, second_half, streams, watchers) = Default::default();
        (
            Self {
                coordinator,
                connections,
                inbox,
                messages,
                second_half,
                room,
                streams,
                health,
                revocations,
                watchers,
            },
            watcher,
        )
    }

    pub async fn run(mut self) {
        let mut alarm = Alarm::default();
        poll_fn(|cx| {
            let busy = self.hear_voters(cx) | self.take_calls(cx);
            self.coordinator.tick(now());
            let busy = busy | self.act(cx);
            if self.coordinator.has_stopped() {
                return Poll::Ready(());
            }
            if busy || alarm.poll(cx, self.coordinator.deadline()).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
        self.room.close();
    }

    /// Says whether input may be left.
    fn hear_voters(&mut self, cx: &mut Context<'_>) -> bool {
        let mut more = false;
        for (voter, connection) in self.connections.iter_mut().enumerate() {
            for taken in 1..=BATCHES_PER_TURN {
                match connection.poll(cx) {
                    Poll::Ready(News::Events(events)) => self.coordinator.handle(now(), voter, events),
                    Poll::Ready(News::Up) => self.coordinator.link_up(now(), voter),
                    Poll::Ready(News::Down(cause)) => self.coordinator.link_down(now(), voter, cause),
                    Poll::Pending => break,
                }
                more |= taken == BATCHES_PER_TURN;
            }
        }
        more
    }

    /// Says whether input may be left. A coordinator that is saturated, or has a second half, is woken by its voters.
    fn take_calls(&mut self, cx: &mut Context<'_>) -> bool {
        if let Some(half) = self.second_half.take() {
            let calls = self.take(now(), half);
            self.room.add_permits(calls);
        }
        let mut messages = std::mem::take(&mut self.messages);
        let mut more = false;
        while !more && self.second_half.is_none() && !self.coordinator.is_saturated() {
            let Poll::Ready(taken @ 1..) = self.inbox.poll_recv_many(cx, &mut messages, MESSAGES_PER_TURN)
            else {
                break;
            };
            if let [Message::Batch(stream, calls)] = &mut messages[..]
                && calls.len() >= LEAST_TO_HALVE
                && !self.coordinator.is_asking()
            {
                self.second_half = Some(Message::Batch(*stream, calls.split_off(calls.len() / 2)));
            }
            let now = now();
            let calls = messages.drain(..).map(|message| self.take(now, message)).sum();
            self.room.add_permits(calls);
            more = taken == MESSAGES_PER_TURN;
        }
        self.messages = messages;
        more || self.second_half.is_some() && !self.coordinator.is_asking()
    }

    /// Returns the room that the message took.
    fn take(&mut self, now: Now, message: Message) -> usize {
        match message {
            Message::Call(stream, call, sender) => {
                self.streams.await_one(stream, sender);
                self.coordinator.call(now, Caller { stream, id: 0 }, call);
                return 1;
            }
            Message::Batch(stream, calls) => {
                let room = calls.len().max(1);
                if calls.is_empty() {
                    self.streams.ping(stream);
                }
                for (id, call) in calls {
                    match call {
                        Ok(call) => self.coordinator.call(now, Caller { stream, id }, call),
                        Err(error) => {
                            drop(self.streams.deliver(Caller { stream, id }, Outcome::Failed(error)))
                        }
                    }
                }
                return room;
            }
            Message::Open(stream, sender) => self.streams.open(stream, sender),
            Message::Close(stream) => {
                self.coordinator.close(now, stream);
                self.streams.close_when_answered(stream);
            }
            Message::Discard(names, lease) => self.coordinator.discard(now, names, lease),
            Message::Watch(name, changed) => {
                self.coordinator.set_watched(name.clone(), changed.is_some());
                match changed {
                    Some(changed) => self.watchers.insert(name, changed),
                    None => self.watchers.remove(&name),
                };
            }
            Message::Cache(cache) => self.coordinator.cache = Some(cache),
            Message::Tally(sender) => _ = sender.send(self.coordinator.tally()),
            Message::Stop => self.coordinator.stop(now),
        }
        0
    }

    /// Carries out the coordinator's output, and says whether that gave it more to do.
    fn act(&mut self, cx: &mut Context<'_>) -> bool {
        let output = self.coordinator.take_output();
        let mut again = !output.dropped.is_empty();
        output.dropped.into_iter().for_each(|voter| self.connections[voter].reconnect());
        for batch in &output.batches {
            let encoded = EncodedOps::new(batch.ops.iter().map(|(_, op)| op));
            for (voter, connection) in self.connections.iter_mut().enumerate() {
                connection.send(batch.views[voter], &encoded, |op| batch.ops[op].0.contains(voter));
            }
        }
        for (voter, connection) in self.connections.iter_mut().enumerate() {
            if let Err(cause) = connection.flush(cx) {
                self.coordinator.link_down(now(), voter, cause);
                again = true;
            }
        }
        for (caller, outcome) in output.outcomes {
            if let Some(grant) = self.streams.deliver(caller, outcome) {
                self.coordinator.discard(now(), grant.names, grant.lease);
                again = true;
            }
        }
        self.streams.flush(output.voter_returned, &output.revoked);
        output.revoked.into_iter().for_each(|token| _ = self.revocations.send(token));
        output
            .changed
            .iter()
            .filter_map(|name| self.watchers.get(name))
            .for_each(|changed| changed.notify_one());
        self.streams.drop_closed(|stream| self.coordinator.has_calls_of(stream));
        if output.health_changed {
            self.publish_health();
        }
        again
    }

    fn publish_health(&mut self) {
        let health = self.coordinator.health();
        let before = self.health.send_replace(health.clone());
        // Clients must learn that the voters are no longer the ones that they knew.
        if before.deployment.is_some_and(|known| Some(known) != health.deployment) {
            self.streams.end_all();
        }
        log_changes(&before, &health);
    }
}

fn log_changes(before: &Health, after: &Health) {
    for (was, voter) in before.voters.iter().zip(&after.voters) {
        let state = |voter: &super::VoterHealth| {
            voter.status.as_ref().map(|status| status.voting).map_err(Clone::clone)
        };
        match state(voter) {
            state_now if state_now == state(was) => {}
            Ok(true) => tracing::info!(voter = voter.address, "the voter votes"),
            Ok(false) => {
                tracing::info!(voter = voter.address, "the voter is new, and joins once all are reachable")
            }
            Err(cause) => tracing::warn!(voter = voter.address, "the voter cannot be used: {cause}"),
        }
    }
    if after.ready && !before.ready {
        tracing::info!("ready to grant locks");
    }
    match &after.problem {
        None | Some(Problem::Starting | Problem::Stopping) => {}
        // Its causes were logged one by one.
        Some(Problem::TooFew { .. }) if !before.ready => {}
        Some(problem) if before.problem != after.problem => tracing::error!("{problem}"),
        Some(_) => {}
    }
}
