//! Writes to clients, once a turn.

use std::mem;

use super::{ClientKey, Ending, Server, buffers::BACKED_UP};
use crate::resp::Replies;

impl Server {
    #[inline]
    pub(super) fn schedule_flush(&mut self, key: ClientKey) {
        if !mem::replace(&mut self.clients[key].is_unflushed, true) {
            self.unflushed.push(key);
        }
    }

    /// Where to write a message for a client. If its own command is running, that comes after the reply.
    pub fn push_to(&mut self, key: ClientKey) -> &mut Replies {
        self.schedule_flush(key);
        &mut self.clients[key].out.tail
    }

    pub(super) fn flush(&mut self) {
        self.send_broadcasts();
        while !self.unflushed.is_empty() {
            let mut keys = mem::take(&mut self.unflushed);
            keys.drain(..).for_each(|key| self.flush_client(key));
            if self.unflushed.is_empty() {
                self.unflushed = keys;
            }
            self.shed_clients(false);
        }
    }

    fn flush_client(&mut self, key: ClientKey) {
        let Some(client) = self.clients.get_mut(key) else { return };
        client.is_unflushed = false;
        if client.is_running {
            return;
        }
        if client.ending == Some(Ending::Now) || client.out.tail.is_overlong() {
            return self.remove(key);
        }
        let Ok(written) = client.out.write_to(&mut client.stream) else { return self.remove(key) };
        if written > 0 {
            (client.active_at, client.out.moved_at) = (self.clock, self.clock);
            self.stats.output_bytes += written as u64;
        }
        if client.ending.is_some() && client.out.is_empty() {
            return self.remove(key);
        }
        if client.input.has_commands
            && !client.is_waiting()
            && (client.out.len() < BACKED_UP || client.peer.is_some())
        {
            self.schedule(key);
        }
        self.count_buffers(key);
        self.check_output_limit(key);
    }
}
