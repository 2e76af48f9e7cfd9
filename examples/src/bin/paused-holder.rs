//! A holder is paused past its lease, and a resource that checks tokens refuses its late write.
//!
//! Run it with `cargo run -p lockd-examples --bin paused-holder`. It starts its own node.
//!
//! Alice is a second process. She takes the lock, sees that she holds it, and is stopped just before she
//! writes, as a long garbage collection or a migrating virtual machine would stop her. No lock service can
//! keep her from writing when she wakes. Only the token can.

use std::{
    env,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use cache_sdk::Client;
use lockd::testing::Node;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};

const LOCK: &str = "account:42";
const TTL: Duration = Duration::from_secs(2);

/// The resource. In SQL it is `UPDATE accounts SET balance = $1, token = $2 WHERE id = 42 AND token <= $2`.
#[derive(Default)]
struct Account {
    balance: u64,
    greatest_token: u64,
}

impl Account {
    fn write(&mut self, writer: &str, token: u64, balance: u64) {
        if token < self.greatest_token {
            println!("account: refused {writer}'s write, as token {token} is below {}", self.greatest_token);
        } else {
            *self = Self { balance, greatest_token: token };
            println!("account: accepted {writer}'s write of {balance} with token {token}");
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    match env::args().nth(1) {
        Some(endpoint) => alice(&endpoint).await,
        None => story().await,
    }
}

/// Her standard output is her connection to the account.
async fn alice(endpoint: &str) -> Result<()> {
    let client = Client::connect([endpoint]).await?;
    let guard = client.lock(LOCK).owner("alice").ttl(TTL).acquire().await?;
    ensure!(guard.is_held(), "alice lost the lock too early");
    eprintln!("alice:   holds the lock with token {}, and is paused before she can write", guard.token());

    kill_process(getpid(), Signal::STOP)?;

    println!("{} 100", guard.token());
    eprintln!(
        "alice:   woke and sent her write; only now does she see that is_held() is {}",
        guard.is_held()
    );
    Ok(())
}

async fn story() -> Result<()> {
    let node = Node::start().await;
    let mut account = Account::default();
    let alice = Command::new(env::current_exe()?).arg(node.endpoint()).stdout(Stdio::piped()).spawn()?;
    let paused = waitpid(Some(Pid::from_child(&alice)), WaitOptions::UNTRACED)?;
    ensure!(paused.is_some_and(|(_, status)| status.stopped()), "alice ended before her pause");

    // Alice is woken whatever becomes of Bob, so that she is not left behind.
    let written = bob(&node.endpoint(), &mut account).await;
    let (token, balance) = wake(alice)?;
    written?;
    account.write("alice", token, balance);
    println!("account: the balance is {}", account.balance);
    Ok(())
}

async fn bob(endpoint: &str, account: &mut Account) -> Result<()> {
    let client = Client::connect([endpoint]).await?;
    println!("bob:     waits for alice's lease to run out");
    let guard = client.lock(LOCK).owner("bob").wait(TTL * 10).acquire().await?;
    println!("bob:     holds the lock with token {}", guard.token());
    account.write("bob", guard.token().get(), 250);
    Ok(guard.release().await?)
}

/// Lets Alice go on, and returns the token and the balance that she writes.
fn wake(alice: Child) -> Result<(u64, u64)> {
    kill_process(Pid::from_child(&alice), Signal::CONT)?;
    let write = String::from_utf8(alice.wait_with_output()?.stdout)?;
    let (token, balance) = write.trim().split_once(' ').context("alice wrote nothing")?;
    Ok((token.parse()?, balance.parse()?))
}
