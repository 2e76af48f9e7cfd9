//! Who is primary, and which replicas may succeed it. None of this does I/O.
//!
//! **Guarantee.** Under an authority, no acknowledged write is lost when a primary is replaced, and no two
//! nodes answer as primary at once.
//!
//! **Mechanism.** The authority keeps one consistent [`Record`]: the primary, and the *members*, which are
//! replicas that have every acknowledged write. The primary acknowledges only what all members have, and
//! lets one go only once the record says so. Only a member is promoted. It then confirms nothing more for the
//! old primary, which can therefore acknowledge nothing. Each confirmation is also a promise not to lead for
//! [`LEASE`], and the primary answers reads only within those promises. The authority polls: it sends each node
//! an [`Order`], and gets a [`Report`]. A [`Judge`] makes its decisions, and a [`Standing`] a node's.
//!
//! **Limit.** With no authority, the primary lets a silent replica go by itself.

mod in_sync;
mod judge;
#[cfg(test)]
mod judge_tests;
mod record;
mod sight;
mod standing;
mod succession;
#[cfg(test)]
mod tests;

pub use self::{
    in_sync::{InSync, LEASE, Offset},
    judge::{Event, Instruction, Judge, MOST_NODES, Rules},
    record::{Address, AuthorityId, Change, DataId, Epoch, Members, Primary, Record, RunId, Step},
    sight::{Answer, Sight, Stock},
    standing::{Duty, Order, OtherAuthority, Report, Standing},
};
