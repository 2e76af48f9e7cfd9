//! Clients, each doing one job after another: take a lock, hold it, let go.

mod plain;
mod sdk;

use cache_sdk::Mode;

use self::{plain::Plain, sdk::Sdk};
use super::world::{Clock, Event, Extra, Host, MS, Time, World};

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub names: &'static [&'static str],
    pub mode: Mode,
    pub least_hold: Time,
    pub began: Time,
    ttl: Time,
    wait: Time,
    hold: Time,
    /// When it stops wanting the lock, if it has not got it by then.
    cancel_after: Time,
    renews: bool,
}

impl Job {
    pub fn patient(names: &'static [&'static str], mode: Mode, hold: Time) -> Self {
        Self {
            names,
            mode,
            least_hold: 0,
            began: 0,
            ttl: 600 * MS,
            wait: 5000 * MS,
            hold,
            cancel_after: 5000 * MS,
            renews: true,
        }
    }

    fn name_and_also(&self) -> (String, Vec<String>) {
        (self.names[0].into(), self.names[1..].iter().map(|name| name.to_string()).collect())
    }
}

enum Kind {
    Sdk(Box<Sdk>),
    Plain(Plain),
}

pub struct Client {
    clock: Clock,
    kind: Option<Kind>,
    job: Option<Job>,
    /// Counts its plans. Only the latest is carried out.
    plan: u64,
}

impl Client {
    pub fn new(nodes: usize, random: &mut fastrand::Rng) -> Self {
        let kind = if random.bool() {
            Kind::Sdk(Box::new(Sdk::new(nodes, random)))
        } else {
            Kind::Plain(Plain::default())
        };
        Self { clock: Clock::boot(0, random), kind: Some(kind), job: None, plan: 0 }
    }
}

impl World {
    pub fn clients_are_idle(&self) -> bool {
        self.clients.iter().all(|client| client.job.is_none())
    }

    pub fn begin_job(&mut self, client: usize, job: Job) {
        self.note(format_args!("Client({client}) begins {job:?}"));
        self.clients[client].job = Some(Job { began: self.now, ..job });
        self.plan(client, 0);
    }

    fn plan(&mut self, client: usize, delay: Time) {
        self.clients[client].plan += 1;
        self.after(delay, Host::Client(client), Event::Step { plan: self.clients[client].plan });
    }

    fn end_job(&mut self, client: usize) {
        self.clients[client].job = None;
        self.checker.lets_go(self.now, client);
        let rest = self.span(40 * MS);
        self.plan(client, rest);
    }

    fn random_job(&mut self) -> Job {
        let ttl = [15, 40, 100, 400][self.random.usize(..4)] * MS;
        let mode = self.modes[self.random.usize(..self.modes.len())];
        let names = self.names[self.random.usize(..self.names.len())];
        Job {
            names: if let Mode::Permit(_) = mode { &names[..1] } else { names },
            mode,
            least_hold: if self.extra == Extra::MinimumHolds && self.chance(30) {
                self.span(300) * MS
            } else {
                0
            },
            began: 0,
            ttl,
            wait: if self.chance(50) { 0 } else { self.span(800) * MS },
            hold: self.span(4 * ttl),
            cancel_after: if self.chance(15) { self.span(50 * MS) } else { 400 * MS },
            renews: self.chance(80),
        }
    }

    pub fn at_client(&mut self, client: usize, event: Event) {
        match event {
            Event::Step { plan } if plan != self.clients[client].plan => return,
            Event::Start | Event::Step { .. } if self.clients[client].job.is_none() => {
                if self.storming {
                    let job = self.random_job();
                    self.begin_job(client, job);
                }
                return;
            }
            _ => {}
        }
        let mut kind = self.clients[client].kind.take().unwrap();
        match &mut kind {
            Kind::Sdk(sdk) => sdk.take(self, client, event),
            Kind::Plain(plain) => plain.take(self, client, event),
        }
        self.clients[client].kind = Some(kind);
    }
}
