//! Remembers which authority a node has, and its latest epoch. The file is made with the first order.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    failover::Order,
    journal::{Format, Journal, OpenError},
};

const FORMAT: Format = Format { magic: *b"LOCKDORD", version: 1 };

pub struct Orders(PathBuf);

impl Orders {
    pub fn new(dir: &Path) -> Self {
        Self(dir.join("orders.journal"))
    }

    fn open(&self, latest: &mut Option<Order>) -> Result<Journal, OpenError> {
        Journal::open(&self.0, FORMAT, |frame| {
            if !frame.is_empty() {
                *latest = postcard::from_bytes(frame).map_err(|cause| cause.to_string())?;
            }
            Ok(())
        })
    }

    pub fn latest(&self) -> Result<Option<Order>, OpenError> {
        let mut latest = None;
        if self.0.try_exists().map_err(|cause| OpenError::io(&self.0, cause))? {
            self.open(&mut latest)?;
        }
        Ok(latest)
    }

    /// `None` says that the node has left its authority.
    pub fn save(&self, order: Option<&Order>) -> io::Result<()> {
        let mut journal = self.open(&mut None).map_err(io::Error::other)?;
        journal.append(&postcard::to_vec(&order).map_err(io::Error::other)?)?;
        journal.close()
    }
}
