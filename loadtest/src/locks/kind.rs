//! The kinds of lock that a load can take, and what each task then asks for.

use std::time::Duration;

use lockd_proto::v1::{AcquireRequest, Mode};

use super::checker::{Role, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Exclusive,
    /// Readers alone
    Shared,
    /// One task in eight writes, and the others read
    ReadWrite,
    /// One of --permits
    Semaphore,
    /// Two names, which every other task gives in the other order
    Several,
    /// Exclusive, with a minimum hold of 2 ms
    MinimumHold,
    /// Each task enters twice, and lets go of the outer guard first
    Reentrant,
    /// Each task campaigns, and resigns
    Election,
    /// Each holder has itself revoked, and waits to be told
    Revoked,
}

impl Kind {
    pub fn needs_sdk(self) -> bool {
        matches!(self, Self::Reentrant | Self::Election | Self::Revoked)
    }
}

/// What one task asks for, again and again.
pub struct Order {
    pub name: String,
    pub also: Vec<String>,
    pub kind: Kind,
    pub role: Role,
}

impl Order {
    pub fn new(kind: Kind, permits: u32, name: String, task: Task) -> Self {
        let role = match kind {
            Kind::Shared => Role::Reader,
            Kind::ReadWrite if !task.is_multiple_of(8) => Role::Reader,
            Kind::Semaphore => Role::Permit(permits),
            _ => Role::Writer,
        };
        let mut also: Vec<_> =
            (kind == Kind::Several).then(|| format!("{name}:twin")).into_iter().chain([name]).collect();
        Self { name: also.remove(task % also.len()), also, kind, role }
    }

    pub fn least_hold(&self) -> Duration {
        Duration::from_millis(if self.kind == Kind::MinimumHold { 2 } else { 0 })
    }

    pub fn terms(&self) -> AcquireRequest {
        AcquireRequest {
            name: self.name.clone(),
            also: self.also.clone(),
            mode: if self.role == Role::Reader { Mode::Shared } else { Mode::Unspecified }.into(),
            permits: if let Role::Permit(of) = self.role { Some(of) } else { None },
            min_hold_ms: self.least_hold().as_millis() as u64,
            ..AcquireRequest::default()
        }
    }
}
