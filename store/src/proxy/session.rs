//! One client of the proxy: its bytes, and the commands that are about its connection.

use std::{io, sync::Arc};

use bytes::{Buf, BytesMut};
use futures_util::future::try_join_all;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{Shared, plan, round::Round, upstream::Line};
use crate::{
    access::{Hello, greet},
    commands::{self, Listed, Outcome, Stop, flags::*},
    resp::{Args, OwnedArgs, Parser, Protocol, Replies, parse_integer},
    server::REDIS_VERSION,
};

/// A round has about so many parts at most, and fewer after one whose replies were longer than `USUAL_REPLIES`.
const MOST_PARTS: usize = 512;
const USUAL_REPLIES: usize = 4 << 20;
/// A client may send this much that has not been run, and far less before it has logged in.
const MOST_INPUT: usize = 1 << 30;
const MOST_STRANGERS_INPUT: usize = 64 << 10;
const READ_ROOM: usize = 16 << 10;

pub struct Session {
    shared: Arc<Shared>,
    round: Round,
    /// The round's last command, if it is for every shard and none is known yet.
    unplanned: Option<(&'static Listed, OwnedArgs)>,
    most_parts: usize,
    replies: Replies,
    name: Option<Vec<u8>>,
    is_authenticated: bool,
    is_closing: bool,
}

/// Why a round takes no more commands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// The input has no further whole command.
    Starved,
    /// Its last command may block.
    Blocking,
    /// It is full, or no command may follow its last.
    Closed,
}

fn is_local(command: &Listed) -> bool {
    matches!(command.name, "ping" | "echo" | "quit" | "auth" | "hello" | "select" | "info")
        || command.name.starts_with("client|")
}

/// Reads on until the client has gone.
async fn read_ahead(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    most: usize,
) -> io::Result<()> {
    while read_more(reader, input, most).await? {}
    Ok(())
}

