//! A store inside the test, and a simple client for it.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use lockd_store::{Config, Store};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tempfile::TempDir;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub struct Node {
    pub store: Store,
    _dir: TempDir,
}

impl Node {
    /// `arguments` are as on the command line, such as `--maxmemory 1mb`.
    pub fn start(arguments: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let fixed = ["--port", "0", "--dir", dir.path().to_str().unwrap()];
        let words: Vec<String> = arguments.split_whitespace().chain(fixed).map(Into::into).collect();
        Self { store: Store::start(&Config::from_args(&words).unwrap()).unwrap(), _dir: dir }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.store.address()).unwrap()
    }
}

/// A reply with its type byte.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    /// A null has the type `_`, and in RESP2 the type byte that it came with as its text.
    Leaf(u8, Vec<u8>),
    Nest(u8, Vec<Reply>),
}

impl Reply {
    pub fn bytes(&self) -> &[u8] {
        let Self::Leaf(_, bytes) = self else { panic!("{self} is an aggregate") };
        bytes
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    pub fn items(&self) -> &[Self] {
        let Self::Nest(_, items) = self else { panic!("{self} is no aggregate") };
        items
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Leaf(b'-', _))
    }
}

/// Short, for assertions: `[a, :1, nil]`, `+OK`, `-ERR …`, `%[key, value]`.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(b'$', _) => write!(f, "{}", self.text()),
            Self::Leaf(b'_', line) => write!(f, "{}", if line.starts_with(b"*") { "nil[]" } else { "nil" }),
            Self::Leaf(kind, _) => write!(f, "{}{}", char::from(*kind), self.text()),
            Self::Nest(kind, items) => {
                let kind = if *kind == b'*' { String::new() } else { char::from(*kind).into() };
                write!(f, "{kind}[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, shown: &&str) -> bool {
        let own = self.to_string();
        own == *shown
    }
}

pub fn encode(words: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let bulk = |word: &[u8]| [format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat();
    let bulks: Vec<Vec<u8>> = words.into_iter().map(|word| bulk(word.as_ref())).collect();
    [format!("*{}\r\n", bulks.len()).into_bytes(), bulks.concat()].concat()
}

trait Transport: Read + Write + Send + Sync {
    fn tcp(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Transport for StreamOwned<ClientConnection, TcpStream> {
    fn tcp(&self) -> &TcpStream {
        &self.sock
    }
}

fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

pub struct Client(BufReader<Box<dyn Transport>>);

impl Client {
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        Ok(Self(BufReader::new(Box::new(dial(address)?))))
    }

    /// The handshake comes with the first write.
    pub fn connect_tls(address: SocketAddr, config: Arc<ClientConfig>) -> io::Result<Self> {
        let session = ClientConnection::new(config, address.ip().into()).map_err(io::Error::other)?;
        Ok(Self(BufReader::new(Box::new(StreamOwned::new(session, dial(address)?)))))
    }

    pub fn local_address(&self) -> SocketAddr {
        self.0.get_ref().tcp().local_addr().unwrap()
    }

    /// Runs a command whose words have no spaces in them.
    pub fn run(&mut self, command: &str) -> Reply {
        self.call(command.split(' '))
    }

    /// Runs commands with `; ` between them, none of which may fail.
    pub fn run_all(&mut self, commands: &str) {
        commands.split("; ").for_each(|command| assert!(!self.run(command).is_error(), "{command}"));
    }

    pub fn call(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply {
        self.write(&encode(words)).unwrap();
        self.read()
    }

    /// As [`Self::run`], without reading the reply.
    pub fn send(&mut self, command: &str) {
        self.write(&encode(command.split(' '))).unwrap();
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)?;
        self.0.get_mut().flush()
    }

    pub fn read(&mut self) -> Reply {
        self.try_read().unwrap()
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        let [kind, ref rest @ .., b'\r', b'\n'] = line[..] else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        Ok(match (kind, String::from_utf8_lossy(rest).parse::<usize>()) {
            (b'$' | b'*', Err(_)) => Reply::Leaf(b'_', vec![kind]),
            (b'$' | b'=', Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes)?;
                bytes.truncate(len);
                Reply::Leaf(kind, bytes)
            }
            (b'*' | b'~' | b'>' | b'%', Ok(len)) => {
                let len = if kind == b'%' { 2 * len } else { len };
                Reply::Nest(kind, (0..len).map(|_| self.try_read()).collect::<io::Result<_>>()?)
            }
            _ => Reply::Leaf(kind, rest.to_vec()),
        })
    }

    /// Whether nothing has come that has not been read.
    pub fn is_silent(&mut self) -> bool {
        self.0.get_ref().tcp().set_nonblocking(true).unwrap();
        let is_silent = self.0.fill_buf().is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock);
        self.0.get_ref().tcp().set_nonblocking(false).unwrap();
        is_silent
    }

    /// One field of `INFO`.
    pub fn info(&mut self, field: &str) -> String {
        let info = self.run("INFO everything").text();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {field}")).into()
    }
}
