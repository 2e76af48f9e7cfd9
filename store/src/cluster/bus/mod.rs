//! Runs a [`Member`] on a thread of its own, with its connections, its files and its seat in the authority.

mod answering;
mod errands;
mod governing;
mod saved;
mod wire;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};

pub use self::{errands::Errand, wire::MOST_BYTES};
use self::{
    governing::Group,
    saved::Saved,
    wire::{Dialer, Outbox, frame},
};
pub use super::message::GREETING;
use super::{Edit, Health, Map, Member, NodeId, TICK, message::Request};
use crate::{
    access::Access,
    clock::Moment,
    failover::{Address, AuthorityId, DataId, Offset, Primary, Report, RunId},
    journal::OpenError,
    socket::{ClientTls, Socket},
};

/// A server that has not reported for so long is taken to hang, and its node falls silent.
const STALE: Duration = Duration::from_millis(500);
/// The server is told the other nodes' offsets this often.
const REFRESH: Duration = Duration::from_secs(1);

/// What the bus goes by.
#[derive(Clone, Default)]
pub struct Settings {
    pub timeout: Duration,
    /// What it asks of other nodes, and what it gives them.
    pub access: Access,
    pub own_password: String,
    pub tls: ClientTls,
    /// With an empty host if the node has to learn that.
    pub address: Address,
}

/// The cluster as the server is to see it.
pub struct View {
    pub id: NodeId,
    pub map: Arc<Map>,
    pub health: Health,
    pub offsets: BTreeMap<NodeId, Offset>,
    /// How many vote in the authority, if this node is one of them and that is settled.
    pub voters: usize,
}

/// What the bus tells the server.
pub enum News {
    View(View),
    Published(Vec<u8>, Vec<u8>),
}

/// An errand's outcome, and a view that has it.
pub type Done = (Result<(), String>, View);

/// What the server and the acceptor tell the bus.
pub enum Call {
    Connection(Socket),
    Report(Box<(Report, Settings)>),
    Errand(Errand, Box<dyn FnOnce(Done) + Send>),
    Publish(Vec<u8>, Vec<u8>),
}

pub type Door = mpsc::UnboundedSender<Call>;

struct State {
    member: Member,
    saved: Saved,
    settings: Settings,
    report: Option<(Report, Moment)>,
    group: Option<Arc<Group>>,
    /// For gossip, and for what clients publish, which must not hold gossip up.
    outboxes: [BTreeMap<NodeId, Outbox>; 2],
    told: (Health, Moment),
}

pub struct Bus {
    state: Mutex<State>,
    dir: PathBuf,
    dialer: Dialer,
    /// Held while this node joins, founds or leaves a cluster.
    joining: tokio::sync::Mutex<()>,
    /// Connections for proposals, between their uses.
    links: Mutex<Vec<wire::Link>>,
    tell: Box<dyn Fn(News) + Send + Sync>,
}

fn fresh_id() -> NodeId {
    NodeId::parse(crate::random::random_name().as_bytes()).expect("it has forty hexadecimal digits")
}

/// Its record is made right when it joins or founds a cluster.
fn lone_map(id: NodeId, address: Address) -> Map {
    Map::lone(id, AuthorityId::random(), Primary { address, data: DataId(0), run: RunId(0) })
}

impl State {
    fn view(&self) -> View {
        let (member, offsets) =
            (&self.member, self.member.told().map(|(id, _, offset)| (id, offset)).collect());
        let voters = self.group.as_ref().map_or(0, |group| {
            let seating = group.seating();
            if seating.voters.contains(&group.seat) && !seating.is_changing {
                seating.voters.len()
            } else {
                0
            }
        });
        View { voters, id: member.id, map: member.map().clone(), health: member.health().clone(), offsets }
    }

    fn outbox(&mut self, lane: usize, to: NodeId, dialer: &Dialer) -> Option<&Outbox> {
        let address = &self.member.map().nodes.get(&to)?.address;
        if self.outboxes[lane].get(&to).is_none_or(|outbox| outbox.address != *address) {
            self.outboxes[lane].insert(to, Outbox::open(dialer.clone(), address.clone()));
        }
        self.outboxes[lane].get(&to)
    }
}

impl Bus {
    /// Also gives the view that the server starts with.
    pub fn open(
        dir: PathBuf,
        settings: Settings,
        tell: Box<dyn Fn(News) + Send + Sync>,
    ) -> Result<(Arc<Self>, View), OpenError> {
        let (mut saved, latest) = Saved::open(&dir)?;
        let (id, map) = latest.unwrap_or_else(|| {
            let id = fresh_id();
            (id, lone_map(id, settings.address.clone()))
        });
        saved.save(id, &map, true).map_err(|cause| OpenError::io(&dir, cause))?;
        let (now, (outboxes, report, group)) = (Moment::now(), Default::default());
        let mut member = Member::new(now, id, Arc::new(map), settings.timeout, crate::random_id());
        member.tick(now, None);
        let dialer = Dialer::new(settings.own_password.clone(), settings.tls.clone());
        let state =
            State { member, saved, settings, report, group, outboxes, told: (Health::default(), now) };
        let (view, (joining, links)) = (state.view(), Default::default());
        Ok((Arc::new(Self { state: Mutex::new(state), dir, dialer, joining, links, tell }), view))
    }

