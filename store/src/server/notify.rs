//! Passes what happened to keys on to all who follow them, keyspace notifications included.

use std::{fmt, mem, ops::Range, str::FromStr};

use super::{Server, Topic};
use crate::keyspace::{Class, Event};

/// What `A` stands for, and then the other letters.
const LETTERS: &[u8] = b"g$lshzxetdnKEm";
const ALL: u16 = (1 << 10) - 1;

/// The value of `notify-keyspace-events`: a set of its letters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notifications(u16);

fn bit(letter: u8) -> Option<u16> {
    LETTERS.iter().position(|&known| known == letter).map(|at| 1 << at)
}

impl Notifications {
    fn has(self, letter: u8) -> bool {
        self.0 != 0 && bit(letter).is_some_and(|bit| self.0 & bit != 0)
    }
}

impl FromStr for Notifications {
    type Err = &'static str;

    fn from_str(letters: &str) -> Result<Self, Self::Err> {
        let bits = letters.bytes().map(|letter| if letter == b'A' { Some(ALL) } else { bit(letter) });
        let set = bits.into_iter().try_fold(0, |set, bit| Some(set | bit?));
        set.map(Self).ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
    }
}

impl fmt::Display for Notifications {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (short, rest) = if self.0 & ALL == ALL { ("A", Self(self.0 & !ALL)) } else { ("", *self) };
        let letters = LETTERS.iter().filter(|&&letter| rest.has(letter)).map(|&letter| char::from(letter));
        write!(f, "{short}{}", letters.collect::<String>())
    }
}

impl Server {
    pub(super) fn has_followers(&self) -> bool {
        let is_heard =
            || !self.pubsub.of(Topic::Channel).is_empty() || !self.pubsub.of(Topic::Pattern).is_empty();
        self.blocking.clients > 0
            || self.tracker.clients > 0
            || self.config.notifications.0 != 0 && is_heard()
            || self.has_watchers()
    }

    #[inline]
    pub(super) fn pass_on_events(&mut self) {
        if !self.keys.effects.events.is_empty() {
            let mut events = mem::take(&mut self.keys.effects.events);
            events.drain(..).for_each(|event| self.pass_on(&event));
            events.shrink_to(1024);
            self.keys.effects.events = events;
        }
    }

    /// Empties databases, and tells all who follow their keys.
    pub fn flush_databases(&mut self, dbs: Range<usize>) {
        for db in dbs {
            self.break_watches_on_all(db, &[db]);
            self.blocking.stir_all(db);
            self.keys.flush(db);
        }
        self.invalidate_all();
    }

    fn pass_on(&mut self, event: &Event) {
        let Event { db, key, class, name } = event;
        if !matches!(class, Class::Miss | Class::New) {
            self.break_watches(event);
            self.blocking.stir(*db, key);
            self.invalidate(key, !matches!(class, Class::Expired | Class::Evicted));
        }
        let wanted = self.config.notifications;
        if wanted.has(*class as u8) && !name.is_empty() {
            if wanted.has(b'K') {
                self.publish(&[format!("__keyspace@{db}__:").as_bytes(), key].concat(), name.as_bytes());
            }
            if wanted.has(b'E') {
                self.publish(format!("__keyevent@{db}__:{name}").as_bytes(), key);
            }
        }
    }
}
