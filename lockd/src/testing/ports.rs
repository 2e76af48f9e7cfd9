//! Reserves consecutive loopback ports.
//!
//! Port 0 will not do: a node needs several ports in a row, and must find them free again when it restarts.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use tokio::net::TcpSocket;

/// Below the ephemeral range, so that no outgoing connection takes a port while its node is down.
const RANGE: Range<u16> = 10_000..32_000;
/// No fork keeps a copy of a listener for longer.
const LINGERING: Duration = Duration::from_secs(5);

/// A block of free TCP ports that no other `Ports`, in any process, gets while this one lives.
#[derive(Debug)]
pub struct Ports {
    first: u16,
    /// The UDP port of the same number as the first is the reservation, which leaves every TCP port free.
    _reservation: UdpSocket,
}

impl Ports {
    /// How many ports a block has.
    pub const COUNT: u16 = 8;

    /// Reserves a block.
    pub fn reserve() -> io::Result<Self> {
        let mut firsts: Vec<u16> = RANGE.step_by(Self::COUNT.into()).collect();
        fastrand::shuffle(&mut firsts);
        let reserved = firsts.into_iter().find_map(|first| Self::reserve_at(first).ok());
        reserved.ok_or_else(|| io::Error::other(format!("no block of loopback ports is free in {RANGE:?}")))
    }

    fn reserve_at(first: u16) -> io::Result<Self> {
        let ports = Self { first, _reservation: UdpSocket::bind((Ipv4Addr::LOCALHOST, first))? };
        ports.probe().map(|()| ports)
    }

    fn probe(&self) -> io::Result<()> {
        (0..Self::COUNT).try_for_each(|offset| {
            // A probe that never listens is in nobody's way, even if a fork keeps it open for a moment.
            let probe = TcpSocket::new_v4()?;
            probe.set_reuseaddr(true)?;
            probe.bind(self.address(offset))
        })
    }

    /// Blocks until this process's closed listeners are gone, which a child that is being started holds for a moment.
    pub(super) fn wait_until_free(&self) -> io::Result<()> {
        let began = Instant::now();
        while self.probe().is_err() && began.elapsed() < LINGERING {
            thread::sleep(Duration::from_millis(1));
        }
        self.probe()
    }

    /// The address of the block's port number `offset`, counted from 0.
    ///
    /// # Panics
    /// If `offset` is not below [`Self::COUNT`].
    pub fn address(&self, offset: u16) -> SocketAddr {
        assert!(offset < Self::COUNT, "a block has only {} ports", Self::COUNT);
        (Ipv4Addr::LOCALHOST, self.first + offset).into()
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_reserved_block_is_not_given_out_again_and_all_its_ports_can_be_used() {
        let ports = Ports::reserve().unwrap();
        assert!(Ports::reserve_at(ports.first).is_err());
        for offset in 0..Ports::COUNT {
            TcpListener::bind(ports.address(offset)).unwrap();
        }
    }
}
