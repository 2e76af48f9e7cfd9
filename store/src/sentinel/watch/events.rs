//! Words what happens as Redis Sentinel's events.

use super::{View, Watch};
use crate::{
    clock::Moment,
    failover::{Address, Event},
};

impl Watch {
    /// A node's address as clients are given it.
    pub fn shown(&self, view: &View, address: &Address) -> Address {
        match view.resolved.get(address).filter(|_| !self.context.config.announce_hostnames) {
            Some(ip) => Address { host: ip.to_string(), port: address.port },
            None => address.clone(),
        }
    }

    fn place(&self, view: &View, address: &Address) -> String {
        let Address { host, port } = self.shown(view, address);
        format!("{host} {port}")
    }

    fn subject(&self, view: &View) -> String {
        format!("{} {}", self.name, self.place(view, view.judge.primary()))
    }

    pub fn tell_of_primary(&self, view: &View, channel: &'static str, more: &str) {
        self.context.announce(channel, format!("master {}{more}", self.subject(view)));
    }

    pub(super) fn tell_of_node(&self, view: &View, channel: &'static str, address: &Address) {
        if address == view.judge.primary() {
            return self.tell_of_primary(view, channel, "");
        }
        let (shown, place) = (self.shown(view, address), self.place(view, address));
        self.context.announce(channel, format!("slave {shown} {place} @ {}", self.subject(view)));
    }

    pub(super) fn tell_of_other(&self, view: &View, channel: &'static str, address: &Address) {
        let id = view.others.get(address).map(|other| other.id.as_str()).filter(|id| !id.is_empty());
        let (id, Address { host, port }) = (id.unwrap_or("?"), address);
        self.context.announce(channel, format!("sentinel {id} {host} {port} @ {}", self.subject(view)));
    }

    /// Tells subscribers, observers and this watch's own tasks what has changed.
    pub(super) fn tell_events(&self, view: &mut View, now: Moment) {
        let version = view.judge.order().map_or(0, |order| order.record.version);
        let mut is_news = std::mem::replace(&mut view.passed_on, version) != version;
        while let Some(event) = view.judge.poll_event() {
            is_news |= matches!(event, Event::Down(_) | Event::Up(_));
            self.tell(view, event);
        }
        if is_news {
            self.news.send_replace(());
        }
        let primary = view.primary().cloned();
        self.primary.send_if_modified(|known| std::mem::replace(known, primary.clone()) != primary);

        let (down_after, mut changed) = (view.judge.rules.down_after, Vec::new());
        for (address, other) in &mut view.others {
            let is_down = other.silence(now) > down_after;
            if std::mem::replace(&mut other.is_down, is_down) != is_down {
                changed.push((if is_down { "+sdown" } else { "-sdown" }, address.clone()));
            }
        }
        changed.iter().for_each(|(channel, address)| self.tell_of_other(view, channel, address));
    }

    fn tell(&self, view: &View, event: Event) {
        let name = &self.name;
        match event {
            Event::Found(address) if address == *view.judge.primary() => {}
            Event::Found(address) => self.tell_of_node(view, "+slave", &address),
            Event::Down(address) => self.tell_of_node(view, "+sdown", &address),
            Event::Up(address) => self.tell_of_node(view, "-sdown", &address),
            Event::Restarted(address) => self.tell_of_node(view, "+reboot", &address),
            Event::ObjectivelyDown(agreed) => {
                self.tell_of_primary(
                    view,
                    "+odown",
                    &format!(" #quorum {agreed}/{}", view.judge.rules.quorum),
                );
            }
            Event::ObjectivelyUp => self.tell_of_primary(view, "-odown", ""),
            Event::NoSuccessor => {
                self.tell_of_primary(view, "-failover-abort-no-good-slave", "");
                tracing::warn!(
                    "{name}: no replica that answers has every acknowledged write. Start the primary or one \
                     that was in sync, or accept the loss with SENTINEL FAILOVER {name} FORCE"
                );
            }
            Event::Forfeit(address) => tracing::warn!(
                "{name}: every complete copy was lost in a restart, as the persistence settings allow. \
                 Promoting {address}, which may lack acknowledged writes"
            ),
            Event::Switched { from, to, epoch } => {
                let (old, new) = (self.place(view, &from), self.place(view, &to));
                if epoch.0 > 1 {
                    self.context.announce("+new-epoch", epoch.0.to_string());
                    self.context.announce("+failover-end", format!("master {name} {old}"));
                }
                self.context.announce("+switch-master", format!("{name} {old} {new}"));
                if from != to {
                    self.tell_of_node(view, "+slave", &from);
                }
            }
        }
    }
}