async fn read_more(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    most: usize,
) -> io::Result<bool> {
    if input.len() > most {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    input.reserve(READ_ROOM);
    Ok(reader.read_buf(input).await? > 0)
}

impl Session {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (round, replies, name, is_closing) = Default::default();
        Self {
            is_authenticated: shared.access.is_open(),
            shared,
            most_parts: MOST_PARTS / 16,
            round,
            unplanned: None,
            replies,
            name,
            is_closing,
        }
    }

    pub async fn connect_all(&mut self) -> io::Result<()> {
        self.round.lines.resize_with(self.shared.topology.borrow().nodes.len(), Line::default);
        let lines = self.round.lines.iter_mut().enumerate();
        try_join_all(lines.map(|(node, it)| it.connect(&self.shared, node, Protocol::Resp2))).await.map(drop)
    }

    pub async fn serve(mut self, stream: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let ((mut reader, mut writer), mut input, mut parser) =
            (tokio::io::split(stream), BytesMut::new(), Parser::default());
        while !self.is_closing {
            let end = self.gather(&mut parser, &mut input);
            let blocks = end == End::Blocking;
            if let Some((command, args)) = self.unplanned.take() {
                self.plan_late(command, args.args()).await;
            }
            let most = if self.is_authenticated { MOST_INPUT } else { MOST_STRANGERS_INPUT };
            let (unread, parts) = (input.len(), self.round.len());
            tokio::select! {
                biased;
                ran = self.round.run(&self.shared, blocks, &mut self.replies) => ran?,
                // What a blocked command popped for a client that has gone would be lost.
                gone = read_ahead(&mut reader, &mut input, most), if blocks => return gone,
            }
            {
                // A client may write all of a long pipeline before it reads.
                let mut writing = std::pin::pin!(writer.write_all(self.replies.bytes()));
                tokio::select! {
                    biased;
                    written = &mut writing => written?,
                    ended = read_ahead(&mut reader, &mut input, most) => ended.and(writing.await)?,
                }
            }
            if parts > 0 {
                self.most_parts = (parts * USUAL_REPLIES / self.replies.len().max(1))
                    .clamp(1, MOST_PARTS.min(2 * self.most_parts));
            }
            self.replies.clear();
            if end == End::Starved && input.len() == unread && !self.is_closing {
                self.is_closing = !read_more(&mut reader, &mut input, most).await?;
            }
        }
        Ok(())
    }

    /// Fills the round.
    fn gather(&mut self, parser: &mut Parser, input: &mut BytesMut) -> End {
        loop {
            match parser.parse(input) {
                Ok(true) => {}
                Ok(false) => return End::Starved,
                Err(cause) => {
                    let mut reply = Replies::default();
                    reply.error(format!("ERR {cause}"));
                    self.round.add_reply(reply.bytes());
                    self.is_closing = true;
                    return End::Closed;
                }
            }
            let mut taken = 0;
            let end = parser.batch(input).find_map(|(args, length)| {
                taken = length;
                self.take(args)
            });
            input.advance(taken);
            if let Some(end) = end {
                return end;
            }
        }
    }

    /// Says so if the round must end with this command.
    #[inline]
    fn take(&mut self, args: Args<'_>) -> Option<End> {
        args.get(0)?;
        let mut local = Replies::new(self.replies.protocol);
        let mut blocks = false;
        let outcome = commands::resolve(args).map_err(|(_, stop)| stop).and_then(|command| {
            if !self.is_authenticated && !command.is(NO_AUTH) {
                Err("NOAUTH Authentication required.".into())
            } else if matches!(command.keys, commands::Keys::None) && is_local(command) {
                self.answer(command, args, &mut local)
            } else {
                blocks = command.is(BLOCKING);
                if !plan::plan(&mut self.round, &self.shared, command, args)? {
                    self.unplanned = Some((command, args.from(0).collect()));
                }
                Ok(())
            }
        });
        if let Err(Stop::Error(error)) = outcome {
            local.error(&*error);
        }
        if local.len() > 0 {
            self.round.add_reply(local.bytes());
        }
        let is_last = self.is_closing || self.unplanned.is_some() || self.round.len() >= self.most_parts;
        if blocks { Some(End::Blocking) } else { is_last.then_some(End::Closed) }
    }

    /// Waits for shards as long as any command waits for its slot's owner.
    async fn plan_late(&mut self, command: &Listed, args: Args<'_>) {
        let (shared, mut topology) = (&self.shared, self.shared.topology.subscribe());
        let planning = async {
            while !matches!(plan::plan(&mut self.round, shared, command, args), Ok(true)) {
                shared.doubt.notify_one();
                // The sender is part of `shared`, so this cannot fail.
                let _ = topology.changed().await;
            }
        };
        if timeout(shared.patience, planning).await.is_err() {
            let mut reply = Replies::default();
            reply.error(shared.topology.borrow().down_error());
            self.round.add_reply(reply.bytes());
        }
    }

    fn answer(&mut self, command: &Listed, args: Args<'_>, reply: &mut Replies) -> Outcome {
        match (command.name, args.len()) {
            ("ping", 1) => reply.status("PONG"),
            ("ping" | "echo", 2) => reply.bulk(&args[1]),
            ("auth", words @ (2 | 3)) => {
                self.shared.access.log_in((words == 3).then(|| &args[1]), &args[words - 1])?;
                self.is_authenticated = true;
                reply.ok();
            }
            ("hello", _) => self.hello(args, reply)?,
            ("select", _) if parse_integer(&args[1]) != Some(0) => return Err("ERR a cluster has only database 0".into()),
            ("select" | "client|setinfo", _) => reply.ok(),
            ("client|setname", _) => {
                self.name = Some(args[2].into());
                reply.ok();
            }
            ("client|getname", _) => reply.bulk_or_null(self.name.as_ref()),
            ("info", _) => reply.text(format!(
                "# Server\r\nredis_version:{}\r\nredis_mode:standalone\r\nlockd_proxy:1\r\n\r\n# Persistence\r\nloading:0\r\n\r\n\
                 # Replication\r\nrole:master\r\n\r\n# Cluster\r\ncluster_enabled:0\r\n",
                REDIS_VERSION
            )),
            ("quit", _) => {
                self.is_closing = true;
                reply.ok();
            }
            ("ping" | "auth", _) => return Err(commands::wrong_arity(command.name)),
            _ => return Err(plan::refusal(command).into()),
        }
        Ok(())
    }

    fn hello(&mut self, args: Args<'_>, reply: &mut Replies) -> Outcome {
        let Hello { protocol, name, logs_in } =
            self.shared.access.hello(self.is_authenticated, args.from(1))?;
        self.is_authenticated |= logs_in;
        self.name = name.map(Vec::from).or(self.name.take());
        let protocol = protocol.unwrap_or(reply.protocol);
        if protocol != reply.protocol && !self.round.restart() {
            return Err("ERR the proxy changes its protocol only when no command is unanswered".into());
        }
        (self.replies.protocol, reply.protocol) = (protocol, protocol);
        greet(reply, None, "standalone", Some("master"));
        Ok(())
    }
}
