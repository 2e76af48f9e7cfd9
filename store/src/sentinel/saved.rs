//! What a sentinel remembers apart from its groups' journals. It never rewrites its configuration file.

use std::{collections::BTreeMap, io, path::Path};

use serde::{Deserialize, Serialize};

use super::monitor::Monitor;
use crate::{
    authority::encode,
    failover::{Address, AuthorityId},
    journal::{Format, Journal, OpenError},
};

const FORMAT: Format = Format { magic: *b"lockdSNT", version: 1 };

/// What commands have made of one name. `None` is not monitored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Amendment {
    /// It holds only while the file still says this.
    pub configured: Option<Monitor>,
    pub amended: Option<Monitor>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    pub id: String,
    pub amendments: BTreeMap<String, Amendment>,
    /// The authority that each name's configured address has led to.
    pub authorities: BTreeMap<String, (Address, AuthorityId)>,
}

impl Memory {
    /// The configured monitors, amended.
    pub fn monitors(&self, configured: &BTreeMap<String, Monitor>) -> BTreeMap<String, Monitor> {
        let mut monitors = configured.clone();
        for (name, amendment) in &self.amendments {
            match &amendment.amended {
                _ if amendment.configured.as_ref() != configured.get(name) => None,
                Some(monitor) => monitors.insert(name.clone(), monitor.clone()),
                None => monitors.remove(name),
            };
        }
        monitors
    }
}

pub struct Saved {
    journal: Journal,
    memory: Memory,
}

impl Saved {
    pub fn open(dir: &Path) -> Result<Self, OpenError> {
        let mut memory = Memory::default();
        let journal = Journal::open(&dir.join("sentinel.journal"), FORMAT, |frame| {
            if !frame.is_empty() {
                memory = postcard::from_bytes(frame).map_err(|cause| cause.to_string())?;
            }
            Ok(())
        })?;
        Ok(Self { journal, memory })
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Makes a change durable, or not at all.
    pub fn change(&mut self, change: impl FnOnce(&mut Memory)) -> io::Result<()> {
        let mut memory = self.memory.clone();
        change(&mut memory);
        if encode(&memory) == encode(&self.memory) {
            return Ok(());
        }
        self.journal.begin_rewrite()?;
        self.journal.append_to_rewrite(&encode(&memory))?;
        self.journal.finish_rewrite()?;
        self.memory = memory;
        self.journal.seal()
    }
}
