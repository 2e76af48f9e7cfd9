//! Judges the grants of one name, as its clients see them.
//!
//! A task counts as the holder from when it learns of its grant until just before it asks to release. That
//! lies within its lease, so an overlap or a falling token is the service's fault whatever the delays.
//! Arrival order is promised only to within message delay, so it is measured and is never a violation.

use std::collections::{BTreeMap, VecDeque};

/// Tells the tasks of one load apart.
pub type Task = usize;

/// How a task holds its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Writer,
    Reader,
    /// One of so many permits.
    Permit(u32),
}

/// A broken promise.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("task {granted} was granted the lock while task {holder} held it")]
    Overlap { holder: Task, granted: Task },
    #[error("token {later} was granted after token {earlier}")]
    TokenOrder { earlier: u64, later: u64 },
}

/// How closely grants followed arrivals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub grants: u64,
    /// Grants to a task while another that had asked earlier still waited.
    pub out_of_order: u64,
    /// The most later arrivals that were served before any one waiter.
    pub most_overtaken: u64,
}

struct Waiter {
    task: Task,
    overtaken: u64,
}

#[derive(Default)]
pub struct Checker {
    waiters: VecDeque<Waiter>,
    holders: BTreeMap<Task, Role>,
    writers: usize,
    /// Of all, and of the writers.
    highest_tokens: (Option<u64>, Option<u64>),
    order: Order,
}

impl Checker {
    /// Call just before asking for the lock.
    pub fn asks(&mut self, task: Task) {
        self.waiters.push_back(Waiter { task, overtaken: 0 });
    }

    /// Call when an acquire has failed.
    pub fn gives_up(&mut self, task: Task) {
        self.waiters.retain(|waiter| waiter.task != task);
    }

    /// Call as soon as the lock is granted. Redlock on Redis has no token.
    pub fn granted(&mut self, task: Task, role: Role, token: Option<u64>) -> Result<(), Violation> {
        self.serve(task);
        let (is_writer, (all, writers)) = (role == Role::Writer, self.highest_tokens);
        let is_full = matches!(role, Role::Permit(of) if self.holders.len() >= of as usize);
        let holder =
            (is_writer || is_full || self.writers > 0).then(|| self.holders.keys().next().copied()).flatten();
        self.holders.insert(task, role);
        self.writers += usize::from(is_writer);
        self.highest_tokens = (all.max(token), writers.max(token.filter(|_| is_writer)));
        match (holder, if is_writer { all } else { writers }, token) {
            (Some(holder), ..) => Err(Violation::Overlap { holder, granted: task }),
            (_, Some(earlier), Some(later)) if later <= earlier => {
                Err(Violation::TokenOrder { earlier, later })
            }
            _ => Ok(()),
        }
    }

    /// Call just before asking to release.
    pub fn releases(&mut self, task: Task) {
        self.writers -= usize::from(self.holders.remove(&task) == Some(Role::Writer));
    }

    /// The order of the grants since the last call.
    pub fn take_order(&mut self) -> Order {
        self.waiters.iter_mut().for_each(|waiter| waiter.overtaken = 0);
        std::mem::take(&mut self.order)
    }

    fn serve(&mut self, task: Task) {
        let Some(place) = self.waiters.iter().position(|waiter| waiter.task == task) else { return };
        self.waiters.remove(place);
        self.order.grants += 1;
        self.order.out_of_order += u64::from(place > 0);
        for passed in self.waiters.range_mut(..place) {
            passed.overtaken += 1;
            self.order.most_overtaken = self.order.most_overtaken.max(passed.overtaken);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked_by(tasks: impl IntoIterator<Item = Task>) -> Checker {
        let mut checker = Checker::default();
        tasks.into_iter().for_each(|task| checker.asks(task));
        checker
    }

    fn cycle(checker: &mut Checker, task: Task, token: u64) -> Result<(), Violation> {
        let verdict = checker.granted(task, Role::Writer, Some(token));
        checker.releases(task);
        verdict
    }

    #[test]
    fn turns_taken_in_order_with_rising_tokens_pass() {
        let mut checker = asked_by(0..3);
        (0..3).for_each(|task| cycle(&mut checker, task, 10 + task as u64).unwrap());
        assert_eq!(checker.take_order(), Order { grants: 3, out_of_order: 0, most_overtaken: 0 });
    }

    #[test]
    fn a_second_holder_is_caught_even_after_another_intruder_has_left() {
        let mut checker = asked_by(0..3);
        checker.granted(0, Role::Writer, None).unwrap();
        assert_eq!(cycle(&mut checker, 1, 1), Err(Violation::Overlap { holder: 0, granted: 1 }));
        assert_eq!(cycle(&mut checker, 2, 2), Err(Violation::Overlap { holder: 0, granted: 2 }));
    }

    #[test]
    fn readers_and_permits_share_but_not_with_a_writer_or_beyond_their_number() {
        let verdicts = |roles: [Role; 3]| {
            let mut checker = asked_by(0..3);
            [0, 1, 2].map(|task| checker.granted(task, roles[task], Some(9 - task as u64)).is_ok())
        };
        assert_eq!(verdicts([Role::Reader, Role::Reader, Role::Writer]), [true, true, false]);
        assert_eq!(verdicts([Role::Writer, Role::Reader, Role::Reader]), [true, false, false]);
        assert_eq!(verdicts([Role::Permit(2); 3]), [true, true, false]);
    }

    #[test]
    fn a_token_that_repeats_or_falls_is_caught() {
        let mut checker = asked_by(0..4);
        cycle(&mut checker, 0, 7).unwrap();
        for (task, later) in [(1, 7), (2, 5), (3, 6)] {
            assert_eq!(cycle(&mut checker, task, later), Err(Violation::TokenOrder { earlier: 7, later }));
        }
    }

    #[test]
    fn a_starved_waiter_shows_in_the_order_until_it_gives_up() {
        let mut checker = asked_by([0]);
        for token in 0..5 {
            checker.asks(1);
            cycle(&mut checker, 1, token).unwrap();
        }
        checker.gives_up(0);
        checker.asks(1);
        cycle(&mut checker, 1, 5).unwrap();
        assert_eq!(checker.take_order(), Order { grants: 6, out_of_order: 5, most_overtaken: 5 });
    }
}
