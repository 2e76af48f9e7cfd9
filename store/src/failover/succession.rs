//! Chooses a primary's successor from among the nodes that answer.

use std::cmp::Reverse;

use super::{Address, Members, Primary, Record, Report, Step};

/// The nodes that answer now, each with its latest report.
pub(super) struct Candidates<'a> {
    pub record: &'a Record,
    pub nodes: Vec<(&'a Address, &'a Report)>,
}

fn primary((address, report): (&Address, &Report)) -> Primary {
    Primary { address: address.clone(), data: report.data, run: report.run }
}

impl Candidates<'_> {
    /// Promotes the best member, which loses nothing.
    pub fn member(&self) -> Option<Step> {
        let members =
            || self.nodes.iter().filter(|(_, report)| self.record.members.contains_key(&report.data));
        // A node may be watched under two addresses. Clients should get the one that it announces.
        let best = members().filter(|(_, report)| report.priority != 0).min_by_key(|(address, report)| {
            let is_alias = self.record.members.get(&report.data) != Some(address);
            (report.priority, Reverse(report.offset), report.data, is_alias)
        })?;
        let mut kept = self.record.members.clone();
        kept.retain(|data, _| *data != best.1.data && members().any(|(_, report)| report.data == *data));
        Some(Step::Promote(primary(*best), kept))
    }

    /// Promotes whoever has the most, which may lack acknowledged writes.
    pub fn fullest(&self) -> Option<Step> {
        let is_at_home = |address: &Address| *address == self.record.primary.address;
        // The primary itself is eligible only if it has moved to another address.
        let has_moved = !self.nodes.iter().any(|(address, _)| is_at_home(address));
        let eligible = self.nodes.iter().filter(|(address, report)| {
            (has_moved || report.data != self.record.primary.data)
                && (report.priority != 0 || is_at_home(address))
        });
        let best = eligible.min_by_key(|(address, report)| {
            (Reverse((report.offset, report.keys)), !is_at_home(address), report.priority, report.data)
        })?;
        Some(Step::Promote(primary(*best), Members::new()))
    }

    /// Whether every complete copy is known to be gone, by settings that did not promise to keep it.
    pub fn is_all_forfeit(&self) -> bool {
        let Record { primary, members, version, .. } = self.record;
        let copies = || members.iter().chain([(&primary.data, &primary.address)]);
        let is_forfeit = |report: &Report| {
            !report.is_durable && report.order.as_ref().is_some_and(|order| order.record.version == *version)
        };
        copies().all(|(data, address)| {
            self.nodes.iter().all(|(_, report)| report.data != *data)
                && self.nodes.iter().any(|(at, report)| *at == address && is_forfeit(report))
        })
    }
}
