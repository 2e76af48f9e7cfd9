//! The connection to one voter, which is made anew whenever it ends.

use std::{
    io,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use lockd_store::{
    Credentials,
    voter::{CoordinatorWire, EncodedOps, Event, View},
};
use tokio::time::{sleep, timeout};

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// Tries are frequent at first, for a restart, and slow down to spare the name server in a long outage.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub enum News {
    Up,
    Events(Vec<Event>),
    Down(String),
}

enum State {
    Connecting(BoxFuture<'static, io::Result<CoordinatorWire>>),
    Open(CoordinatorWire),
}

pub struct Connection {
    address: String,
    credentials: Credentials,
    state: State,
    pause: Duration,
}

impl Connection {
    pub fn new(address: String, credentials: Credentials) -> Self {
        Self {
            state: connect(address.clone(), credentials.clone(), Duration::ZERO),
            address,
            credentials,
            pause: FIRST_PAUSE,
        }
    }

    pub fn reconnect(&mut self) {
        self.state = connect(self.address.clone(), self.credentials.clone(), self.pause);
        self.pause = (self.pause + self.pause / 32).min(LONGEST_PAUSE);
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<News> {
        let news = match &mut self.state {
            State::Open(wire) => ready!(wire.poll_receive(cx)).map(News::Events),
            State::Connecting(connecting) => ready!(connecting.poll_unpin(cx)).map(|wire| {
                (self.state, self.pause) = (State::Open(wire), FIRST_PAUSE);
                News::Up
            }),
        };
        Poll::Ready(news.unwrap_or_else(|cause| News::Down(self.fail(&cause))))
    }

    pub fn send(&mut self, view: View, ops: &EncodedOps, is_for_it: impl Fn(usize) -> bool) {
        if let State::Open(wire) = &mut self.state {
            wire.send_some(view, ops, is_for_it);
        }
    }

    pub fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), String> {
        let State::Open(wire) = &mut self.state else { return Ok(()) };
        wire.poll_flush(cx).map_err(|cause| self.fail(&cause))
    }

    fn fail(&mut self, cause: &io::Error) -> String {
        self.reconnect();
        cause.to_string()
    }
}

fn connect(address: String, credentials: Credentials, pause: Duration) -> State {
    State::Connecting(Box::pin(async move {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let late = |_| io::Error::other(format!("it has not taken a connection within {CONNECT_LIMIT:?}"));
        timeout(CONNECT_LIMIT, CoordinatorWire::connect(&address, &credentials)).await.map_err(late)?
    }))
}
