//! Decides whether a command's keys are here, and otherwise where the client is to go.

use super::Cluster;
use crate::{
    cluster::{ShardId, Slot, bus::View},
    commands::{Keys, Listed, Outcome, flags::*},
    resp::{Args, OwnedArgs},
    server::{ClientKey, Role, Server},
};

const CROSSSLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";
const TRYAGAIN: &str = "TRYAGAIN Multiple keys request during rehashing of slot";
const LEAVING: &str = "TRYAGAIN The slot is being handed over";
const DOWN: &str = "CLUSTERDOWN The cluster is down";

/// What a slot is to this node's shard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Own,
    Migrating,
    Importing,
    /// It is its own, but perhaps not for long.
    Closed,
    Foreign,
}

pub struct Routes(Box<[Route]>);

impl Routes {
    pub fn new(view: &View, closed: &[(ClientKey, Slot)]) -> Self {
        let mut routes: Box<[_]> = vec![Route::Foreign; Slot::COUNT].into();
        if let Some((_, shard)) = view.map.shard_of(view.id) {
            shard.importing.keys().for_each(|slot| routes[slot.index()] = Route::Importing);
            shard
                .slots
                .ranges()
                .iter()
                .for_each(|(first, last)| routes[first.index()..=last.index()].fill(Route::Own));
            shard.migrating.keys().for_each(|slot| routes[slot.index()] = Route::Migrating);
        }
        for (_, slot) in closed {
            if routes[slot.index()] == Route::Own {
                routes[slot.index()] = Route::Closed;
            }
        }
        Self(routes)
    }
}

impl Cluster {
    fn redirect(&self, how: &str, slot: Slot, to: Option<ShardId>) -> String {
        match to.and_then(|shard| self.view.map.shards.get(&shard)) {
            None => "CLUSTERDOWN Hash slot not served".into(),
            // It has restarted, and is not confirmed yet.
            Some(shard) if shard.primary == self.view.id => DOWN.into(),
            Some(shard) => format!("{how} {slot} {}", shard.record.primary.address),
        }
    }

    fn moved(&self, slot: Slot) -> String {
        self.redirect("MOVED", slot, self.view.map.owner(slot))
    }
}

impl Server {
    /// The keys of a command, or for `EXEC` those of its transaction.
    pub(in crate::server) fn keys_of(&self, command: &Listed, args: Args<'_>) -> OwnedArgs {
        let queued = self.client().transaction.iter().filter(|_| command.is(NESTS) && command.is(UNQUEUED));
        let mut keys = OwnedArgs::default();
        queued
            .flat_map(|it| &it.queued)
            .for_each(|(command, args)| command.gather_keys(args.args(), &mut keys));
        command.gather_keys(args, &mut keys);
        keys
    }

    pub fn is_cluster_down(&self) -> bool {
        let health = self.cluster.as_ref().map(|cluster| &cluster.view.health);
        health.is_some_and(|it| it.is_cut_off || it.has_gap && self.config.cluster.needs_all_slots)
    }

    /// The error for a slot that this node's shard does not own.
    pub(super) fn elsewhere(&self, slot: Slot) -> Option<String> {
        let cluster = self.cluster.as_ref()?;
        (cluster.routes.0[slot.index()] == Route::Foreign).then(|| cluster.moved(slot))
    }

    /// `flags` are the command's, or its transaction's.
    #[inline]
    pub(in crate::server) fn route(&mut self, command: &Listed, flags: Flags, args: Args<'_>) -> Outcome {
        if let Keys::Range { first: 1, last: 1, .. } = command.keys
            && !command.is(FENCED | ASKING)
        {
            return self.route_keys(command, flags, args.slice(1..2));
        } else if command.is(ASKING)
            && let Some((shard, mark)) = &self.client().trip
            && self.cluster()?.trips.get(shard) > Some(mark)
        {
            return Err("ERR These keys are late: their source has sent others since".into());
        } else if command.is(STANDALONE) {
            return Err(format!("ERR {} is not allowed in cluster mode", command.name.to_uppercase()).into());
        }
        let keys = self.keys_of(command, args);
        let routed =
            if keys.args().len() > 0 { self.route_keys(command, flags, keys.args()) } else { Ok(()) };
        // A client that is sent elsewhere begins its transaction again there.
        if routed.is_err() && command.name == "exec" {
            self.client_mut().transaction = None;
            self.unwatch(self.current);
        }
        routed
    }

