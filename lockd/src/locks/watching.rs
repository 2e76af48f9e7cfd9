//! Watching a name. However many watch it on this node, one task inspects it when the voters report a change.

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use lockd_store::voter::Name;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{Error, Holder, Lock, Locks, call::checked_name, handle::Message};
use crate::access::Role;

/// A busy name is inspected no more often, so a watcher sees its latest state, and not each one.
const LEAST_GAP: Duration = Duration::from_millis(5);
/// A quiet one is inspected this often, which notices a lost quorum.
const POLL: Duration = Duration::from_secs(1);
const MOST_WATCHED: usize = 1 << 16;

/// What one inspection has found.
#[derive(Clone)]
struct Seen {
    began: Instant,
    /// How often the state has changed.
    changes: u64,
    state: Result<Arc<Lock>, Error>,
}

/// The two ends of the task that follows one name.
#[derive(Clone)]
pub(super) struct Followed {
    latest: watch::Sender<Option<Seen>>,
    changed: Arc<Notify>,
}

impl Locks {
    /// The lock as it is now, and after each change of its holders or waiters. An error ends it.
    pub fn watch(&self, name: &str) -> Result<impl Stream<Item = Result<Arc<Lock>, Error>> + use<>, Error> {
        self.1.pass.permit(Role::Read, name)?;
        let (name, mut watched) = (checked_name(name)?, self.watched());
        let joined = Instant::now();
        let states = match watched.get(&name) {
            Some(Followed { latest, changed }) => {
                let states = latest.subscribe();
                changed.notify_one();
                states
            }
            None if watched.len() >= MOST_WATCHED => {
                return Err(Error::Limit(format!(
                    "this node watches {MOST_WATCHED} names, which is its limit"
                )));
            }
            None => {
                let ((latest, states), changed) = (watch::channel(None), Arc::new(Notify::new()));
                self.send(Message::Watch(name.clone(), Some(changed.clone())));
                let followed = Followed { latest, changed };
                watched.insert(name.clone(), followed.clone());
                tokio::spawn(self.clone().follow(name, followed));
                states
            }
        };
        let all = stream::unfold(states, async |mut states| {
            states.changed().await.ok()?;
            let seen = states.borrow_and_update().clone();
            Some((seen?, states))
        });
        let mut told = None;
        // An inspection from before this watcher came could miss what the watcher itself has just done.
        let is_news = move |seen: &Seen| {
            ready(
                seen.state.is_err()
                    || seen.began >= joined && told.replace(seen.changes) != Some(seen.changes),
            )
        };
        Ok(all.filter(is_news).map(|seen| seen.state))
    }

    /// The leader of an election now, and each time that it changes.
    pub fn observe(
        &self,
        name: &str,
    ) -> Result<impl Stream<Item = Result<Option<Holder>, Error>> + use<>, Error> {
        let mut last = None;
        Ok(self.watch(name)?.map(|lock| Ok(lock?.leader().cloned())).filter(
            move |leader: &Result<Option<Holder>, _>| {
                let term = leader.as_ref().ok().map(|leader| leader.as_ref().map(|it| it.lease.token));
                ready(term.is_none() || std::mem::replace(&mut last, term) != term)
            },
        ))
    }

    async fn follow(self, name: Name, Followed { latest, changed }: Followed) {
        let (mut last, mut changes) = (None::<Arc<Lock>>, 0);
        loop {
            let began = Instant::now();
            let state = self.inspect(&name).await.map(Arc::new);
            let has_failed = state.is_err();
            if let Ok(lock) = &state {
                changes += u64::from(!last.replace(lock.clone()).is_some_and(|last| last.is_like(lock)));
            }
            // Nobody may join between an error and the end, or that watcher would be told nothing.
            if has_failed {
                self.unwatch(name, &mut self.watched());
                return drop(latest.send_replace(Some(Seen { began, changes, state })));
            }
            latest.send_replace(Some(Seen { began, changes, state }));
            let due = async { tokio::join!(sleep(LEAST_GAP), timeout(POLL, changed.notified())) };
            tokio::select! {
                _ = due => {}
                () = latest.closed() => {}
                _ = self.stopping() => {}
            }
            let mut watched = self.watched();
            if latest.is_closed() {
                return self.unwatch(name, &mut watched);
            }
        }
    }

    fn unwatch(&self, name: Name, watched: &mut HashMap<Name, Followed>) {
        watched.remove(&name);
        self.send(Message::Watch(name, None));
    }
}

impl Lock {
    /// Whether only the time that the holders have left differs.
    fn is_like(&self, other: &Self) -> bool {
        let facts = |holder: &Holder| (holder.lease, holder.standing, holder.is_certain);
        self.waiters == other.waiters && self.holders.iter().map(facts).eq(other.holders.iter().map(facts))
    }
}
