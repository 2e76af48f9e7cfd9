//! Whether this node is a primary or a replica, and how that changes: by an operator, or by its authority.

use std::time::Duration;

use super::{
    Server, downstream::Replica, gate::Awaited, handover::Handover, replay::Replay, saving::LogState,
    upstream::Upstream,
};
use crate::{
    Config,
    clock::Moment,
    commands::{Outcome, flags::*},
    failover::{Address, DataId, Duty, Epoch, Order, Report, RunId, Standing},
    keyspace::{Expiry, Records},
    persistence::Orders,
    replication::{Backlog, History},
};

const WAITING: &str = "LOADING this node is waiting to be given a role";
const STALE_DATA: &str = "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.";
const CUT_OFF: &str = "MASTERDOWN this primary can reach neither its replicas nor its authority";
const DUMP_FAILED: &str = "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist \
    to disk. Commands that may modify the data set are disabled, because stop-writes-on-bgsave-error is set.";

#[derive(Default)]
pub enum Role {
    #[default]
    Primary,
    Replica(Box<Upstream>),
    /// Its authority has still to say.
    Waiting,
}

pub struct Replication {
    pub role: Role,
    pub standing: Standing,
    pub history: History,
    /// There is none until a replica may ask for it.
    pub backlog: Option<Backlog>,
    pub replicas: Vec<Replica>,
    pub handover: Option<Handover>,
    /// How many replicas got a snapshot, resumed, and asked to resume in vain.
    pub syncs: [u64; 3],
    pub(super) replay: Replay,
    pub(super) orders: Orders,
    pub(super) pinged_at: Moment,
    /// When it last had a replica or a primary.
    pub(super) accompanied_at: Moment,
}

impl Replication {
    pub(super) fn new(config: &Config, now: Moment) -> Self {
        Self {
            role: Role::Waiting,
            standing: Standing::new(now, DataId::random(), RunId::random(), None, false),
            history: History::new(0),
            backlog: None,
            replicas: Vec::new(),
            handover: None,
            syncs: [0; 3],
            replay: Replay::default(),
            orders: Orders::new(&config.dir),
            pinged_at: now,
            accompanied_at: now,
        }
    }

    /// The data is at this place in a history that other nodes may share.
    pub(super) fn resume(&mut self, history: History) {
        (self.history, self.backlog) = (history, Some(Backlog::default()));
    }

    /// Where a snapshot is in the stream, under the names that Redis reads.
    pub(super) fn aux(&self) -> [(&'static str, String); 3] {
        let History { id, offset, .. } = &self.history;
        [
            ("repl-stream-db", self.replay.db.to_string()),
            ("repl-id", id.clone()),
            ("repl-offset", offset.to_string()),
        ]
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        if let Role::Replica(upstream) = &self.role { Some(upstream) } else { None }
    }

    pub(super) fn upstream_mut(&mut self) -> Option<&mut Upstream> {
        if let Role::Replica(upstream) = &mut self.role { Some(upstream) } else { None }
    }

    pub(super) fn wants_ping(&mut self, now: Moment, period: u64) -> bool {
        let is_due = !self.replicas.is_empty() && now - self.pinged_at >= Duration::from_secs(period);
        let wanted = is_due || self.standing.in_sync.wants_beat(now);
        if wanted || self.replicas.is_empty() {
            self.pinged_at = now;
        }
        wanted
    }
}

impl Server {
    #[inline]
    pub fn is_primary(&self) -> bool {
        matches!(self.replication.role, Role::Primary)
    }

