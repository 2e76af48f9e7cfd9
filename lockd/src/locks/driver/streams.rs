//! Where outcomes go: to a plain call at once, and to a stream in one batch a turn.

use std::collections::BTreeMap;

use lockd_proto::MAX_BATCH;
use lockd_store::voter::Token;
use tokio::sync::{mpsc, oneshot};

use crate::locks::{Caller, Delivery, Grant, Outcome, StreamId};

struct Stream {
    sender: mpsc::UnboundedSender<Delivery>,
    /// Set once something is to be sent this turn.
    next: Option<Delivery>,
    /// How many outcomes the last turn had, as the next is likely to.
    last_len: usize,
}

#[derive(Default)]
pub struct Streams {
    plain: BTreeMap<StreamId, oneshot::Sender<Outcome>>,
    batched: BTreeMap<StreamId, Stream>,
    due: Vec<StreamId>,
    closed: Vec<StreamId>,
}

impl Streams {
    pub fn await_one(&mut self, stream: StreamId, sender: oneshot::Sender<Outcome>) {
        self.plain.insert(stream, sender);
    }

    pub fn open(&mut self, stream: StreamId, sender: mpsc::UnboundedSender<Delivery>) {
        self.batched.insert(stream, Stream { sender, next: None, last_len: 0 });
    }

    pub fn close_when_answered(&mut self, stream: StreamId) {
        self.closed.push(stream);
    }

    pub fn end_all(&mut self) {
        self.batched.clear();
    }

    /// Has a stream sent a batch this turn, if only an empty one.
    pub fn ping(&mut self, stream: StreamId) {
        self.next_delivery(stream);
    }

    fn next_delivery(&mut self, id: StreamId) -> Option<&mut Delivery> {
        let stream = self.batched.get_mut(&id)?;
        if let Some(full) = stream.next.take_if(|next| next.outcomes.len() == MAX_BATCH) {
            let _ = stream.sender.send(full);
        }
        Some(stream.next.get_or_insert_with(|| {
            self.due.push(id);
            Delivery { outcomes: Vec::with_capacity(stream.last_len), ..Delivery::default() }
        }))
    }

    /// Returns a grant that nobody is left to take.
    pub fn deliver(&mut self, caller: Caller, outcome: Outcome) -> Option<Grant> {
        if let Some(next) = self.next_delivery(caller.stream) {
            next.outcomes.push((caller.id, outcome));
        } else if !matches!(outcome, Outcome::Queued(_))
            && let Some(sender) = self.plain.remove(&caller.stream)
            && let Err(Outcome::Granted(grant)) = sender.send(outcome)
        {
            return Some(grant);
        }
        None
    }

    pub fn flush(&mut self, voter_returned: bool, revoked: &[Token]) {
        if voter_returned || !revoked.is_empty() {
            for id in self.batched.keys().copied().collect::<Vec<_>>() {
                let Some(next) = self.next_delivery(id) else { continue };
                next.voter_returned |= voter_returned;
                next.revoked.extend(revoked);
            }
        }
        for id in self.due.drain(..) {
            if let Some(stream) = self.batched.get_mut(&id)
                && let Some(next) = stream.next.take()
            {
                stream.last_len = next.outcomes.len();
                let _ = stream.sender.send(next);
            }
        }
    }

    pub fn drop_closed(&mut self, is_owed: impl Fn(StreamId) -> bool) {
        for id in self.closed.extract_if(.., |id| !is_owed(*id)) {
            self.plain.remove(&id);
            self.batched.remove(&id);
        }
    }
}
