//! lockd as its users meet it: real processes, on loopback.

mod cli;
mod sdk;
mod terminal;