    /// Why a command with these flags cannot run now, whoever sends it.
    #[inline]
    pub fn refusal(&self, flags: Flags) -> Option<&str> {
        if flags & (READONLY | WRITE) == 0 {
            return None;
        }
        let (settings, writes) = (&self.config.replication, flags & WRITE != 0);
        match &self.replication.role {
            Role::Primary if self.gate.is_cut_off => Some(CUT_OFF),
            Role::Waiting => Some(WAITING),
            Role::Replica(_) if writes && settings.is_read_only => {
                Some("READONLY You can't write against a read only replica.")
            }
            Role::Replica(upstream) if !settings.serves_stale && !upstream.is_up() => Some(STALE_DATA),
            _ if !writes => None,
            Role::Primary if settings.min_replicas > 0 && self.good_replicas() < settings.min_replicas => {
                Some("NOREPLICAS Not enough good replicas to write.")
            }
            _ => match &self.saving.log {
                LogState::Failed(error) => Some(error),
                LogState::Off if self.saving.has_dump_failed && self.config.persistence.stops_on_error() => {
                    Some(DUMP_FAILED)
                }
                _ => None,
            },
        }
    }

    /// Why a command that was let in before the role or the settings changed cannot run after all.
    #[inline]
    pub fn late_refusal(&self, flags: Flags) -> Option<String> {
        if self.is_primary() { None } else { self.refusal(flags & WRITE).map(String::from) }
    }

    /// Only a node that takes writes removes keys by itself.
    pub(super) fn choose_expiry(&mut self) {
        self.keys.expiry = match self.replication.role {
            _ if self.is_loading => return,
            Role::Primary => Expiry::Remove,
            Role::Replica(_) if !self.config.replication.is_read_only => Expiry::Remove,
            _ => Expiry::Hide,
        };
        self.keys.eviction.maxmemory = if self.is_primary() { self.config.eviction.maxmemory } else { 0 };
    }

    /// Starts to record writes. Those that came before are in no history.
    pub(super) fn open_stream(&mut self) {
        if !self.keys.is_recording() {
            self.keys.effects.records = Some(Records::default());
            if self.replication.backlog.is_none() {
                self.replication.history = History::new(self.replication.history.offset);
            }
        }
    }

    pub(super) fn keep_backlog(&mut self) {
        self.open_stream();
        self.replication.backlog.get_or_insert_default();
        self.replication.accompanied_at = self.clock;
    }

    pub(super) fn take_first_role(&mut self) {
        if self.saving.log == LogState::On || self.replication.backlog.is_some() {
            self.open_stream();
        }
        match (self.replication.standing.duty(), self.config.replication.primary.clone()) {
            (Duty::Free, None) => self.lead(),
            (Duty::Free, Some(address)) => self.follow(address, None),
            (duty, _) => self.do_duty(duty),
        }
        self.log_head();
    }

    fn set_role(&mut self, role: Role) {
        self.commit();
        self.drop_link("the node's role has changed");
        // They come back at once, and learn of the new history.
        self.drop_replicas();
        let was_primary = self.is_primary();
        self.replication.role = role;
        self.keys.effects.records.iter_mut().for_each(Records::forget_db);
        self.choose_expiry();
        if was_primary && !self.is_primary() {
            self.drop_held_clients();
            let error = "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";
            let blocked = self.clients.iter().filter(|(_, client)| client.blocked.is_some());
            for key in blocked.map(|(key, _)| key).collect::<Vec<_>>() {
                self.unblock(key, Some(error));
            }
            self.end_waits(|_, wait, reply| {
                reply.error(error);
                matches!(wait.awaited, Awaited::Replicas(_) | Awaited::Synced { .. })
            });
        }
    }

    pub(super) fn lead(&mut self) {
        self.set_role(Role::Primary);
        self.replication.history.continue_as(crate::random::random_name());
        self.log_head();
        // What it has applied as a replica may not be on its disk yet.
        if self.keys.is_recording() {
            self.keys.effects.pending.cover_all();
        }
    }

    pub(super) fn follow(&mut self, address: Address, expected: Option<(Epoch, DataId)>) {
        tracing::info!(primary = %address, "becoming a replica");
        self.set_role(Role::Replica(Box::new(Upstream::new(address, expected, self.clock))));
        self.keep_backlog();
    }

