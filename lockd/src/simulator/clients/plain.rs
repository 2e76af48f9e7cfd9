//! A client that makes plain calls, and takes every liberty that the API allows: it retries impatiently on
//! any node with one lease id, uses an id again after releasing it, renews late and may never release.

use std::collections::BTreeMap;

use cache_sdk::Mode;
use lockd_proto::v1::{
    self, AcquireRequest, ReleaseRequest, RenewRequest, Request, Requests, reply::Outcome, request::Call,
};

use super::Job;
use crate::simulator::world::{Event, MS, Time, World};

#[derive(Default)]
pub struct Plain {
    lease_id: String,
    phase: Phase,
    /// This job's unanswered calls, by stream.
    calls: BTreeMap<usize, Sent>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Acquiring {
        give_up: Time,
    },
    Holding {
        lease: String,
        token: u64,
        /// On its own clock.
        valid_until: u64,
        done: Time,
    },
}

struct Sent {
    /// On its own clock.
    at: u64,
    floor: u64,
    was_revoked: bool,
}

impl Plain {
    pub fn take(&mut self, world: &mut World, client: usize, event: Event) {
        match (event, world.clients[client].job) {
            (Event::Step { .. }, Some(job)) => self.step(world, client, job),
            (Event::Replies { stream, replies }, job) => {
                let mut outcomes = replies.replies.into_iter().filter_map(|reply| reply.outcome);
                let Some(outcome) = outcomes.find(|outcome| !matches!(outcome, Outcome::Queued(_))) else {
                    return;
                };
                world.tell_node(stream, Event::Close { stream });
                if let Some((sent, job)) = self.calls.remove(&stream).zip(job) {
                    self.hear(world, client, job, &sent, outcome);
                }
            }
            _ => {}
        }
    }

    fn step(&mut self, world: &mut World, client: usize, job: Job) {
        let (name, also) = job.name_and_also();
        match &self.phase {
            Phase::Idle => {
                if self.lease_id.is_empty() || !world.storming || world.chance(60) {
                    let id = uuid::Builder::from_random_bytes(world.random.u128(..).to_le_bytes());
                    self.lease_id = id.into_uuid().to_string();
                }
                self.phase = Phase::Acquiring { give_up: world.now + job.cancel_after };
                self.step(world, client, job);
            }
            &Phase::Acquiring { give_up } if world.now < give_up => {
                let (ttl_ms, wait_ms, lease_id) = (Some(job.ttl / MS), job.wait / MS, self.lease_id.clone());
                let request = AcquireRequest {
                    mode: if job.mode == Mode::Shared { v1::Mode::Shared } else { v1::Mode::Exclusive }
                        .into(),
                    permits: if let Mode::Permit(of) = job.mode { Some(of) } else { None },
                    min_hold_ms: job.least_hold / MS,
                    ..AcquireRequest { name, also, ttl_ms, wait_ms, lease_id, ..AcquireRequest::default() }
                };
                self.call(world, client, job, Call::Acquire(request));
                let patience = if world.storming { MS + world.span(400 * MS) } else { job.cancel_after };
                world.plan(client, patience);
            }
            Phase::Acquiring { .. } => self.end(world, client),
            Phase::Holding { lease, done, .. } if world.now < *done => {
                let (lease, left) = (lease.clone(), done - world.now);
                if job.renews {
                    self.call(world, client, job, Call::Renew(RenewRequest { name, also, lease }));
                }
                self.rest(world, client, job, left);
            }
            Phase::Holding { lease, .. } => {
                if !world.storming || world.chance(85) {
                    self.call(
                        world,
                        client,
                        job,
                        Call::Release(ReleaseRequest { name, also, lease: lease.clone() }),
                    );
                }
                self.end(world, client);
            }
        }
    }

    fn rest(&self, world: &mut World, client: usize, job: Job, most: Time) {
        let pause =
            if world.storming && world.chance(40) { MS + world.span(2 * job.ttl) } else { job.ttl / 3 };
        world.plan(client, pause.min(most));
    }

    fn call(&mut self, world: &mut World, client: usize, job: Job, call: Call) {
        let node = world.random.usize(..world.nodes.len());
        let stream = world.open_stream(client, node);
        let requests = Requests { requests: vec![Request { id: 0, call: Some(call) }] };
        world.tell_node(stream, Event::Requests { stream, requests });
        let at = world.clients[client].clock.read(world.now);
        let was_revoked =
            matches!(self.phase, Phase::Holding { token, .. } if world.checker.is_revoked(&job, token));
        self.calls.insert(stream, Sent { at, floor: world.checker.highest_token(&job), was_revoked });
    }

    fn hear(&mut self, world: &mut World, client: usize, job: Job, sent: &Sent, outcome: Outcome) {
        match (&mut self.phase, outcome) {
            (Phase::Acquiring { .. }, Outcome::Granted(grant)) => {
                world.checker.granted(&job, grant.token, sent.floor);
                self.hang_up(world);
                let (valid_until, done) = (sent.at + grant.valid_ms * MS, world.now + job.hold);
                self.phase = Phase::Holding { lease: grant.lease, token: grant.token, valid_until, done };
                self.rest(world, client, job, job.hold);
            }
            (Phase::Holding { token, valid_until, .. }, Outcome::Renewed(renewed)) => {
                world.checker.renewed(*token, sent.floor, sent.was_revoked);
                *valid_until = (*valid_until).max(sent.at + renewed.valid_ms * MS);
            }
            (Phase::Acquiring { .. }, Outcome::Held(_)) => return self.end(world, client),
            // It goes on renewing a lost lease, which must stay lost.
            _ => return,
        }
        if let Phase::Holding { token, valid_until, .. } = self.phase {
            world.checker.holds(
                world.now,
                &job,
                client,
                token,
                world.clients[client].clock.when(valid_until),
            );
        }
    }

    /// Cancels some of its calls, and leaves the rest to run their course.
    fn hang_up(&mut self, world: &mut World) {
        for stream in std::mem::take(&mut self.calls).into_keys() {
            if world.storming && world.chance(50) {
                world.tell_node(stream, Event::Close { stream });
            }
        }
    }

    fn end(&mut self, world: &mut World, client: usize) {
        self.hang_up(world);
        self.phase = Phase::Idle;
        world.end_job(client);
    }
}
