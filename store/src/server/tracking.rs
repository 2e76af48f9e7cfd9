//! `CLIENT TRACKING`: tells clients that keys which they may have cached have changed.

use std::{collections::BTreeSet, mem};

use ahash::HashMap;

use super::{ClientKey, Server};
use crate::{commands::Listed, resp::Args};

/// How one client is tracked.
#[derive(Default)]
pub struct Tracking {
    /// The client that is told instead, and its id.
    pub redirect: Option<(ClientKey, i64)>,
    pub is_redirect_broken: bool,
    /// It is told of every key with one of `prefixes`, read or not.
    pub broadcast: bool,
    pub prefixes: BTreeSet<Box<[u8]>>,
    pub opt_in: bool,
    pub opt_out: bool,
    pub no_loop: bool,
    /// `CLIENT CACHING` has reversed the default for the next command.
    pub is_exception: bool,
    /// For the broadcast at the end of this turn.
    pub changed: BTreeSet<Box<[u8]>>,
}

#[derive(Default)]
pub struct Tracker {
    pub clients: usize,
    /// Who has read each key. Those who have gone since are left until the key changes.
    readers: HashMap<Box<[u8]>, BTreeSet<ClientKey>>,
    broadcasting: Vec<ClientKey>,
}

impl Tracker {
    pub fn keys(&self) -> usize {
        self.readers.len()
    }
}

impl Server {
    pub fn start_tracking(&mut self, tracking: Tracking) {
        self.stop_tracking(self.current);
        self.tracker.clients += 1;
        if tracking.broadcast {
            self.tracker.broadcasting.push(self.current);
        }
        self.client_mut().tracking = Some(Box::new(tracking));
    }

    pub fn stop_tracking(&mut self, key: ClientKey) {
        if self.clients[key].tracking.take().is_some() {
            self.tracker.clients -= 1;
            self.tracker.broadcasting.retain(|client| *client != key);
        }
    }

    /// Notes the keys that the current client has read.
    pub(super) fn track(&mut self, command: &Listed, args: Args<'_>) {
        let Some(tracking) = &self.client().tracking else { return };
        if tracking.broadcast
            || tracking.opt_in && !tracking.is_exception
            || tracking.opt_out && tracking.is_exception
        {
            return;
        }
        for at in command.keys.positions(args) {
            self.tracker.readers.entry(args[at].into()).or_default().insert(self.current);
        }
        let most = self.config.tracking_table_max_keys;
        if most > 0 && self.tracker.readers.len() > most {
            // Some more than needed, since finding the first of a table's keys gets slower as they go.
            let surplus = self.tracker.readers.len() - most + most / 1024;
            for key in self.tracker.readers.keys().take(surplus).cloned().collect::<Vec<_>>() {
                self.tell_readers(&key, None);
            }
        }
    }

    /// `by_command` says that the current client made the change.
    pub(super) fn invalidate(&mut self, key: &[u8], by_command: bool) {
        let author = by_command.then_some(self.current);
        for &client in &self.tracker.broadcasting {
            if let Some(tracking) = &mut self.clients[client].tracking
                && !(tracking.no_loop && author == Some(client))
                && tracking.prefixes.iter().any(|prefix| key.starts_with(prefix))
            {
                tracking.changed.insert(key.into());
            }
        }
        self.tell_readers(key, author);
    }

    fn tell_readers(&mut self, key: &[u8], author: Option<ClientKey>) {
        for reader in self.tracker.readers.remove(key).into_iter().flatten() {
            let tracking = self.clients.get(reader).and_then(|client| client.tracking.as_ref());
            if tracking
                .is_some_and(|tracking| !(tracking.broadcast || tracking.no_loop && author == Some(reader)))
            {
                self.send_invalidation(reader, Some(&[key]));
            }
        }
    }

    pub(super) fn send_broadcasts(&mut self) {
        for at in 0..self.tracker.broadcasting.len() {
            let client = self.tracker.broadcasting[at];
            let changed =
                self.clients[client].tracking.as_mut().map(|tracking| mem::take(&mut tracking.changed));
            if let Some(changed) = changed.filter(|changed| !changed.is_empty()) {
                self.send_invalidation(client, Some(&changed.iter().map(|key| &**key).collect::<Vec<_>>()));
            }
        }
    }

    /// For a flush or a swap.
    pub fn invalidate_all(&mut self) {
        self.tracker.readers = HashMap::default();
        let tracked = self.clients.iter().filter(|(_, client)| client.tracking.is_some());
        tracked
            .map(|(key, _)| key)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.send_invalidation(key, None));
    }

    /// No keys means all of them.
    fn send_invalidation(&mut self, client: ClientKey, keys: Option<&[&[u8]]>) {
        let redirect = self.clients[client].tracking.as_ref().and_then(|tracking| tracking.redirect);
        let target = redirect.map_or(client, |(target, _)| target);
        let Some(receiver) = self.clients.get(target) else {
            self.clients[client].tracking.iter_mut().for_each(|tracking| tracking.is_redirect_broken = true);
            let out = self.push_to(client);
            if out.is_resp3() {
                out.push(2);
                out.bulk("tracking-redir-broken");
                out.integer(redirect.map_or(0, |(_, id)| id));
            }
            return;
        };
        let head: &[&str] = match receiver.out.tail.is_resp3() {
            true => &["invalidate"],
            false if redirect.is_some() && receiver.is_subscribed() => &["message", "__redis__:invalidate"],
            false => return,
        };
        let out = self.push_to(target);
        out.push(head.len() + 1);
        head.iter().for_each(|word| out.bulk(word));
        match keys {
            Some(keys) => out.bulks(keys),
            None => out.null(),
        }
    }
}
