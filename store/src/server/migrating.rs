//! Moves keys to another server. The copy is made on a thread of its own; meanwhile the keys can be read, and
//! commands that would change them wait.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use foldhash::HashSet;

use super::{
    ClientKey, Server,
    acceptor::{Intercom, Message},
};
use crate::{
    cluster::Slot,
    commands::{Listed, Outcome, flags::*},
    failover::Address,
    keyspace::Keyspace,
    rdb,
    resp::{Args, Replies},
    socket::{ClientTls, Socket},
};

/// A slot whose keys may have copies at their target is emptied so many keys at a time.
const DRAIN_BATCH: usize = 100;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// What `MIGRATE` says beside its keys.
pub struct Trip {
    pub to: Address,
    pub db: i64,
    pub timeout: Duration,
    pub keeps: bool,
    pub replaces: bool,
    /// The words after `AUTH`.
    pub login: Vec<Vec<u8>>,
}

type Connection = BufReader<Socket>;

/// A thread that delivers one parcel after another. It ends when this is dropped.
#[derive(Clone)]
struct Courier(mpsc::Sender<Box<Parcel>>);

impl Courier {
    fn hire(intercom: Intercom) -> io::Result<Self> {
        let (courier, parcels) = mpsc::channel::<Box<Parcel>>();
        thread::Builder::new().name("migrate".into()).spawn(move || {
            for mut parcel in parcels {
                parcel.failure = parcel.deliver().err();
                intercom.send(Message::Delivered(parcel));
            }
        })?;
        Ok(Self(courier))
    }
}

/// Keys on their way.
pub struct Parcel {
    client: Option<ClientKey>,
    /// Whether `CLUSTER TRIP` goes before the keys.
    is_marked: bool,
    db: usize,
    trip: Trip,
    tls: ClientTls,
    /// The commands that must succeed before the keys are sent.
    preamble: Vec<Vec<Vec<u8>>>,
    restores: Replies,
    /// Each key with its dump.
    keys: Vec<(Vec<u8>, Vec<u8>)>,
    /// The server's count of changes when they were dumped.
    changes: u64,
    /// For each key that has been answered for, the target's error, if any.
    answers: Vec<Option<String>>,
    failure: Option<io::Error>,
    connection: Option<Connection>,
    courier: Courier,
}

#[derive(Default)]
pub struct Migrations {
    moving: HashSet<(usize, Vec<u8>)>,
    /// The last connection and the last courier, since a slot takes many trips.
    idle: Option<(Address, Connection)>,
    courier: Option<Courier>,
    /// When the last trip failed, or the first began. It only rises.
    since: u64,
    /// Why a doubtful slot could not be drained, as it was last logged.
    complaint: Option<String>,
}

impl Parcel {
    fn deliver(&mut self) -> io::Result<()> {
        let mut connection = match self.connection.take().filter(|it| it.get_ref().is_quiet()) {
            Some(connection) => connection,
            None => BufReader::new(Socket::connect(&self.trip.to, &self.tls)?),
        };
        connection.get_ref().tcp().set_read_timeout(Some(self.trip.timeout))?;
        connection.get_ref().tcp().set_write_timeout(Some(self.trip.timeout))?;
        // Each is answered first: keys that followed a refused SELECT would land in another database.
        for words in &self.preamble {
            let mut command = Replies::default();
            command.bulks(words);
            connection.get_mut().write_all(command.bytes())?;
            if let Some(error) = read_error(&mut connection)? {
                self.answers = vec![Some(error); self.keys.len()];
                return Ok(());
            }
        }
        connection.get_mut().write_all(self.restores.bytes())?;
        if self.is_marked {
            read_error(&mut connection)?;
        }
        for _ in &self.keys {
            self.answers.push(read_error(&mut connection)?);
        }
        self.connection = Some(connection);
        Ok(())
    }
}

/// Reads `OK`, or else an error's text.
fn read_error(connection: &mut Connection) -> io::Result<Option<String>> {
    let mut line = String::new();
    connection.take(4096).read_line(&mut line)?;
    match line.trim_end() {
        "+OK" => Ok(None),
        line => Ok(Some(line.strip_prefix('-').ok_or(io::ErrorKind::UnexpectedEof)?.into())),
    }
}

/// Deletes a key that is now another server's, on the replicas and in the log too.
pub(super) fn delete_moved(keys: &mut Keyspace, key: &[u8]) {
    if keys.delete(key) {
        keys.effects.record(keys.selected, [b"DEL", key]);
    }
}

