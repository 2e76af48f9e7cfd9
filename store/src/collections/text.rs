//! A string that is long, or that has been edited in place.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::footprint;

/// A clone shares the bytes until one side changes them, so a reply or a snapshot need not copy them.
#[derive(Clone, Default)]
pub struct Text(Option<Arc<Vec<u8>>>);

impl Text {
    pub fn heap_bytes(&self) -> usize {
        footprint(size_of::<(Vec<u8>, [usize; 2])>()) + footprint(self.capacity())
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Some(Arc::new(bytes)))
    }
}

impl Deref for Text {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        static EMPTY: Vec<u8> = Vec::new();
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

impl DerefMut for Text {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl AsRef<[u8]> for Text {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}
