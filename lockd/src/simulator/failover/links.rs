//! The links between a primary and its replicas. Each keeps its order, but may stall or fall silent for good.

use lockd_store::failover::{DataId, Duty, Epoch, Offset};

use super::{
    nodes::Entry,
    world::{Event, Host, World, address_of, index_of},
};
use crate::simulator::time::{MS, Time};

/// A replica that is further behind gets a snapshot.
const BACKLOG: usize = 30;
const MOST_SILENCE: Time = 2000 * MS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Entries have ids of their own, so the last one stands for the id of a history.
    Join {
        data: DataId,
        expects: (Epoch, DataId),
        offset: usize,
        last: Option<Entry>,
    },
    Snapshot(Vec<Entry>),
    Entries(Vec<Entry>),
    Confirm(usize),
    Close,
}

pub struct Link {
    /// The replica and the primary.
    ends: [usize; 2],
    /// When the last message from each end arrives, unless that way is silent.
    arrivals: [Option<Time>; 2],
}

/// A replica's end.
pub struct Upstream {
    link: usize,
    pub is_up: bool,
    heard_at: Time,
    confirmed: Option<usize>,
}

/// A primary's end.
pub struct Downstream {
    link: usize,
    pub node: usize,
    data: DataId,
    sent: usize,
    has_confirmed: bool,
    heard_at: Time,
}

impl World {
    pub fn send(&mut self, from: usize, link: usize, message: Message) {
        let Link { ends, arrivals } = &mut self.links[link];
        let way = usize::from(ends[0] != from);
        let to = Host::Node(ends[1 - way]);
        let delay = self.weather.in_stream(&mut self.random, self.storming);
        let delay = delay.filter(|_| !self.cuts.contains(&(Host::Node(from), to)));
        arrivals[way] = arrivals[way].zip(delay).map(|(last, delay)| last.max(self.now + delay));
        if let Some(arrival) = arrivals[way] {
            self.agenda.add(arrival, to, Event::Link(link, message));
        }
    }

    fn close(&mut self, index: usize, link: usize) {
        self.receive(index, link, Message::Close);
        self.send(index, link, Message::Close);
    }

    pub fn close_links(&mut self, index: usize) {
        let process = self.process(index);
        let links =
            process.downstream.iter().map(|it| it.link).chain(process.upstream.iter().map(|it| it.link));
        links.collect::<Vec<_>>().into_iter().for_each(|link| self.close(index, link));
    }

    pub fn receive(&mut self, index: usize, link: usize, message: Message) {
        let (now, shard) = (self.now, self.shard);
        let process = self.process(index);
        let upstream = process.upstream.as_mut().filter(|upstream| upstream.link == link);
        let replica = process.downstream.iter_mut().find(|replica| replica.link == link);
        match (message, upstream, replica) {
            (Message::Close, ..) => {
                process.upstream.take_if(|upstream| upstream.link == link);
                for replica in process.downstream.extract_if(.., |replica| replica.link == link) {
                    process.standing.in_sync.handle_unlink(replica.data);
                }
            }
            (Message::Join { data, expects: (epoch, primary), offset, last }, ..)
                if process.standing.duty() == Duty::Lead(epoch) && process.standing.data() == primary =>
            {
                self.attach(index, link, data, offset, last);
            }
            (Message::Snapshot(stream), Some(upstream), _) => {
                (upstream.is_up, upstream.heard_at) = (true, now);
                (process.stream, process.synced, process.syncing) = (stream, None, None);
            }
            (Message::Entries(entries), Some(upstream), _) => {
                (upstream.is_up, upstream.heard_at) = (true, now);
                process.stream.extend(entries);
            }
            (Message::Confirm(offset), _, Some(replica)) => {
                replica.heard_at = now;
                if !std::mem::replace(&mut replica.has_confirmed, true) {
                    process.standing.in_sync.handle_link(replica.data, address_of(shard, replica.node));
                }
                process.standing.in_sync.handle_confirmation(replica.data, offset as Offset);
            }
            _ => self.send(index, link, Message::Close),
        }
    }

    fn attach(&mut self, index: usize, link: usize, data: DataId, offset: usize, last: Option<Entry>) {
        if let Some(twin) = self.process(index).downstream.iter().find(|replica| replica.data == data) {
            let twin = twin.link;
            self.close(index, twin);
        }
        let (node, heard_at) = (self.links[link].ends[0], self.now);
        let process = self.process(index);
        let opening = match process.stream.split_at_checked(offset) {
            Some((shared, missed)) if shared.last() == last.as_ref() && missed.len() <= BACKLOG => {
                Message::Entries(missed.to_vec())
            }
            _ => Message::Snapshot(process.stream.clone()),
        };
        process.downstream.push(Downstream {
            link,
            node,
            data,
            sent: process.stream.len(),
            has_confirmed: false,
            heard_at,
        });
        self.send(index, link, opening);
    }

    /// Sends the replicas what is new in the stream, and gives up on silent ones.
    pub fn feed(&mut self, index: usize) {
        let now = self.now;
        while let Some(silent) =
            self.process(index).downstream.iter().find(|it| now - it.heard_at > MOST_SILENCE)
        {
            let link = silent.link;
            self.close(index, link);
        }
        for at in 0..self.process(index).downstream.len() {
            let process = self.process(index);
            let replica = &mut process.downstream[at];
            let sent = std::mem::replace(&mut replica.sent, process.stream.len());
            let (link, entries) = (replica.link, process.stream[sent..].to_vec());
            if !entries.is_empty() {
                self.send(index, link, Message::Entries(entries));
            }
        }
    }

    /// A replica joins its primary, gives up on a silent one, or confirms what it has synced.
    pub fn follow(&mut self, index: usize) {
        let (now, moment, fresh) = (self.now, self.nodes[index].clock.moment(self.now), self.links.len());
        let process = self.process(index);
        let Duty::Follow(address, epoch, primary) = process.standing.duty() else { return };
        match &mut process.upstream {
            // A wiped primary is told to follow its former self.
            None if index_of(&address) == index => {}
            None if now < process.dials_at => {}
            None => {
                process.upstream =
                    Some(Upstream { link: fresh, is_up: false, heard_at: now, confirmed: None });
                process.dials_at = now + 50 * MS;
                let (offset, last) = (process.stream.len(), process.stream.last().copied());
                let join =
                    Message::Join { data: process.standing.data(), expects: (epoch, primary), offset, last };
                self.links.push(Link { ends: [index, index_of(&address)], arrivals: [Some(0); 2] });
                self.send(index, fresh, join);
            }
            &mut Some(Upstream { link, heard_at, .. }) if now - heard_at > MOST_SILENCE => {
                self.close(index, link)
            }
            Some(upstream) => {
                if let Some(synced) =
                    process.synced.filter(|&it| upstream.is_up && upstream.confirmed != Some(it))
                {
                    upstream.confirmed = Some(synced);
                    process.standing.promise(moment);
                    let link = upstream.link;
                    self.send(index, link, Message::Confirm(synced));
                }
            }
        }
    }
}
