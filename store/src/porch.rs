//! Lets clients in and out, for the servers that give each a task: a sentinel and a proxy.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use crate::Config;

const PROTECTED: &str = "DENIED Redis is running in protected mode because protected mode is enabled \
    and no password is set. In this mode connections are only accepted from the loopback interface. Set a \
    password with requirepass, or turn this off with 'protected-mode no' if the network is trusted.";

pub async fn accept<F: Future<Output: Send> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(TcpStream, SocketAddr) -> F,
) {
    loop {
        match listener.accept().await {
            Ok((stream, address)) => drop(tokio::spawn(serve(stream, address))),
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                // Most likely out of descriptors, which trying again at once would not help.
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Gives the stream back, unless its client has been told why not. `clients` is how many there are already.
pub async fn admit(
    config: &Config,
    clients: usize,
    mut stream: TcpStream,
    address: SocketAddr,
) -> io::Result<TcpStream> {
    let refusal = if clients >= config.max_clients {
        Some("ERR max number of clients reached")
    } else {
        let is_local = address.ip().to_canonical().is_loopback();
        (config.protected_mode && config.requirepass.is_empty() && !is_local).then_some(PROTECTED)
    };
    if let Some(refusal) = refusal {
        stream.write_all(format!("-{refusal}\r\n").as_bytes()).await?;
        part(stream).await?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    if config.tcp_keepalive > 0 {
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(config.tcp_keepalive));
        let _ = socket2::SockRef::from(&stream).set_tcp_keepalive(&keepalive);
    }
    Ok(stream)
}

/// Closing with input unread would reset the connection, and could take the last reply with it.
pub async fn part(mut stream: TcpStream) -> io::Result<()> {
    stream.shutdown().await?;
    timeout(Duration::from_millis(200), tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}
