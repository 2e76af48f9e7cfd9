//! Watching a name. However many watch it on this node, one task inspects it when the voters report a change.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use lockd_store::voter::Name;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{Error, Holder, Lock, Locks, call::checked_name, handle::Message};

/// A busy name is inspected no more often, so a watcher sees its latest state, and not each one.
const LEAST_GAP: Duration = Duration::from_millis(5);
/// A quiet one is inspected this often, which notices a lost quorum.
const POLL: Duration = Duration::from_secs(1);
const MOST_WATCHED: usize = 1 << 16;

pub(super) type Latest = watch::Sender<Option<Result<Arc<Lock>, Error>>>;

impl Locks {
    /// The lock as it is now, and after each change of its holders or waiters. An error ends it.
    pub fn watch(&self, name: &str) -> Result<impl Stream<Item = Result<Arc<Lock>, Error>> + use<>, Error> {
        let (name, mut watched) = (checked_name(name)?, self.watched());
        let mut states = match watched.get(&name) {
            Some(latest) => latest.subscribe(),
            None if watched.len() >= MOST_WATCHED => {
                return Err(Error::Limit(format!(
                    "this node watches {MOST_WATCHED} names, which is its limit"
                )));
            }
            None => {
                let ((latest, states), changed) = (watch::channel(None), Arc::new(Notify::new()));
                watched.insert(name.clone(), latest.clone());
                self.send(Message::Watch(name.clone(), Some(changed.clone())));
                tokio::spawn(self.clone().follow(name, latest, changed));
                states
            }
        };
        states.mark_changed();
        Ok(stream::unfold(states, async |mut states| {
            loop {
                states.changed().await.ok()?;
                let state = states.borrow_and_update().clone();
                if let Some(state) = state {
                    return Some((state, states));
                }
            }
        }))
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
                std::future::ready(term.is_none() || std::mem::replace(&mut last, term) != term)
            },
        ))
    }

    async fn follow(self, name: Name, latest: Latest, changed: Arc<Notify>) {
        loop {
            let state = self.inspect(&name).await.map(Arc::new);
            let has_failed = state.is_err();
            latest.send_if_modified(|old| {
                let is_same = matches!((&*old, &state), (Some(Ok(old)), Ok(new)) if old.is_like(new));
                *old = Some(state);
                !is_same
            });
            if !has_failed {
                let due = async { tokio::join!(sleep(LEAST_GAP), timeout(POLL, changed.notified())) };
                tokio::select! {
                    _ = due => {}
                    () = latest.closed() => {}
                    _ = self.stopping() => {}
                }
            }
            let mut watched = self.watched();
            if has_failed || latest.is_closed() {
                watched.remove(&name);
                return self.send(Message::Watch(name, None));
            }
        }
    }
}

impl Lock {
    /// Whether only the time that the holders have left differs.
    fn is_like(&self, other: &Self) -> bool {
        let facts = |holder: &Holder| (holder.lease, holder.standing, holder.is_certain);
        self.waiters == other.waiters && self.holders.iter().map(facts).eq(other.holders.iter().map(facts))
    }
}
