//! Leader election: an exclusive lock whose owner is the leader's value, and whose token is the term.

use std::{fmt, ops::Deref, time::Duration};

use lockd_proto::{MAX_OWNER_BYTES, v1};

use super::{DEFAULT_TTL, LockGuard, watch::Follower};
use crate::{Client, Error, Token};

/// One election. Candidates lead in the order in which they began to campaign.
///
/// ```no_run
/// # async fn lead(_: cache_sdk::Token) {}
/// # async fn example(client: cache_sdk::Client) -> Result<(), cache_sdk::Error> {
/// let leadership = client.election("scheduler").campaign("10.0.0.7:8080").await?;
/// tokio::select! {
///     () = lead(leadership.term()) => leadership.resign().await,
///     () = leadership.lost() => Err(cache_sdk::Error::Lost),
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Election {
    client: Client,
    name: String,
    ttl: Duration,
}

/// Who leads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What it has campaigned with.
    pub value: String,
    /// Greater than that of every earlier leader.
    pub term: Token,
}

/// The guard of a leader. Dropping it resigns.
#[derive(Debug)]
#[must_use = "dropping it resigns"]
pub struct Leadership(LockGuard);

/// The leaders of one election.
pub struct Observer {
    states: Follower<v1::Leadership>,
    last: Option<Option<Leader>>,
}

impl Client {
    /// Prepares to stand in, or to observe, the election `name`. It is the lock of that name.
    pub fn election(&self, name: impl Into<String>) -> Election {
        Election { client: self.clone(), name: name.into(), ttl: DEFAULT_TTL }
    }
}

impl Election {
    /// Sets how long there is no leader after this one has died. 30 s by default.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Waits without limit until this candidate leads. `value`, of at most 256 bytes, is what observers see.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<Leadership, Error> {
        if value.as_ref().len() > MAX_OWNER_BYTES {
            return Err(Error::Invalid(format!("a candidate's value may have {MAX_OWNER_BYTES} bytes")));
        }
        self.client.lock(&self.name).ttl(self.ttl).owner(value).wait_forever().acquire().await.map(Leadership)
    }

    /// Says who leads now.
    pub async fn leader(&self) -> Result<Option<Leader>, Error> {
        self.observe().next().await
    }

    /// Follows who leads.
    pub fn observe(&self) -> Observer {
        Observer { states: Follower::new(self.client.link.clone(), self.name.clone()), last: None }
    }
}

impl Leadership {
    /// The fencing token.
    pub fn term(&self) -> Token {
        self.0.token()
    }

    /// Lets the next candidate lead, as [`LockGuard::release`] does.
    pub async fn resign(self) -> Result<(), Error> {
        self.0.release().await
    }
}

impl Deref for Leadership {
    type Target = LockGuard;

    fn deref(&self) -> &LockGuard {
        &self.0
    }
}

impl Observer {
    /// Who leads now, and from then on the next change. A brief term, or a brief time without a leader, may be skipped.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if no node has worked for about 2 s. It may be called again.
    pub async fn next(&mut self) -> Result<Option<Leader>, Error> {
        loop {
            let state =
                self.states.next(|mut stub, request| async move { stub.observe(request).await }).await?;
            let leader = state.leader.map(|it| Leader { value: it.value, term: Token(it.term) });
            if self.last.replace(leader.clone()).as_ref() != Some(&leader) {
                return Ok(leader);
            }
        }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").field("last", &self.last).finish_non_exhaustive()
    }
}
