//! Judges what nodes answered, in true time.

use lockd_store::failover::Epoch;

use super::nodes::Entry;

#[derive(Default)]
pub struct Checker {
    /// The writes that some client has been told of or has read, in their order.
    pub settled: Vec<u64>,
    /// The latest epochs in which a node has had the lease, and has acknowledged a write.
    led_in: Epoch,
    pub wrote_in: Epoch,
}

impl Checker {
    /// A node would answer as primary now.
    pub fn leads(&mut self, epoch: Epoch) {
        assert!(
            epoch >= self.led_in,
            "two primaries: {epoch:?} has the lease after {:?} had it",
            self.led_in
        );
        self.led_in = epoch;
    }

    /// A reply that stands on `stream` has left. `floor` writes were settled when its command ran.
    pub fn answered(&mut self, stream: &[Entry], floor: usize) {
        let seen: Vec<u64> = stream.iter().filter(|entry| entry.is_write).map(|entry| entry.id).collect();
        if let Some((lost, _)) = self.settled.iter().zip(&seen).find(|(settled, seen)| settled != seen) {
            panic!("the acknowledged write {lost} is lost");
        }
        assert!(seen.len() >= floor, "a stale read, without the write {}", self.settled[seen.len()]);
        if seen.len() > self.settled.len() {
            self.settled = seen;
        }
    }

    /// The record says that a node with this stream on its disk has every acknowledged write.
    pub fn is_complete(&self, stream: &[Entry]) -> bool {
        let writes = stream.iter().filter(|entry| entry.is_write).map(|entry| &entry.id);
        writes.take(self.settled.len()).eq(&self.settled)
    }
}
