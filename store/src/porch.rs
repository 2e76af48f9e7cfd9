//! Lets clients in, and out again for the servers that give each a task: a sentinel and a proxy.

use std::{io, net::SocketAddr, os::fd::AsFd, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::TcpListener,
    time::{sleep, timeout},
};

use crate::{
    Config,
    access::PROTECTED,
    socket::{Listener, Stream},
};

/// Accepts until it is dropped, and serves each connection on a task of its own once its handshake is done.
pub async fn accept<F: Future<Output = io::Result<()>> + Send>(
    Listener { tcp, tls }: Listener,
    serve: impl FnOnce(Stream, SocketAddr) -> F + Clone + Send + 'static,
) {
    let listener = TcpListener::from_std(tcp).expect("a runtime takes a listener");
    loop {
        match listener.accept().await {
            Ok((tcp, address)) => {
                let (tls, serve) = (tls.clone(), serve.clone());
                tokio::spawn(async move {
                    let complain =
                        |cause: &_| tracing::debug!(client = %address, "a handshake has failed: {cause}");
                    let stream = Stream::accept(tcp, tls).await.inspect_err(complain)?;
                    serve(stream, address).await
                });
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                // Most likely out of descriptors, which trying again at once would not help.
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Readies a client's connection, or gives the reply that turns it away. `clients` is how many there are already.
pub fn receive(config: &Config, clients: usize, tcp: &impl AsFd, address: SocketAddr) -> Result<(), String> {
    if clients >= config.max_clients {
        return Err("-ERR max number of clients reached\r\n".into());
    } else if !config.access.admits(address.ip()) {
        return Err(format!("-{PROTECTED}\r\n"));
    }
    if config.tcp_keepalive > 0 {
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(config.tcp_keepalive));
        let _ = socket2::SockRef::from(tcp).set_tcp_keepalive(&keepalive);
    }
    Ok(())
}

/// Gives the stream back, unless its client has been told why not.
pub async fn admit(
    config: &Config,
    clients: usize,
    mut stream: Stream,
    address: SocketAddr,
) -> io::Result<Stream> {
    let Err(refusal) = receive(config, clients, stream.tcp(), address) else { return Ok(stream) };
    stream.write_all(refusal.as_bytes()).await?;
    part(stream).await?;
    Err(io::ErrorKind::ConnectionRefused.into())
}

/// Closing with input unread would reset the connection, and could take the last reply with it.
pub async fn part(mut stream: Stream) -> io::Result<()> {
    stream.shutdown().await?;
    timeout(Duration::from_millis(200), tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}
