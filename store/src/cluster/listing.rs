//! Reads `CLUSTER NODES`, this store's or Redis's, as a client does.

use super::{Slot, Slots};
use crate::failover::Address;

/// A primary and its slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Where it is.
    pub address: Address,
    /// What it owns, which may be nothing.
    pub slots: Slots,
}

/// In order of address. One that has failed and has no slots is left out. `asked` is where the text is from.
pub fn primaries(text: &str, asked: &Address) -> Vec<Listed> {
    let primary = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let has = |flag| fields.get(2).is_some_and(|flags| flags.split(',').any(|it| it == flag));
        let slot = |text: &str| Slot::new(text.parse::<u16>().ok()?);
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            slot(first).zip(slot(last))
        };
        let slots: Slots = fields.get(8..)?.iter().filter_map(range).collect();
        let address = Address::parse(fields[1].split('@').next()?, &asked.host)?;
        let is_idle = slots.is_empty() && ["fail", "fail?", "noaddr", "handshake"].into_iter().any(has);
        (has("master") && !is_idle).then_some(Listed { address, slots })
    };
    let mut primaries: Vec<_> = text.lines().filter_map(primary).collect();
    primaries.sort_by(|one, other| one.address.cmp(&other.address));
    primaries
}
