//! Runs tasks that each acquire and release in a loop, under the eye of the checker.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::{
    task::{JoinSet, yield_now},
    time::{sleep, sleep_until, timeout_at},
};

use super::{
    checker::{Checker, Task},
    clients::{Locker, Release, WAIT},
    kind::{Kind, Order},
    tally::{Tally, Trouble},
};

/// How long a shared name is held early in the warm-up, so that a rival grant has time to arrive and be seen.
const WARM_UP_HOLD: Duration = Duration::from_millis(1);
/// Keeps a dead service from turning the load into a busy loop.
const AFTER_ERROR: Duration = Duration::from_millis(10);
/// How long after the end a task's last cycle may take before it counts as an error.
const LAST_CYCLE: Duration = WAIT.saturating_add(Duration::from_secs(2));

/// Which names the tasks lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Names {
    /// A name for each task
    Own,
    /// One name for all
    One,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub names: Names,
    pub kind: Kind,
    /// The size of a semaphore.
    pub permits: u32,
    pub measured: Duration,
}

impl Load {
    pub fn exclusive(names: Names, measured: Duration) -> Self {
        Self { names, kind: Kind::Exclusive, permits: 1, measured }
    }

    /// The time before the measured time. It is checked, but not timed.
    pub fn warm_up(self) -> Duration {
        (self.measured / 4).min(Duration::from_millis(500))
    }

    /// Runs one task for each locker. They come grouped by client.
    pub async fn run<L: Locker>(self, clients: Vec<Vec<L>>) -> Result<Tally> {
        let start = Instant::now() + self.warm_up();
        let tally = Tally {
            latency: Histogram::new(3)?,
            measured: self.measured,
            longest_gap: Duration::ZERO,
            pauses: vec![Duration::ZERO; clients.len()],
            order: None,
            trouble: Trouble::default(),
        };
        let record = Mutex::new(Record { tally, last_cycle: start });
        let (holds_end, end) = (start - self.warm_up() / 2, start + self.measured);
        let run = Arc::new(Run { names: self.names, holds_end, start, end, record });
        // Names that no other load uses, in case several share a deployment.
        let (prefix, shared) = (format!("load:{:08x}", fastrand::u32(..)), Arc::<Mutex<Checker>>::default());

        let mut tasks = JoinSet::new();
        for (client, lockers) in clients.into_iter().enumerate() {
            for locker in lockers {
                let task = tasks.len();
                let (name, checker) = match self.names {
                    Names::Own => (format!("{prefix}:{task}"), Arc::default()),
                    Names::One => (prefix.clone(), shared.clone()),
                };
                let order = Order::new(self.kind, self.permits, name, task);
                tasks.spawn(Worker { task, client, order, checker, run: run.clone() }.work(locker));
            }
        }
        sleep_until(start.into()).await;
        shared.lock().take_order();
        while let Some(ended) = tasks.join_next().await {
            ended?;
        }

        let run = Arc::into_inner(run).expect("every task has ended");
        let Record { mut tally, last_cycle } = run.record.into_inner();
        tally.longest_gap = tally.longest_gap.max(run.end - last_cycle);
        tally.order = (self.names == Names::One).then(|| shared.lock().take_order());
        Ok(tally)
    }
}

/// What the tasks share.
struct Run {
    names: Names,
    /// Halfway through the warm-up, so that no measured cycle has queued behind a slow holder.
    holds_end: Instant,
    start: Instant,
    end: Instant,
    record: Mutex<Record>,
}

struct Record {
    tally: Tally,
    last_cycle: Instant,
}

struct Worker {
    task: Task,
    client: usize,
    order: Order,
    checker: Arc<Mutex<Checker>>,
    run: Arc<Run>,
}

impl Worker {
    async fn work(self, mut locker: impl Locker) {
        let (mut last_cycle, mut longest_pause) = (self.run.start, Duration::ZERO);
        let cycles = async {
            let mut began = Instant::now();
            while began < self.run.end {
                let outcome = self.cycle(&mut locker).await;
                let now = Instant::now();
                match outcome {
                    Ok(Release::Done) => {
                        longest_pause = longest_pause.max(now - last_cycle);
                        last_cycle = last_cycle.max(now);
                        self.count(began, now);
                    }
                    Ok(Release::Lost) => self.note(|trouble| trouble.lost.record(&self.order.name)),
                    Err(cause) => {
                        self.note(|trouble| trouble.errors.record(cause));
                        sleep(AFTER_ERROR).await;
                        began = Instant::now();
                        continue;
                    }
                }
                began = now;
            }
        };
        if timeout_at((self.run.end + LAST_CYCLE).into(), cycles).await.is_err() {
            self.note(|trouble| trouble.errors.record(format_args!("no answer within {LAST_CYCLE:?}")));
        }
        let pause = &mut self.run.record.lock().tally.pauses[self.client];
        *pause = longest_pause.max(Instant::now() - last_cycle).max(*pause);
    }

