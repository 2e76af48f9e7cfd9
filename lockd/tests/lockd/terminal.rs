//! `lockd run` under an interactive shell, on a pseudo-terminal.

#![cfg(target_os = "linux")]

use std::{
    fs::File,
    io::{self, Read, Write},
    sync::{Arc, Mutex},
    thread,
};

use lockd::testing::{Process, poll_until};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::{api::LOCKD, cli::Bench};

struct Shell {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    _process: Process,
}

impl Shell {
    fn start(bench: &Bench) -> io::Result<Self> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let device = ptsname(&master, [])?.into_string().map_err(io::Error::other)?;
        // The first terminal that a session's leader opens becomes its controlling one.
        let mut command = bench.command("setsid");
        command.args(["sh", "-c", &format!("exec sh -i <>{device} >&0 2>&0")]);
        let process = bench.spawn(command.env("LOCKD", LOCKD).env("PS1", "prompt> ").env_remove("ENV"));

        let (keyboard, screen) = (File::from(master), Arc::new(Mutex::new(String::new())));
        let (mut output, shown) = (keyboard.try_clone()?, screen.clone());
        thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(read @ 1..) = output.read(&mut bytes) {
                shown.lock().expect("poisoned").push_str(&String::from_utf8_lossy(&bytes[..read]));
            }
        });
        Ok(Self { keyboard, screen, _process: process })
    }

    /// Types `keys`, and waits until `expected` appears.
    async fn enter(&mut self, keys: &str, expected: &str) {
        let screen = || self.screen.lock().expect("poisoned").clone();
        let start = screen().len();
        self.keyboard.write_all(keys.as_bytes()).expect("cannot type");
        let shown = poll_until(async || screen()[start..].contains(expected).then_some(())).await;
        assert!(shown.is_some(), "{expected:?} never appeared on the screen:\n{}", screen());
    }
}

/// Shows `ready` and then `got-` with each line that it reads. Neither appears in what is typed.
const ECHO: &str = r#"$LOCKD run job -- sh -c 'echo rea""dy; while read line; do echo got-$line; done'"#;

#[tokio::test]
async fn the_job_reads_the_terminal_and_obeys_ctrl_z_fg_and_ctrl_c() {
    let bench = Bench::start().await;
    let mut shell = Shell::start(&bench).unwrap();
    shell.enter(&format!("{ECHO}\n"), "ready").await;
    shell.enter("one\n", "got-one").await;
    shell.enter("\x1a", "Stopped").await;
    assert!(!bench.is_free().await);
    shell.enter("fg\n", "run job").await;
    shell.enter("two\n", "got-two").await;
    // What is typed before the prompt could still be read by the job.
    shell.enter("\x03", "prompt>").await;
    shell.enter("echo status-$?\n", "status-130").await;
    assert!(bench.is_free().await);
}

#[tokio::test]
async fn in_a_script_and_a_pipeline_the_job_gets_the_terminal_and_gives_it_back() {
    let bench = Bench::start().await;
    let mut shell = Shell::start(&bench).unwrap();
    shell.enter(&format!("({ECHO} | cat; echo do\"\"ne; read line; echo after-$line)\n"), "ready").await;
    shell.enter("one\n", "got-one").await;
    shell.enter("\x04", "done\r").await;
    shell.enter("two\n", "after-two").await;
}
