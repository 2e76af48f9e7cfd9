//! A connection for one command at a time, made anew after any failure.

use std::{io, net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::{
    failover::Address,
    resp::{Replies, parse_bulk, parse_integer},
    socket::{ClientTls, Stream},
};

/// The longest command or reply that is read.
pub const MOST_MESSAGE: usize = 1 << 20;
/// A connection whose packets vanish is given up after this, so that a new one can find the path healed.
const PATIENCE: Duration = Duration::from_secs(2);

/// An empty password is none, and an empty user the default one.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    /// Whom to log in as.
    pub user: String,
    /// What proves it.
    pub password: String,
}

/// The shapes of RESP2 that it reads.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Text(Vec<u8>),
    Error(String),
    List(Vec<Vec<u8>>),
}

impl Reply {
    pub fn text(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Error(error) => Err(io::Error::other(error)),
            Self::List(_) => Err(not_resp()),
        }
    }

    /// Whether the other side lacks the command.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Error(error) if error.to_ascii_lowercase().starts_with("err unknown"))
    }
}

fn not_resp() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its reply is not one that a Redis server gives")
}

/// The reply at the front of `input` and its length, once it is all there.
fn parse(input: &[u8], is_nested: bool) -> io::Result<Option<(Reply, usize)>> {
    let Some(end) = memchr::memmem::find(input, b"\r\n") else { return Ok(None) };
    let (line, mut length) = (&input[..end], end + 2);
    let reply = match line {
        [b'+' | b':', text @ ..] => Reply::Text(text.into()),
        [b'-', text @ ..] => Reply::Error(String::from_utf8_lossy(text).into()),
        [b'$', ..] => {
            let found = parse_bulk(input, MOST_MESSAGE).map_err(|_| not_resp())?;
            return Ok(found.map(|place| (Reply::Text(input[place.clone()].into()), place.end + 2)));
        }
        [b'*', count @ ..] if !is_nested => {
            let mut items = Vec::new();
            for _ in 0..parse_integer(count).ok_or_else(not_resp)? {
                let Some((item, more)) = parse(&input[length..], true)? else { return Ok(None) };
                items.push(item.text()?);
                length += more;
            }
            Reply::List(items)
        }
        _ => return Err(not_resp()),
    };
    Ok(Some((reply, length)))
}

struct Connection {
    stream: Stream,
    input: Vec<u8>,
}

impl Connection {
    async fn open(address: &Address, tls: &ClientTls, login: &Login) -> io::Result<Self> {
        let stream = Stream::connect(address, tls).await?;
        let mut connection = Self { stream, input: Vec::new() };
        if !login.password.is_empty() {
            let words = ["AUTH", &login.user, &login.password].map(str::as_bytes);
            let words: Vec<&[u8]> = words.into_iter().filter(|word| !word.is_empty()).collect();
            // A server that wants no password says ERR, and serves all the same.
            if let Reply::Error(error) = connection.call(&words).await?
                && !error.starts_with("ERR")
            {
                return Err(io::Error::other(error));
            }
        }
        Ok(connection)
    }

    async fn call(&mut self, words: &[&[u8]]) -> io::Result<Reply> {
        let mut command = Replies::default();
        command.bulks(words);
        self.stream.write_all(command.bytes()).await?;
        self.read().await
    }

    async fn read(&mut self) -> io::Result<Reply> {
        loop {
            if let Some((reply, length)) = parse(&self.input, false)? {
                self.input.drain(..length);
                return Ok(reply);
            }
            if self.input.len() > MOST_MESSAGE {
                return Err(not_resp());
            }
            self.input.reserve(1024);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
            }
        }
    }
}

/// Its calls may be dropped at any moment.
pub struct Link {
    pub address: Address,
    tls: ClientTls,
    connection: Option<Connection>,
}

impl Link {
    pub fn new(address: Address, tls: ClientTls) -> Self {
        Self { address, tls, connection: None }
    }

    pub async fn call(&mut self, login: &Login, words: &[&[u8]]) -> io::Result<Reply> {
        let call = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => Connection::open(&self.address, &self.tls, login).await?,
            };
            let reply = connection.call(words).await?;
            // The next call logs in again, perhaps with a new password.
            if !matches!(&reply, Reply::Error(error) if error.starts_with("NOAUTH")) {
                self.connection = Some(connection);
            }
            Ok(reply)
        };
        timeout(PATIENCE, call).await?
    }

    /// The next message of a subscription.
    pub async fn read(&mut self) -> io::Result<Reply> {
        self.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?.read().await
    }

    /// The addresses of this end and of the other, while it is connected.
    pub fn ends(&self) -> Option<(IpAddr, IpAddr)> {
        let stream = self.connection.as_ref()?.stream.tcp();
        Some((stream.local_addr().ok()?.ip().to_canonical(), stream.peer_addr().ok()?.ip().to_canonical()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_found_only_when_it_is_whole() {
        let input = b"*3\r\n$1\r\na\r\n$2\r\n\r\n\r\n:1\r\n";
        assert!((0..input.len()).all(|end| parse(&input[..end], false).unwrap().is_none()));
        let items = ["a", "\r\n", "1"].map(Vec::from).into();
        assert_eq!(parse(input, false).unwrap(), Some((Reply::List(items), input.len())));
        for bad in ["HTTP/1.1 400\r\n", "*1\r\n*1\r\n", "$99999999999\r\n", "\r\n"] {
            assert!(parse(bad.as_bytes(), false).is_err(), "{bad}");
        }
    }
}
