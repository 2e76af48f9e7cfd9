//! The commands that a sentinel shares with any Redis server.

use std::fmt::Write;

use super::{Session, describe};
use crate::{
    access,
    clock::Moment,
    sentinel::watch::{CHANNEL, Hello},
};

/// An error begins with its code.
pub type Outcome = Result<(), String>;

const KNOWN: &str =
    "auth client hello info ping psubscribe publish quit reset role sentinel shutdown subscribe";

/// A client's word in lower case, short enough to quote.
pub fn keyword(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(128)]).to_ascii_lowercase()
}

impl Session {
    pub(super) async fn run(&mut self, words: &[&[u8]]) {
        if let Err(error) = self.dispatch(&keyword(words[0]), &words[1..]).await {
            self.replies.error(error);
        }
    }

    async fn dispatch(&mut self, name: &str, args: &[&[u8]]) -> Outcome {
        let (server, is_listening) =
            (self.server.clone(), self.subscriptions.len() > 0 && !self.replies.is_resp3());
        let (registry, context) = (&server.registry, &server.registry.context);
        if !self.is_authenticated && !matches!(name, "auth" | "hello" | "quit" | "reset") {
            return Err("NOAUTH Authentication required.".into());
        }
        if is_listening && !name.ends_with("subscribe") && !matches!(name, "ping" | "quit" | "reset") {
            return Err(format!(
                "ERR Can't execute '{name}': only (P)SUBSCRIBE / (P)UNSUBSCRIBE / PING / QUIT / RESET are \
                 allowed in this context"
            ));
        }
        match (name, args) {
            ("ping", [] | [_]) if is_listening => {
                self.replies.bulks([b"pong", *args.first().unwrap_or(&&b""[..])])
            }
            ("ping", []) => self.replies.status("PONG"),
            ("ping", [word]) => self.replies.bulk(word),
            ("auth", [user @ .., password]) if user.len() <= 1 => {
                context.config.server.access.log_in(user.first().copied(), password)?;
                self.is_authenticated = true;
                self.replies.ok();
            }
            ("hello", _) => self.hello(args)?,
            ("client", [verb, args @ ..]) => self.client(&keyword(verb), args)?,
            ("sentinel", [verb, args @ ..]) => self.sentinel(&keyword(verb), args).await?,
            ("info", _) => self.replies.text(describe::info(&server, args)),
            ("role", []) => {
                self.replies.array(2);
                self.replies.bulk("sentinel");
                self.replies.bulks(registry.all().iter().map(|watch| &watch.name));
            }
            ("subscribe" | "psubscribe", [_, ..]) => {
                self.subscriptions.add(name, args, &context.notices, &mut self.replies)?;
            }
            ("unsubscribe" | "punsubscribe", _) => self.subscriptions.remove(name, args, &mut self.replies),
            ("publish", [channel, message]) if *channel == CHANNEL.as_bytes() => {
                if let Some(hello) = Hello::parse(message) {
                    registry.get(&hello.name).iter().for_each(|watch| watch.handle_hello(&hello));
                }
                self.replies.count(1);
            }
            ("publish", [_, _]) => {
                return Err("ERR Only HELLO messages are accepted by Sentinel instances.".into());
            }
            ("reset", []) => {
                (self.subscriptions, self.replies.protocol) = Default::default();
                self.is_authenticated = context.config.server.access.is_open();
                self.rename(b"")?;
                self.replies.status("RESET");
            }
            ("quit", _) => {
                self.is_closing = true;
                self.replies.ok();
            }
            ("shutdown", _) => self.is_closing = !registry.stop.send_replace(true),
            _ if KNOWN.split(' ').any(|known| known == name) => {
                return Err(format!("ERR wrong number of arguments for '{name}' command"));
            }
            _ => return Err(format!("ERR unknown command '{name}': this is a sentinel, which has no keys")),
        }
        Ok(())
    }

    fn rename(&mut self, name: &[u8]) -> Outcome {
        if name.len() > 1024 || !name.iter().all(u8::is_ascii_graphic) {
            return Err("ERR Client names cannot contain spaces, newlines or special characters.".into());
        }
        if let Some(listed) = self.server.clients.lock().get_mut(&self.id) {
            listed.name = String::from_utf8_lossy(name).into();
        }
        Ok(())
    }

    fn hello(&mut self, args: &[&[u8]]) -> Outcome {
        let access = &self.server.registry.context.config.server.access;
        let access::Hello { protocol, name, logs_in } =
            access.hello(self.is_authenticated, args.iter().copied())?;
        name.map_or(Ok(()), |name| self.rename(name))?;
        self.is_authenticated |= logs_in;
        self.replies.protocol = protocol.unwrap_or(self.replies.protocol);
        access::greet(&mut self.replies, Some(self.id as i64), "sentinel", None);
        Ok(())
    }

    fn client(&mut self, verb: &str, args: &[&[u8]]) -> Outcome {
        match (verb, args) {
            ("id", []) => self.replies.count(self.id as usize),
            ("setname", [name]) => self.rename(name).map(|()| self.replies.ok())?,
            ("getname", []) => {
                let name = self.server.clients.lock().get(&self.id).map(|listed| listed.name.clone());
                self.replies.bulk_or_null(name.filter(|name| !name.is_empty()));
            }
            // Clients name their library as they connect. Nothing here shows it.
            ("setinfo", [_, _]) => self.replies.ok(),
            ("list" | "info", []) => {
                let (mut text, now) = (String::new(), Moment::now());
                for (id, it) in
                    self.server.clients.lock().iter().filter(|(id, _)| verb == "list" || **id == self.id)
                {
                    let _ = writeln!(
                        text,
                        "id={id} addr={} name={} age={}",
                        it.address,
                        it.name,
                        (now - it.since).as_secs()
                    );
                }
                self.replies.text(text);
            }
            _ => {
                return Err(format!(
                    "ERR unknown subcommand or wrong number of arguments for 'client|{verb}'"
                ));
            }
        }
        Ok(())
    }
}
