//! A hash: fields and values by turns in one pack while it is small, and then a dictionary.

use super::{Content, Dict, Pack, Packing, Pair, pack::same};

#[derive(Clone)]
pub enum Hash {
    Packed(Pack),
    Large(Box<Dict<Pair>>),
}

impl Default for Hash {
    fn default() -> Self {
        Self::Packed(Pack::default())
    }
}

/// The offset of a field.
#[inline]
fn find(pack: &Pack, field: &[u8]) -> Option<usize> {
    pack.find::<2>(|other| same(other, field)).map(|(_, offset, _)| offset)
}

impl Hash {
    pub fn len(&self) -> usize {
        match self {
            Self::Packed(pack) => pack.len() / 2,
            Self::Large(dict) => dict.len(),
        }
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Packed(pack) => pack.after(find(pack, field)?).nth(1),
            Self::Large(dict) => dict.get(field).map(|pair| pair.parts().1),
        }
    }

    /// Sets a field, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, field: &[u8], value: &[u8], packing: &Packing) -> bool {
        let pack = match self {
            Self::Packed(pack) => pack,
            Self::Large(dict) => return set_large(dict, field, value),
        };
        if field.len().max(value.len()) <= packing.hash_max_listpack_value {
            if let Some(offset) = find(pack, field) {
                pack.replace(offset + Pack::width(field.len()), value);
                return false;
            }
            if pack.len() / 2 < packing.hash_max_listpack_entries {
                pack.push(field);
                pack.push(value);
                return true;
            }
        }
        let mut dict = Box::<Dict<Pair>>::default();
        self.iter().for_each(|(field, value)| drop(dict.insert(Pair::new(field, value))));
        let is_new = set_large(&mut dict, field, value);
        *self = Self::Large(dict);
        is_new
    }

    pub fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Self::Packed(pack) => find(pack, field).map(|offset| pack.remove(offset, 2)).is_some(),
            Self::Large(dict) => dict.remove(field).is_some(),
        }
    }

    /// Fields and their values.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let (mut packed, large) = match self {
            Self::Packed(pack) => (pack.iter(), None),
            Self::Large(dict) => (Default::default(), Some(dict.iter().map(Pair::parts))),
        };
        std::iter::from_fn(move || packed.next().zip(packed.next())).chain(large.into_iter().flatten())
    }

    pub fn random(&self) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Packed(_) => self.iter().nth(fastrand::usize(..self.len().max(1))),
            Self::Large(dict) => dict.random().map(Pair::parts),
        }
    }

    /// As [`Dict::scan`]. A packed hash is visited whole.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut((&'a [u8], &'a [u8]))) -> u64 {
        if let Self::Large(dict) = self {
            return dict.scan(cursor, count, |pair| visit(pair.parts()));
        }
        self.iter().for_each(visit);
        0
    }
}

#[inline]
fn set_large(dict: &mut Dict<Pair>, field: &[u8], value: &[u8]) -> bool {
    let found = dict.find(field);
    match found {
        Ok(place) if dict.at(place).parts().1.len() == value.len() => {
            dict.at_mut(place).value_mut().copy_from_slice(value);
        }
        Ok(place) => drop(dict.replace_at(place, Pair::new(field, value))),
        Err(place) => _ = dict.insert_at(place, Pair::new(field, value)),
    }
    found.is_err()
}

impl Content for Hash {
    #[inline]
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Packed(pack) => pack.heap_bytes(),
            Self::Large(dict) => dict.boxed_bytes(),
        }
    }

    #[inline]
    fn is_spent(&self) -> bool {
        self.len() == 0
    }

    fn encoding(&self) -> &'static str {
        if matches!(self, Self::Packed(_)) { "listpack" } else { "hashtable" }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn contents(hash: &Hash) -> BTreeMap<Vec<u8>, Vec<u8>> {
        hash.iter().map(|(field, value)| (field.to_vec(), value.to_vec())).collect()
    }

    #[test]
    fn it_agrees_with_a_map_and_gives_its_memory_back() {
        for (fields, longest, encoding) in
            [(400, 64, "listpack"), (40, 65, "hashtable"), (4000, 9, "hashtable")]
        {
            let (mut hash, mut model) = (Hash::default(), BTreeMap::new());
            let mut random = fastrand::Rng::with_seed(fields);
            for inserts_in_10 in [9, 2, 6] {
                let (clone, before) = (hash.clone(), model.clone());
                for _ in 0..5000 {
                    let field = random.u64(..fields).to_string().into_bytes();
                    let value = vec![random.u8(b'0'..=b'9'); random.usize(..=longest)];
                    assert_eq!(hash.get(&field), model.get(&field).map(Vec::as_slice));
                    if random.u8(..10) < inserts_in_10 {
                        let is_new = hash.insert(&field, &value, &Packing::default());
                        assert_eq!(is_new, model.insert(field, value).is_none());
                    } else {
                        assert_eq!(hash.remove(&field), model.remove(&field).is_some());
                    }
                }
                assert_eq!(
                    (hash.len(), contents(&hash), contents(&clone)),
                    (model.len(), model.clone(), before)
                );
            }
            assert_eq!(hash.encoding(), encoding);
            assert!(model.keys().all(|field| hash.remove(field)));
            assert!(hash.is_spent() && hash.heap_bytes() < 512, "{} bytes are left", hash.heap_bytes());
        }
    }
}
