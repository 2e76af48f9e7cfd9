//! The boot clock, which never jumps, counts suspend and is shared by all processes of one boot.

use std::{
    fs,
    ops::{Add, Sub},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, Sleep};

const CLOCK: ClockId = cfg_select! {
    target_os = "linux" => ClockId::Boottime,
    _ => ClockId::Monotonic,
};

/// A reading of the boot clock, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(u64);

impl Moment {
    /// The moment of boot.
    pub const BOOT: Self = Self(0);

    /// Reads the clock. Only drivers call this; state machines are told the time.
    pub fn now() -> Self {
        let time = clock_gettime(CLOCK);
        Self(time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

/// The time since an earlier moment, or zero if it is not earlier.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// Names one run of the boot clock. Moments can be compared only under the same id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub String);

impl BootId {
    /// The id of this boot. Where the system has none, every start counts as a reboot, which is safe.
    pub fn current() -> Self {
        match fs::read_to_string("/proc/sys/kernel/random/boot_id") {
            // A time namespace shifts the boot clock without a reboot.
            Ok(id) => Self(id + &fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default()),
            Err(_) => Self(uuid::Uuid::new_v4().to_string()),
        }
    }
}

/// A driver's one timer. It may ring early, and so is rarely reset however often the deadline moves.
pub struct Alarm {
    sleep: Pin<Box<Sleep>>,
    set_for: Moment,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { sleep: Box::pin(tokio::time::sleep(Duration::ZERO)), set_for: Moment::BOOT }
    }
}

impl Alarm {
    /// Is ready at `deadline` or before.
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Moment) -> Poll<()> {
        if self.set_for == Moment::BOOT || deadline < self.set_for {
            self.sleep.as_mut().reset(Instant::now() + (deadline - Moment::now()));
            self.set_for = deadline;
        }
        std::task::ready!(self.sleep.as_mut().poll(cx));
        self.set_for = Moment::BOOT;
        Poll::Ready(())
    }
}
