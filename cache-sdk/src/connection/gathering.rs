//! Lets requests gather into batches, with no timer.

use std::{
    mem,
    task::{Context, Poll},
};

use futures_util::{Stream, stream};

/// The stream of what `poll` gives, which yields once whenever it is woken from being idle.
///
/// tokio runs a woken task ahead of all others, which would make a batch of each request. Going to the back of
/// the queue once lets every caller that is ready to run add its own.
pub(crate) fn gathering<T>(
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Option<T>>,
) -> impl Stream<Item = T> {
    let mut is_idle = false;
    stream::poll_fn(move |cx| {
        if mem::take(&mut is_idle) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = poll(cx);
        is_idle = polled.is_pending();
        polled
    })
}
