//! Chooses the node to talk to, and leaves it when it fails.
//!
//! Silence is counted in beats of the ping timer, not in elapsed time. If this process stalls, one late beat
//! is all that it holds against the node.

use std::time::Duration;

use super::Moment;
use crate::Error;

const BEAT: Duration = Duration::from_millis(100);
/// How many unanswered pings end a stream.
const SILENT_BEATS: u32 = 5;
/// With nowhere else to go, leaving gains little and costs every waiter a new request.
const SILENT_BEATS_ALONE: u32 = 20;
/// The pause after every endpoint has failed. It doubles with each such round, as does the silence allowed.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const MAX_DOUBLINGS: u32 = 3;
/// A stream that lasted this long did not fail from the start, even if it was never used.
const STEADY: Duration = Duration::from_secs(5);

/// One try to keep a `Batch` stream open. No two are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Connection {
    /// Counts the tries of one machine.
    pub serial: u64,
    /// An index into the list of endpoints.
    pub endpoint: usize,
}

/// What to make of a stream's first message.
pub(super) enum Greeting {
    Accepted,
    /// Every endpoint now belongs to another deployment than before.
    Replaced,
    Refused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Pausing,
    Opening,
    Attached { since: Moment },
}

struct Endpoint {
    name: String,
    /// Why it was last left.
    problem: Option<String>,
    /// The foreign deployment that it has named since a node was last accepted.
    foreign: Option<String>,
}

pub(super) struct Route {
    endpoints: Vec<Endpoint>,
    deployment: Option<String>,
    connection: Connection,
    stage: Stage,
    /// The next beat, or the end of the pause.
    deadline: Moment,
    silent_beats: u32,
    ping_due: bool,
    /// How many streams in a row have failed.
    failures: usize,
}

impl Route {
    pub fn new(now: Moment, endpoints: Vec<String>) -> Self {
        assert!(!endpoints.is_empty(), "a client needs an endpoint");
        let endpoint = |name| Endpoint { name, problem: None, foreign: None };
        Self {
            endpoints: endpoints.into_iter().map(endpoint).collect(),
            deployment: None,
            connection: Connection { serial: 0, endpoint: 0 },
            stage: Stage::Opening,
            deadline: now + BEAT,
            silent_beats: 0,
            ping_due: false,
            failures: 0,
        }
    }

    pub fn start_at(&mut self, now: Moment, endpoint: usize, deployment: String) {
        self.deployment = Some(deployment);
        self.connection.endpoint = endpoint;
        self.open(now);
    }

    pub fn connection(&self) -> Option<Connection> {
        (self.stage != Stage::Pausing).then_some(self.connection)
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.stage, Stage::Attached { .. })
    }

    pub fn deadline(&self) -> Moment {
        self.deadline
    }

    pub fn is_ping_due(&self) -> bool {
        self.ping_due
    }

    pub fn take_ping(&mut self) -> bool {
        std::mem::take(&mut self.ping_due)
    }

    pub fn unavailable(&self) -> Error {
        let problems = self.endpoints.iter().enumerate().filter_map(|(index, endpoint)| {
            let current = (index == self.connection.endpoint).then_some("no answer in time");
            Some(format!("{}: {}", endpoint.name, endpoint.problem.as_deref().or(current)?))
        });
        Error::Unavailable(problems.collect::<Vec<_>>().join("; "))
    }

    /// Judges the deployment that a node names in its first message.
    pub fn greet(&mut self, now: Moment, theirs: String) -> Greeting {
        if theirs.is_empty() {
            self.leave(now, "it named no deployment".to_owned());
            return Greeting::Refused;
        }
        let mut greeting = Greeting::Accepted;
        if let Some(ours) = self.deployment.as_ref().filter(|ours| **ours != theirs) {
            self.endpoints[self.connection.endpoint].foreign = Some(theirs.clone());
            if self.endpoints.iter().any(|endpoint| endpoint.foreign.as_ref() != Some(&theirs)) {
                self.leave(now, format!("it belongs to deployment {theirs}, not to {ours}"));
                return Greeting::Refused;
            }
            tracing::warn!(old = ours, new = theirs, "every endpoint now belongs to another deployment");
            greeting = Greeting::Replaced;
        }
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.foreign = None);
        self.deployment = Some(theirs);
        self.stage = Stage::Attached { since: now };
        greeting
    }

    /// The node is alive.
    pub fn heard(&mut self) {
        self.silent_beats = 0;
    }

    /// The node has served a request.
    pub fn served(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.endpoints.iter_mut().for_each(|endpoint| endpoint.problem = None);
        }
    }

    /// Gives the stream up, and goes on to the next endpoint.
    pub fn leave(&mut self, now: Moment, cause: String) {
        if matches!(self.stage, Stage::Attached { since } if now - since >= STEADY) {
            self.served();
        }
        let endpoint = &mut self.endpoints[self.connection.endpoint];
        if endpoint.problem.as_ref() != Some(&cause) {
            tracing::warn!(endpoint = endpoint.name, cause, "a lockd node is not serving");
        }
        endpoint.problem = Some(cause);
        self.connection.endpoint = (self.connection.endpoint + 1) % self.endpoints.len();
        let factor = self.backoff();
        self.failures += 1;
        if self.failures.is_multiple_of(self.endpoints.len()) {
            self.stage = Stage::Pausing;
            self.deadline = now + FIRST_PAUSE * factor;
        } else {
            self.open(now);
        }
    }

    pub fn tick(&mut self, now: Moment) {
        if now < self.deadline {
            return;
        }
        let allowed = match self.stage {
            Stage::Pausing => return self.open(now),
            _ if self.endpoints.len() == 1 => SILENT_BEATS_ALONE,
            // If every node seems silent, the network may just be slow.
            _ => SILENT_BEATS * self.backoff(),
        };
        if self.silent_beats >= allowed {
            return self.leave(now, format!("silent for {:?}", BEAT * allowed));
        }
        self.silent_beats += 1;
        self.ping_due = self.is_attached();
        self.deadline = now + BEAT;
    }

    fn backoff(&self) -> u32 {
        1 << (self.failures / self.endpoints.len()).min(MAX_DOUBLINGS as usize)
    }

    fn open(&mut self, now: Moment) {
        self.connection.serial += 1;
        self.stage = Stage::Opening;
        self.deadline = now + BEAT;
        self.silent_beats = 0;
        self.ping_due = false;
    }
}
