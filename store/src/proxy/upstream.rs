//! A connection to one node, and the commands that go over it together.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{Shared, topology::NodeIndex};
use crate::{
    access::without_echo,
    resp::{Framer, Protocol, Replies},
    socket::Stream,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Clients that get more from one node at once are dropped.
const MOST_REPLIES: usize = 1 << 30;
const READ_ROOM: usize = 16 << 10;

struct Connection {
    stream: Stream,
}

impl Connection {
    async fn open(shared: &Shared, node: NodeIndex, protocol: Protocol) -> io::Result<Self> {
        let address = shared.topology.borrow().nodes[node].address.clone();
        let stream = Stream::connect(&address, &shared.tls).await?;
        let (mut connection, mut words) = (Self { stream }, vec!["HELLO"]);
        words.push(if protocol == Protocol::Resp3 { "3" } else { "2" });
        let user = Some(&*shared.login.user).filter(|user| !user.is_empty()).unwrap_or("default");
        words.extend(
            ["AUTH", user, &shared.login.password].into_iter().filter(|_| !shared.login.password.is_empty()),
        );
        let (mut hello, mut errand) = (Replies::default(), Errand::default());
        hello.bulks(words);
        errand.queue(hello.bytes());
        connection.exchange(&mut errand).await?;
        match errand.input.strip_prefix(b"-") {
            Some(error) => {
                Err(io::Error::other(without_echo(&String::from_utf8_lossy(error.trim_ascii_end()))))
            }
            None => Ok(connection),
        }
    }

    /// A node says nothing unasked, except that it has gone.
    fn is_open(&self) -> bool {
        self.stream.is_quiet()
    }

    async fn exchange(&mut self, Errand { commands, count, input, ends, .. }: &mut Errand) -> io::Result<()> {
        let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
        let reading = async {
            let (mut framer, mut at) = (Framer::default(), 0);
            while ends.len() < *count {
                if let Some(length) = framer.frame(&input[at..])? {
                    at += length;
                    ends.push(at);
                    continue;
                }
                input.reserve(READ_ROOM);
                match reader.read_buf(input).await? {
                    0 => return Err(io::Error::other("it closed the connection")),
                    _ if input.len() > MOST_REPLIES => return Err(io::ErrorKind::OutOfMemory.into()),
                    _ => {}
                }
            }
            Ok(())
        };
        tokio::try_join!(biased; writer.write_all(commands), reading).map(drop)
    }
}

/// Why some commands have no reply.
#[derive(Clone)]
pub struct Failure {
    pub cause: String,
    pub may_have_run: bool,
    pub is_overlong: bool,
}

/// Commands for one node, and then their replies.
#[derive(Default)]
pub struct Errand {
    commands: Vec<u8>,
    count: usize,
    input: Vec<u8>,
    /// Where each reply ends in the input.
    ends: Vec<usize>,
    pub failure: Option<Failure>,
}

impl Errand {
    /// Says where its reply will be.
    #[inline]
    pub fn queue(&mut self, command: &[u8]) -> usize {
        self.commands.extend_from_slice(command);
        self.count += 1;
        self.count - 1
    }

    pub fn has_work(&self) -> bool {
        self.count > 0
    }

    fn start_of(&self, place: usize) -> usize {
        place.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    #[inline]
    pub fn reply(&self, place: usize) -> Option<&[u8]> {
        self.ends.get(place).map(|&end| &self.input[self.start_of(place)..end])
    }

    pub fn join(&mut self, other: &Self) {
        self.commands.extend_from_slice(&other.commands);
        self.count += other.count;
    }

    /// Takes its replies from one that it has joined at the place `first`. Says how many commands it has.
    pub fn take_share(&mut self, all: &Self, first: usize) -> usize {
        let [from, to] = [first, first + self.count].map(|place| place.min(all.ends.len()));
        let start = all.start_of(from);
        self.input.extend_from_slice(&all.input[start..all.start_of(to)]);
        self.ends.extend(all.ends[from..to].iter().map(|end| end - start));
        self.failure.clone_from(&all.failure);
        self.count
    }

    pub fn clear(&mut self) {
        for buffer in [&mut self.commands, &mut self.input] {
            buffer.clear();
            buffer.shrink_to(1 << 18);
        }
        self.ends.clear();
        (self.count, self.failure) = (0, None);
    }
}

/// A connection that is made when it is needed.
#[derive(Default)]
pub struct Line(Option<Connection>);

impl Line {
    pub async fn connect(&mut self, shared: &Shared, node: NodeIndex, protocol: Protocol) -> io::Result<()> {
        self.0 = Some(timeout(CONNECT_TIMEOUT, Connection::open(shared, node, protocol)).await??);
        Ok(())
    }

    /// It waits for the replies for as long as the node is a primary, since a command may block.
    pub async fn run(&mut self, shared: &Shared, node: NodeIndex, protocol: Protocol, errand: &mut Errand) {
        let mut may_have_run = false;
        let exchange = async {
            if !shared.is_pinned && !self.0.as_ref().is_some_and(Connection::is_open) {
                self.connect(shared, node, protocol).await?;
            }
            let mut connection = self.0.take().ok_or(io::ErrorKind::NotConnected)?;
            may_have_run = true;
            let deposed = async {
                let _ = shared.topology.subscribe().wait_for(|it| !it.nodes[node].is_primary).await;
                // One that has stepped down in good health is about to answer.
                tokio::time::sleep(Duration::from_millis(200)).await;
            };
            tokio::select! {
                biased;
                outcome = connection.exchange(errand) => outcome?,
                () = deposed => return Err(io::Error::other("it has been replaced")),
            }
            self.0 = Some(connection);
            Ok(())
        };
        let outcome = exchange.await;
        errand.failure = outcome.err().map(|cause| Failure {
            cause: format!("{}: {cause}", shared.topology.borrow().nodes[node].address),
            may_have_run,
            is_overlong: cause.kind() == io::ErrorKind::OutOfMemory,
        });
    }
}
