//! Finds the other sentinels by the messages that all publish on every node, in Redis's format.

use std::{io, sync::Arc, time::Duration};

use tokio::time::{interval, sleep};

use super::Watch;
use crate::{clock::Moment, failover::Address, link::Reply, sentinel::monitor};

pub const CHANNEL: &str = "__sentinel__:hello";
const PERIOD: Duration = Duration::from_secs(2);

/// The part of a message that says who watches what. Where the primary is, only an authority says.
pub struct Hello {
    pub name: String,
    address: Address,
    id: String,
}

impl Hello {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let fields: Vec<&str> = str::from_utf8(message).ok()?.splitn(9, ',').collect();
        let [host, port, id, _, name, _, _, _] = fields[..] else { return None };
        let address = monitor::address(host, port).ok().filter(|_| monitor::is_id(id))?;
        Some(Self { name: name.into(), address, id: id.into() })
    }
}

impl Watch {
    pub fn handle_hello(&self, hello: &Hello) {
        if hello.name == self.name {
            self.view.lock().meet(&self.context, Moment::now(), &hello.address, &hello.id);
            self.wake.notify_one();
        }
    }

    pub(super) async fn greet(self: Arc<Self>, node: Address) {
        loop {
            // The node's poll reports what is wrong with it.
            let _ = self.converse(&node).await;
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Listens before it speaks, so that of two sentinels that start together one hears the other at once.
    async fn converse(&self, node: &Address) -> io::Result<()> {
        let (mut ear, mut mouth) = (self.context.link(node), self.context.link(node));
        let login = self.view.lock().monitor.login.clone();
        if let Reply::Error(error) = ear.call(&login, &[b"SUBSCRIBE", CHANNEL.as_bytes()]).await? {
            return Err(io::Error::other(error));
        }
        ear.ends().inspect(|(local, _)| self.context.learn_host(*local));
        let (mut period, mut heard_at) = (interval(PERIOD), Moment::now());
        period.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // On a live connection it hears at least itself.
        while Moment::now() - heard_at < 3 * PERIOD {
            tokio::select! {
                message = ear.read() => {
                    heard_at = Moment::now();
                    if let Reply::List(parts) = message?
                        && let Some(hello) = parts.get(2).and_then(|message| Hello::parse(message))
                    {
                        self.handle_hello(&hello);
                    }
                }
                _ = period.tick() => {
                    if let Some(hello) = self.hello() {
                        mouth.call(&login, &[b"PUBLISH", CHANNEL.as_bytes(), hello.as_bytes()]).await?;
                    }
                }
            }
        }
        Ok(())
    }

    fn hello(&self) -> Option<String> {
        let (own, view) = (self.context.own()?, self.view.lock());
        let (Address { host, port }, id, name, epoch) = (own.address, own.id, &self.name, view.epoch());
        let primary = self.shown(&view, view.judge.primary());
        Some(format!("{host},{port},{id},{epoch},{name},{},{},{epoch}", primary.host, primary.port))
    }
}
