//! Sentinels and the nodes that they watch, as real processes.

mod commands;
mod config;
pub mod deployment;
mod failover;
mod formation;
mod relay;
