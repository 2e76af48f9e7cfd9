//! A guard's bytes, and a node's copy of them. In the store it is one string, which only grows until it is replaced.
//!
//! ```text
//! id[8] run[8] state:u8 building_until:f64 filter_length:u32 filter[filter_length], then records of length:u16 key
//! ```

use std::hash::{Hash, Hasher};

use bloomfilter::Bloom;
use lockd_proto::{cache::MAX_GUARD_BYTES, v1::guard_status::State};

use super::{Error, Result, backend::Run};

pub const HEAD: usize = 29;
const STATES: [State; 3] = [State::Building, State::Ready, State::Doubted];

/// Hashes as its bytes alone, which no version of Rust changes.
struct Key(Vec<u8>);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0);
    }
}

pub struct Filter(Bloom<Key>);

impl Filter {
    pub fn new(capacity: u64, false_positive_rate: f64) -> Result<Self> {
        if capacity == 0 || !(1e-9..=0.5).contains(&false_positive_rate) {
            return Err(Error::Invalid(
                "a guard needs a capacity of 1 or more, and a rate from 0.000000001 to 0.5".into(),
            ));
        }
        let bytes = Bloom::<Key>::compute_bitmap_size(capacity as usize, false_positive_rate);
        if bytes > MAX_GUARD_BYTES {
            return Err(Error::Invalid(format!(
                "that guard would take {bytes} bytes; the most is {MAX_GUARD_BYTES}"
            )));
        }
        let seed = std::array::from_fn(|_| fastrand::u8(..));
        Bloom::new_with_seed(bytes, capacity as usize, &seed)
            .map(Self)
            .map_err(|cause| Error::Invalid(cause.into()))
    }

    pub fn add(&mut self, key: &[u8]) {
        self.0.set(&Key(key.into()));
    }
}

pub fn records(keys: &[String]) -> Vec<u8> {
    keys.iter().flat_map(|key| (key.len() as u16).to_le_bytes().into_iter().chain(key.bytes())).collect()
}

/// A guard with a new id, and no records.
pub fn encode(run: Run, state: State, filter: Option<&Filter>) -> Vec<u8> {
    let (state, filter) = (
        STATES.iter().position(|it| *it == state).unwrap_or(0),
        filter.map_or(&[][..], |it| it.0.as_slice()),
    );
    [
        &lockd_store::random_id().to_le_bytes()[..],
        &run,
        &[state as u8],
        &[0; 8],
        &(filter.len() as u32).to_le_bytes(),
        filter,
    ]
    .concat()
}

#[derive(Clone, Copy)]
pub struct Head {
    pub id: [u8; 8],
    pub run: Run,
    pub state: State,
    pub filter_bytes: usize,
}

impl Head {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let head: &[u8; HEAD] = bytes.first_chunk()?;
        Some(Self {
            id: *head.first_chunk()?,
            run: *head[8..].first_chunk()?,
            state: *STATES.get(usize::from(head[16]))?,
            filter_bytes: u32::from_le_bytes(*head.last_chunk()?) as usize,
        })
    }

    /// A store that has changed its run may have forgotten additions.
    pub fn state_in(&self, run: Run) -> State {
        if self.run == run { self.state } else { State::Doubted }
    }
}

pub struct Copy {
    pub head: Head,
    /// How much of the string it has.
    pub len: usize,
    pub filter: Option<Filter>,
}

impl Copy {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let head = Head::decode(bytes)?;
        let (filter, records) = bytes[HEAD..].split_at_checked(head.filter_bytes)?;
        let filter =
            if head.state == State::Ready { Some(Filter(Bloom::from_slice(filter).ok()?)) } else { None };
        let mut copy = Self { head, len: HEAD + head.filter_bytes, filter };
        copy.extend(records);
        Some(copy)
    }

    pub fn extend(&mut self, mut records: &[u8]) {
        self.len += records.len();
        while let Some((len, rest)) = records.split_first_chunk()
            && let Some((key, rest)) = rest.split_at_checked(u16::from_le_bytes(*len).into())
        {
            self.filter.iter_mut().for_each(|filter| filter.add(key));
            records = rest;
        }
    }

    pub fn rules_out(&self, key: &str) -> bool {
        self.filter.as_ref().is_some_and(|filter| !filter.0.check(&Key(key.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Guards outlive releases, so a key must always set the same bits.
    #[test]
    fn a_key_sets_the_bits_that_it_always_has() {
        let mut filter = Filter(Bloom::new_with_seed(8, 8, &[7; 32]).unwrap());
        filter.add(b"order:1001");
        let (head, seed, bits) = ("01080000000000000006000000", "07".repeat(32), "2080104200000000");
        assert_eq!(const_hex::encode(filter.0.as_slice()), [head, &seed, bits].concat());
    }
}
