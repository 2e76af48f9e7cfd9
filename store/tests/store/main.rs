//! The store over real sockets.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]
#![allow(dead_code)]

mod harness;
#[cfg(feature = "outside")]
mod outside;
mod streams;