impl Server {
    /// Whether a command must wait for keys that are on their way.
    #[inline]
    pub(super) fn meets_moving_keys(&self, command: &Listed, flags: Flags, args: Args<'_>) -> bool {
        let moving = &self.migrations.moving;
        !moving.is_empty() && flags & (WRITE | MAY_REPLICATE) != 0 && !command.is(PUBSUB) && {
            let keys = self.keys_of(command, args);
            // A script may use keys that it has not named, in a cluster those of the same slot.
            let may_use = |key: &[u8]| match command.is(NESTS) {
                true => self.cluster.is_none() || moving.iter().any(|(_, it)| Slot::of(it) == Slot::of(key)),
                false => moving.contains(&(self.keys.selected, key.into())),
            };
            keys.args().len() == 0 || keys.args().from(0).any(may_use)
        }
    }

    /// Says whether any of the keys is there. If so, the client is answered later.
    pub fn migrate<'k>(
        &mut self,
        client: Option<ClientKey>,
        mut trip: Trip,
        names: impl Iterator<Item = &'k [u8]>,
    ) -> Outcome<bool> {
        if self.is_nested {
            return Err("ERR MIGRATE cannot be part of a transaction or a script here".into());
        }
        let (db, now, is_cluster) = (self.keys.selected, self.keys.now, self.cluster.is_some());
        let (mut preamble, mut commands, mut keys, mut seen) =
            (Vec::new(), Replies::default(), Vec::new(), HashSet::default());
        let mark = self.mark_for(&trip.to);
        mark.iter().for_each(|words| commands.bulks(words));
        for key in names.filter(|key| seen.insert(*key)) {
            if self.target_of(Slot::of(key)) == Some(&trip.to) {
                if trip.keeps {
                    return Err("ERR COPY would leave the key on both sides of its slot's move".into());
                }
                // While its slot is moving out, a key that is here is the true one.
                trip.replaces = true;
            }
            let Some(entry) = self.keys.peek(key) else { continue };
            let (ttl, dump) = (
                entry.deadline().map_or(0, |deadline| (deadline - now).max(1)).to_string(),
                rdb::dump(entry),
            );
            let words = [
                if is_cluster { &b"RESTORE-ASKING"[..] } else { b"RESTORE" },
                key,
                ttl.as_bytes(),
                &dump,
                b"REPLACE",
            ];
            commands.bulks(&words[..4 + usize::from(trip.replaces)]);
            keys.push((key.to_vec(), dump));
        }
        if keys.is_empty() {
            return Ok(false);
        }
        preamble
            .extend((!trip.login.is_empty()).then(|| [vec![b"AUTH".to_vec()], trip.login.clone()].concat()));
        preamble.extend((!is_cluster).then(|| vec![b"SELECT".to_vec(), trip.db.to_string().into()]));
        let moving: Vec<_> = keys.iter().map(|(key, _)| (db, key.clone())).collect();
        // A connection that has logged in is not lent to a command that has not.
        let connection = self
            .migrations
            .idle
            .take()
            .filter(|(to, _)| *to == trip.to && trip.login.is_empty())
            .map(|(_, it)| it);
        let courier = self.migrations.courier.take().map_or_else(|| Courier::hire(self.intercom.clone()), Ok);
        let courier = courier.map_err(|cause| format!("ERR cannot start a thread: {cause}"))?;
        let parcel = Box::new(Parcel {
            client,
            is_marked: mark.is_some(),
            db,
            trip,
            tls: self.config.tls.cluster(),
            preamble,
            restores: commands,
            keys,
            changes: self.keys.effects.changes,
            answers: Vec::new(),
            failure: None,
            connection,
            courier: courier.clone(),
        });
        courier.0.send(parcel).map_err(|_| "ERR the thread that moves keys has ended")?;
        self.migrations.moving.extend(moving);
        client.into_iter().for_each(|key| self.clients[key].is_awaiting = true);
        Ok(true)
    }

    /// A trip that has failed may yet arrive, after its keys have been moved again and changed. So one to a node of this
    /// cluster has a mark that is higher after each failure and each failover, and the target refuses any but the highest.
    fn mark_for(&mut self, to: &Address) -> Option<[String; 5]> {
        let view = &self.cluster.as_ref()?.view;
        let (id, shard) =
            view.map.shard_of(view.id).filter(|_| view.map.nodes.values().any(|it| it.address == *to))?;
        if self.migrations.since == 0 {
            self.migrations.since = self.keys.now as u64;
        }
        let [id, epoch, since] =
            [id.0, shard.record.epoch.0, self.migrations.since].map(|number| number.to_string());
        Some(["CLUSTER".into(), "TRIP".into(), id, epoch, since])
    }

    /// Where a slot is moving to.
    fn target_of(&self, slot: Slot) -> Option<&Address> {
        let cluster = self.cluster.as_ref()?;
        Some(&cluster.view.map.shards.get(cluster.shard()?.migrating.get(&slot)?)?.record.primary.address)
    }

    pub(super) fn handle_delivered(&mut self, mut parcel: Parcel) {
        let mut error = parcel
            .failure
            .as_ref()
            .map(|cause| format!("IOERR error or timeout talking to the target instance: {cause}"));
        if error.is_some() {
            self.migrations.since = (self.migrations.since + 1).max(self.keys.now as u64);
        }
        let is_unchanged = parcel.changes == self.keys.effects.changes;
        let may_delete = self.refusal(WRITE).is_none() && !parcel.trip.keeps;
        self.keys.effects.wanted = self.has_followers();
        for (at, (key, dump)) in parcel.keys.iter().enumerate() {
            let is_gone = match parcel.answers.get(at) {
                Some(Some(refusal)) => {
                    error.get_or_insert(format!("ERR Target instance replied with error: {refusal}"));
                    true
                }
                // Only a command that does not declare its keys can have changed one.
                Some(None) if may_delete => self.keys.within(parcel.db, |keys| {
                    let is_same =
                        is_unchanged || keys.peek(key).is_none_or(|entry| rdb::dump(entry) == *dump);
                    if is_same {
                        delete_moved(keys, key);
                    }
                    is_same
                }),
                _ => false,
            };
            if !is_gone && !parcel.trip.keeps {
                error.get_or_insert(
                    "ERR a key has changed, or the node's role, while it was copied; it is still here".into(),
                );
                let is_moving = self.target_of(Slot::of(key)).is_some();
                self.cluster
                    .iter_mut()
                    .filter(|_| is_moving)
                    .for_each(|it| _ = it.doubtful.insert(Slot::of(key)));
            }
            self.migrations.moving.remove(&(parcel.db, key.clone()));
        }
        self.pass_on_events();
        self.migrations.idle = parcel
            .connection
            .take()
            .filter(|_| parcel.trip.login.is_empty())
            .map(|it| (parcel.trip.to.clone(), it));
        self.migrations.courier = Some(parcel.courier);
        self.wake_postponed();
        match (parcel.client, error) {
            (Some(key), error) => self.answer_late(key, |server, reply| {
                server.keys.effects.pending.read_all();
                match error {
                    Some(error) => server.answer_error(&error, reply),
                    None => reply.ok(),
                }
            }),
            (None, None) => self.drain_doubtful(),
            (None, error) if error == self.migrations.complaint => {}
            (None, Some(error)) => {
                let error = self.migrations.complaint.insert(error);
                tracing::warn!("a moving slot takes no writes until its keys are at their target: {error}");
            }
        }
    }

    /// Goes on with the move of a slot whose keys may have copies at their target.
    pub(super) fn drain_doubtful(&mut self) {
        let slot = self.cluster.as_ref().and_then(|cluster| fastrand::choice(&cluster.doubtful).copied());
        let Some((slot, to)) = slot.and_then(|slot| Some((slot, self.target_of(slot)?.clone()))) else {
            return;
        };
        if !self.migrations.moving.is_empty() || self.pause.is_some() || self.refusal(WRITE).is_some() {
            return;
        }
        let keys: Vec<Vec<u8>> = self.keys.db().keys_in(slot).take(DRAIN_BATCH).map(Vec::from).collect();
        self.cluster
            .iter_mut()
            .filter(|_| keys.is_empty())
            .for_each(|cluster| _ = cluster.doubtful.remove(&slot));
        let login = Some(self.config.bus_settings().own_password).filter(|it| !it.is_empty()).map(Vec::from);
        let trip = Trip {
            to,
            db: 0,
            timeout: DRAIN_TIMEOUT,
            keeps: false,
            replaces: true,
            login: login.into_iter().collect(),
        };
        let _ = self.migrate(None, trip, keys.iter().map(Vec::as_slice));
    }
}
