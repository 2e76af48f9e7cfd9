//! A TCP relay that stands for a network which can fail.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};

/// Which way traffic goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From whoever connected, to the target.
    Requests,
    /// From the target.
    Replies,
}

#[derive(Default)]
struct Faults {
    silent: [bool; 2],
    cuts: u64,
    withheld: AtomicU64,
}

/// Passes connections on to a target, on the runtime that started it. Dropping it closes them all.
pub struct Relay {
    address: SocketAddr,
    target: SocketAddr,
    faults: watch::Sender<Faults>,
    task: JoinHandle<()>,
}

impl Relay {
    /// Listens on a free loopback port.
    pub async fn start(target: SocketAddr) -> io::Result<Self> {
        Self::start_at((Ipv4Addr::LOCALHOST, 0).into(), target).await
    }

    /// Listens on `address`.
    pub async fn start_at(address: SocketAddr, target: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let (faults, watched) = watch::channel(Faults::default());
        Ok(Self {
            address: listener.local_addr()?,
            target,
            faults,
            task: tokio::spawn(accept(listener, target, watched)),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it listens, as clients take it.
    pub fn endpoint(&self) -> String {
        self.address.to_string()
    }

    /// Carries a connection that was accepted elsewhere, under this relay's faults, until it ends.
    pub fn adopt(&self, client: TcpStream) -> impl Future<Output = io::Result<()>> + use<> {
        carry(client, self.target, self.faults.subscribe(), self.faults.borrow().cuts)
    }

    /// How many bytes have met silence so far, not counting those that queued behind them.
    pub fn withheld(&self) -> u64 {
        self.faults.borrow().withheld.load(Relaxed)
    }

    /// Lets nothing through in one direction, not even a close, and tells neither end.
    ///
    /// As when a network drops packets, the bytes arrive after all if it heals while the connection lasts.
    /// To lose them for good, [`cut`](Self::cut) first.
    pub fn silence(&self, direction: Direction) {
        self.faults.send_modify(|faults| faults.silent[direction as usize] = true);
    }

    /// Silences both directions.
    pub fn partition(&self) {
        self.faults.send_modify(|faults| faults.silent = [true; 2]);
    }

    /// Lets traffic through again.
    pub fn heal(&self) {
        self.faults.send_modify(|faults| faults.silent = [false; 2]);
    }

    /// Closes the present connections at both ends. New ones are accepted.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| faults.cuts += 1);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, target: SocketAddr, faults: watch::Receiver<Faults>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let cuts = faults.borrow().cuts;
        connections.spawn(carry(client, target, faults.clone(), cuts));
    }
}

async fn carry(
    mut client: TcpStream,
    target: SocketAddr,
    faults: watch::Receiver<Faults>,
    cuts: u64,
) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let requests = pump(from_client, to_server, Direction::Requests, faults.clone());
    let replies = pump(from_server, to_client, Direction::Replies, faults.clone());
    let mut faults = faults;
    tokio::select! {
        // A cut comes first, so that healing right after it lets nothing more through.
        biased;
        _ = faults.wait_for(|faults| faults.cuts != cuts) => {}
        _ = async { tokio::join!(requests, replies) } => {}
    }
    Ok(())
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    mut faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        if faults.borrow().silent[direction as usize] {
            faults.borrow().withheld.fetch_add(read as u64, Relaxed);
        }
        faults.wait_for(|faults| !faults.silent[direction as usize]).await.map_err(io::Error::other)?;
        if read == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..read]).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silenced_reply_is_lost_in_a_cut_while_requests_still_arrive() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let relay = Relay::start(listener.local_addr().unwrap()).await.unwrap();
        let mut client = TcpStream::connect(relay.address()).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        server.write_u8(1).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 1);

        relay.silence(Direction::Replies);
        server.write_u8(2).await.unwrap();
        client.write_u8(3).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 3);
        relay.cut();
        relay.heal();
        assert!(client.read_u8().await.is_err());
    }
}
