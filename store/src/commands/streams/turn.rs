//! One command's work on a group for one consumer. What it does depends on the time, so it is recorded as
//! its results.

use std::sync::Arc;

use crate::{
    collections::{
        Millis,
        stream::{Delivery, Group, Id, Log, Stream},
    },
    commands::Outcome,
    keyspace::Keyspace,
    resp::OwnedArgs,
};

/// A key, a group of it, and a consumer in that.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub key: &'a [u8],
    pub group: &'a [u8],
    pub consumer: &'a [u8],
}

pub struct Turn<'a> {
    pub group: &'a mut Group,
    pub now: Millis,
    names: Names<'a>,
    consumer: Option<Arc<[u8]>>,
    trace: &'a mut Trace,
}

#[derive(Default)]
struct Trace {
    is_changed: bool,
    has_new_consumer: bool,
    /// Kept only while the write stream is followed.
    records: Option<Vec<OwnedArgs>>,
}

impl Trace {
    fn note(&mut self, record: impl FnOnce() -> OwnedArgs) {
        self.is_changed = true;
        if let Some(records) = &mut self.records {
            records.push(record());
        }
    }
}

/// Gives `None` if there is no such key or group.
pub fn take<R>(
    keys: &mut Keyspace,
    names: Names<'_>,
    work: impl FnOnce(&mut Turn<'_>, &Log) -> R,
) -> Outcome<Option<R>> {
    let (now, mut trace) =
        (keys.now, Trace { records: keys.is_recording().then(Vec::new), ..Trace::default() });
    let Some(mut stream) = keys.edit::<Stream>(names.key)? else { return Ok(None) };
    let result = stream.edit_group(names.group, |group, log| {
        let before = group.last_delivered;
        let result = work(&mut Turn { group, now, names, consumer: None, trace: &mut trace }, log);
        if group.last_delivered != before {
            trace.note(|| {
                let (id, read) = (group.last_delivered.text(), group.entries_read.unwrap_or(-1).to_string());
                let words = [
                    b"XGROUP",
                    &b"SETID"[..],
                    names.key,
                    names.group,
                    id.as_ref(),
                    b"ENTRIESREAD",
                    read.as_bytes(),
                ];
                words.into_iter().collect()
            });
        }
        result
    });
    if trace.is_changed {
        stream.changed(if trace.has_new_consumer { "xgroup-createconsumer" } else { "" });
    }
    trace.records.iter().flatten().for_each(|record| stream.record_as(record.args().from(0)));
    Ok(result)
}

impl Turn<'_> {
    /// Counts the consumer as seen, and creates it if need be.
    pub fn consumer(&mut self) -> Arc<[u8]> {
        let Names { key, group, consumer } = self.names;
        Arc::clone(self.consumer.get_or_insert_with(|| {
            let (name, is_new) = self.group.see(consumer, self.now);
            if is_new {
                self.trace.has_new_consumer = true;
                self.trace
                    .note(|| [b"XGROUP", &b"CREATECONSUMER"[..], key, group, consumer].into_iter().collect());
            }
            name
        }))
    }

    /// Makes an entry of the log pending for the consumer.
    pub fn deliver(&mut self, id: Id, at: Millis, count: i64) {
        let consumer = self.consumer();
        self.group.assign(id, Delivery { consumer, at, count });
        let Names { key, group, consumer } = self.names;
        self.trace.note(|| {
            let (id, at, count) = (id.text(), at.to_string(), count.to_string());
            let options = ["TIME", &at, "RETRYCOUNT", &count, "FORCE", "JUSTID"].map(str::as_bytes);
            [b"XCLAIM", key, group, consumer, b"0", id.as_ref()].into_iter().chain(options).collect()
        });
    }

    /// Stops waiting for an entry that the log no longer has.
    pub fn forget(&mut self, id: Id) {
        if self.group.acknowledge(id) {
            let Names { key, group, .. } = self.names;
            self.trace.note(|| [b"XACK", key, group, id.text().as_ref()].into_iter().collect());
        }
    }
}
