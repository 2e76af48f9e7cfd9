//! Opens the sockets that `bind`, `port` and `tls-port` name.

use std::{
    io,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
};

use socket2::{Domain, Socket, Type};

use crate::{Config, socket::Listener};

const BACKLOG: i32 = 4096;

/// Those on [`Config::own_port`] come first. A port that the system has chosen is noted in `config`. An error comes with
/// the address that failed.
pub fn listen(config: &mut Config) -> Result<Vec<Listener>, (String, io::Error)> {
    let mut listeners = Vec::new();
    if config.has_plain_port() {
        listeners.extend(
            listen_on(&config.bind, &mut config.port)?.into_iter().map(|tcp| Listener { tcp, tls: None }),
        );
    }
    let tls = config.tls.server();
    if let Some(port) = &mut config.tls.port {
        listeners
            .extend(listen_on(&config.bind, port)?.into_iter().map(|tcp| Listener { tcp, tls: tls.clone() }));
    }
    listeners.sort_by_key(|listener| listener.tls.is_some() != config.tls.for_replication);
    Ok(listeners)
}

/// With port 0, all get the port that the first was given.
fn listen_on(bind: &str, port: &mut u16) -> Result<Vec<TcpListener>, (String, io::Error)> {
    let mut listeners = Vec::new();
    let is_alone = bind.split_whitespace().count() == 1;
    for entry in bind.split_whitespace() {
        let host = match entry.trim_start_matches('-') {
            "*" => "0.0.0.0",
            "::*" => "::",
            host => host,
        };
        let opened = (host, *port).to_socket_addrs().and_then(|found| {
            let listener =
                open(found.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?, is_alone)?;
            *port = listener.local_addr()?.port();
            Ok(listener)
        });
        match opened {
            Ok(listener) => listeners.push(listener),
            Err(cause) if entry.starts_with('-') && cause.kind() != io::ErrorKind::AddrInUse => {}
            Err(cause) => return Err((format!("{host}:{port}"), cause)),
        }
    }
    if listeners.is_empty() {
        return Err((format!("{bind:?}"), io::Error::other("`bind` names no address of this machine")));
    }
    Ok(listeners)
}

fn open(address: SocketAddr, is_alone: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(!is_alone)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
