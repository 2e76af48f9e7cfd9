//! Moves the nodes' wall clocks with libfaketime. Their monotonic and boot clocks stay true.

use std::{ffi::OsString, fs, io, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::chaos::NODES;

pub struct Clocks {
    library: String,
    offsets: TempDir,
}

impl Clocks {
    pub fn find() -> Result<Self> {
        let asked = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
        let output = asked.context("clock jumps need `faketime` on PATH")?;
        ensure!(output.status.success(), "`faketime` does not work: {}", output.stderr.escape_ascii());
        let library = String::from_utf8(output.stdout)?.trim().into();
        let clocks = Self { library, offsets: TempDir::with_prefix("lockd-clocks-")? };
        (0..NODES).try_for_each(|node| clocks.set(node, 0))?;
        Ok(clocks)
    }

    /// The variables that put a node under its clock.
    pub fn env(&self, node: usize) -> [(&'static str, OsString); 4] {
        [
            ("LD_PRELOAD", self.library.clone().into()),
            ("FAKETIME_TIMESTAMP_FILE", self.file(node).into()),
            ("FAKETIME_CACHE_DURATION", "0".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }

    /// Takes effect within a second. The file is renamed into place, because it may be read at any moment.
    pub fn set(&self, node: usize, offset_s: i64) -> io::Result<()> {
        let next = self.offsets.path().join("next");
        fs::write(&next, format!("{offset_s:+}\n"))?;
        fs::rename(next, self.file(node))
    }

    /// Removes the shared memory that the library leaves behind when its process is killed.
    pub fn clean_up_after(&self, pid: u32) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{pid}"));
        }
    }

    fn file(&self, node: usize) -> PathBuf {
        self.offsets.path().join(node.to_string())
    }
}
