//! Joins a primary, on a thread of its own: the handshake, and the snapshot if one comes.
//!
//! The snapshot is loaded beside the old data, which is not touched unless all of the new has come.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpStream},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::{Greeting, OFFSET_LIMIT};
use crate::{
    access::without_echo,
    failover::{Address, Offset},
    persistence::Draft,
    rdb::{self, Dataset, Plan},
    resp::Replies,
    socket::{ClientTls, Socket},
};

const LONGEST_LINE: u64 = 4096;

pub struct Request {
    pub address: Address,
    pub tls: ClientTls,
    /// The user, which may be empty, and the password.
    pub credentials: Option<(String, String)>,
    pub greeting: Greeting,
    /// The history and the offset that this node has.
    pub place: Option<(String, Offset)>,
    /// Whether the other node is a replica of this one, and is to take over.
    pub hands_over: bool,
    pub timeout: Duration,
    pub plan: Plan,
    /// Where to keep a snapshot's bytes, if they are to be the base of the log.
    pub keep_in: Option<PathBuf>,
}

pub struct Joined {
    pub stream: Socket,
    /// The start of the write stream.
    pub received: Vec<u8>,
    /// Whether the primary is one of this project's nodes.
    pub is_own_kind: bool,
    /// The primary's history, if it has named it.
    pub id: Option<String>,
    pub snapshot: Option<(Offset, Dataset, Option<Draft>)>,
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the primary answered {0} with {1:?}")]
    Refused(&'static str, String),
    #[error("its snapshot cannot be loaded, so the old data is kept: {0}")]
    Snapshot(String),
}

#[derive(Default)]
struct Shared {
    stream: Mutex<Option<TcpStream>>,
    is_cancelled: AtomicBool,
    is_loading: AtomicBool,
}

/// Tells one [`Dial`]'s outcome from another's.
pub struct Attempt(Arc<Shared>);

/// Dropping it ends the attempt.
pub struct Dial(Arc<Shared>);

impl Dial {
    pub fn start(
        request: Request,
        report: impl FnOnce(Attempt, Result<Joined, DialError>) + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let own = shared.clone();
        thread::Builder::new().name("dial".into()).spawn(move || {
            let joined = join(&request, &own);
            own.stream.lock().map(|mut stream| stream.take()).ok();
            report(Attempt(own), joined);
        })?;
        Ok(Self(shared))
    }

    pub fn is(&self, attempt: &Attempt) -> bool {
        Arc::ptr_eq(&self.0, &attempt.0)
    }

