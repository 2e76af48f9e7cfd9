//! Subscriptions, and the delivery of messages to them.

use std::mem;

use bytes::Bytes;

use super::{ClientKey, Server, followers::Followers};
use crate::{glob, resp::Replies};

/// A message this long is kept once for all its receivers.
const SHARED: usize = 2 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    Shard,
}

#[derive(Default)]
pub struct PubSub {
    followers: [Followers; 3],
    message: Replies,
    receivers: Vec<ClientKey>,
}

impl PubSub {
    pub fn of(&self, topic: Topic) -> &Followers {
        &self.followers[topic as usize]
    }
}

impl Server {
    pub fn subscribe(&mut self, topic: Topic, name: &[u8]) {
        let client = &mut self.clients[self.current];
        client.subscriptions[topic as usize].insert(name.into());
        self.pubsub.followers[topic as usize].add(name, client.id, self.current);
    }

    pub fn unsubscribe(&mut self, topic: Topic, name: &[u8]) {
        let client = &mut self.clients[self.current];
        client.subscriptions[topic as usize].remove(name);
        self.pubsub.followers[topic as usize].remove(name, client.id);
    }

    pub(super) fn unsubscribe_from_all(&mut self, key: ClientKey) {
        let client = &mut self.clients[key];
        for (names, followers) in
            mem::take(&mut client.subscriptions).into_iter().zip(&mut self.pubsub.followers)
        {
            names.into_iter().for_each(|name| followers.remove(&name, client.id));
        }
    }

    /// Returns how many got it.
    pub fn publish(&mut self, channel: &[u8], payload: &[u8]) -> usize {
        let mut count = self.deliver(Topic::Channel, &[b"message", channel, payload]);
        let patterns =
            self.pubsub.of(Topic::Pattern).names().filter(|pattern| glob::matches(pattern, channel));
        for pattern in patterns.map(Box::<[u8]>::from).collect::<Vec<_>>() {
            count += self.deliver(Topic::Pattern, &[b"pmessage", &pattern, channel, payload]);
        }
        count
    }

    pub fn publish_to_shard(&mut self, channel: &[u8], payload: &[u8]) -> usize {
        self.deliver(Topic::Shard, &[b"smessage", channel, payload])
    }

    /// The second word names what the receivers follow. The words are encoded once for them all.
    fn deliver(&mut self, topic: Topic, words: &[&[u8]]) -> usize {
        let PubSub { followers, message, receivers } = &mut self.pubsub;
        receivers.clear();
        receivers.extend(followers[topic as usize].of(words[1]));
        if receivers.is_empty() {
            return 0;
        }
        message.clear();
        words.iter().for_each(|word| message.bulk(word));
        let is_long = message.bytes().len() >= SHARED && receivers.len() > 1;
        let shared = is_long.then(|| Bytes::copy_from_slice(message.bytes()));
        for &key in &*receivers {
            let client = &mut self.clients[key];
            client.out.tail.push(words.len());
            match &shared {
                Some(shared) if !client.is_running => client.out.push_shared(shared.clone(), receivers.len()),
                _ => client.out.tail.raw(message.bytes()),
            }
            if !mem::replace(&mut client.is_unflushed, true) {
                self.unflushed.push(key);
            }
        }
        receivers.len()
    }
}
