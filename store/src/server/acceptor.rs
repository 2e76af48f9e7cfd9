//! Accepts connections on a thread of its own, so that a busy server never keeps a coordinator from the
//! voter, and no limit on clients applies to one.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use tokio::{io::AsyncReadExt, time::timeout};

use super::{ClientKey, cluster::Acknowledge, migrating::Parcel};
use crate::{
    cluster::bus::{self, Call, Done, News},
    persistence::{Event, Written},
    porch,
    replication::{Attempt, DialError, Joined},
    socket::{Listener, Socket, Stream},
    voter::door::{self, Door},
};

/// A coordinator speaks at once. One that is slower than this is passed on by the `VOTER` command.
const FIRST_WORD: Duration = Duration::from_millis(20);

pub enum Message {
    Client(Socket),
    Stop,
    Cluster(News),
    Errand(ClientKey, Acknowledge, Box<Done>),
    Delivered(Box<Parcel>),
    Log(Event),
    Written(Written),
    Dialed(Attempt, Result<Box<Joined>, DialError>),
}

/// Reaches the server from other threads.
#[derive(Clone)]
pub struct Intercom {
    sender: mpsc::Sender<Message>,
    waker: Arc<mio::Waker>,
}

impl Intercom {
    pub(super) fn new(sender: mpsc::Sender<Message>, waker: mio::Waker) -> Self {
        Self { sender, waker: Arc::new(waker) }
    }

    pub fn stop(&self) {
        self.send(Message::Stop);
    }

    pub fn tell(&self, news: News) {
        self.send(Message::Cluster(news));
    }

    pub(super) fn send(&self, message: Message) {
        if self.sender.send(message).is_ok() {
            let _ = self.waker.wake();
        }
    }
}

/// Accepts until it is dropped.
pub async fn accept(listener: Listener, server: Intercom, voter: Door, bus: Option<bus::Door>) {
    porch::accept(listener, |stream, _| direct(stream, server, voter, bus)).await;
}

async fn direct(
    mut stream: Stream,
    server: Intercom,
    voter: Door,
    bus: Option<bus::Door>,
) -> std::io::Result<()> {
    let greeting = door::greeting();
    let mut opening = vec![0; greeting.len()];
    // The two greetings have the same length.
    let _ = timeout(FIRST_WORD, stream.peek(&mut opening)).await;
    if opening == greeting {
        stream.read_exact(&mut opening).await?;
        voter.pass(stream.into_socket()?);
    } else if let Some(bus) = bus.filter(|_| opening == bus::GREETING) {
        stream.read_exact(&mut opening).await?;
        let _ = bus.send(Call::Connection(stream.into_socket()?));
    } else {
        server.send(Message::Client(stream.into_socket()?));
    }
    Ok(())
}
