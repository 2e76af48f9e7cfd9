//! The ways of holding a name, and which of them conflict.

use serde::{Deserialize, Serialize};

/// So many votes may be on one name, and so many permits a semaphore may have.
pub const MOST_HOLDERS: u16 = 10_000;

/// How a lease holds its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    /// Alone.
    #[default]
    Exclusive,
    /// With any other readers.
    Shared,
    /// As one permit of a semaphore. Counting holders on each voter would not do: three voters would admit half as
    /// many again. So each permit has a number, which is held as an exclusive lock is.
    Permit {
        /// How many permits there are.
        of: u16,
        /// Below `of`.
        number: u16,
    },
}

impl Mode {
    /// The same but for a permit's number.
    pub fn kind(self) -> Self {
        self.numbered(0)
    }

    /// Only a permit takes the number.
    pub fn numbered(self, number: u16) -> Self {
        if let Self::Permit { of, .. } = self {
            Self::Permit { of, number: number % of.max(1) }
        } else {
            self
        }
    }

    /// Whether a permit's number is one that its semaphore has.
    pub fn is_valid(self) -> bool {
        !matches!(self, Self::Permit { of, number } if number >= of)
    }

    /// Whether two leases cannot hold one name in these modes at once.
    pub fn conflicts_with(self, other: Self) -> bool {
        self.kind() != other.kind() || self == other && self != Self::Shared
    }
}