    #[inline]
    fn route_keys(&mut self, command: &Listed, flags: Flags, keys: Args<'_>) -> Outcome {
        let (slot, is_up) = (Slot::of(&keys[0]), !self.is_cluster_down());
        if keys.from(1).any(|key| Slot::of(key) != slot) {
            return Err(CROSSSLOT.into());
        }
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let route = cluster.routes.0[slot.index()];
        if !(route == Route::Own && is_up && self.is_primary()) {
            self.route_with_care(command, flags, keys, slot, route)?;
        }
        self.cluster.iter_mut().for_each(|cluster| cluster.operations[slot.index()] += 1);
        Ok(())
    }

    #[cold]
    fn route_with_care(
        &mut self,
        command: &Listed,
        flags: Flags,
        keys: Args<'_>,
        slot: Slot,
        route: Route,
    ) -> Outcome {
        let (writes, is_channel) = (flags & (WRITE | MAY_REPLICATE) != 0, command.is(PUBSUB));
        let is_moving = matches!(route, Route::Migrating | Route::Importing) && !is_channel;
        // Looking for a key also makes a redirection wait until the key's deletion is safe.
        let missing =
            if is_moving { keys.from(0).filter(|key| self.keys.peek(key).is_none()).count() } else { 0 };
        let (cluster, client) = (self.cluster()?, self.client());
        let may_serve = match self.replication.role {
            Role::Primary => true,
            Role::Replica(_) => !writes && (client.reads_replicas || is_channel),
            Role::Waiting => false,
        };
        let may_read = !writes && self.config.cluster.reads_when_down;
        // Tools leave a slot without an owner for a moment as they mend it.
        let mends = (command.name == "migrate" || command.is(ASKING)) && !cluster.view.health.is_cut_off;
        let refusal = match route {
            _ if self.is_cluster_down() && !may_read && !is_channel && !mends => DOWN.into(),
            _ if !may_serve => cluster.moved(slot),
            _ if is_moving && command.name == "migrate" => return Ok(()),
            Route::Importing if is_moving && (client.is_asking || command.is(ASKING)) => {
                match missing > 0 && keys.from(1).any(|key| *key != keys[0]) {
                    true => TRYAGAIN.into(),
                    false => return Ok(()),
                }
            }
            Route::Importing | Route::Foreign => cluster.moved(slot),
            Route::Migrating if missing == keys.len() => cluster.redirect(
                "ASK",
                slot,
                cluster.shard().and_then(|shard| shard.migrating.get(&slot).copied()),
            ),
            Route::Migrating if missing > 0 => TRYAGAIN.into(),
            Route::Migrating if writes && cluster.doubtful.contains(&slot) => LEAVING.into(),
            Route::Closed => LEAVING.into(),
            Route::Migrating | Route::Own => return Ok(()),
        };
        Err(refusal.into())
    }

    /// Why a script cannot run this command. `slot` is that of the keys that it has used, if it may use only one.
    pub fn refusal_in_script(
        &mut self,
        command: &Listed,
        args: Args<'_>,
        slot: Option<&mut Option<Slot>>,
    ) -> Option<&'static str> {
        self.cluster.as_ref()?;
        if self.route(command, command.flags, args).is_err() {
            return Some("ERR Script attempted to access a non local key in a cluster node");
        }
        let used = Slot::of(&args[*command.keys.positions(args).first()?]);
        (*slot?.get_or_insert(used) != used)
            .then_some("ERR Script attempted to access keys that do not hash to the same slot")
    }
}
