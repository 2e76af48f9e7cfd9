//! A client that runs the SDK's own state machine, watchdog and failover included.

use std::time::Duration;

use cache_sdk::machine::{Ask, Connection, Handle, Machine, Moment, State};

use crate::simulator::world::{Event, Host, World};

pub struct Sdk {
    machine: Machine,
    open: Option<(Connection, usize)>,
    /// The node at the head of its list of endpoints.
    first_node: usize,
    acquire: Option<Acquire>,
}

struct Acquire {
    handle: Handle,
    floor: u64,
    was_held: bool,
}

impl Sdk {
    pub fn new(nodes: usize, random: &mut fastrand::Rng) -> Self {
        let (endpoints, mut ids) = (vec![String::new(); nodes], random.fork());
        let machine = Machine::new(Moment::from_micros(0), endpoints, move || ids.u128(..));
        Self { machine, open: None, first_node: random.usize(..nodes), acquire: None }
    }

    pub fn take(&mut self, world: &mut World, client: usize, event: Event) {
        let clock = world.clients[client].clock;
        let now = Moment::from_micros(clock.read(world.now));
        match (event, self.open) {
            (Event::Step { .. }, _) => self.step(world, client, now),
            (Event::Replies { stream, replies }, Some((connection, open))) if stream == open => {
                self.machine.handle_replies(now, connection, replies);
            }
            (Event::Close { stream }, Some((connection, open))) if stream == open => {
                self.machine.handle_closed(now, connection, "closed".into());
            }
            _ => {}
        }
        self.machine.tick(now);
        while self.machine.poll_changed().is_some() {
            self.observe(world, client, now);
        }
        if self.machine.connection() != self.open.map(|(connection, _)| connection) {
            self.open
                .take()
                .into_iter()
                .for_each(|(_, stream)| world.tell_node(stream, Event::Close { stream }));
            self.open = self.machine.connection().map(|connection| {
                (
                    connection,
                    world.open_stream(client, (self.first_node + connection.endpoint) % world.nodes.len()),
                )
            });
        }
        while let Some((requests, (_, stream))) = self.machine.poll_requests(now).zip(self.open) {
            world.tell_node(stream, Event::Requests { stream, requests });
        }
        world.set_alarm(Host::Client(client), clock.when(self.machine.deadline().as_micros()));
    }

    fn step(&mut self, world: &mut World, client: usize, now: Moment) {
        if self.acquire.is_some() {
            return self.let_go(world, client, now);
        }
        let job = world.clients[client].job.unwrap();
        let ((name, also), least_hold) = (job.name_and_also(), Duration::from_micros(job.least_hold));
        let ask = Ask {
            also,
            mode: job.mode,
            least_hold,
            ..Ask::new(name, "".into(), Duration::from_micros(job.ttl))
        };
        let handle = self
            .machine
            .acquire(now, Ask { wait: Duration::from_micros(job.wait), fixed: !job.renews, ..ask });
        self.acquire = Some(Acquire { handle, floor: world.checker.highest_token(&job), was_held: false });
        world.plan(client, job.cancel_after);
    }

    fn observe(&mut self, world: &mut World, client: usize, now: Moment) {
        let (Some(acquire), Some(job)) = (&mut self.acquire, world.clients[client].job) else { return };
        match self.machine.state(now, acquire.handle) {
            State::Held(hold) => {
                if !std::mem::replace(&mut acquire.was_held, true) {
                    world.checker.granted(&job, hold.token.get(), acquire.floor);
                    world.plan(client, job.hold);
                }
                let until = world.clients[client].clock.when(hold.until.as_micros());
                world.checker.holds(world.now, &job, client, hold.token.get(), until);
            }
            // A holder that has lost its lease may take its time to notice.
            State::Failed(_) if !acquire.was_held => self.let_go(world, client, now),
            State::Failed(_) => world.checker.lets_go(world.now, client),
            _ => {}
        }
    }

    fn let_go(&mut self, world: &mut World, client: usize, now: Moment) {
        self.acquire.take().into_iter().for_each(|acquire| self.machine.forget(now, acquire.handle));
        world.end_job(client);
    }
}
