//! Takes every kind of lock through the SDK, with rivals in other clients.

use std::{convert::Infallible, ops::Range, time::Duration};

use anyhow::Result;
use cache_sdk::{Client, LockGuard};
use tokio::time::{sleep, timeout};

use super::{Actor, Tasks};
use crate::{
    chaos::{
        CLIENTS,
        event::{LockEvent, Names},
    },
    locks::checker::Role,
};

const TTL: Duration = Duration::from_secs(2);
/// That of the leases that are left to run out.
const SHORT_TTL: Duration = Duration::from_millis(600);
const WAIT: Duration = Duration::from_secs(6);
const MINIMUM_HOLD: Duration = Duration::from_millis(800);
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Plain,
    /// Tries once, as a cron job does.
    MinimumHold,
    /// Enters twice, and lets go of the outer guard first.
    Reentrant,
    Election,
    /// Has itself revoked.
    Revoked,
    /// Has no watchdog, and stays beyond its lease.
    Fixed,
}

/// How many tasks do what, and for how many milliseconds they hold the lock.
struct Habit(usize, Names, Role, Style, Range<u64>);

static HABITS: [Habit; 14] = [
    Habit(3, &["exclusive"], Role::Writer, Style::Plain, 100..700),
    // Each turn is long enough to put the arrivals in a clear order.
    Habit(3, &["queue"], Role::Writer, Style::Plain, 500..700),
    Habit(3, &["read-write"], Role::Reader, Style::Plain, 200..1200),
    Habit(1, &["read-write"], Role::Writer, Style::Plain, 10..100),
    Habit(4, &["semaphore"], Role::Permit(2), Style::Plain, 500..1500),
    Habit(1, &["semaphore"], Role::Writer, Style::Plain, 10..50),
    Habit(1, &["left", "right"], Role::Writer, Style::Plain, 100..700),
    Habit(1, &["right", "left"], Role::Writer, Style::Plain, 100..700),
    Habit(1, &["right"], Role::Writer, Style::Plain, 100..700),
    Habit(2, &["minimum-hold"], Role::Writer, Style::MinimumHold, 10..50),
    Habit(2, &["reentrant"], Role::Writer, Style::Reentrant, 400..900),
    Habit(3, &["election"], Role::Writer, Style::Election, 700..2800),
    Habit(2, &["revoked"], Role::Writer, Style::Revoked, 300..1200),
    Habit(2, &["fixed"], Role::Writer, Style::Fixed, 900..1400),
];

pub fn start(tasks: &mut Tasks, actor: &mut Actor, clients: &[Client]) {
    let habits = HABITS.iter().flat_map(|habit| std::iter::repeat_n(habit, habit.0));
    for (habit, number) in habits.zip((0..CLIENTS).cycle()) {
        tasks.spawn(Holder { actor: actor.fork(), number, client: clients[number].clone(), habit }.run());
    }
}

struct Holder {
    actor: Actor,
    number: usize,
    client: Client,
    habit: &'static Habit,
}

impl Holder {
    async fn run(mut self) -> Result<Infallible> {
        let (Habit(_, names, role, style, _), history) = (self.habit, self.actor.history.clone());
        loop {
            self.actor.pause(200..1200).await;
            let (lease, asked) = (history.number(), history.now());
            if *style != Style::MinimumHold {
                history.record(LockEvent::Asked { lease, names, role: *role, until: asked + WAIT });
            }
            let guard = self.acquire().await;
            if let Some(guard) = &guard {
                self.hold(lease, asked, guard).await;
            }
            history.record(LockEvent::LetGo { lease });
            if let Some(guard) = guard {
                let _ = guard.release().await;
            }
        }
    }

    async fn acquire(&self) -> Option<LockGuard> {
        let Habit(_, names, role, style, _) = self.habit;
        let request = self.client.lock(names[0]).also(names[1..].iter().copied()).ttl(TTL).wait(WAIT);
        let request = match *role {
            Role::Writer => request,
            Role::Reader => request.shared(),
            Role::Permit(of) => request.permits(of),
        };
        match style {
            Style::Plain => request.acquire().await.ok(),
            Style::MinimumHold => {
                request.wait(Duration::ZERO).hold_at_least(MINIMUM_HOLD).acquire().await.ok()
            }
            Style::Revoked => request.ttl(SHORT_TTL).acquire().await.ok(),
            Style::Fixed => request.ttl(SHORT_TTL).fixed().acquire().await.ok(),
            Style::Reentrant => {
                let lock = request.reentrant();
                let _outer = lock.acquire().await.ok()?;
                lock.acquire().await.ok()
            }
            Style::Election => {
                let election = self.client.election(names[0]).ttl(TTL);
                Some(timeout(WAIT, election.campaign("candidate")).await.ok()?.ok()?.reenter())
            }
        }
    }

    /// Keeps the guard for its whole time, even if the lease is lost, and records each new deadline that it shows.
    async fn hold(&mut self, lease: usize, asked: Duration, guard: &LockGuard) {
        let (&Habit(_, names, role, style, ref millis), history) = (self.habit, self.actor.history.clone());
        // The clock is read first, so that a delay makes the deadline earlier.
        let deadline =
            || Some((history.now(), guard.remaining())).filter(|it| !it.1.is_zero()).map(|it| it.0 + it.1);
        let (Some(mut known), token) = (deadline(), guard.token().get()) else { return };
        let reserved = (style == Style::MinimumHold).then(|| asked + MINIMUM_HOLD.mul_f64(0.99));
        history.record(LockEvent::Granted {
            lease,
            client: self.number,
            names,
            role,
            token,
            until: known,
            reserved,
        });
        if style == Style::Revoked {
            tokio::spawn(timeout(WAIT, self.client.revoke(names[0]).only(token).send()));
        }
        let end = self.actor.deadline(millis.clone());
        while let Some(left) = end.checked_sub(history.now()) {
            sleep(left.min(LOOK_EVERY)).await;
            if let Some(until) = deadline().filter(|&until| until > known + Duration::from_millis(1)) {
                known = until;
                history.record(LockEvent::Valid { lease, until });
            }
        }
    }
}
