//! Just enough RESP to load a server without being the slower of the two.

use std::{io::Write, net::SocketAddr};

use anyhow::{Result, ensure};
use lockd_store::Framer;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// Appends a command. Spaces part its words.
pub fn encode(command: &str, out: &mut Vec<u8>) {
    // A vector takes any write.
    let _ = write!(out, "*{}\r\n", command.split(' ').count());
    for word in command.split(' ') {
        let _ = write!(out, "${}\r\n{word}\r\n", word.len());
    }
}

pub struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, input: Vec::new() })
    }

    /// Sends encoded commands, and gives `each` so many replies.
    pub async fn exchange(
        &mut self,
        commands: &[u8],
        replies: usize,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.stream.write_all(commands).await?;
        let (mut taken, mut framer) = (0, Framer::default());
        for _ in 0..replies {
            let len = loop {
                if let Some(len) = framer.frame(&self.input[taken..])? {
                    break len;
                }
                self.input.reserve(64 << 10);
                ensure!(self.stream.read_buf(&mut self.input).await? > 0, "the server closed the connection");
            };
            each(&self.input[taken..][..len])?;
            taken += len;
        }
        self.input.drain(..taken);
        Ok(())
    }

    /// As [`Self::exchange`], where every reply must begin with `expected`.
    pub async fn expect(&mut self, commands: &[u8], replies: usize, expected: &str) -> Result<()> {
        self.exchange(commands, replies, |reply| check(reply, expected)).await
    }
}

pub fn check(reply: &[u8], expected: &str) -> Result<()> {
    let shown = || reply[..reply.len().min(200)].escape_ascii();
    ensure!(reply.starts_with(expected.as_bytes()), "expected {expected:?}, but got \"{}\"", shown());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_or_an_error_is_not_taken_for_a_value() {
        assert!(check(b"$2\r\nab\r\n", "$2\r\n").is_ok());
        assert!(check(b"$-1\r\n", "$2\r\n").is_err());
        assert!(check(b"-ERR no\r\n", ":").is_err());
    }
}
