//! One client's subscriptions to the sentinel's events.

use std::collections::BTreeSet;

use tokio::sync::broadcast;

use crate::{glob, resp::Replies, sentinel::context::Notice};

/// There are only a few dozen channels, and all have short names.
const MOST_SUBSCRIPTIONS: usize = 256;
const LONGEST_NAME: usize = 256;

#[derive(Default)]
pub struct Subscriptions {
    channels: BTreeSet<Vec<u8>>,
    patterns: BTreeSet<Vec<u8>>,
    notices: Option<broadcast::Receiver<Notice>>,
}

impl Subscriptions {
    pub fn len(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    fn names(&mut self, verb: &str) -> &mut BTreeSet<Vec<u8>> {
        if verb.starts_with('p') { &mut self.patterns } else { &mut self.channels }
    }

    /// `verb` is `subscribe` or `psubscribe`.
    pub fn add(
        &mut self,
        verb: &str,
        names: &[&[u8]],
        source: &broadcast::Sender<Notice>,
        replies: &mut Replies,
    ) -> Result<(), String> {
        if self.len() + names.len() > MOST_SUBSCRIPTIONS || names.iter().any(|name| name.len() > LONGEST_NAME)
        {
            return Err(format!(
                "ERR a sentinel's client may have {MOST_SUBSCRIPTIONS} subscriptions, of {LONGEST_NAME} bytes each"
            ));
        }
        self.notices.get_or_insert_with(|| source.subscribe());
        for name in names {
            self.names(verb).insert(name.to_vec());
            self.confirm(verb, Some(name), replies);
        }
        Ok(())
    }

    /// `verb` is `unsubscribe` or `punsubscribe`. No names means all.
    pub fn remove(&mut self, verb: &str, names: &[&[u8]], replies: &mut Replies) {
        let names: Vec<Vec<u8>> = match names {
            [] => self.names(verb).iter().cloned().collect(),
            names => names.iter().map(|name| name.to_vec()).collect(),
        };
        for name in &names {
            self.names(verb).remove(name);
            self.confirm(verb, Some(name), replies);
        }
        if names.is_empty() {
            self.confirm(verb, None, replies);
        }
        if self.len() == 0 {
            self.notices = None;
        }
    }

    fn confirm(&self, verb: &str, name: Option<&[u8]>, replies: &mut Replies) {
        replies.push(3);
        replies.bulk(verb);
        replies.bulk_or_null(name);
        replies.count(self.len());
    }

    /// Waits for an event, and writes it if it is wanted. False means that events were missed.
    pub async fn deliver(&mut self, replies: &mut Replies) -> bool {
        let Some(notices) = &mut self.notices else { return std::future::pending().await };
        let Ok(notice) = notices.recv().await else { return false };
        let (channel, message) = (notice.0.as_bytes(), notice.1.as_bytes());
        let mut push = |parts: &[&[u8]]| {
            replies.push(parts.len());
            parts.iter().for_each(|part| replies.bulk(part));
        };
        if self.channels.contains(channel) {
            push(&[b"message", channel, message]);
        }
        for pattern in self.patterns.iter().filter(|pattern| glob::matches(pattern, channel)) {
            push(&[b"pmessage", pattern, channel, message]);
        }
        true
    }
}
