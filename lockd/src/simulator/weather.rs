//! What a storm does to messages.

use fastrand::Rng;

use super::time::{MS, Time, span};

/// Chances are percentages, chosen anew for each run.
pub struct Weather {
    loss: u8,
    repeats: u8,
    lateness: u8,
    pub longest_delay: Time,
}

impl Weather {
    pub fn new(random: &mut Rng) -> Self {
        let mut one_of = |chances: [u8; 4]| chances[random.usize(..4)];
        Self {
            loss: one_of([0, 0, 2, 10]),
            repeats: one_of([0, 0, 5, 20]),
            lateness: one_of([0, 5, 15, 35]),
            longest_delay: random.u64(50..1500) * MS,
        }
    }

    fn delay(&self, random: &mut Rng, lateness: u8) -> Time {
        let late = if random.u8(..100) < lateness { span(random, self.longest_delay) } else { 0 };
        late + random.u64(50..MS)
    }

    /// The delay of each copy that arrives of a message on its own.
    pub fn fate(&self, random: &mut Rng, storming: bool) -> Vec<Time> {
        if !storming {
            // In calm weather a connection keeps its order, which promptness may rely on.
            return vec![MS / 2];
        }
        if random.u8(..100) < self.loss {
            return Vec::new();
        }
        let repeat = (random.u8(..100) < self.repeats).then(|| self.delay(random, 50));
        repeat.into_iter().chain([self.delay(random, self.lateness)]).collect()
    }

    /// The least delay of a message in a stream, or none if the stream falls silent with it.
    pub fn in_stream(&self, random: &mut Rng, storming: bool) -> Option<Time> {
        let falls_silent = storming && random.u8(..100) < self.loss / 4;
        (!falls_silent).then(|| self.delay(random, if storming { self.lateness / 4 } else { 0 }))
    }
}
