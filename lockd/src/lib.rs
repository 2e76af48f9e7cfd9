//! Fenced distributed locks.

pub mod testing;
