//! The RESP server: one thread that owns the keyspace and every client, and so takes no lock.
//!
//! Each turn reads from the clients that have sent something, runs their commands in batches, does a slice
//! of background work, hands the turn's writes to the log and the replicas, and then writes to each client once.

mod acceptor;
mod blocking;
mod buffers;
mod client;
mod cluster;
mod dispatch;
mod downstream;
mod followers;
mod gate;
mod handover;
mod input;
mod lifecycle;
mod listeners;
mod loading;
mod migrating;
mod notify;
mod observe;
mod outbox;
mod output;
mod pubsub;
mod replay;
mod roles;
mod saving;
mod shutdown;
mod tracking;
mod upstream;
mod watch;

use std::{
    collections::VecDeque,
    io, mem,
    sync::mpsc,
    time::{Duration, SystemTime},
};

use mio::{Events, Poll, Token};
use slotmap::{KeyData, SlotMap};

use self::{
    acceptor::Message, blocking::Blocking, followers::Followers, gate::Gate, migrating::Migrations,
    pubsub::PubSub, roles::Replication, saving::Saving, tracking::Tracker,
};
pub use self::{
    acceptor::{Intercom, accept},
    client::{Client, ClientKey, Ending, Peer, ReplyMode, Transaction},
    cluster::Cluster,
    dispatch::{Busy, Pause},
    downstream::Stage,
    gate::Awaited,
    handover::Handover,
    listeners::listen,
    migrating::Trip,
    notify::Notifications,
    observe::{SlowCommand, Stats},
    pubsub::Topic,
    roles::Role,
    saving::LogState,
    shutdown::Shutdown,
    tracking::Tracking,
    upstream::Link,
};
use crate::{
    Config,
    clock::Moment,
    collections::Millis,
    keyspace::{Keyspace, Room},
    scripting::Scripting,
    voter::door::Door,
};

/// The version of Redis whose behaviour the commands follow.
pub const REDIS_VERSION: &str = "7.0.15";

/// How often timeouts, limits and expiry are looked at.
const UPKEEP: Duration = Duration::from_millis(50);
/// Background work yields to clients after this long.
const SLICE: Duration = Duration::from_micros(500);
const INTERCOM: Token = Token(0);

pub struct Server {
    pub config: Config,
    /// New at each start.
    pub run_id: String,
    pub keys: Keyspace,
    pub clients: SlotMap<ClientKey, Client>,
    /// Whose command is running.
    pub current: ClientKey,
    pub pubsub: PubSub,
    pub blocking: Blocking,
    pub tracker: Tracker,
    pub scripting: Scripting,
    /// Whether there was no room for more data when the running command came.
    pub is_full: bool,
    /// By database.
    watchers: Vec<Followers>,
    pub monitors: Vec<ClientKey>,
    pub slowlog: VecDeque<SlowCommand>,
    pub stats: Stats,
    pub pause: Option<Pause>,
    busy: Option<Busy>,
    /// What other threads have sent meanwhile.
    put_off: Vec<Message>,
    pub is_loading: bool,
    pub saving: Saving,
    pub replication: Replication,
    pub cluster: Option<Box<Cluster>>,
    migrations: Migrations,
    gate: Gate,
    pub shutdown: Option<Shutdown>,
    is_stopped: bool,
    /// Whether the running command is part of a transaction, a script or a replay.
    is_nested: bool,
    /// How many replies the running client has been given, unless one of its commands concerned its connection.
    plain_replies: Option<usize>,
    intercom: Intercom,
    /// Read after every command, or run of fast ones.
    pub clock: Moment,
    /// Whether the client's next command is like the one that is about to run.
    is_repeated: bool,
    /// When the keyspace's time is next set.
    next_milli: Moment,
    next_upkeep: Moment,
    has_background_work: bool,
    poll: Poll,
    events: Option<Events>,
    messages: mpsc::Receiver<Message>,
    voter: Door,
    /// Clients with input to read or to run.
    runnable: VecDeque<ClientKey>,
    /// Clients with output to write, or that are to be closed.
    unflushed: Vec<ClientKey>,
    /// What input is read into, unless the client has some left over.
    scratch: Vec<u8>,
    /// What all clients' buffers take.
    pub client_bytes: usize,
}

