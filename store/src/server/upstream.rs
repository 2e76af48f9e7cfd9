//! A replica's link to its primary.

use std::{mem, time::Duration};

use super::{ClientKey, Ending, Server, acceptor::Message, client::Peer, replay::Replay, saving::LogState};
use crate::{
    clock::Moment,
    failover::{Address, DataId, Epoch, Offset},
    keyspace::Expiry,
    replication::{Attempt, Dial, DialError, Greeting, History, Joined, Request},
    resp::Parser,
};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_millis(500);
/// A snapshot is dear to its sender.
const SNAPSHOT_RETRY: Duration = Duration::from_secs(5);
const CONFIRM_EVERY: Duration = Duration::from_secs(1);

pub enum Link {
    Due(Moment),
    Dialing(Dial),
    Up(ClientKey),
    /// The stream has a command that cannot be applied. Only `REPLICAOF` starts it again.
    Halted,
}

pub struct Upstream {
    pub address: Address,
    expected: Option<(Epoch, DataId)>,
    pub link: Link,
    /// Why it is down, and since when, if it has been up.
    pub problem: Option<String>,
    pub down_since: Option<Moment>,
    retry: Duration,
    /// The bytes of a transaction that has not all come.
    unfinished: Vec<u8>,
    confirmed: (Option<(Offset, Option<Offset>)>, Moment),
}

impl Upstream {
    pub(super) fn new(address: Address, expected: Option<(Epoch, DataId)>, now: Moment) -> Self {
        let (link, retry, unfinished, confirmed) = (Link::Due(now), FIRST_RETRY, Vec::new(), (None, now));
        Self { address, expected, link, problem: None, down_since: None, retry, unfinished, confirmed }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.link, Link::Up(_))
    }
}

impl Server {
    /// Closes the link or ends the attempt, if there is one, and tries again soon.
    pub(super) fn drop_link(&mut self, cause: &str) {
        let Some(upstream) = self.replication.upstream_mut().filter(|it| !matches!(it.link, Link::Halted))
        else {
            return;
        };
        if let Link::Up(key) = mem::replace(&mut upstream.link, Link::Due(self.clock + upstream.retry)) {
            tracing::warn!(primary = %upstream.address, "the link to the primary is down: {cause}");
            (upstream.down_since, upstream.problem) = (Some(self.clock), Some(cause.into()));
            self.clients[key].peer = None;
            self.end(key, Ending::Now);
        }
    }

    pub(super) fn tend_link(&mut self) {
        let is_log_ready = matches!(self.saving.log, LogState::On | LogState::Off);
        match self.replication.upstream().map(|upstream| (&upstream.link, upstream.expected.is_some())) {
            Some((Link::Due(due), _)) if *due <= self.clock && is_log_ready => self.dial(),
            Some((&Link::Up(key), has_authority)) => {
                if self.clock - self.clients[key].input.read_at
                    > self.config.replication.most_silence(has_authority)
                {
                    self.drop_link("the primary has been silent for too long");
                } else if self.clients[key].input.has_commands {
                    self.schedule(key);
                }
            }
            _ => {}
        }
    }

    /// Tells the primary what is stored here. It follows the gate's release.
    pub(super) fn confirm_upstream(&mut self) {
        let Some(&Upstream { link: Link::Up(key), .. }) = self.replication.upstream() else { return };
        let Some(stored) = self.gate.stored else { return };
        let state = Some((stored, self.synced_offset()));
        let Some(Upstream { confirmed, .. }) = self.replication.upstream_mut() else { return };
        if confirmed.0 == state && self.clock - confirmed.1 < CONFIRM_EVERY {
            return;
        }
        let (before, _) = mem::replace(confirmed, (state, self.clock));
        // The primary dates its lease by when the confirmed bytes left, so a repeat gives it nothing.
        if before.map(|(offset, _)| offset) != Some(stored) {
            self.replication.standing.promise(Moment::now());
        }
        let mut words = vec!["REPLCONF".into(), "ACK".into(), stored.to_string()];
        words.extend(self.synced_offset().into_iter().flat_map(|synced| ["FACK".into(), synced.to_string()]));
        self.push_to(key).bulks(words);
    }

    fn dial(&mut self) {
        let (settings, replication, plan) = (&self.config.replication, &self.replication, self.plan());
        let Some(upstream) = replication.upstream() else { return };
        let history = &replication.history;
        let hands_over = replication.handover.is_some();
        let request = Request {
            address: upstream.address.clone(),
            tls: self.config.tls.replication(),
            credentials: (!settings.password.is_empty())
                .then(|| (settings.user.clone(), settings.password.clone())),
            greeting: Greeting {
                host: Some(settings.announce_host.clone()).filter(|host| !host.is_empty()),
                port: if settings.announce_port > 0 {
                    settings.announce_port
                } else {
                    self.config.own_port()
                },
                data: Some(replication.standing.data()),
                epoch: upstream.expected.map(|(epoch, _)| epoch),
                primary: upstream.expected.map(|(_, data)| data),
                ..Greeting::default()
            },
            place: Some((if hands_over { &history.id } else { history.oldest_id() }.into(), history.offset)),
            hands_over,
            timeout: Duration::from_secs(settings.timeout),
            plan,
            keep_in: (self.saving.log == LogState::On).then(|| self.config.dir.clone()),
        };
        let intercom = self.intercom.clone();
        match Dial::start(request, move |attempt, joined| {
            intercom.send(Message::Dialed(attempt, joined.map(Box::new)))
        }) {
            Ok(dial) => self
                .replication
                .upstream_mut()
                .into_iter()
                .zip([dial])
                .for_each(|(it, dial)| it.link = Link::Dialing(dial)),
            Err(cause) => self.handle_failed_dial(&cause.into()),
        }
    }

