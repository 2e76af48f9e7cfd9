//! The store over real sockets.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access;
mod admin;
mod blocking;
mod buffers;
mod cluster;
mod harness;
mod inquiries;
mod memory;
mod messages;
#[cfg(feature = "outside")]
mod outside;
mod persistence;
mod process;
mod replication;
mod sampling;
mod scripts;
mod sentinel;
mod streams;
