//! Transcripts between the machine and nodes that the test plays.

mod leases;
mod moving;

use std::time::Duration;

use lockd_proto::v1::{self, Replies, Reply, Request, reply::Outcome, request::Call};
use tonic::Code;

use super::{Ask, Handle, Machine, Moment, State};

const TTL: Duration = ms(3000);
const VALID_MS: u64 = 2968;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn ask() -> Ask {
    Ask::new("name".to_owned(), "me".into(), TTL)
}

fn granted() -> Outcome {
    Outcome::Granted(v1::Granted { lease: "lease".to_owned(), token: 7, valid_ms: VALID_MS, waited_ms: 0 })
}

fn failure(code: Code) -> Outcome {
    Outcome::Failure(v1::Failure { code: code as i32, message: "refused".to_owned() })
}

const RENEWED: Outcome = Outcome::Renewed(v1::Renewed { valid_ms: VALID_MS });
const RELEASED: Outcome = Outcome::Released(v1::Released {});
const LOST: Outcome = Outcome::Lost(v1::Lost { revoked: false });

struct Bench {
    machine: Machine,
    now: Moment,
    /// What the node has been sent and the test has not yet looked at.
    inbox: Vec<Request>,
    answers_pings: bool,
}

impl Bench {
    fn detached(endpoints: usize) -> Self {
        let mut ids = 0;
        let names = (0..endpoints).map(|index| format!("node-{index}")).collect();
        let machine = Machine::new(Moment::default(), names, move || {
            ids += 1;
            ids
        });
        Self { machine, now: Moment::default(), inbox: Vec::new(), answers_pings: true }
    }

    fn new() -> Self {
        let mut bench = Self::detached(3);
        bench.greet("ours");
        bench
    }

    fn holding(ask: Ask) -> (Self, Handle) {
        let mut bench = Self::new();
        let handle = bench.acquire(ask);
        bench.answer(granted());
        assert!(bench.is_held(handle));
        (bench, handle)
    }

    fn acquire(&mut self, ask: Ask) -> Handle {
        let handle = self.machine.acquire(self.now, ask);
        self.collect();
        handle
    }

    fn state(&self, handle: Handle) -> State {
        self.machine.state(self.now, handle)
    }

    fn is_held(&self, handle: Handle) -> bool {
        matches!(self.state(handle), State::Held(_))
    }

    fn endpoint(&self) -> Option<usize> {
        self.machine.connection().map(|connection| connection.endpoint)
    }

    fn deliver(&mut self, message: Replies) {
        self.machine.handle_replies(self.now, self.machine.connection().unwrap(), message);
    }

    fn greet(&mut self, deployment: &str) {
        self.deliver(Replies { deployment: deployment.to_owned(), ..Replies::default() });
    }

    fn reply(&mut self, id: u64, outcome: Outcome) {
        self.deliver(Replies { replies: vec![Reply { id, outcome: Some(outcome) }], ..Replies::default() });
    }

    fn close(&mut self) {
        self.machine.handle_closed(self.now, self.machine.connection().unwrap(), "reset".to_owned());
    }

    fn collect(&mut self) {
        while let Some(message) = self.machine.poll_requests(self.now) {
            if message.requests.is_empty() && self.answers_pings {
                self.deliver(Replies::default());
            }
            self.inbox.extend(message.requests);
        }
    }

    fn sent(&mut self) -> Vec<(u64, Call)> {
        self.collect();
        self.inbox.drain(..).map(|request| (request.id, request.call.unwrap())).collect()
    }

    fn only(&mut self) -> (u64, Call) {
        let [only] = self.sent().try_into().unwrap();
        only
    }

    /// Answers the one request that was sent, and returns it.
    fn answer(&mut self, outcome: Outcome) -> Call {
        let (id, call) = self.only();
        self.reply(id, outcome);
        call
    }

    /// Lets time pass, with every tick on time.
    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while self.machine.deadline() <= end {
            self.now = self.now.max(self.machine.deadline());
            self.machine.tick(self.now);
            self.collect();
        }
        self.now = end;
    }

    /// Lets time pass as it does for a frozen process.
    fn stall(&mut self, span: Duration) {
        self.now = self.now + span;
    }
}