    pub fn is_loading(&self) -> bool {
        self.0.is_loading.load(Relaxed)
    }
}

impl Drop for Dial {
    fn drop(&mut self) {
        self.0.is_cancelled.store(true, Relaxed);
        if let Ok(Some(stream)) = self.0.stream.lock().map(|mut stream| stream.take()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

struct Talk(BufReader<Socket>);

impl Talk {
    /// Empty lines only show that the primary is alive.
    fn line(&mut self) -> io::Result<String> {
        loop {
            let mut line = Vec::new();
            if (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
                return Err(io::Error::other("the primary closed the connection"));
            }
            if !line.trim_ascii().is_empty() {
                return Ok(String::from_utf8_lossy(line.trim_ascii()).into());
            }
        }
    }

    fn ask(&mut self, words: &[&str]) -> io::Result<String> {
        let mut command = Replies::default();
        command.bulks(words);
        self.0.get_mut().write_all(command.bytes())?;
        self.line()
    }

    fn demand(&mut self, name: &'static str, words: &[&str]) -> Result<(), DialError> {
        let answer = self.ask(&[&[name], words].concat())?;
        if answer.starts_with('+') {
            Ok(())
        } else {
            Err(DialError::Refused(name, without_echo(&answer).into()))
        }
    }

    /// Says whether the primary is one of this project's nodes.
    fn greet(&mut self, request: &Request) -> Result<bool, DialError> {
        match &request.credentials {
            Some((user, password)) if user.is_empty() => self.demand("AUTH", &[password])?,
            Some((user, password)) => self.demand("AUTH", &[user, password])?,
            None => {}
        }
        let Greeting { host, port, data, epoch, primary, .. } = &request.greeting;
        self.demand("REPLCONF", &["listening-port", &port.to_string(), "capa", "eof", "capa", "psync2"])?;
        host.iter().try_for_each(|host| self.demand("REPLCONF", &["ip-address", host]))?;
        let ids = [
            ("lockd-data", data.map(|data| data.0)),
            ("lockd-epoch", epoch.map(|epoch| epoch.0)),
            ("lockd-primary", primary.map(|primary| primary.0)),
        ];
        let ids = ids.into_iter().filter_map(|(name, id)| Some([name.into(), id?.to_string()]));
        let words: Vec<String> = ids.flatten().collect();
        match self.demand("REPLCONF", &words.iter().map(String::as_str).collect::<Vec<_>>()) {
            Err(DialError::Refused(..)) if epoch.is_none() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

fn join(request: &Request, shared: &Shared) -> Result<Joined, DialError> {
    let stream = Socket::connect(&request.address, &request.tls)?;
    stream.tcp().set_read_timeout(Some(request.timeout))?;
    if let Ok(mut slot) = shared.stream.lock() {
        *slot = Some(stream.tcp().try_clone()?);
    }
    if shared.is_cancelled.load(Relaxed) {
        return Err(io::Error::from(io::ErrorKind::Interrupted).into());
    }
    let mut talk = Talk(BufReader::new(stream));
    let is_own_kind = talk.greet(request)?;
    let (id, next) = request.place.as_ref().map_or(("?", -1), |(id, offset)| (id, *offset as i64 + 1));
    let answer =
        talk.ask(&["PSYNC", id, &next.to_string(), "FAILOVER"][..3 + usize::from(request.hands_over)])?;
    let (id, snapshot) = match answer.split(' ').collect::<Vec<_>>()[..] {
        ["+CONTINUE", ref id @ ..] if request.place.is_some() => (id.first().map(|&id| id.into()), None),
        ["+FULLRESYNC", id, offset] if offset.parse::<u64>().is_ok_and(|offset| offset < OFFSET_LIMIT) => {
            shared.is_loading.store(true, Relaxed);
            let (dataset, draft) = receive(&mut talk, request).map_err(DialError::Snapshot)?;
            (Some(id.into()), Some((offset.parse().unwrap_or(0), dataset, draft)))
        }
        _ => return Err(DialError::Refused("PSYNC", answer)),
    };
    let (received, stream) = (talk.0.buffer().to_vec(), talk.0.into_inner());
    stream.tcp().set_nonblocking(true)?;
    Ok(Joined { stream, received, is_own_kind, id, snapshot })
}

/// Copies what is read to a file.
struct Tee<'a, R>(R, &'a mut Option<Draft>);

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.iter_mut().try_for_each(|draft| draft.write(&buffer[..count]))?;
        Ok(count)
    }
}

fn receive(talk: &mut Talk, request: &Request) -> Result<(Dataset, Option<Draft>), String> {
    let text = |cause: io::Error| cause.to_string();
    let header = talk.line().map_err(text)?;
    let (mark, size) = match header.strip_prefix("$EOF:") {
        Some(mark) => (mark.as_bytes(), None),
        None => {
            let size = header.strip_prefix('$').and_then(|size| size.parse().ok());
            (&[][..], Some(size.ok_or_else(|| format!("it begins with {header:?}"))?))
        }
    };
    let mut draft = request.keep_in.as_deref().map(Draft::create).transpose().map_err(text)?;
    // After a mark the primary sends nothing until it is told to, so no read can take too much.
    let bounded = (&mut talk.0).take(size.unwrap_or(u64::MAX));
    let mut input = BufReader::with_capacity(rdb::READ_BUFFER, Tee(bounded, &mut draft));
    let dataset =
        rdb::read_file(&mut input, &Plan { size, ..request.plan }).map_err(|cause| cause.to_string())?;
    let mut rest = Vec::new();
    input.take(if size.is_some() { 1 } else { mark.len() as u64 }).read_to_end(&mut rest).map_err(text)?;
    if rest != mark {
        return Err("it does not end where it should".into());
    }
    draft.iter_mut().try_for_each(|draft| draft.finish(mark.len())).map_err(text)?;
    Ok((dataset, draft))
}
