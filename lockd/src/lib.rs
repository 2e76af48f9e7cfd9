//! The lockd service: fenced locks and a cache, over gRPC and HTTP.
//!
//! Programs talk to it with the `cache-sdk` crate. They need this one only for [`testing`], which starts
//! real nodes inside a test.

#![forbid(unsafe_code)]

mod access;
mod cache;
pub mod cli;
mod config;
mod follow;
mod gateway;
mod grpc;
mod http;
mod locks;
mod metrics;
mod node;
mod shown;
#[cfg(test)]
mod simulator;
pub mod testing;
