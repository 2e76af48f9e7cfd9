//! Commands for operators and tools.

pub mod absent;
pub mod client;
pub mod command;
pub mod config;
mod durability;
pub mod info;
pub mod memory;
pub mod persistence;
pub mod replication;
pub mod server;
mod tracking;

use super::flags::*;

/// May run while data is loading or stale.
const ANY_TIME: Flags = LOADING | STALE;
const OPERATOR: Flags = ADMIN | NOSCRIPT | ANY_TIME;
