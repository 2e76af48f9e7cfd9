//! Runs a voter on a thread of its own, so that nothing else in the process can delay it.
//!
//! Each turn reads all that has arrived, writes one frame, syncs once and answers. What arrives during
//! the sync is the next turn's batch: that is all there is to group commit.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    io,
    path::Path,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{sync::mpsc, task::JoinSet};

use super::{
    SessionId, Voter, VoterId,
    door::{self, Arrival, Door},
    storage::Storage,
    wire::VoterWire,
};
use crate::{
    clock::{Alarm, BootId, Moment},
    journal::OpenError,
    socket::Stream,
};

/// The journal's upkeep gets a turn at least this often.
const UPKEEP: Duration = Duration::from_millis(100);
/// One session's share of a turn.
const BATCHES_PER_TURN: usize = 64;

pub struct Driver {
    voter: Voter,
    storage: Storage,
    arrivals: mpsc::Receiver<Arrival>,
    /// Those whose right to come in is being checked.
    checks: JoinSet<io::Result<Stream>>,
    wires: BTreeMap<SessionId, VoterWire>,
    last_session: SessionId,
}

impl Driver {
    pub fn open(dir: &Path) -> Result<(Self, Door), OpenError> {
        let (storage, state) = Storage::open(dir)?;
        let voter = Voter::start(state, VoterId(crate::random_id()), BootId::current(), Moment::now());
        let (door, arrivals) = Door::new();
        Ok((
            Self {
                voter,
                storage,
                arrivals,
                checks: JoinSet::new(),
                wires: BTreeMap::new(),
                last_session: SessionId(0),
            },
            door,
        ))
    }

    pub async fn run(mut self) {
        let mut alarm = Alarm::default();
        poll_fn(|cx| {
            if self.accept(cx).is_ready() {
                return Poll::Ready(());
            }
            let busy = self.receive(cx);
            let now = Moment::now();
            self.voter.tick(now);
            self.commit_and_answer(cx, now);
            let busy = busy | self.storage.maintain(now, self.voter.state());
            let deadline = self.voter.deadline().into_iter().fold(now + UPKEEP, Moment::min);
            if busy || deadline <= now || alarm.poll(cx, deadline).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
        self.storage.close(Moment::now(), self.voter);
    }

    /// Is ready when it is time to stop.
    fn accept(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(arrival) = self.arrivals.poll_recv(cx) {
            let Some(arrival) = arrival else { return Poll::Ready(()) };
            self.checks.spawn(arrival.check());
        }
        while let Poll::Ready(Some(checked)) = self.checks.poll_join_next(cx) {
            let Ok(Ok(stream)) = checked else { continue };
            if let Some(failure) = self.storage.failure() {
                self.checks.spawn(door::refuse(stream, failure.to_string()));
            } else {
                self.last_session.0 += 1;
                self.voter.open_session(Moment::now(), self.last_session);
                self.wires.entry(self.last_session).or_insert(VoterWire::new(stream)).greet();
            }
        }
        Poll::Pending
    }

    /// Says whether input may be left.
    fn receive(&mut self, cx: &mut Context<'_>) -> bool {
        let mut more = false;
        for (&session, wire) in &mut self.wires {
            for taken in 1..=BATCHES_PER_TURN {
                match wire.poll_receive(cx) {
                    // The clock is read after the request arrived: a vote must last a full TTL from then.
                    Poll::Ready(Ok(request)) => self.voter.handle(Moment::now(), session, request),
                    Poll::Ready(Err(cause)) => {
                        tracing::debug!("a coordinator's connection ended: {cause}");
                        self.voter.end_session(session);
                        break;
                    }
                    Poll::Pending => break,
                }
                more |= taken == BATCHES_PER_TURN;
            }
        }
        more
    }

    fn commit_and_answer(&mut self, cx: &mut Context<'_>, now: Moment) {
        let output = self.voter.take_output();
        if !self.storage.commit(now, &output) {
            std::mem::take(&mut self.wires).into_keys().for_each(|session| self.voter.end_session(session));
        }
        for (session, events) in &output.events {
            self.wires.entry(*session).and_modify(|wire| wire.send(events));
        }
        self.wires.retain(|session, wire| {
            let open = !output.ended.contains(session) && wire.poll_flush(cx).is_ok();
            if !open {
                self.voter.end_session(*session);
                cx.waker().wake_by_ref();
            }
            open
        });
    }
}
