//! What commands did, for those who follow the keyspace: watchers, blocked clients, subscribers, and the
//! write stream.

use super::{Kind, Records, pending::Pending};

/// A class of keyspace notifications, as `notify-keyspace-events` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Class {
    Generic = b'g',
    String = b'$',
    List = b'l',
    Set = b's',
    Hash = b'h',
    SortedSet = b'z',
    Stream = b't',
    Expired = b'x',
    Evicted = b'e',
    Miss = b'm',
    New = b'n',
}

impl From<Kind> for Class {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::String => Self::String,
            Kind::List => Self::List,
            Kind::Set => Self::Set,
            Kind::SortedSet => Self::SortedSet,
            Kind::Hash => Self::Hash,
            Kind::Stream => Self::Stream,
        }
    }
}

pub struct Event {
    pub db: usize,
    pub key: Box<[u8]>,
    pub class: Class,
    /// Empty for a change that Redis does not announce.
    pub name: &'static str,
}

#[derive(Default)]
pub struct Effects {
    /// Events are kept only while this is set.
    pub wanted: bool,
    pub events: Vec<Event>,
    /// Counts the changes that commands have made. Expiry and eviction are not among them.
    pub changes: u64,
    /// The write stream, while anything follows it.
    pub records: Option<Records>,
    /// Whether the running command has written its own records.
    pub recorded: bool,
    pub pending: Pending,
}

impl Effects {
    #[inline]
    pub fn announce(&mut self, db: usize, class: Class, name: &'static str, key: &[u8]) {
        if self.wanted {
            self.events.push(Event { db, key: key.into(), class, name });
        }
    }

    #[inline]
    pub fn record<'a>(&mut self, db: usize, words: impl IntoIterator<Item = &'a [u8]>) {
        if let Some(records) = &mut self.records {
            records.append(db, words);
        }
    }
}