    pub(super) fn handle_dialed(&mut self, attempt: &Attempt, joined: Result<Box<Joined>, DialError>) {
        let link = self.replication.upstream().map(|upstream| &upstream.link);
        if !matches!(link, Some(Link::Dialing(dial)) if dial.is(attempt)) {
            return self.keys.reclaimer.free(joined, usize::MAX);
        }
        match joined.and_then(|joined| self.join(*joined)) {
            Ok(()) => self.end_handover(),
            Err(cause) => self.handle_failed_dial(&cause),
        }
    }

    fn handle_failed_dial(&mut self, cause: &DialError) {
        let Some(upstream) = self.replication.upstream_mut() else { return };
        let problem = Some(cause.to_string());
        if upstream.problem != problem {
            tracing::warn!(primary = %upstream.address, "cannot join the primary: {cause}");
        }
        let pause = if matches!(cause, DialError::Snapshot(_)) { SNAPSHOT_RETRY } else { upstream.retry };
        (upstream.link, upstream.problem) = (Link::Due(self.clock + pause), problem);
        upstream.retry = (2 * upstream.retry).min(LAST_RETRY);
        if self.replication.handover.is_some() {
            self.abort_handover();
        }
    }

    fn join(
        &mut self,
        Joined { stream, received, is_own_kind, id, snapshot }: Joined,
    ) -> Result<(), DialError> {
        self.commit();
        let id = id.unwrap_or_else(|| self.replication.history.oldest_id().into());
        let is_full = snapshot.is_some();
        if let Some((offset, dataset, draft)) = snapshot {
            self.install(dataset).map_err(DialError::Snapshot)?;
            self.replication.resume(History { id, offset, previous: None });
            self.drop_replicas();
            self.restart_log(draft);
            self.restart_gate();
        } else if id != self.replication.history.id {
            self.replication.history.continue_as(id);
            self.drop_replicas();
            self.log_head();
        }
        self.replication.replay = Replay::in_db(self.replication.replay.db);
        self.replication.replay.is_strict = !is_own_kind && self.config.replication.is_read_only;
        let key = self.register(stream, true)?;
        let client = &mut self.clients[key];
        client.peer = Some(Peer::Primary);
        client.input.begin_with(received, self.clock);
        self.schedule(key);
        if let Some(upstream) = self.replication.upstream_mut() {
            tracing::info!(primary = %upstream.address, by_snapshot = is_full, "joined the primary");
            *upstream = Upstream {
                link: Link::Up(key),
                ..Upstream::new(upstream.address.clone(), upstream.expected, self.clock)
            };
        }
        Ok(())
    }

    /// Applies what the primary has sent, and returns how much of it that was.
    pub(super) fn apply_stream(&mut self, parser: &mut Parser, input: &mut [u8]) -> usize {
        self.commit();
        let (mut replay, records) =
            (mem::take(&mut self.replication.replay), self.keys.effects.records.take());
        let expiry = mem::replace(&mut self.keys.expiry, Expiry::Ignore);
        self.clock = Moment::now();
        self.set_time();
        let done = self.replay(&mut replay, parser, input);
        (self.replication.replay, self.keys.effects.records, self.keys.expiry) = (replay, records, expiry);
        self.client_mut().input.has_commands = false;

        let Some(upstream) = self.replication.upstream_mut() else { return done.taken };
        let (whole, open) = input[..done.taken].split_at(done.whole.unwrap_or(0));
        let begun = if done.whole.is_some() { mem::take(&mut upstream.unfinished) } else { Vec::new() };
        upstream.unfinished.extend_from_slice(open);
        match begun.is_empty() {
            true => self.extend_stream(whole, done.is_durable),
            false => self.extend_stream(&[&begun, whole].concat(), true),
        }
        if let Some(cause) = done.failure {
            self.halt(&cause);
        }
        self.serve_blocked();
        done.taken
    }

    fn halt(&mut self, cause: &str) {
        tracing::error!("replication has stopped, and the data so far is kept: {cause}");
        self.drop_link(cause);
        self.replication.upstream_mut().into_iter().for_each(|upstream| upstream.link = Link::Halted);
        // Part of a transaction may have been applied, so no other node has this data.
        self.replication.resume(History::new(self.replication.history.offset));
        self.drop_replicas();
        self.log_head();
    }
}
