//! lockd as its users meet it: real processes, on loopback.

#![cfg(test)]

mod api;
mod batch;
mod cache;
mod cli;
mod family;
mod faults;
mod grpc;
mod http;
mod operating;
#[cfg(feature = "outside")]
mod outside;
mod peers;
mod restart;
mod sdk;
mod startup;
mod terminal;