impl Server {
    pub fn new(config: Config, voter: Door) -> io::Result<(Self, Intercom)> {
        let (poll, (sender, messages), clock) = (Poll::new()?, mpsc::channel(), Moment::now());
        let intercom = Intercom::new(sender, mio::Waker::new(poll.registry(), INTERCOM)?);
        let mut server = Self {
            run_id: crate::random::random_name(),
            keys: if config.cluster.is_enabled {
                Keyspace::with_slots()
            } else {
                Keyspace::new(config.databases)
            },
            clients: SlotMap::with_key(),
            current: ClientKey::default(),
            pubsub: PubSub::default(),
            blocking: Blocking::new(config.databases),
            tracker: Tracker::default(),
            scripting: Scripting::default(),
            is_full: false,
            watchers: Followers::for_each_of(config.databases),
            monitors: Vec::new(),
            slowlog: VecDeque::new(),
            stats: Stats::new(clock),
            pause: None,
            busy: None,
            put_off: Vec::new(),
            is_loading: true,
            saving: Saving::default(),
            replication: Replication::new(&config, clock),
            cluster: None,
            migrations: Migrations::default(),
            gate: Gate::default(),
            shutdown: None,
            is_stopped: false,
            is_nested: false,
            plain_replies: None,
            intercom: intercom.clone(),
            clock,
            is_repeated: false,
            next_milli: clock,
            next_upkeep: clock,
            has_background_work: false,
            poll,
            events: None,
            messages,
            voter,
            runnable: VecDeque::new(),
            unflushed: Vec::new(),
            scratch: Vec::new(),
            client_bytes: 0,
            config,
        };
        server.apply_config();
        Ok((server, intercom))
    }

    /// Passes the settings on to the parts that keep their own copy.
    pub fn apply_config(&mut self) {
        (self.keys.packing, self.keys.eviction) = (self.config.packing, self.config.eviction);
        self.voter.set_access(&self.config.access);
        self.choose_expiry();
        self.slowlog.truncate(self.config.slowlog_max_len);
        self.has_background_work = true;
    }