    async fn cycle(&self, locker: &mut impl Locker) -> Result<Release> {
        // Those who hold a name together have no order to keep.
        if !matches!(self.order.kind, Kind::Shared | Kind::Semaphore) {
            self.checker.lock().asks(self.task);
        }
        let acquired = locker.acquire(&self.order).await;
        let (lease, token) = acquired.inspect_err(|_| self.checker.lock().gives_up(self.task))?;
        let verdict = self.checker.lock().granted(self.task, self.order.role, token);
        if let Err(violation) = verdict {
            self.note(|trouble| trouble.violations.record(format_args!("{}: {violation}", self.order.name)));
        }
        // Without an await here, no other task on this thread could ever be seen to hold the name too.
        match self.run.names {
            Names::One if Instant::now() < self.run.holds_end => sleep(WARM_UP_HOLD).await,
            Names::One => yield_now().await,
            Names::Own => {}
        }
        self.checker.lock().releases(self.task);
        locker.release(&self.order, lease).await
    }

    fn count(&self, began: Instant, now: Instant) {
        if (self.run.start..self.run.end).contains(&now) {
            let Record { tally, last_cycle } = &mut *self.run.record.lock();
            let recorded = tally.latency.record((now - began).as_micros() as u64);
            recorded.expect("the histogram grows to fit");
            tally.longest_gap = tally.longest_gap.max(now - *last_cycle);
            *last_cycle = now.max(*last_cycle);
        }
    }

    fn note(&self, write: impl FnOnce(&mut Trouble)) {
        write(&mut self.run.record.lock().tally.trouble);
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;
    use tokio::sync::OwnedMutexGuard;

    use super::*;

    #[derive(Clone, Copy, PartialEq)]
    enum Flaw {
        None,
        NoExclusion,
        StuckToken,
        LosesLeases,
        Down,
    }

    /// A lock service of one name, whose mutex guards the last token.
    #[derive(Clone)]
    struct Fake(Flaw, Arc<tokio::sync::Mutex<u64>>);

    impl Locker for Fake {
        type Lease = Option<OwnedMutexGuard<u64>>;

        async fn acquire(&mut self, _: &Order) -> Result<(Self::Lease, Option<u64>)> {
            if self.0 == Flaw::Down {
                bail!("down");
            }
            let mut guard = self.1.clone().lock_owned().await;
            *guard += u64::from(self.0 != Flaw::StuckToken);
            let token = *guard;
            Ok(((self.0 != Flaw::NoExclusion).then_some(guard), Some(token)))
        }

        async fn release(&mut self, _: &Order, _: Self::Lease) -> Result<Release> {
            Ok(if self.0 == Flaw::LosesLeases { Release::Lost } else { Release::Done })
        }
    }

    const MEASURED: Duration = Duration::from_millis(400);

    async fn run(flaw: Flaw, names: Names) -> Tally {
        let lockers = vec![Fake(flaw, Arc::default()); 4];
        Load::exclusive(names, MEASURED).run(vec![lockers]).await.unwrap()
    }

    #[tokio::test]
    async fn a_sound_service_passes() {
        let tally = run(Flaw::None, Names::One).await;
        assert!(tally.cycles_per_s() > 0.0);
        assert_eq!(tally.trouble.figures().map(|(_, count)| count), [0.0; 3]);
        assert_eq!(tally.order.unwrap().out_of_order, 0);
    }

    #[tokio::test]
    async fn a_service_that_excludes_nobody_is_caught() {
        let violations = run(Flaw::NoExclusion, Names::One).await.trouble.violations;
        assert!(violations.first.unwrap().contains("held it"));
    }

    #[tokio::test]
    async fn a_token_that_does_not_rise_is_caught_on_names_of_their_own() {
        let violations = run(Flaw::StuckToken, Names::Own).await.trouble.violations;
        assert!(violations.first.unwrap().contains("token 0 was granted after token 0"));
    }

    #[tokio::test]
    async fn failed_cycles_are_counted_as_trouble_and_as_a_pause_but_not_as_speed() {
        let (down, losing) = (run(Flaw::Down, Names::Own).await, run(Flaw::LosesLeases, Names::Own).await);
        assert!(down.trouble.errors.count > 0 && losing.trouble.lost.count > 0);
        for tally in [down, losing] {
            assert_eq!((tally.cycles_per_s(), tally.longest_gap), (0.0, MEASURED));
            assert!(tally.pauses[0] >= MEASURED);
        }
    }
}
