//! Finds which process has made a loopback connection.

use std::{fs, io, net::SocketAddr, path::PathBuf};

/// Which of the processes has the socket that goes from one address to the other.
pub fn find(from: SocketAddr, to: SocketAddr, pids: &[Option<u32>]) -> io::Result<Option<usize>> {
    let Some(inode) = inode(from, to)? else { return Ok(None) };
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let has_it = |pid: u32| {
        let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == socket))
    };
    Ok(pids.iter().position(|pid| pid.is_some_and(has_it)))
}

/// Asks for the one socket, as sock_diag(7) describes. Reading `/proc/net/tcp` takes longer the more sockets there
/// are, so callers would time out, connect again, and make it slower still.
#[cfg(target_os = "linux")]
fn inode(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u32>> {
    use rustix::net::{
        AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
    };

    const SOCK_DIAG_BY_FAMILY: [u8; 2] = 20u16.to_ne_bytes();
    const NLM_F_REQUEST: [u8; 2] = 1u16.to_ne_bytes();
    const REQUEST_BYTES: [u8; 4] = 72u32.to_ne_bytes();
    const IPV4_TCP_ANY_STATE: [u8; 8] = [2, 6, 0, 0, 0xff, 0xff, 0xff, 0xff];
    const LOOPBACK: [u8; 16] = [127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    const ANY_INTERFACE_NO_COOKIE: [u8; 12] = [0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
    const INODE_AT: usize = 84;

    let header = [&REQUEST_BYTES[..], &SOCK_DIAG_BY_FAMILY, &NLM_F_REQUEST, &[0; 8]].concat();
    let ports = [from, to].map(|end| end.port().to_be_bytes()).concat();
    let request =
        [&header[..], &IPV4_TCP_ANY_STATE, &ports, &LOOPBACK, &LOOPBACK, &ANY_INTERFACE_NO_COOKIE].concat();
    let kernel = socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    send(&kernel, &request, SendFlags::empty())?;
    let mut reply = [0; 512];
    recv(&kernel, &mut reply[..], RecvFlags::DONTWAIT)?;
    // Any other type of reply says that there is no such socket.
    let inode = reply[INODE_AT..].first_chunk().filter(|_| reply[4..6] == SOCK_DIAG_BY_FAMILY);
    Ok(inode.copied().map(u32::from_ne_bytes))
}

#[cfg(not(target_os = "linux"))]
fn inode(_: SocketAddr, _: SocketAddr) -> io::Result<Option<u32>> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Fails if this system cannot tell.
pub fn try_out() -> io::Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let stream = std::net::TcpStream::connect(listener.local_addr()?)?;
    let found = find(stream.local_addr()?, stream.peer_addr()?, &[Some(std::process::id())])?;
    found.map(drop).ok_or_else(|| io::ErrorKind::NotFound.into())
}
