//! How clients come and go.

use std::{
    io::{self, Write},
    net,
};

use mio::{Interest, Token, unix::SourceFd};
use slotmap::Key;

use super::{Client, ClientKey, Ending, Peer, ReplyMode, Server};
use crate::{porch, socket::Socket};

impl Server {
    pub(super) fn admit(&mut self, mut stream: Socket) {
        let Ok(peer) = stream.tcp().peer_addr() else { return };
        if let Err(refusal) = porch::receive(&self.config, self.clients.len(), stream.tcp(), peer) {
            self.stats.rejected_connections += 1;
            let _ = stream.write(refusal.as_bytes());
            return stream.part();
        }
        self.stats.connections += 1;
        if let Err(cause) = self.register(stream, self.config.access.is_open()) {
            tracing::warn!("cannot serve a RESP connection: {cause}");
        }
    }

    pub(super) fn register(&mut self, stream: Socket, authenticated: bool) -> io::Result<ClientKey> {
        self.stats.last_client_id += 1;
        let client = Client::new(self.stats.last_client_id, stream, authenticated, self.clock)?;
        // The first bytes may have been decrypted already, and then no event will tell of them.
        let (descriptor, has_unread) = (client.descriptor(), client.stream.has_unread());
        let key = self.clients.insert(client);
        if has_unread {
            self.clients[key].input.readable = true;
            self.schedule(key);
        }
        let (token, interest) =
            (Token(key.data().as_ffi() as usize), Interest::READABLE | Interest::WRITABLE);
        let registered = self.poll.registry().register(&mut SourceFd(&descriptor), token, interest);
        registered.inspect_err(|_| drop(self.clients.remove(key))).map(|()| key)
    }

    /// Runs commands that come from a file, as a client that has no connection.
    pub(super) fn as_nobody<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
        let client =
            socket.and_then(|socket| Client::new(0, net::TcpStream::from(socket).into(), true, self.clock));
        let key = self.clients.insert(client.map_err(|cause| cause.to_string())?);
        let outcome = self.as_client(key, |server, _| work(server));
        self.remove(key);
        outcome
    }

    #[inline]
    pub fn is_authenticated(&self) -> bool {
        self.trusts(self.client())
    }

    #[inline]
    pub(super) fn trusts(&self, client: &Client) -> bool {
        client.authenticated || self.config.access.is_open()
    }

    /// Has a client closed at the end of this turn, or once its replies are written. It runs nothing more.
    pub fn end(&mut self, key: ClientKey, ending: Ending) {
        let client = &mut self.clients[key];
        if client.ending != Some(Ending::Now) {
            client.ending = Some(ending);
        }
        self.drop_roles(key);
        self.schedule_flush(key);
    }

    /// Makes a client an ordinary one again.
    pub fn drop_roles(&mut self, key: ClientKey) {
        match self.clients[key].peer {
            Some(Peer::Primary) => self.drop_link("the connection has closed"),
            Some(Peer::Replica) => self.detach_replica(key),
            None => {}
        }
        if std::mem::take(&mut self.clients[key].is_awaiting) {
            self.gate.waits.retain(|wait| wait.client != key);
        }
        self.stop_blocking(key);
        self.unwatch(key);
        self.unsubscribe_from_all(key);
        self.stop_tracking(key);
        self.monitors.retain(|monitor| *monitor != key);
        let client = &mut self.clients[key];
        (client.transaction, client.is_monitor, client.reply_mode) = (None, false, ReplyMode::On);
    }

    pub(super) fn remove(&mut self, key: ClientKey) {
        self.drop_roles(key);
        let Some(client) = self.clients.remove(key) else { return };
        self.client_bytes -= client.counted_bytes;
        match client.ending {
            Some(Ending::ToVoter)
                if self.poll.registry().deregister(&mut SourceFd(&client.descriptor())).is_ok() =>
            {
                self.voter.pass(client.stream);
            }
            _ => client.stream.part(),
        }
    }
}
