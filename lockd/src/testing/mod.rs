//! Real nodes for tests, and the means to do them harm. Everything stays on loopback.

mod cluster;
mod database;
mod node;
mod ports;
mod process;
mod relay;
mod shards;
mod wait;

pub use cluster::{Cluster, Program};
pub use database::{Database, Engine, Sql};
pub use node::Node;
pub use ports::Ports;
pub use process::Process;
pub use relay::{Direction, Relay};
pub use shards::Shards;
pub use wait::{PATIENCE, eventually, poll_until};
