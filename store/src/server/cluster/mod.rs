//! The server as a node of a cluster: it acts on the bus's views, and sends operators' errands there.

mod routing;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc,
};

use self::routing::Routes;
use super::{ClientKey, Server, Topic, acceptor::Message, migrating::delete_moved};
use crate::{
    cluster::{
        Shard, ShardId, Slot, Slots,
        bus::{Call, Done, Door, Errand, News, View},
    },
    commands::{Outcome, Stop},
    failover::Duty,
    resp::Replies,
};

pub const NO_CLUSTER: &str = "ERR This instance has cluster support disabled";

pub struct Cluster {
    pub view: View,
    routes: Routes,
    /// How many commands each slot has had since the start.
    pub operations: Box<[u64]>,
    /// Slots on their way out, of whose keys the target may have copies too. Were one changed here, or deleted, that
    /// copy could come back, so their keys are moved before anything else is done to them.
    pub(super) doubtful: BTreeSet<Slot>,
    /// Slots that are being given away, each with the client whose errand that is. They take no commands meanwhile.
    closed: Vec<(ClientKey, Slot)>,
    /// The ceded slots whose keys this node has dropped since it became the primary.
    dropped: Slots,
    /// The highest mark under which each shard has sent keys.
    trips: BTreeMap<ShardId, [u64; 2]>,
    door: Door,
}

/// How an errand is answered if it succeeds.
pub type Acknowledge = fn(&mut Server, &mut Replies);

impl Cluster {
    pub fn new(view: View, door: Door) -> Self {
        let (routes, operations) = (Routes::new(&view, &[]), vec![0; Slot::COUNT].into());
        Self {
            view,
            routes,
            operations,
            doubtful: BTreeSet::new(),
            closed: Vec::new(),
            dropped: Slots::default(),
            trips: BTreeMap::new(),
            door,
        }
    }

    /// None once the node has been forgotten.
    pub fn shard(&self) -> Option<&Shard> {
        self.view.map.shard_of(self.view.id).map(|(_, shard)| shard)
    }

    pub fn publish(&self, channel: &[u8], payload: &[u8]) {
        let _ = self.door.send(Call::Publish(channel.into(), payload.into()));
    }
}

impl Server {
    pub fn cluster(&self) -> Outcome<&Cluster> {
        Ok(self.cluster.as_deref().ok_or(NO_CLUSTER)?)
    }

    pub(super) fn handle_news(&mut self, news: News) {
        match news {
            News::View(view) => self.take_view(view),
            News::Published(channel, payload) => _ = self.publish(&channel, &payload),
        }
    }

    fn take_view(&mut self, view: View) {
        let Some(cluster) = &mut self.cluster else { return };
        let (old, new) = (&cluster.view.map, &view.map);
        // A client that could not wait has had a later one already.
        if new.cluster.is_some() && new.cluster == old.cluster && new.version < old.version {
            return;
        }
        let is_new = !std::sync::Arc::ptr_eq(old, new);
        if is_new {
            cluster.routes = Routes::new(&view, &cluster.closed);
        }
        cluster.view = view;
        self.follow_map();
        self.drop_ceded_keys();
        if is_new {
            self.redirect_waiters();
        }
    }

    /// They would come back with their slot, stale. A node may get its role later than the map that gives it, and
    /// its predecessor may not have dropped them.
    fn drop_ceded_keys(&mut self) {
        let is_primary = self.is_primary();
        let Some(cluster) = &mut self.cluster else { return };
        let mut ceded = cluster.shard().filter(|_| is_primary).map(|it| it.ceded.clone()).unwrap_or_default();
        let dropped = std::mem::replace(&mut cluster.dropped, ceded.clone());
        ceded.remove(&dropped);
        for slot in ceded.iter() {
            let names: Vec<Vec<u8>> = self.keys.db().keys_in(slot).map(Vec::from).collect();
            if !names.is_empty() {
                tracing::warn!(%slot, keys = names.len(), "another shard has taken a slot, so its keys here are deleted");
                self.keys.effects.wanted = self.has_followers();
                names.iter().for_each(|name| delete_moved(&mut self.keys, name));
                self.pass_on_events();
            }
        }
    }

    /// Until the running client's errand ends. One within a transaction holds up all commands by itself.
    pub fn close_slot(&mut self, slot: Slot) {
        if let Some(cluster) = self.cluster.as_mut().filter(|_| !self.is_nested) {
            cluster.closed.push((self.current, slot));
            cluster.routes = Routes::new(&cluster.view, &cluster.closed);
        }
    }

    pub fn note_trip(&mut self, shard: ShardId, mark: [u64; 2]) -> Outcome {
        let Cluster { view, trips, .. } = self.cluster.as_deref_mut().ok_or(NO_CLUSTER)?;
        let epoch = view.map.shards.get(&shard).ok_or("ERR Unknown shard")?.record.epoch.0;
        let highest = trips.entry(shard).or_default();
        *highest = mark.max(*highest).max([epoch, 0]);
        self.client_mut().trip = Some((shard, mark));
        Ok(())
    }

