//! A path to a server that can start to lose every byte, without closing a connection.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    has_ended: AtomicBool,
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<State>,
}

impl Relay {
    pub fn start(target: SocketAddr) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<State>::default());
        let relay = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !state.has_ended.load(SeqCst)) {
                let Ok(far) = TcpStream::connect(target) else { continue };
                carry(near.try_clone().unwrap(), far.try_clone().unwrap(), state.clone());
                carry(far, near, state.clone());
            }
        });
        relay
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.state.is_cut.store(is_cut, SeqCst);
    }
}

/// A connection that has lost bytes is closed at its first byte after the path has healed.
fn carry(mut from: TcpStream, mut to: TcpStream, state: Arc<State>) {
    thread::spawn(move || {
        let (mut buffer, mut has_lost) = ([0; 4096], false);
        let _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if state.is_cut.load(SeqCst) {
                has_lost = true;
            } else if has_lost || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if !state.is_cut.load(SeqCst) {
            let _ = to.shutdown(Shutdown::Both);
        }
    });
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.has_ended.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}
