//! Frees large values on another thread, so that no delete holds up commands.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

/// Below this, freeing is quicker than handing over.
const LEAST_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Reclaimer {
    /// The thread starts with the first large value, and ends when this is dropped.
    sender: Option<mpsc::Sender<Box<dyn Send>>>,
    sent: u64,
    freed: Arc<AtomicU64>,
}

impl Reclaimer {
    #[inline]
    pub fn free(&mut self, garbage: impl Send + 'static, bytes: usize) {
        if bytes >= LEAST_BYTES {
            self.hand_over(Box::new(garbage));
        }
    }

    /// If there can be no thread, the send fails and frees it here.
    fn hand_over(&mut self, garbage: Box<dyn Send>) {
        let sender = self.sender.get_or_insert_with(|| {
            let ((sender, receiver), freed) = (mpsc::channel(), self.freed.clone());
            let _ = thread::Builder::new().name("reclaim".into()).spawn(move || {
                for garbage in receiver {
                    drop(garbage);
                    freed.fetch_add(1, Relaxed);
                }
            });
            sender
        });
        self.sent += u64::from(sender.send(garbage).is_ok());
    }

    pub fn freed(&self) -> u64 {
        self.freed.load(Relaxed)
    }

    pub fn pending(&self) -> u64 {
        self.sent - self.freed()
    }
}
