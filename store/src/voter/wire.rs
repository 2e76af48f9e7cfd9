//! Carries the voter's messages over a RESP connection.
//!
//! Once the voter has let the coordinator in with `+OK`, each side sends bulk strings when it likes, each
//! one batch in postcard's encoding.

use std::{
    io,
    marker::PhantomData,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::{Event, Op, Request, View, door};
use crate::{
    Credentials,
    failover::Address,
    resp::{self, Replies},
    socket::Stream,
};

/// The version of the voter's messages.
pub const PROTOCOL_VERSION: i64 = 2;

/// The longest batch, and the most that may wait for a peer that does not read.
const MOST_BYTES: usize = 64 << 20;
const READ_SIZE: usize = 64 << 10;

/// A coordinator's end of a connection to a voter.
pub type CoordinatorWire = Wire<Request, Vec<Event>>;
pub(super) type VoterWire = Wire<Vec<Event>, Request>;

/// One end of a voter's connection. Sending never blocks, so one task can serve many.
pub struct Wire<Out, In> {
    stream: Stream,
    input: BytesMut,
    output: Replies,
    written: usize,
    scratch: Vec<u8>,
    messages: PhantomData<fn(Out) -> In>,
}

/// Ops, each encoded once for all the voters that get it.
pub struct EncodedOps {
    bytes: Vec<u8>,
    /// Where each begins, and where the last ends.
    bounds: Vec<usize>,
}

impl EncodedOps {
    /// Encodes them, to be named by their places.
    pub fn new<'a>(ops: impl ExactSizeIterator<Item = &'a Op>) -> Self {
        let mut bytes = Vec::with_capacity(96 * ops.len());
        let ends = ops.map(|op| {
            serialize(op, &mut bytes);
            bytes.len()
        });
        Self { bounds: [0].into_iter().chain(ends).collect(), bytes }
    }
}

impl CoordinatorWire {
    /// Queues a [`Request`] of the ops at the places that are `wanted`, if there are any.
    pub fn send_some(&mut self, view: View, ops: &EncodedOps, wanted: impl Fn(usize) -> bool) {
        let places = (0..ops.bounds.len() - 1).filter(|&place| wanted(place));
        if let count @ 1.. = places.clone().count() {
            self.send_with(|out| {
                // A struct is its fields, and a list its length and then its items.
                serialize(&(view, count), out);
                places.for_each(|place| {
                    out.extend_from_slice(&ops.bytes[ops.bounds[place]..ops.bounds[place + 1]])
                });
            });
        }
    }

    /// Connects to the voter of the store at `address`, looking its host up afresh.
    pub async fn connect(address: &str, Credentials { secret, tls }: &Credentials) -> io::Result<Self> {
        let address = Address::parse(address, "").ok_or_else(|| io::Error::other("it is not HOST:PORT"))?;
        let mut stream = Stream::connect(&address, &tls.as_ref().map(|tls| tls.client.clone())).await?;
        door::knock(&mut stream, secret).await?;
        Ok(Self::new(stream))
    }
}

impl<Out: Serialize, In: DeserializeOwned> Wire<Out, In> {
    pub(super) fn new(stream: Stream) -> Self {
        let (input, output, scratch) = (BytesMut::new(), Replies::default(), Vec::new());
        Self { stream, input, output, written: 0, scratch, messages: PhantomData }
    }

    pub(super) fn greet(&mut self) {
        self.output.ok();
    }

    /// Queues a batch for [`Self::poll_flush`].
    pub(super) fn send(&mut self, batch: &Out) {
        self.send_with(|out| serialize(batch, out));
    }

    fn send_with(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        encode(&mut self.scratch);
        self.output.bulk(&self.scratch);
        self.scratch.clear();
        self.scratch.shrink_to(READ_SIZE);
    }

    /// Writes what the socket takes, and arranges a wake for the rest. Fails if too much has piled up.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while let rest @ [_, ..] = &self.output.bytes()[self.written..] {
            match Pin::new(&mut self.stream).poll_write(cx, rest)? {
                Poll::Ready(count) => self.written += count,
                Poll::Pending if self.output.bytes().len() <= MOST_BYTES => return Ok(()),
                Poll::Pending => return Err(io::Error::other("it does not read what it is sent")),
            }
        }
        self.output.clear();
        self.written = 0;
        Ok(())
    }

    /// Receives the next batch.
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<In>> {
        loop {
            if let Some(payload) = resp::parse_bulk(&self.input, MOST_BYTES).map_err(io::Error::other)? {
                let batch = postcard::from_bytes(&self.input[payload.clone()]).map_err(io::Error::other);
                self.input.advance(payload.end + 2);
                return Poll::Ready(batch);
            }
            if self.input.is_empty() && self.input.try_reclaim(4 * READ_SIZE) {
                self.input = BytesMut::new();
            }
            self.input.reserve(READ_SIZE);
            if ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx))? == 0 {
                return Poll::Ready(Err(io::Error::other("it closed the connection")));
            }
        }
    }
}

/// Appends a value in postcard's encoding.
pub(super) fn serialize(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_extend(value, out).expect("a vector takes any value");
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::net::TcpListener;

    use super::*;
    use crate::voter::{Answer, RoundId};

    #[tokio::test]
    async fn a_batch_that_arrives_with_the_greeting_is_received() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let voter = async {
            let mut wire =
                VoterWire::new(Stream::accept(listener.accept().await.unwrap().0, None).await.unwrap());
            wire.greet();
            wire.send(&vec![Event::Answer(RoundId(7), Answer::Yes)]);
            wire.stream.tcp().writable().await.unwrap();
            poll_fn(|cx| Poll::Ready(wire.poll_flush(cx))).await.unwrap();
            wire
        };
        let credentials = Credentials::default();
        let (_voter, wire) = tokio::join!(voter, CoordinatorWire::connect(&address, &credentials));
        let mut wire = wire.unwrap();
        let events = poll_fn(|cx| wire.poll_receive(cx)).await.unwrap();
        std::assert_matches!(events[..], [Event::Answer(RoundId(7), Answer::Yes)]);
    }
}
