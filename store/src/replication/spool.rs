//! A queue of bytes for a replica that is slow to take them. What does not fit in memory goes to a file.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
};

const MOST_IN_MEMORY: usize = 8 << 20;
const PIECE: usize = 256 << 10;

pub struct Spool {
    dir: PathBuf,
    front: VecDeque<u8>,
    /// It has no name, and so goes when it is closed.
    file: Option<File>,
    read: u64,
    written: u64,
}

impl Spool {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, front: VecDeque::new(), file: None, read: 0, written: 0 }
    }

    pub fn len(&self) -> u64 {
        self.front.len() as u64 + self.written - self.read
    }

    /// How long its file has grown.
    pub fn disk_bytes(&self) -> u64 {
        self.written
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            None if self.front.len() + bytes.len() <= MOST_IN_MEMORY => {
                self.front.extend(bytes);
                return Ok(());
            }
            None => self.file.insert(tempfile::tempfile_in(&self.dir)?),
            Some(file) => file,
        };
        file.write_all_at(bytes, self.written)?;
        self.written += bytes.len() as u64;
        Ok(())
    }

    /// The next bytes. There are none only if it is empty.
    pub fn pop(&mut self) -> io::Result<Vec<u8>> {
        let Some(file) = self.file.as_ref().filter(|_| self.front.is_empty()) else {
            let mut piece = vec![0; self.front.len().min(PIECE)];
            self.front.read_exact(&mut piece)?;
            if self.front.is_empty() {
                self.front = VecDeque::new();
            }
            return Ok(piece);
        };
        let mut piece = vec![0; (self.written - self.read).min(PIECE as u64) as usize];
        file.read_exact_at(&mut piece, self.read)?;
        self.read += piece.len() as u64;
        if self.read == self.written {
            crate::persistence::close_elsewhere(self.file.take());
            (self.read, self.written) = (0, 0);
        }
        Ok(piece)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_in_order_through_memory_and_file() {
        let dir = tempfile::tempdir().unwrap();
        let (mut spool, mut sent, mut taken) = (Spool::new(dir.path().into()), Vec::new(), Vec::new());
        for (round, pops) in [3, 0, 5, 100, 1, 100].into_iter().enumerate() {
            let bytes: Vec<u8> = (0..5 << 20).map(|at: usize| (at / 1000 + round) as u8).collect();
            spool.push(&bytes).unwrap();
            sent.extend(bytes);
            (0..pops).for_each(|_| taken.extend(spool.pop().unwrap()));
            assert_eq!(spool.len() as usize, sent.len() - taken.len());
        }
        assert!(taken == sent);
    }
}
