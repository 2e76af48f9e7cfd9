//! The RESP server: one thread that owns the keyspace and every client, and so takes no lock.
//!
//! Each turn reads from the clients that have sent something, runs their commands in batches, does a slice
//! of background work, and then writes to each client once.

mod acceptor;
mod blocking;
mod buffers;
mod client;
mod dispatch;
mod followers;
mod input;
mod lifecycle;
mod listeners;
mod notify;
mod observe;
mod outbox;
mod output;
mod pubsub;
mod tracking;
mod watch;

use std::{
    collections::VecDeque,
    io, mem,
    sync::mpsc,
    time::{Duration, SystemTime},
};

use mio::{Events, Poll, Token};
use slotmap::{KeyData, SlotMap};

use self::{acceptor::Message, blocking::Blocking, followers::Followers, pubsub::PubSub, tracking::Tracker};
pub use self::{
    acceptor::{Intercom, accept},
    client::{Client, ClientKey, Ending, ReplyMode, Transaction},
    dispatch::Pause,
    listeners::listen,
    notify::Notifications,
    observe::{SlowCommand, Stats},
    pubsub::Topic,
    tracking::Tracking,
};
use crate::{
    Config,
    clock::Moment,
    keyspace::{Keyspace, Millis, Room},
    scripting::Scripting,
    voter::driver::Door,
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
    /// Set while a script that has run too long lets other clients be told so.
    busy: Option<&'static str>,
    pub stopping: bool,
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
            run_id: std::iter::repeat_with(|| fastrand::digit(16)).take(40).collect(),
            keys: Keyspace::new(config.databases),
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
            stopping: false,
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
        self.slowlog.truncate(self.config.slowlog_max_len);
        self.has_background_work = true;
    }

    pub fn client(&self) -> &Client {
        &self.clients[self.current]
    }

    pub fn client_mut(&mut self) -> &mut Client {
        &mut self.clients[self.current]
    }

    /// Serves until it is told to stop.
    pub fn run(&mut self) {
        while !self.stopping {
            let is_idle = self.runnable.is_empty() && !self.has_background_work;
            let deadlines = [self.blocking.deadline(), self.pause.map(|pause| pause.until)];
            let deadline = deadlines.into_iter().flatten().fold(self.next_upkeep, Moment::min);
            self.wait(if is_idle { deadline - self.clock } else { Duration::ZERO });
            let began = self.clock;
            self.serve_runnable();
            self.keep_time();
            self.flush();
            self.clock = Moment::now();
            self.stats.longest_turn = self.stats.longest_turn.max(self.clock - began);
        }
    }

    /// For a script that has run too long: answers other clients, with `error` unless their command is
    /// allowed while the server is busy. Says whether the server is to stop.
    pub fn serve_while_busy(&mut self, error: &'static str) -> bool {
        let before = (self.keys.now, self.busy.replace(error), self.keys.effects.recorded);
        self.wait(Duration::ZERO);
        self.serve_runnable();
        self.flush();
        (self.keys.now, self.busy, self.keys.effects.recorded) = before;
        self.stopping
    }

    fn wait(&mut self, timeout: Duration) {
        let mut events = self.events.take().unwrap_or_else(|| Events::with_capacity(1024));
        // It fails only if a signal interrupts it.
        let _ = self.poll.poll(&mut events, Some(timeout));
        self.clock = Moment::now();
        for event in &events {
            if event.token() == INTERCOM {
                self.take_messages();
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

    fn take_messages(&mut self) {
        while let Ok(message) = self.messages.try_recv() {
            match message {
                Message::Client(stream) => self.admit(stream),
                Message::Stop => self.stopping = true,
            }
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
