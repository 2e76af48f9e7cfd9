//! The watchdog that a node runs for a client: it renews the lease each time that the client answers a ping.
//!
//! So every deadline counts from a message that the client has sent, and it knows on its own clock when its lease
//! is over. If it falls silent, nothing is renewed and nothing is released.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use lockd_store::voter::{Lease, Names, Token};
use tokio::{
    sync::broadcast,
    time::{Instant, sleep_until, timeout_at},
};

use super::{Acquire, Call, Error, Grant, Locks, Outcome};

/// The pause before a renewal that found no quorum is tried again.
const RETRY: Duration = Duration::from_millis(50);

/// What the client says after its acquire.
pub enum Word {
    Pong,
    Release,
    Other,
}

pub enum Told {
    Ping,
    Outcome(Outcome),
}

pub struct Holding<W> {
    locks: Locks,
    /// It ends if the client has gone.
    words: W,
    names: Names,
    ttl: Duration,
    phase: Phase,
    /// A grant that the client has not been told of. It is taken back if the client never is.
    untold: Option<Grant>,
    revocations: broadcast::Receiver<Token>,
    /// By then the lease has certainly ended, unless it is renewed.
    until: Instant,
}

enum Phase {
    Acquiring(Acquire),
    /// A ping is due then.
    Resting(Lease, Instant),
    Pinged(Lease),
    /// It has been revoked, and may still be released.
    Ending(Lease),
    Over,
}

impl<W: Stream<Item = Word> + Unpin> Holding<W> {
    pub fn new(locks: Locks, acquire: Acquire, words: W) -> Self {
        let (names, ttl, revocations) = (acquire.names.clone(), acquire.ttl.duration(), locks.revocations());
        let (phase, until) = (Phase::Acquiring(acquire), Instant::now());
        Self { locks, words, names, ttl, phase, untold: None, revocations, until }
    }

    /// What to tell the client next, until it is over.
    pub async fn next(&mut self) -> Result<Option<Told>, Error> {
        let locks = self.locks.clone();
        tokio::select! {
            biased;
            told = self.step() => told,
            stopping = locks.stopping() => Err(stopping),
        }
    }

    async fn step(&mut self) -> Result<Option<Told>, Error> {
        let unasked =
            || Error::Invalid("after `acquire`, send only one `pong` for each `ping`, and `release`".into());
        loop {
            let (lease, word) = match std::mem::replace(&mut self.phase, Phase::Over) {
                Phase::Acquiring(acquire) => {
                    let outcome = tokio::select! {
                        outcome = self.locks.call(Call::Acquire(acquire)) => outcome?,
                        word = self.words.next() => return match word {
                            Some(Word::Pong | Word::Other) => Err(unasked()),
                            word => Ok(word.map(|_| Told::Outcome(Outcome::Released))),
                        },
                    };
                    let Outcome::Granted(grant) = outcome else { return Ok(Some(Told::Outcome(outcome))) };
                    // The client is told of the grant only with a first renewal, which gives it a whole TTL.
                    (self.phase, self.until) = (Phase::Pinged(grant.lease), Instant::now() + self.ttl);
                    self.untold = Some(grant);
                    return Ok(Some(Told::Ping));
                }
                Phase::Resting(lease, due) => {
                    let revoked =
                        async { while self.revocations.recv().await.is_ok_and(|it| it != lease.token) {} };
                    let word = tokio::select! {
                        word = self.words.next() => Some(word),
                        _ = timeout_at(due, revoked) => None,
                    };
                    match word {
                        Some(Some(Word::Pong)) => return Err(unasked()),
                        Some(word) => (lease, word),
                        None => {
                            self.phase = Phase::Pinged(lease);
                            return Ok(Some(Told::Ping));
                        }
                    }
                }
                Phase::Pinged(lease) => match timeout_at(self.until, self.words.next()).await {
                    Ok(word) => (lease, word),
                    Err(_) => return Ok(Some(Told::Outcome(Outcome::Lost { is_revoked: false }))),
                },
                Phase::Ending(lease) => loop {
                    tokio::select! {
                        word = self.words.next() => if !matches!(word, Some(Word::Pong)) { break (lease, word) },
                        () = sleep_until(self.until) => return Ok(None),
                    }
                },
                Phase::Over => return Ok(None),
            };
            let names = self.names.clone();
            let outcome = match word {
                None => return Ok(None),
                Some(Word::Other) => return Err(unasked()),
                Some(Word::Release) => self.locks.call(Call::Release { names, lease }).await?,
                Some(Word::Pong) => match self.renew(names, lease).await? {
                    Some(outcome) => outcome,
                    None => continue,
                },
            };
            return Ok(Some(Told::Outcome(outcome)));
        }
    }

    /// Gives nothing if it is to be tried again.
    async fn renew(&mut self, names: Names, lease: Lease) -> Result<Option<Outcome>, Error> {
        let began = Instant::now();
        Ok(Some(match self.locks.call(Call::Renew { names, lease }).await {
            Ok(Outcome::Renewed { valid }) => {
                (self.phase, self.until) =
                    (Phase::Resting(lease, began + self.ttl / 3), Instant::now() + self.ttl);
                self.untold
                    .take()
                    .map_or(Outcome::Renewed { valid }, |grant| Outcome::Granted(Grant { valid, ..grant }))
            }
            Err(Error::NoQuorum(_)) if Instant::now() < self.until => {
                self.phase = Phase::Resting(lease, Instant::now() + RETRY);
                return Ok(None);
            }
            outcome => {
                if self.untold.is_none() && matches!(outcome, Ok(Outcome::Lost { is_revoked: true })) {
                    self.phase = Phase::Ending(lease);
                }
                outcome?
            }
        }))
    }
}

impl<W> Drop for Holding<W> {
    fn drop(&mut self) {
        self.untold.take().into_iter().for_each(|grant| self.locks.discard(self.names.clone(), grant.lease));
    }
}