    /// Takes the role that the map gives. After a failure, the next view tries again.
    pub(super) fn follow_map(&mut self) {
        let Some(Cluster { view: View { id, map, .. }, .. }) = self.cluster.as_deref() else { return };
        let (order, is_lone, before) =
            (map.order_for(*id), map.cluster.is_none(), self.replication.standing.duty());
        if let Some(own) = map.nodes.get(id).filter(|_| !is_lone) {
            self.config.replication.announce_host.clone_from(&own.address.host);
            self.config.replication.announce_port = own.address.port;
        }
        let is_news = order.as_ref() != self.replication.standing.order();
        let followed = match (order, self.replication.standing.order()) {
            _ if !is_news => Ok(()),
            (Some(new), Some(old)) if new.authority != old.authority => {
                self.leave_authority().and_then(|()| self.obey(new))
            }
            (Some(new), _) => self.obey(new),
            (None, Some(_)) if is_lone => self.go_alone(),
            (None, _) => Ok(()),
        };
        if let Err(Stop::Error(cause)) = followed {
            tracing::error!("this node cannot take its role in the cluster: {cause}");
        }
        let duty = self.replication.standing.duty();
        if let Some(cluster) = &mut self.cluster {
            let migrating: BTreeSet<_> =
                cluster.shard().into_iter().flat_map(|it| it.migrating.keys().copied()).collect();
            cluster.doubtful = match duty {
                // Its predecessor may have stopped between a key's copy and its deletion.
                Duty::Lead(_) if duty != before => migrating,
                Duty::Lead(_) => &cluster.doubtful & &migrating,
                _ => BTreeSet::new(),
            };
        }
        if is_news {
            self.report_to_bus();
        }
    }

    /// After `CLUSTER RESET`. A replica's keys were never its own.
    fn go_alone(&mut self) -> Outcome {
        let was_replica = self.replication.upstream().is_some();
        self.set_primary(None)?;
        if was_replica {
            self.flush_databases(0..1);
            self.keys.effects.record(0, [&b"FLUSHALL"[..]]);
            self.keys.effects.pending.cover_all();
        }
        Ok(())
    }

    /// Those who wait for a key or a shard channel that is no longer here are sent on.
    fn redirect_waiters(&mut self) {
        if self.blocking.clients == 0 && self.pubsub.of(Topic::Shard).names().next().is_none() {
            return;
        }
        for key in self.clients.keys().collect::<Vec<_>>() {
            let client = &self.clients[key];
            let channels = client.subscriptions[Topic::Shard as usize].iter();
            let gone: Vec<_> =
                channels.filter(|name| self.elsewhere(Slot::of(name)).is_some()).cloned().collect();
            if let Some(error) =
                client.blocked.as_ref().and_then(|blocked| self.elsewhere(Slot::of(blocked.first_key())))
            {
                self.unblock(key, Some(&error));
            }
            for name in gone {
                self.as_client(key, |server, reply| {
                    server.unsubscribe(Topic::Shard, &name);
                    reply.push(3);
                    [&b"sunsubscribe"[..], &name].into_iter().for_each(|word| reply.bulk(word));
                    reply.count(server.client().subscriptions[Topic::Shard as usize].len());
                });
            }
        }
    }

    pub(super) fn report_to_bus(&self) {
        if let Some(cluster) = &self.cluster {
            let _ = cluster.door.send(Call::Report(Box::new((self.report(), self.config.bus_settings()))));
        }
    }

    /// Has the running client wait for an errand. In a transaction or a script, the whole server does.
    pub fn run_errand(&mut self, errand: Errand, acknowledge: Acknowledge, reply: &mut Replies) -> Outcome {
        let (door, stopping) = (self.cluster()?.door.clone(), "ERR the node is stopping");
        self.report_to_bus();
        if self.is_nested {
            let (sender, done) = mpsc::channel();
            door.send(Call::Errand(errand, Box::new(move |it| drop(sender.send(it)))))
                .map_err(|_| stopping)?;
            let (outcome, view) = done.recv().map_err(|_| stopping)?;
            // A change of role in the middle of a transaction would tear it.
            self.intercom.send(Message::Cluster(News::View(view)));
            return outcome.map(|()| acknowledge(self, reply)).map_err(|cause| format!("ERR {cause}").into());
        }
        let (intercom, key) = (self.intercom.clone(), self.current);
        let then = move |done| intercom.send(Message::Errand(key, acknowledge, Box::new(done)));
        door.send(Call::Errand(errand, Box::new(then))).map_err(|_| stopping)?;
        self.client_mut().is_awaiting = true;
        Ok(())
    }

    pub(super) fn end_errand(&mut self, key: ClientKey, acknowledge: Acknowledge, (outcome, view): Done) {
        self.take_view(view);
        if let Some(cluster) = self.cluster.as_mut().filter(|it| it.closed.iter().any(|(by, _)| *by == key)) {
            cluster.closed.retain(|(by, _)| *by != key);
            cluster.routes = Routes::new(&cluster.view, &cluster.closed);
        }
        self.answer_late(key, |server, reply| match outcome {
            Ok(()) => acknowledge(server, reply),
            Err(cause) => server.answer_error(&format!("ERR {cause}"), reply),
        });
    }

    /// Answers a client that has been left waiting, if it is still there.
    pub(super) fn answer_late(&mut self, key: ClientKey, answer: impl FnOnce(&mut Self, &mut Replies)) {
        if self.clients.get_mut(key).is_some_and(|client| std::mem::take(&mut client.is_awaiting)) {
            self.as_client(key, |server, reply| {
                answer(server, reply);
                server.plain_replies = None;
            });
            self.schedule(key);
        }
    }
}
