//! One key, with its value, deadline and eviction clock, in one allocation.
//!
//! The bytes are: flags (1), the clock (4), the deadline (8, if it has one), the key with its length, and
//! the value. The value is a short string itself, or else a pointer to a boxed [`Value`].

#![allow(
    unsafe_code,
    reason = "a pointer kept among the bytes lets a table's slot be one word for every type"
)]

use std::mem;

use super::{Kind, Value};
use crate::{
    collections::{Blob, Item, Millis, length_prefix, split_prefixed},
    resp::parse_integer,
};

const BOXED: u8 = 1;
const EXPIRES: u8 = 2;
const PHASE: u8 = 4;
const CLOCK: std::ops::Range<usize> = 1..5;
const DEADLINE: std::ops::Range<usize> = 5..13;
const POINTER: usize = size_of::<*mut Value>();
/// A longer string is boxed, so that a new deadline or name does not copy it.
const LONGEST_INLINE: usize = 2048;

pub struct Entry(Blob);

impl Entry {
    #[inline]
    pub fn string(key: &[u8], text: &[u8], deadline: Option<Millis>) -> Self {
        if text.len() > LONGEST_INLINE {
            return Self::boxed(key, Value::String(text.to_vec().into()), deadline);
        }
        Self::build(0, key, text, deadline)
    }

    pub fn boxed(key: &[u8], value: Value, deadline: Option<Millis>) -> Self {
        let pointer = Box::into_raw(Box::new(value)).expose_provenance();
        Self::build(BOXED, key, &pointer.to_ne_bytes(), deadline)
    }

    #[inline]
    fn build(flags: u8, key: &[u8], payload: &[u8], deadline: Option<Millis>) -> Self {
        let mut head = [0; DEADLINE.end + 5];
        head[0] = flags | if deadline.is_some() { EXPIRES } else { 0 };
        head[DEADLINE].copy_from_slice(&deadline.unwrap_or(0).to_ne_bytes());
        let (start, (prefix, width)) = (key_start(head[0]), length_prefix(key.len()));
        head[start..start + 5].copy_from_slice(&prefix);
        Self(Blob::concat([&head[..start + width], key, payload]))
    }

    /// The same value and clock under another key or deadline. `self` is left as a string, to be dropped.
    pub fn move_to(&mut self, key: &[u8], deadline: Option<Millis>) -> Self {
        let mut moved = Self::build(self.flags() & BOXED, key, self.parts().1, deadline);
        // The pointer has a new owner.
        self.0.bytes_mut()[0] &= !BOXED;
        moved.set_clock(self.clock());
        moved
    }

    #[inline]
    fn flags(&self) -> u8 {
        self.0.bytes()[0]
    }

    /// The key and the payload.
    #[inline]
    fn parts(&self) -> (&[u8], &[u8]) {
        let bytes = self.0.bytes();
        split_prefixed(&bytes[key_start(bytes[0])..])
    }

    #[inline]
    fn pointer(&self) -> Option<*mut Value> {
        let address = self.0.bytes().last_chunk::<POINTER>().filter(|_| self.flags() & BOXED != 0)?;
        Some(std::ptr::with_exposed_provenance_mut(usize::from_ne_bytes(*address)))
    }

    /// The value, unless it is a short string.
    #[inline]
    pub fn value(&self) -> Option<&Value> {
        // SAFETY: while BOXED is set, the last bytes are a pointer from `Box::into_raw` that only this entry
        // has. No method hands out the flags or a boxed entry's payload for writing.
        self.pointer().map(|pointer| unsafe { &*pointer })
    }

    #[inline]
    pub(super) fn value_mut(&mut self) -> Option<&mut Value> {
        // SAFETY: as in `value`.
        self.pointer().map(|pointer| unsafe { &mut *pointer })
    }

    /// The value, if it is a string.
    #[inline]
    pub fn text(&self) -> Option<&[u8]> {
        match self.value() {
            None => Some(self.parts().1),
            Some(Value::String(text)) => Some(text),
            Some(_) => None,
        }
    }

    /// Takes a new string and deadline if that needs no other allocation, and says whether it did.
    #[inline]
    pub(super) fn overwrite(&mut self, text: &[u8], deadline: Option<Millis>) -> bool {
        let flags = if deadline.is_some() { EXPIRES } else { 0 };
        let fits = self.flags() & !PHASE == flags && self.parts().1.len() == text.len();
        if fits {
            let bytes = self.0.bytes_mut();
            let start = bytes.len() - text.len();
            bytes[start..].copy_from_slice(text);
            deadline.inspect(|deadline| bytes[DEADLINE].copy_from_slice(&deadline.to_ne_bytes()));
        }
        fits
    }

    pub fn kind(&self) -> Kind {
        self.value().map_or(Kind::String, Value::kind)
    }

    /// As `OBJECT ENCODING` says it.
    pub fn encoding(&self) -> &'static str {
        match (self.value(), self.parts().1) {
            (Some(value), _) => value.encoding(),
            (None, text) if parse_integer(text).is_some() => "int",
            (None, text) if text.len() <= 44 => "embstr",
            (None, _) => "raw",
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<Millis> {
        let bytes = self.0.bytes();
        let deadline = bytes[DEADLINE.start..].first_chunk().filter(|_| bytes[0] & EXPIRES != 0)?;
        Some(Millis::from_ne_bytes(*deadline))
    }

    #[inline]
    pub fn has_expired(&self, now: Millis) -> bool {
        self.deadline().is_some_and(|deadline| deadline < now)
    }

    /// The bit by which a walk knows what it has visited.
    #[inline]
    pub(super) fn phase(&self) -> bool {
        self.flags() & PHASE != 0
    }

    #[inline]
    pub(super) fn set_phase(&mut self, phase: bool) {
        self.0.bytes_mut()[0] = self.flags() & !PHASE | if phase { PHASE } else { 0 };
    }

    #[inline]
    pub(super) fn clock(&self) -> u32 {
        self.0.bytes()[CLOCK].try_into().map_or(0, u32::from_ne_bytes)
    }

    #[inline]
    pub(super) fn set_clock(&mut self, clock: u32) {
        self.0.bytes_mut()[CLOCK].copy_from_slice(&clock.to_ne_bytes());
    }

    /// What the boxed value takes, if there is one.
    #[inline]
    pub(super) fn boxed_bytes(&self) -> usize {
        self.value().map_or(0, Value::heap_bytes)
    }

    /// All that it takes, with its share of a table.
    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes() + self.boxed_bytes() + 10
    }
}

#[inline]
fn key_start(flags: u8) -> usize {
    if flags & EXPIRES == 0 { DEADLINE.start } else { DEADLINE.end }
}

impl Item for Entry {
    #[inline]
    fn key(&self) -> &[u8] {
        self.parts().0
    }

    #[inline]
    fn blob(&self) -> &Blob {
        &self.0
    }

    #[inline]
    fn set_tag(&mut self, tag: u16) {
        self.0.set_tag(tag);
    }
}

impl Clone for Entry {
    fn clone(&self) -> Self {
        let value = self.value().map(|value| Box::into_raw(Box::new(value.clone())).expose_provenance());
        let mut copy = Self(self.0.clone());
        if let Some((pointer, payload)) = value.zip(copy.0.bytes_mut().last_chunk_mut::<POINTER>()) {
            *payload = pointer.to_ne_bytes();
        }
        copy
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if let Some(pointer) = self.pointer() {
            // SAFETY: as in `value`, and this is its last use.
            mem::drop(unsafe { Box::from_raw(pointer) });
        }
    }
}
