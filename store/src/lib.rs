//! The store under lockd: a server that speaks RESP, and the voter that it hosts.
//!
//! [`Store::start`] runs one node on threads of its own. The [`voter`] module is public because a
//! coordinator speaks its messages, and a simulator drives its state machine.

mod access;
mod authority;
pub mod clock;
pub mod cluster;
mod collections;
mod commands;
mod config;
mod credentials;
mod directory;
pub mod failover;
mod glob;
mod journal;
mod keyspace;
mod link;
mod node;
mod persistence;
mod porch;
mod process;
pub mod proxy;
mod random;
mod rdb;
mod replication;
mod resp;
mod scripting;
pub mod sentinel;
mod server;
mod socket;
pub mod voter;

pub use config::{Config, ConfigError};
pub use credentials::{Credentials, Tls, TlsError};
pub use node::{StartError, Store};
pub use process::prepare_process;
pub use proxy::Proxy;
pub use random::random_id;
pub use resp::Framer;
pub use socket::HANDSHAKE_PATIENCE;
