//! Bytes in one allocation behind one word.
//!
//! A boxed slice takes two words, and a table of them a third for the hash. Here the length sits with the
//! bytes, and 16 bits of hash ride in the top of the pointer, which user-space addresses leave clear. That
//! is 20 bytes less for each key, and a probe or a resize that reads no key.

#![allow(unsafe_code, reason = "the memory for each key is a third less than with safe types")]

use std::{
    alloc::{self, Layout},
    ptr::{self, NonNull},
    slice,
};

const _: () = assert!(usize::BITS == 64, "the store needs 64-bit pointers");
const TAG_SHIFT: u32 = 48;
const ADDRESS: usize = (1 << TAG_SHIFT) - 1;
/// A first byte below this is the length. This one is followed by the length in four bytes.
const LONG: u8 = u8::MAX;

/// An owned string of under 4 GiB, with a 16-bit tag.
pub struct Blob(NonNull<u8>);

// SAFETY: it owns its bytes as a `Box<[u8]>` does.
unsafe impl Send for Blob {}
// SAFETY: as above; `&Blob` only reads.
unsafe impl Sync for Blob {}

fn header_len(len: usize) -> usize {
    if len < LONG.into() { 1 } else { 5 }
}

fn layout(len: usize) -> Layout {
    Layout::array::<u8>(header_len(len) + len).expect("a blob is under 4 GiB")
}

impl Blob {
    #[inline]
    pub fn concat<const N: usize>(parts: [&[u8]; N]) -> Self {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let long_len = u32::try_from(len).expect("a blob is under 4 GiB");
        // SAFETY: the layout is never empty.
        let Some(start) = NonNull::new(unsafe { alloc::alloc(layout(len)) }) else {
            alloc::handle_alloc_error(layout(len))
        };
        assert!(start.addr().get() <= ADDRESS, "the allocator uses more than 48 bits of address");
        // SAFETY: the header and the parts fill the new allocation exactly.
        unsafe {
            start.write(len.min(LONG.into()) as u8);
            if header_len(len) > 1 {
                start.add(1).cast().write_unaligned(long_len);
            }
            let mut at = start.add(header_len(len)).as_ptr();
            for part in parts {
                ptr::copy_nonoverlapping(part.as_ptr(), at, part.len());
                at = at.add(part.len());
            }
        }
        Self(start)
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.0.as_ptr().map_addr(|word| word & ADDRESS)
    }

    #[inline]
    fn payload(&self) -> (*mut u8, usize) {
        let start = self.start();
        // SAFETY: `concat` wrote this header, and nothing can change it.
        unsafe {
            match start.read() {
                LONG => (start.add(5), start.add(1).cast::<u32>().read_unaligned() as usize),
                len => (start.add(1), len.into()),
            }
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let (start, len) = self.payload();
        // SAFETY: `concat` initialised them, and they live as long as `self`.
        unsafe { slice::from_raw_parts(start, len) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let (start, len) = self.payload();
        // SAFETY: as in `bytes`, and `self` is their only owner.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    #[inline]
    pub fn tag(&self) -> u16 {
        (self.0.addr().get() >> TAG_SHIFT) as u16
    }

    #[inline]
    pub fn set_tag(&mut self, tag: u16) {
        let tagged = self.start().map_addr(|address| address | usize::from(tag) << TAG_SHIFT);
        self.0 = NonNull::new(tagged).expect("the address is not zero");
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        footprint(layout(self.payload().1).size())
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch(self.start());
    }
}

impl Clone for Blob {
    fn clone(&self) -> Self {
        let mut copy = Self::concat([self.bytes()]);
        copy.set_tag(self.tag());
        copy
    }
}

impl Drop for Blob {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the address and the layout that `concat` allocated.
        unsafe { alloc::dealloc(self.start(), layout(self.payload().1)) }
    }
}

/// Starts to load a cache line.
#[inline]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch reads nothing, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// What the allocator sets aside for so many bytes: it has four sizes to each doubling, up to its pages.
#[inline]
pub fn footprint(bytes: usize) -> usize {
    let step = (1usize << (bytes | 64).ilog2() >> 2).min(64 << 10);
    (bytes + step - 1) & !(step - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_and_tag_do_not_disturb_each_other_at_any_length() {
        for len in [0, 1, 253, 254, 255, 256, 70_000] {
            let text: Vec<u8> = (0..len).map(|at| at as u8).collect();
            let mut blob = Blob::concat([&text[..len / 2], &text[len / 2..]]);
            blob.set_tag(u16::MAX);
            let copy = blob.clone();
            blob.bytes_mut().fill(7);
            assert_eq!((copy.bytes(), copy.tag()), (&text[..], u16::MAX));
            assert_eq!(blob.bytes(), vec![7; len]);
        }
    }

    #[test]
    fn sizes_round_up_to_the_allocators() {
        assert_eq!([0, 1, 55, 64, 65, 129, 16_385].map(footprint), [0, 16, 64, 64, 80, 160, 20_480]);
    }
}
