//! Lets coordinators in, without the help of the server's thread, which may be busy.
//!
//! A coordinator says `VOTER <version>`. A voter that has a secret answers [`SECRET_WANTED`], and is then sent it as a
//! bulk string. So no other server ever gets the secret, to repeat in an error or to log.

use std::{fmt::Display, io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::timeout,
};

use super::PROTOCOL_VERSION;
use crate::{
    access::{Access, PROTECTED_BRIEFLY},
    resp::{Replies, parse_bulk},
    socket::{Socket, Stream},
};

const SECRET_WANTED: &str = "it asks for a secret, and this node has none";
const WRONG_SECRET: &str = "it has another secret than this node";
const PATIENCE: Duration = Duration::from_secs(5);
/// A wrong secret may be so much longer than the right one, and still get an answer.
const SLACK: usize = 4096;
const LONGEST_ANSWER: usize = 512;
/// The first byte of a TLS alert.
const ALERT: char = '\x15';

/// What a coordinator says first.
pub fn greeting() -> Vec<u8> {
    format!("VOTER {PROTOCOL_VERSION}\r\n").into_bytes()
}

/// A connection that has said `VOTER`, and who may come in.
pub struct Arrival(Socket, Access);

/// Hands connections to the voter's driver, which stops when the last clone is dropped.
#[derive(Clone)]
pub struct Door {
    arrivals: mpsc::Sender<Arrival>,
    access: Arc<Mutex<Access>>,
}

impl Door {
    pub(super) fn new() -> (Self, mpsc::Receiver<Arrival>) {
        let (arrivals, receiver) = mpsc::channel(64);
        (Self { arrivals, access: Arc::default() }, receiver)
    }

    /// It holds for those who come from now on.
    pub fn set_access(&self, access: &Access) {
        self.access.lock().clone_from(access);
    }

    /// Closes the connection if too many are waiting. A coordinator soon tries again.
    pub fn pass(&self, socket: Socket) {
        let _ = self.arrivals.try_send(Arrival(socket, self.access.lock().clone()));
    }
}

impl Arrival {
    /// Gives the stream of one who may come in, and tells any other why not.
    pub(super) async fn check(self) -> io::Result<Stream> {
        let (mut stream, access) = (Stream::from_socket(self.0)?, self.1);
        let refusal = if !access.admits(stream.tcp().peer_addr()?.ip()) {
            PROTECTED_BRIEFLY
        } else if access.is_open()
            || access
                .accepts(&timeout(PATIENCE, ask_secret(&mut stream, access.password.len() + SLACK)).await??)
        {
            return Ok(stream);
        } else {
            WRONG_SECRET
        };
        refuse(stream, refusal).await
    }
}

pub(super) async fn refuse(mut stream: Stream, cause: impl Display) -> io::Result<Stream> {
    stream.write_all(format!("-VOTER {cause}\r\n").as_bytes()).await?;
    Err(io::ErrorKind::ConnectionRefused.into())
}

async fn ask_secret(stream: &mut Stream, most: usize) -> io::Result<Vec<u8>> {
    stream.write_all(format!("-VOTER {SECRET_WANTED}\r\n").as_bytes()).await?;
    let mut input = Vec::new();
    loop {
        if let Some(place) = parse_bulk(&input, most).map_err(io::Error::other)? {
            return Ok(input[place].into());
        }
        if stream.read_buf(&mut input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// The coordinator's side. An empty secret is none.
pub(super) async fn knock(stream: &mut Stream, secret: &str) -> io::Result<()> {
    let mut answer = say(stream, &greeting()).await?;
    if answer.strip_prefix("-VOTER ") == Some(SECRET_WANTED) && !secret.is_empty() {
        let mut bulk = Replies::default();
        bulk.bulk(secret);
        answer = say(stream, bulk.bytes()).await?;
    }
    Err(match (&*answer, answer.strip_prefix("-VOTER ")) {
        ("+OK", _) => return Ok(()),
        ("", _) => io::Error::other("it closed the connection"),
        (_, Some(reason)) => io::Error::other(reason),
        _ if answer.starts_with(ALERT) => {
            io::Error::other("it speaks TLS, and this node has no certificates")
        }
        _ => io::Error::other(format!(
            "it is not a lockd voter (stock Redis cannot be one: it keeps no fencing tokens). It answered {:?}",
            answer.chars().take(60).collect::<String>()
        )),
    })
}

/// Gives the line that answers it.
async fn say(stream: &mut Stream, bytes: &[u8]) -> io::Result<String> {
    stream.write_all(bytes).await?;
    // A byte at a time, because the voter's first batch may follow the line at once.
    let (mut line, mut byte) = (Vec::new(), [0]);
    while !line.ends_with(b"\r\n") && line.len() < LONGEST_ANSWER && stream.read(&mut byte).await? > 0 {
        line.extend(byte);
    }
    Ok(String::from_utf8_lossy(&line).trim_end().into())
}
