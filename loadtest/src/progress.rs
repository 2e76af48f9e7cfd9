//! The progress bar, which is drawn on standard error when that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, sleep};

/// A bar of so many steps, which erases itself when dropped.
pub fn bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {percent:>3}% {wide_msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows a bar that fills in `expected`, until `work` is done.
pub async fn timed<T>(message: String, expected: Duration, work: impl Future<Output = T>) -> T {
    const STEPS: usize = 1000;
    let (bar, began) = (bar(STEPS).with_message(message), Instant::now());
    tokio::pin!(work);
    loop {
        bar.set_position((began.elapsed().div_duration_f64(expected).min(1.0) * STEPS as f64) as u64);
        tokio::select! {
            done = &mut work => return done,
            () = sleep(Duration::from_millis(100)) => {}
        }
    }
}