    /// Runs until it is dropped.
    pub async fn run(self: &Arc<Self>, mut calls: mpsc::UnboundedReceiver<Call>) {
        let (mut ticks, mut proposing) = (interval(TICK), JoinSet::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let serving = async {
            loop {
                tokio::select! {
                    Some(call) = calls.recv() => self.take(call),
                    _ = ticks.tick() => {
                        proposing.try_join_next();
                        if let Some(edit) = self.tick(proposing.is_empty()) {
                            let bus = self.clone();
                            proposing.spawn(async move { bus.try_edit(edit, false).await });
                        }
                    }
                }
            }
        };
        tokio::join!(serving, self.govern());
    }

    fn take(self: &Arc<Self>, call: Call) {
        match call {
            Call::Connection(stream) => drop(tokio::spawn(self.clone().answer_all(stream))),
            Call::Report(both) => {
                let (mut state, (report, settings)) = (self.state.lock(), *both);
                self.dialer.password.lock().clone_from(&settings.own_password);
                state.member.set_timeout(settings.timeout);
                (state.report, state.settings) = (Some((report, Moment::now())), settings);
            }
            Call::Errand(errand, then) => {
                let bus = self.clone();
                tokio::spawn(async move {
                    let outcome = bus.run_errand(errand).await;
                    // Under the lock, so that views reach the server in their order.
                    let state = bus.state.lock();
                    then((outcome, state.view()));
                });
            }
            Call::Publish(channel, payload) => {
                let mut state = self.state.lock();
                let (map, own) = (state.member.map().clone(), state.member.id);
                let Some(cluster) = map.cluster else { return };
                let frame = frame(&Request::Publish { cluster, channel, payload });
                for &to in map.nodes.keys().filter(|id| **id != own) {
                    state.outbox(1, to, &self.dialer).inspect(|outbox| outbox.send(frame.clone()));
                }
            }
        }
    }

    /// Gives what to propose, if it `may_propose`.
    fn tick(&self, may_propose: bool) -> Option<Edit> {
        let (now, mut state) = (Moment::now(), self.state.lock());
        let report =
            state.report.as_ref().filter(|(_, at)| now - *at < STALE).map(|(report, _)| report.clone());
        state.member.seat = state.group.as_ref().map(|group| (group.seat, group.is_leader()));
        state.member.tick(now, report);
        self.flush(&mut state);
        if *state.member.health() != state.told.0 || now - state.told.1 >= REFRESH {
            self.tell_view(&mut state);
        }
        let (own, id) = (self.own_address(&state), state.member.id);
        let has_moved =
            !own.host.is_empty() && state.member.map().nodes.get(&id).is_some_and(|node| node.address != own);
        may_propose
            .then(|| if has_moved { Some(Edit::Moved(id, own)) } else { state.member.proposal(now) })?
    }

    fn own_address(&self, state: &State) -> Address {
        let learnt = self.dialer.local.lock().filter(|_| state.settings.address.host.is_empty());
        learnt.map_or_else(
            || state.settings.address.clone(),
            |host| Address { host: host.to_string(), ..state.settings.address },
        )
    }

    fn flush(&self, state: &mut State) {
        for (to, envelope) in state.member.take_messages() {
            state.outbox(0, to, &self.dialer).inspect(|outbox| outbox.send(frame(&Request::Note(envelope))));
        }
    }

    fn tell_view(&self, state: &mut State) {
        state.told = (state.member.health().clone(), Moment::now());
        (self.tell)(News::View(state.view()));
    }

    /// Saves a map, and only then acts on it.
    fn adopt(&self, state: &mut State, id: NodeId, map: Map) -> Result<(), String> {
        let (old, now) = (state.member.map(), Moment::now());
        let place = |map: &Map| map.cluster.zip(map.nodes.get(&id).map(|node| node.shard));
        let (must_sync, is_other) = (
            place(&map).is_none() || place(&map) != place(old),
            map.cluster != old.cluster || id != state.member.id,
        );
        state
            .saved
            .save(id, &map, must_sync)
            .map_err(|cause| format!("cannot save the cluster's map: {cause}"))?;
        state.outboxes.iter_mut().for_each(|outboxes| outboxes.retain(|id, _| map.nodes.contains_key(id)));
        if is_other {
            state.member = Member::new(now, id, Arc::new(map), state.settings.timeout, crate::random_id());
            state.member.tick(now, None);
        } else {
            state.member.adopt(now, Arc::new(map));
        }
        self.tell_view(state);
        Ok(())
    }

    /// Adopts it if it is a later one of this cluster.
    fn offer(&self, map: Map) -> Result<(), String> {
        let mut state = self.state.lock();
        let id = state.member.id;
        if state.member.is_news(&map) { self.adopt(&mut state, id, map) } else { Ok(()) }
    }

    fn map(&self) -> Arc<Map> {
        self.state.lock().member.map().clone()
    }
}