    /// `REPLICAOF`, and the start of a handover. The node leaves its authority, if it has one.
    pub fn set_primary(&mut self, address: Option<Address>) -> Outcome {
        self.leave_authority()?;
        self.config.replication.primary.clone_from(&address);
        self.config.changed.insert("replicaof".into());
        match address {
            Some(address) => self.follow(address, None),
            None => {
                tracing::info!("becoming a primary");
                self.lead();
            }
        }
        Ok(())
    }

    pub fn leave_authority(&mut self) -> Outcome {
        if self.replication.standing.order().is_some() {
            self.replication
                .orders
                .save(None)
                .map_err(|cause| format!("ERR cannot leave the sentinels: {cause}"))?;
        }
        self.commit();
        if self.replication.standing.order().is_some() {
            self.drop_held_clients();
        }
        self.replication.standing.leave(DataId::random());
        self.log_head();
        Ok(())
    }

    pub(super) fn renew_data_id(&mut self) {
        let old = &self.replication.standing;
        let expects_order = old.duty() != Duty::Free;
        self.replication.standing =
            Standing::new(self.clock, DataId::random(), old.run(), old.order().cloned(), expects_order);
        // The new standing learns of them as they come back.
        self.drop_replicas();
        if expects_order {
            self.do_duty(self.replication.standing.duty());
        }
    }

    pub fn obey(&mut self, order: Order) -> Outcome {
        let must_save = self.replication.standing.must_save(&order).map_err(|other| {
            format!("OTHERAUTHORITY {} is this node's authority; AUTHORITY FORGET frees it", other.0)
        })?;
        if must_save {
            self.replication
                .orders
                .save(Some(&order))
                .map_err(|cause| format!("ERR cannot save the order: {cause}"))?;
        }
        self.keep_backlog();
        self.commit();
        let before = self.replication.standing.duty();
        self.replication.standing.handle_order(order, self.replication.history.offset);
        let duty = self.replication.standing.duty();
        if duty != before {
            if matches!(before, Duty::Lead(_)) {
                self.drop_held_clients();
            }
            self.end_handover();
            self.do_duty(duty);
        }
        Ok(())
    }

    fn do_duty(&mut self, duty: Duty) {
        self.keep_backlog();
        match duty {
            Duty::Free | Duty::Wait => self.set_role(Role::Waiting),
            Duty::Follow(address, epoch, data) => self.follow(address, Some((epoch, data))),
            Duty::Lead(epoch) => {
                tracing::info!(epoch = epoch.0, "becoming the primary");
                self.lead();
            }
        }
    }

    pub fn report(&self) -> Report {
        let (replication, upstream) = (&self.replication, self.replication.upstream());
        Report {
            order: replication.standing.order().cloned(),
            data: replication.standing.data(),
            run: replication.standing.run(),
            is_durable: self.config.persistence.is_durable(),
            offset: replication.history.offset,
            keys: self.keys.key_count() as u64,
            priority: self.config.replication.priority,
            follows: upstream.map(|upstream| upstream.address.clone()),
            is_linked: upstream.is_some_and(Upstream::is_up),
            replicas: self.listed_replicas().map(|replica| replica.address.clone()).collect(),
            wish: replication.standing.in_sync.wish(),
        }
    }

    /// Does what is due on the links. It follows the commit, so that a beat has its time before it leaves.
    pub(super) fn tend_replication(&mut self) {
        if !self.keys.is_recording() {
            return;
        }
        self.tend_replicas();
        self.tend_handover();
        self.tend_link();
        let replication = &mut self.replication;
        if !replication.replicas.is_empty()
            || replication.upstream().is_some()
            || replication.standing.duty() != Duty::Free
        {
            replication.accompanied_at = self.clock;
        }
        let ttl = Duration::from_secs(self.config.replication.backlog_ttl);
        if !ttl.is_zero() && self.clock - replication.accompanied_at > ttl {
            replication.backlog = None;
        }
        if replication.backlog.is_none() && self.saving.log == LogState::Off && self.gate.is_idle() {
            self.keys.effects.records = None;
        }
    }
}
