//! x

pub mod testing;
