//! Clients that wait for a key, and are served in the order in which they began to.

use std::collections::{BTreeSet, VecDeque};

use super::{ClientKey, Server, followers::Followers};
use crate::{
    clock::Moment,
    commands::{Block, Listed, Stop},
    keyspace::Entry,
    resp::{Args, OwnedArgs, Replies},
};

pub struct Blocked {
    block: Block,
    command: &'static Listed,
    args: OwnedArgs,
    order: i64,
    deadline: Option<Moment>,
}

impl Blocked {
    pub(super) fn first_key(&self) -> &[u8] {
        self.block.keys.args().get(0).unwrap_or_default()
    }
}

pub struct Blocking {
    /// By database.
    waiters: Vec<Followers>,
    deadlines: BTreeSet<(Moment, ClientKey)>,
    /// Awaited keys that have changed.
    stirred: VecDeque<(usize, Box<[u8]>)>,
    last_order: i64,
    pub clients: usize,
    /// How many of them must hear that their key is deleted.
    needing_their_key: usize,
}

impl Blocking {
    pub fn new(databases: usize) -> Self {
        let (waiters, deadlines, stirred) =
            (Followers::for_each_of(databases), BTreeSet::new(), VecDeque::new());
        Self { waiters, deadlines, stirred, last_order: 0, clients: 0, needing_their_key: 0 }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn with_deadline(&self) -> usize {
        self.deadlines.len()
    }

    pub(super) fn stir(&mut self, db: usize, key: &[u8]) {
        if self.waiters[db].count(key) > 0 {
            self.stirred.push_back((db, key.into()));
        }
    }

    /// For a database that was flushed or swapped.
    pub fn stir_all(&mut self, db: usize) {
        self.stirred.extend(self.waiters[db].names().map(|key| (db, key.into())));
    }
}

impl Server {
    pub(super) fn block(&mut self, command: &'static Listed, args: Args<'_>, mut block: Block) {
        let blocking = &mut self.blocking;
        blocking.last_order += 1;
        blocking.clients += 1;
        blocking.needing_their_key += usize::from(block.if_deleted.is_some());
        let (order, deadline) = (blocking.last_order, block.timeout.map(|timeout| self.clock + timeout));
        block
            .keys
            .args()
            .from(0)
            .for_each(|key| blocking.waiters[self.keys.selected].add(key, order, self.current));
        blocking.deadlines.extend(deadline.map(|deadline| (deadline, self.current)));
        let args = block.retry.take().unwrap_or_else(|| args.from(0).collect());
        let client = &mut self.clients[self.current];
        client.db = self.keys.selected;
        client.blocked = Some(Box::new(Blocked { block, command, args, order, deadline }));
    }

    pub(super) fn stop_blocking(&mut self, key: ClientKey) {
        let (client, blocking) = (&mut self.clients[key], &mut self.blocking);
        let Some(blocked) = client.blocked.take() else { return };
        blocking.clients -= 1;
        blocking.needing_their_key -= usize::from(blocked.block.if_deleted.is_some());
        blocked
            .block
            .keys
            .args()
            .from(0)
            .for_each(|name| blocking.waiters[client.db].remove(name, blocked.order));
        if let Some(deadline) = blocked.deadline {
            blocking.deadlines.remove(&(deadline, key));
        }
        self.schedule(key);
    }

    /// Ends a client's wait with an error, or else as if its time were up.
    pub fn unblock(&mut self, key: ClientKey, error: Option<&str>) {
        self.stop_blocking(key);
        match error {
            Some(error) => self.push_to(key).error(error),
            None => self.push_to(key).null_array(),
        }
    }

    pub(super) fn time_out_blocked(&mut self) {
        while let Some(&(deadline, key)) = self.blocking.deadlines.first()
            && deadline <= self.clock
        {
            self.unblock(key, None);
        }
    }

    #[inline]
    pub(super) fn serve_blocked(&mut self) {
        // A script must not see other clients' commands take effect.
        while self.busy.is_none()
            && let Some((db, name)) = self.blocking.stirred.pop_front()
        {
            self.serve_waiters_of(db, &name);
        }
    }

    fn serve_waiters_of(&mut self, db: usize, name: &[u8]) {
        let mut from = 0;
        while let Some((order, key)) = self.blocking.waiters[db].next(name, from) {
            from = order + 1;
            let kind = self.keys.within(db, |keys| keys.view(name).map(Entry::kind));
            let Some(blocked) = &self.clients[key].blocked else { continue };
            if kind == Some(blocked.block.kind) {
                let (command, args) = (blocked.command, blocked.args.clone());
                self.as_client(key, |server, reply| server.try_again(command, args.args(), reply));
            } else if let Some(error) = blocked.block.if_deleted {
                self.unblock(key, Some(error));
            } else if kind.is_none() && self.blocking.needing_their_key == 0 {
                break;
            }
        }
    }

    fn try_again(&mut self, command: &'static Listed, args: Args<'_>, reply: &mut Replies) {
        let outcome = match self.late_refusal(command.flags) {
            Some(refusal) => Err(refusal.into()),
            None => self.execute_alone(command, args, reply),
        };
        match outcome {
            Err(Stop::Block(_)) => return,
            Err(Stop::Error(text)) => self.answer_error(&text, reply),
            Ok(()) => {}
        }
        self.plain_replies = Some(1);
        self.stop_blocking(self.current);
    }
}
