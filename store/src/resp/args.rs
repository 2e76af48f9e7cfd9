//! The words of one command, borrowed from a client's input or kept for later.

use std::ops::{Index, Range};

/// The words of one command; the first is its name.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub(super) input: &'a [u8],
    pub(super) words: &'a [Range<usize>],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.words.len()
    }

    #[inline]
    pub fn get(self, at: usize) -> Option<&'a [u8]> {
        self.words.get(at).map(|word| &self.input[word.clone()])
    }

    /// The words from `first` on.
    #[inline]
    pub fn from(self, first: usize) -> Words<'a> {
        Words { input: self.input, words: self.words.get(first..).unwrap_or_default().iter() }
    }

    /// Whether both are one command with a few words.
    #[inline]
    pub fn is_like(self, other: Self) -> bool {
        (1..=8).contains(&self.len()) && self.len() == other.len() && self[0].iter().eq(&other[0])
    }

    /// Some of the words, as if they were all.
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { words: &self.words[range], ..self }
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, at: usize) -> &[u8] {
        &self.input[self.words[at].clone()]
    }
}

/// A cursor over a command's words.
#[derive(Clone)]
pub struct Words<'a> {
    input: &'a [u8],
    words: std::slice::Iter<'a, Range<usize>>,
}

impl<'a> Words<'a> {
    /// Two at a time. An odd word at the end is left out.
    #[inline]
    pub fn pairs(mut self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
        std::iter::from_fn(move || self.next().zip(self.next()))
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.words.next().map(|word| &self.input[word.clone()])
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.words.size_hint()
    }
}

impl ExactSizeIterator for Words<'_> {}

/// A command that outlives its input.
#[derive(Clone, Default)]
pub struct OwnedArgs {
    input: Vec<u8>,
    words: Vec<Range<usize>>,
}

impl OwnedArgs {
    pub fn args(&self) -> Args<'_> {
        Args { input: &self.input, words: &self.words }
    }

    pub fn push(&mut self, word: &[u8]) {
        self.words.push(self.input.len()..self.input.len() + word.len());
        self.input.extend_from_slice(word);
    }

    pub fn clear(&mut self) {
        self.input.clear();
        self.words.clear();
    }

    pub fn heap_bytes(&self) -> usize {
        self.input.capacity() + self.words.capacity() * size_of::<Range<usize>>()
    }
}

impl<W: AsRef<[u8]>> FromIterator<W> for OwnedArgs {
    fn from_iter<I: IntoIterator<Item = W>>(words: I) -> Self {
        let mut owned = Self::default();
        words.into_iter().for_each(|word| owned.push(word.as_ref()));
        owned
    }
}
