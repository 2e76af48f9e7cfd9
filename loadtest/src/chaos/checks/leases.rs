//! L1 to L4, for every kind of lock.
//!
//! A lease counts from when its holder learns of it until the deadline that the holder knows, or until just before
//! its release. All of that lies within its true validity.

use std::{collections::BTreeMap, time::Duration};

use super::{Check, Ledger};
use crate::{
    chaos::event::{LockEvent, Names},
    locks::checker::{Checker, Role, Violation},
};

/// Whether the two can never be held together. Permits conflict only by their number, which [`Checker`] counts.
pub fn conflict((names, role): (Names, Role), (others, other): (Names, Role)) -> bool {
    (role == Role::Writer || role != other) && names.iter().any(|name| others.contains(name))
}

struct Lease {
    names: Names,
    role: Role,
    until: Duration,
    /// Whether the checkers of its names have it as a holder.
    is_seated: bool,
    /// The first conflicting grant after its own.
    successor: Option<(usize, Duration)>,
}

#[derive(Default)]
struct Name {
    checker: Checker,
    /// The end of the last lease's minimum hold.
    reserved: Option<Duration>,
}

#[derive(Default)]
pub struct Leases {
    names: BTreeMap<&'static str, Name>,
    leases: BTreeMap<usize, Lease>,
}

impl Leases {
    pub fn see(&mut self, event: &LockEvent, ledger: &mut Ledger) {
        let now = ledger.now;
        match *event {
            // A grant that is over when it arrives has no place in the order, and its holder does nothing with it.
            LockEvent::Granted { lease, names, role, token, until, reserved, .. } if until > now => {
                self.succeed(lease, names, role, ledger);
                self.leases.insert(lease, Lease { names, role, until, is_seated: false, successor: None });
                self.seat(lease, Some(token), ledger);
                for name in names {
                    let before = &mut self.names.entry(name).or_default().reserved;
                    if let Some(end) = std::mem::replace(before, reserved) {
                        let why = || format!("{name} went to lease {lease} {:?} early", end - now);
                        ledger.judge(Check::MinimumHold, now >= end, why);
                    }
                }
            }
            LockEvent::Valid { lease, until } => self.extend(lease, until, ledger),
            LockEvent::Renewal { lease, sent, until } => {
                match (self.leases.get(&lease).and_then(|lease| lease.successor), until) {
                    (Some((rival, at)), _) if at < sent => {
                        let why = || format!("lease {lease} was renewed after the grant of lease {rival}");
                        ledger.judge(Check::StaysLost, until.is_none(), why);
                    }
                    (_, Some(until)) => self.extend(lease, until, ledger),
                    (_, None) => {}
                }
            }
            LockEvent::LetGo { lease } => {
                if let Some(mut gone) = self.leases.remove(&lease) {
                    gone.unseat(lease, &mut self.names);
                }
            }
            _ => {}
        }
    }

    /// Tells the leases that have not been let go of a grant that conflicts with them.
    fn succeed(&mut self, successor: usize, names: Names, role: Role, ledger: &mut Ledger) {
        for (&number, lease) in &mut self.leases {
            if lease.successor.is_none() && conflict((names, role), (lease.names, lease.role)) {
                lease.successor = Some((successor, ledger.now));
                lease.judge_end(number, ledger);
            }
        }
    }

    fn extend(&mut self, number: usize, until: Duration, ledger: &mut Ledger) {
        let Some(lease) = self.leases.get_mut(&number) else { return };
        lease.until = lease.until.max(until);
        match lease.successor {
            Some((_, at)) if until > at => lease.judge_end(number, ledger),
            None if !lease.is_seated && until > ledger.now => self.seat(number, None, ledger),
            _ => {}
        }
    }

    /// Counts a lease among the holders, after dropping those whose deadlines have passed.
    fn seat(&mut self, number: usize, token: Option<u64>, ledger: &mut Ledger) {
        for (&over, lease) in self.leases.iter_mut().filter(|(_, lease)| lease.until <= ledger.now) {
            lease.unseat(over, &mut self.names);
        }
        let Some(lease) = self.leases.get_mut(&number) else { return };
        lease.is_seated = true;
        for name in lease.names {
            let verdict = self.names.entry(name).or_default().checker.granted(number, lease.role, token);
            if let Err(Violation::Overlap { holder, .. }) = verdict {
                let why = || format!("leases {holder} and {number} were both valid on {name}");
                ledger.judge(Check::Exclusion, false, why);
                continue;
            }
            ledger.judge(Check::Exclusion, true, String::new);
            if let Some(token) = token {
                let why = || match &verdict {
                    Err(violation) => format!("on {name}, {violation}"),
                    Ok(()) => format!("on {name}, token {token} is not below 2^53"),
                };
                ledger.judge(Check::TokenOrder, verdict.is_ok() && token < 1 << 53, why);
            }
        }
    }
}

impl Lease {
    fn unseat(&mut self, number: usize, names: &mut BTreeMap<&'static str, Name>) {
        if std::mem::take(&mut self.is_seated) {
            self.names.iter().for_each(|name| names.entry(name).or_default().checker.releases(number));
        }
    }

    fn judge_end(&self, number: usize, ledger: &mut Ledger) {
        let Some((successor, at)) = self.successor else { return };
        ledger.judge(Check::HolderKnows, self.until <= at, || {
            let (names, more) = (self.names, self.until - at);
            format!("lease {number} on {names:?} counted on {more:?} more when lease {successor} began")
        });
    }
}
