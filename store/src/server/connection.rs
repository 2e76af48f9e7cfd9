//! One client's connection: read all that has come, run it, and write the replies together.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::Facts;
use crate::{
    commands::{self, Call},
    resp::{Parser, Replies},
};

const READ_SIZE: usize = 16 << 10;
/// The longest command.
const MOST_INPUT: usize = 1 << 30;
/// Commands wait while this much output does.
const MOST_OUTPUT: usize = 256 << 10;
/// How long a connection past `maxclients` has to show that it is a coordinator's, which is exempt.
const SURPLUS_GRACE: Duration = Duration::from_millis(200);

/// What becomes of the connection after the current command.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Next {
    #[default]
    Command,
    Close,
    Voter,
}

/// What the server knows about one connection.
#[derive(Default)]
pub struct Client {
    pub id: i64,
    pub name: Option<Vec<u8>>,
    pub next: Next,
}

pub async fn serve(mut stream: TcpStream, facts: Arc<Facts>) {
    let surplus = facts.clients.fetch_add(1, Relaxed) >= facts.max_clients;
    let next = if surplus && !opens_as_coordinator(&stream).await {
        stream.write_all(b"-ERR max number of clients reached\r\n").await.map(|()| Next::Close)
    } else {
        converse(&mut stream, &facts).await
    };
    facts.clients.fetch_sub(1, Relaxed);
    if let (Ok(Next::Voter), Ok(stream)) = (next, stream.into_std()) {
        let _ = facts.voter.send(stream).await;
    }
}

async fn opens_as_coordinator(stream: &TcpStream) -> bool {
    let mut opening = [0; 6];
    timeout(SURPLUS_GRACE, stream.peek(&mut opening)).await.is_ok() && &opening == b"VOTER "
}

async fn converse(stream: &mut TcpStream, facts: &Facts) -> io::Result<Next> {
    stream.set_nodelay(true)?;
    let mut client = Client { id: facts.last_client_id.fetch_add(1, Relaxed) + 1, ..Client::default() };
    let (mut input, mut parser, mut reply) = (BytesMut::new(), Parser::default(), Replies::default());
    loop {
        let mut starved = false;
        while !starved && client.next == Next::Command && reply.bytes().len() < MOST_OUTPUT {
            match parser.parse(&mut input) {
                Ok(Some((args, length))) => {
                    commands::execute(Call { args, client: &mut client, facts, reply: &mut reply });
                    input.advance(length);
                }
                Ok(None) => starved = true,
                Err(cause) => {
                    reply.error(&format!("ERR {cause}"));
                    client.next = Next::Close;
                }
            }
        }
        if input.len() > MOST_INPUT {
            reply.error("ERR Protocol error: a command may take 1 GiB at most");
            client.next = Next::Close;
        }
        stream.write_all(reply.bytes()).await?;
        reply.clear();
        if client.next != Next::Command {
            return Ok(client.next);
        }
        if starved {
            if input.is_empty() && input.try_reclaim(4 * READ_SIZE) {
                input = BytesMut::new();
            }
            input.reserve(READ_SIZE);
            if stream.read_buf(&mut input).await? == 0 {
                return Ok(Next::Close);
            }
        }
    }
}
