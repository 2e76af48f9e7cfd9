//! Where one snapshot goes: files, and replicas' sockets. One that fails or lags does not hold up the others.

use std::{
    io::{self, Write},
    net::Shutdown,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Release},
    },
    thread,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Draft;
use crate::{random::random_name, replication::Spool, socket::Socket};

/// After waiting so long for a replica, the rest of its snapshot is set aside.
const PATIENCE: Duration = Duration::from_millis(500);

/// A replica. Its socket does not block, and nothing else writes to it meanwhile.
pub struct Receiver {
    pub stream: Socket,
    /// What precedes the snapshot.
    pub opening: String,
    pub takes_mark: bool,
    pub timeout: Duration,
    /// Set once the socket has taken all of it, and is free for the stream.
    pub is_sent: Arc<AtomicBool>,
}

pub struct Sinks {
    pub dir: PathBuf,
    pub dump: bool,
    pub base: bool,
    pub receivers: Vec<Receiver>,
}

/// The files that were asked for.
pub struct Written {
    pub dump: Option<io::Result<Draft>>,
    pub base: Option<io::Result<Draft>>,
}

pub struct OpenSinks {
    files: Written,
    transfers: Vec<Transfer>,
}

impl Sinks {
    pub(super) fn open(self) -> OpenSinks {
        let [dump, base] = [self.dump, self.base].map(|wanted| wanted.then(|| Draft::create(&self.dir)));
        let begin = |receiver| Transfer::begin(receiver, Spool::new(self.dir.clone()));
        OpenSinks {
            files: Written { dump, base },
            transfers: self.receivers.into_iter().filter_map(begin).collect(),
        }
    }
}

impl OpenSinks {
    fn with_files(&mut self, work: impl Fn(&mut Draft) -> io::Result<()>) {
        for file in [&mut self.files.dump, &mut self.files.base].into_iter().flatten() {
            if let Ok(Err(cause)) = file.as_mut().map(&work) {
                *file = Err(cause);
            }
        }
    }

    pub fn write(&mut self, bytes: &[u8], may_wait: bool) {
        self.with_files(|draft| draft.write(bytes));
        let patience = if may_wait { PATIENCE } else { Duration::ZERO };
        self.transfers.retain_mut(|transfer| transfer.write(bytes, patience).inspect_err(complain).is_ok());
    }

    pub fn finish(mut self) -> Written {
        for transfer in self.transfers.drain(..) {
            let finish = || transfer.finish().inspect_err(complain);
            let _ = thread::Builder::new().name("transfer".into()).spawn(finish);
        }
        self.with_files(|draft| draft.finish(0));
        self.files
    }
}

fn complain(cause: &io::Error) {
    tracing::warn!("cannot send a snapshot to a replica: {cause}");
}

/// Dropping an unfinished one closes its connection.
struct Transfer {
    to: Receiver,
    mark: Option<String>,
    spool: Spool,
    is_finished: bool,
}

impl Transfer {
    fn begin(to: Receiver, spool: Spool) -> Option<Self> {
        let mark = to.takes_mark.then(random_name);
        let opening =
            to.opening.clone() + &mark.as_ref().map_or(String::new(), |mark| format!("$EOF:{mark}\r\n"));
        let mut transfer = Self { to, mark, spool, is_finished: false };
        transfer.send_all(opening.as_bytes()).inspect_err(complain).ok().map(|()| transfer)
    }

    /// Returns what is left once the socket has taken nothing for `patience`.
    fn send<'a>(&mut self, mut bytes: &'a [u8], patience: Duration) -> io::Result<&'a [u8]> {
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        while !bytes.is_empty() {
            match self.to.stream.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
                Err(_)
                    if poll(&mut [PollFd::new(self.to.stream.tcp(), PollFlags::OUT)], Some(&patience))
                        == Ok(0) =>
                {
                    break;
                }
                Err(_) => {}
            }
        }
        Ok(bytes)
    }

    fn send_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.send(bytes, self.to.timeout)?.is_empty() {
            Ok(())
        } else {
            Err(io::ErrorKind::TimedOut.into())
        }
    }

    /// A receiver that must be told the length first gets nothing until the end.
    fn write(&mut self, bytes: &[u8], patience: Duration) -> io::Result<()> {
        let is_direct = self.mark.is_some() && self.spool.len() == 0;
        let left = if is_direct { self.send(bytes, patience)? } else { bytes };
        self.spool.push(left)
    }

    fn finish(mut self) -> io::Result<()> {
        match &self.mark {
            Some(mark) => self.spool.push(mark.as_bytes())?,
            None => self.send_all(format!("${}\r\n", self.spool.len()).as_bytes())?,
        }
        while self.spool.len() > 0 {
            let piece = self.spool.pop()?;
            self.send_all(&piece)?;
        }
        self.is_finished = true;
        self.to.is_sent.store(true, Release);
        Ok(())
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = self.to.stream.tcp().shutdown(Shutdown::Both);
        }
    }
}