    pub fn mode(&self) -> &'static str {
        if self.cluster.is_some() { "cluster" } else { "standalone" }
    }

    pub fn client(&self) -> &Client {
        &self.clients[self.current]
    }

    pub fn client_mut(&mut self) -> &mut Client {
        &mut self.clients[self.current]
    }

    /// Serves until it is told to stop.
    pub fn run(&mut self) {
        while !self.is_stopped {
            self.wait(self.patience());
            let began = self.clock;
            self.serve_runnable();
            if self.is_stopped {
                break;
            }
            self.keep_time();
            self.commit_and_save();
            self.tend_replication();
            self.release();
            self.confirm_upstream();
            self.flush();
            self.walk_on();
            self.tend_shutdown();
            self.clock = Moment::now();
            self.stats.longest_turn = self.stats.longest_turn.max(self.clock - began);
        }
        self.drop_replicas();
        // Pings are not logged. Without their length, the replicas would be ahead at the next start.
        self.log_head();
    }

    /// Closes the log and the connections. Freeing the keys may take seconds.
    pub fn into_keys(self) -> Keyspace {
        self.keys
    }

    /// How long there is nothing to do.
    fn patience(&self) -> Duration {
        let has_work = !self.runnable.is_empty() || self.has_background_work || !self.put_off.is_empty();
        let deadlines = [self.blocking.deadline(), self.gate.deadline(), self.pause.map(|pause| pause.until)];
        match self.saving.can_walk() {
            _ if has_work || self.can_feed_more() => Duration::ZERO,
            Some(true) => Duration::ZERO,
            Some(false) => Duration::from_millis(1),
            None if self.shutdown.is_some() => Duration::from_millis(1),
            None => deadlines.into_iter().flatten().fold(self.next_upkeep, Moment::min) - self.clock,
        }
    }

    /// Answers other clients in the middle of long work. Says whether the server is to stop.
    pub fn serve_while_busy(&mut self, busy: Busy) -> bool {
        let before = (
            self.keys.now,
            self.busy.replace(busy),
            self.keys.effects.recorded,
            mem::take(&mut self.is_nested),
        );
        self.wait(Duration::ZERO);
        self.serve_runnable();
        self.flush();
        (self.keys.now, self.busy, self.keys.effects.recorded, self.is_nested) = before;
        self.is_stopped
    }

    fn wait(&mut self, timeout: Duration) {
        let mut events = self.events.take().unwrap_or_else(|| Events::with_capacity(1024));
        // It fails only if a signal interrupts it.
        let _ = self.poll.poll(&mut events, Some(timeout));
        self.clock = Moment::now();
        mem::take(&mut self.put_off).into_iter().for_each(|message| self.take_message(message));
        for event in &events {
            if event.token() == INTERCOM {
                while let Ok(message) = self.messages.try_recv() {
                    self.take_message(message);
                }
                continue;
            }
            let key = KeyData::from_ffi(event.token().0 as u64).into();
            let Some(client) = self.clients.get_mut(key) else { continue };
            client.input.hung_up |= event.is_read_closed() || event.is_error();
            client.input.readable |= event.is_readable() || client.input.hung_up;
            let (readable, writable) = (client.input.readable, event.is_writable() && !client.out.is_empty());
            if readable {
                self.schedule(key);
            }
            if writable {
                self.schedule_flush(key);
            }
        }
        self.events = Some(events);
    }

    fn take_message(&mut self, message: Message) {
        match message {
            Message::Client(stream) => self.admit(stream),
            Message::Stop => self.shut_down(Shutdown { is_forced: true, ..Shutdown::default() }),
            message if self.busy.is_some() || self.is_loading && matches!(message, Message::Cluster(_)) => {
                self.put_off.push(message)
            }
            Message::Cluster(news) => self.handle_news(news),
            Message::Errand(client, acknowledge, done) => self.end_errand(client, acknowledge, *done),
            Message::Delivered(parcel) => self.handle_delivered(*parcel),
            Message::Log(event) => self.handle_log_event(event),
            Message::Written(written) => self.handle_written(written),
            Message::Dialed(attempt, joined) => self.handle_dialed(&attempt, joined),
        }
    }

    /// Sets the time that commands see, if a millisecond has passed.
    #[inline]
    fn set_time(&mut self) {
        if self.clock >= self.next_milli {
            let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.keys.now = wall.as_millis() as Millis;
            self.next_milli = self.clock + Duration::from_micros((1000 - wall.subsec_micros() % 1000).into());
        }
    }

    fn keep_time(&mut self) {
        self.set_time();
        self.time_out_blocked();
        if self.pause.is_some_and(|pause| pause.until <= self.clock) {
            self.unpause();
        }
        if self.clock >= self.next_upkeep {
            self.next_upkeep = self.clock + UPKEEP;
            self.has_background_work = true;
            self.tend_clients();
            self.report_to_bus();
            self.drain_doubtful();
            self.stats.sample(self.clock, self.keys.used_bytes());
        }
        if mem::take(&mut self.has_background_work) && self.pause.is_none() {
            self.work_in_background();
        }
    }

    fn work_in_background(&mut self) {
        self.keys.effects.wanted = self.has_followers();
        let (end, evicting) = (self.clock + SLICE, self.keys.make_room() == Room::Coming);
        let mut sweeping = true;
        while sweeping && self.clock < end {
            sweeping = self.keys.sweep();
            self.clock = Moment::now();
        }
        self.has_background_work = evicting || sweeping;
        self.pass_on_events();
        self.serve_blocked();
    }
}
