//! A child process that writes to a log file and does not outlive its handle.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{PATIENCE, poll_until};

/// A child process. Dropping it kills the process.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, with its output and errors appended to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot start {}: {cause}", command.get_program().display()))
        })?;
        Ok(Self { child, log: log.to_owned() })
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that is in its log file.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.wait();
    }

    /// Blocks until the process is gone.
    pub fn wait(&mut self) {
        let _ = self.child.wait();
    }

    /// Sends SIGTERM, and waits as [`Self::exit`] does.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit().await
    }

    /// Waits for the process to end.
    ///
    /// # Panics
    /// After [`PATIENCE`], showing its log.
    pub async fn exit(&mut self) -> ExitStatus {
        let status = poll_until(async || self.exit_status()).await;
        status
            .unwrap_or_else(|| panic!("the process still runs after {PATIENCE:?}. Its log:\n{}", self.log()))
    }

    /// Sends SIGSTOP, and returns once every thread has stopped. Its sockets stay open.
    pub fn freeze(&mut self) {
        if self.signal(Signal::STOP) {
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped);
        }
    }

    /// Sends SIGCONT.
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Makes its writes fail beyond so many bytes of any file, or lifts that limit. It must ignore SIGXFSZ.
    pub fn limit_files(&mut self, bytes: Option<u64>) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
            if self.exit_status().is_none() {
                let own = getrlimit(Resource::Fsize);
                let limit = Rlimit { current: bytes.or(own.current), ..own };
                prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit)?;
            }
            Ok(())
        }
        #[cfg(not(target_os = "linux"))]
        Err(io::Error::other(format!("only Linux can limit another process's files to {bytes:?}")))
    }

    /// Says whether the signal was sent. None is once the process has ended: its id may be another's by now.
    pub fn signal(&mut self, signal: Signal) -> bool {
        self.exit_status().is_none() && kill_process(Pid::from_child(&self.child), signal).is_ok()
    }

    /// Waits until its log has `text`, as [`Self::ready`] does.
    pub async fn logs(&mut self, text: &str) -> io::Result<()> {
        let log = self.log.clone();
        self.ready(async || fs::read_to_string(&log).is_ok_and(|log| log.contains(text))).await
    }

    /// Waits until `is_ready` holds. If the process ends first, or takes too long, the error shows its log.
    pub async fn ready(&mut self, mut is_ready: impl AsyncFnMut() -> bool) -> io::Result<()> {
        let outcome = poll_until(async || match self.exit_status() {
            Some(status) => Some(Err(format!("ended with {status}"))),
            None => is_ready().await.then_some(Ok(())),
        });
        let outcome = outcome.await.unwrap_or_else(|| Err(format!("is not ready after {PATIENCE:?}")));
        outcome.map_err(|what| io::Error::other(format!("the process {what}. Its log:\n{}", self.log())))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
