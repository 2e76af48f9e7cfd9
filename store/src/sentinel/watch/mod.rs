//! One monitored name: the tasks that poll its nodes and its other sentinels, and the loop that ties them to
//! its judge and its authority.

mod events;
mod formation;
mod gossip;
mod hello;
mod leading;
mod observer;
mod polling;
mod view;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{formation::Formation, gossip::Wires, leading::Leading};
pub use self::{
    gossip::{Gossip, PROTOCOL},
    hello::{CHANNEL, Hello},
    observer::{NodeState, Observer, Role},
    view::{Other, View},
};
use super::{
    context::{Complaint, Context},
    ledger::Ledger,
    monitor::Monitor,
};
use crate::{authority, clock::Moment, failover::Address};

const CALM_BEATS: u32 = 3;

pub type Group = authority::Group<Ledger, Wires>;

pub struct Watch {
    pub name: String,
    pub view: Mutex<View>,
    context: Arc<Context>,
    /// Tells the loop that the view has changed.
    wake: Notify,
    /// Tells the tasks that there is something to pass on at once.
    news: watch::Sender<()>,
    primary: watch::Sender<Option<Address>>,
    has_ended: watch::Sender<bool>,
}

/// Tasks for each of a changing set of addresses. They end when they are dropped.
#[derive(Default)]
struct Tasks(BTreeMap<Address, JoinSet<()>>);

impl Tasks {
    fn keep(&mut self, wanted: &[Address], start: impl Fn(&mut JoinSet<()>, Address)) {
        self.0.retain(|address, _| wanted.contains(address));
        for address in wanted {
            let tasks = self.0.entry(address.clone()).or_default();
            if tasks.is_empty() {
                start(tasks, address.clone());
            }
        }
    }
}

impl Watch {
    pub fn new(context: Arc<Context>, name: String, monitor: Monitor) -> Arc<Self> {
        Arc::new(Self {
            view: Mutex::new(View::new(&context, &name, monitor)),
            name,
            context,
            wake: Notify::new(),
            news: watch::Sender::new(()),
            primary: watch::Sender::new(None),
            has_ended: watch::Sender::new(false),
        })
    }

    pub fn end(&self) {
        self.has_ended.send_replace(true);
    }

    /// Watches until [`Self::end`].
    pub async fn run(self: Arc<Self>) {
        let (mut has_ended, mut complaint) = (self.has_ended.subscribe(), Complaint::default());
        let quorum = self.view.lock().monitor.rules.quorum;
        self.tell_of_primary(&self.view.lock(), "+monitor", &format!(" quorum {quorum}"));
        let lives = async {
            loop {
                complaint.raise(format!("{}: {}; starting over", self.name, self.live().await));
                self.close_group().await;
                sleep(Duration::from_secs(1)).await;
                let mut view = self.view.lock();
                *view = View::new(&self.context, &self.name, view.monitor.clone());
            }
        };
        tokio::select! {
            biased;
            _ = has_ended.wait_for(|has_ended| *has_ended) => {}
            () = lives => {}
        }
        self.close_group().await;
    }

    /// Returns only to say why the watch must start over.
    async fn live(self: &Arc<Self>) -> String {
        let (mut nodes, mut others) = (Tasks::default(), Tasks::default());
        let (mut formation, mut leading) = (Formation::default(), Leading::default());
        loop {
            if let Err(cause) = formation.step(self).await {
                return cause;
            }
            let (now, group) = (Moment::now(), self.group());
            if let Some(cause) = group.as_ref().and_then(|group| group.breakdown()) {
                return format!("its authority has stopped here: {cause}");
            }
            let interval = {
                let mut view = self.view.lock();
                view.follow_group(&self.context, now);
                view.judge.tick(now);
                if let Some(group) = group {
                    leading.step(self, &mut view, &group, now);
                }
                self.tell_events(&mut view, now);
                nodes.keep(&view.judge.nodes().keys().cloned().collect::<Vec<_>>(), |tasks, address| {
                    if self.context.config.fixed.is_none() {
                        tasks.spawn(self.clone().greet(address.clone()));
                    }
                    tasks.spawn(self.clone().poll(address));
                });
                others.keep(&view.others.keys().cloned().collect::<Vec<_>>(), |tasks, address| {
                    tasks.spawn(self.clone().gossip_with(address));
                });
                view.judge.rules.poll_interval()
            };
            let _ = timeout(until_beat(interval), self.wake.notified()).await;
        }
    }

    pub fn group(&self) -> Option<Arc<Group>> {
        self.view.lock().group.clone()
    }

    pub async fn close_group(&self) {
        let Some(group) = self.group() else { return };
        group.close().await;
        let mut view = self.view.lock();
        (view.group, view.claim) = (None, None);
    }

    /// Waits between two calls to a node or another sentinel. While all is well, only the primary is asked often.
    async fn rest(&self, address: &Address, news: &mut watch::Receiver<()>) {
        let interval = {
            let view = self.view.lock();
            let (judge, interval) = (&view.judge, view.judge.rules.poll_interval());
            let has_room = judge.rules.down_after >= 3 * CALM_BEATS * interval;
            if has_room && address != judge.primary() && view.is_calm() {
                CALM_BEATS * interval
            } else {
                interval
            }
        };
        let _ = timeout(until_beat(interval), news.changed()).await;
    }
}

/// All that is done at intervals falls on the same beats, which wakes the thread once for all of it.
fn until_beat(interval: Duration) -> Duration {
    interval
        - Duration::from_micros(((Moment::now() - Moment::BOOT).as_micros() % interval.as_micros()) as u64)
}
