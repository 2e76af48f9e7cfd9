//! Lets what no commit waits for gather, so that a run of commits costs each the calls and syncs of a bare majority.
//!
//! **Guarantee.** Every follower gets every entry, in order, and none is counted before it has synced it. Only when
//! calls leave is changed, which Raft's safety does not depend on.
//!
//! **Mechanism.** Entries go at once to as many voters as make a majority with the leader, those that have the most.
//! Calls to the others, and calls that only say what is committed, wait for a moment and take in those that follow.
//!
//! **Limit.** When one of the chosen fails, a commit takes [`LINGER`] longer. Then another has more, and takes its place.

use std::{cmp::Reverse, pin::Pin, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use openraft::{RaftMetrics, raft::AppendEntriesRequest};
use tokio::time::{Instant, timeout_at};

use super::{MOST_ENTRIES, Seat, Types};

/// Less than the shortest heartbeat.
const LINGER: Duration = Duration::from_millis(25);

type Call = AppendEntriesRequest<Types>;

/// Whether a majority can do without this follower. While the seats change, and for a learner, it never can.
pub fn is_spare(seat: Seat, metrics: &RaftMetrics<Types>) -> bool {
    let (Some(progress), [voters]) =
        (&metrics.replication, &metrics.membership_config.membership().get_joint_config()[..])
    else {
        return false;
    };
    let rank = |seat: Seat| (seat != metrics.id, Reverse(progress.get(&seat).copied().flatten()), seat);
    let ahead = voters.iter().filter(|other| rank(**other) < rank(seat)).count();
    voters.contains(&seat) && 2 * ahead > voters.len()
}

/// The calls to one follower, some of them merged. A heartbeat is the only call of its stream, and so never waits.
pub fn paced(
    calls: impl Stream<Item = Call> + Unpin,
    is_spare: impl Fn() -> bool,
) -> impl Stream<Item = Call> {
    stream::unfold((calls.peekable(), is_spare), |(mut calls, is_spare)| async move {
        let mut call = calls.next().await?;
        let due = Instant::now() + LINGER;
        while call.entries.is_empty() || call.entries.len() < MOST_ENTRIES && is_spare() {
            let (vote, last) = (call.vote, call.entries.last().map(|it| it.log_id).or(call.prev_log_id));
            let follows = move |next: &Call| (next.vote, next.prev_log_id) == (vote, last);
            let Ok(Some(next)) = timeout_at(due, Pin::new(&mut calls).next_if(follows)).await else { break };
            call.entries.extend(next.entries);
            call.leader_commit = next.leader_commit;
        }
        Some((call, (calls, is_spare)))
    })
}

#[cfg(test)]
mod tests {
    use std::{ops::Range, sync::Arc};

    use openraft::{
        Membership, StoredMembership, Vote,
        entry::RaftEntry,
        testing::log_id,
        type_config::alias::{EntryOf, LogIdOf},
    };

    use super::*;
    use crate::authority::Server;

    fn id(index: u64) -> LogIdOf<Types> {
        log_id::<Types>(1, 1, index)
    }

    /// Those of the followers 2 to 6, which have so many entries. Seat 1 leads.
    fn spare(voters: &[&[Seat]], have: [u64; 5]) -> Vec<Seat> {
        let voters = voters.iter().map(|seats| seats.iter().copied().collect()).collect();
        let servers: std::collections::BTreeMap<_, _> = (1..=6).map(|it| (it, Server::default())).collect();
        let mut metrics = RaftMetrics::<Types>::new_initial(1);
        metrics.membership_config =
            Arc::new(StoredMembership::new(None, Membership::new(voters, servers).unwrap()));
        metrics.replication = Some((2..).zip(have.map(|index| Some(id(index)))).collect());
        (2..=6).filter(|seat| is_spare(*seat, &metrics)).collect()
    }

    #[test]
    fn the_voters_that_have_the_most_make_the_majority() {
        assert_eq!(spare(&[&[1, 2, 3, 4, 5]], [9; 5]), [4, 5]);
        assert_eq!(spare(&[&[1, 2, 3, 4, 5]], [8, 9, 8, 9, 9]), [2, 4]);
        assert_eq!(spare(&[&[1, 2, 3, 4]], [9; 5]), [4]);
        assert_eq!(spare(&[&[2, 3, 4]], [9; 5]), [4]);
        assert_eq!(spare(&[&[1, 2, 3], &[1, 4, 5]], [9; 5]), [0; 0]);
    }

    /// Each call is its entries and what is committed. The stream stays open, as a leader's does.
    async fn sent<const N: usize>(calls: &[(Range<u64>, u64)], is_spare: bool) -> [(Range<u64>, u64); N] {
        let calls = calls.iter().map(|(entries, committed)| Call {
            vote: Vote::new_committed(1, 1),
            prev_log_id: Some(id(entries.start - 1)),
            entries: entries.clone().map(|index| EntryOf::<Types>::new_blank(id(index))).collect(),
            leader_commit: Some(id(*committed)),
        });
        let calls = paced(stream::iter(calls).chain(stream::pending()), || is_spare).take(N).map(|call| {
            let first = call.prev_log_id.unwrap().index + 1;
            (first..first + call.entries.len() as u64, call.leader_commit.unwrap().index)
        });
        calls.collect::<Vec<_>>().await.try_into().unwrap()
    }

    #[tokio::test]
    async fn only_calls_that_no_commit_waits_for_are_merged() {
        let calls = [(1..2, 0), (2..2, 1), (2..3, 1), (3..3, 2)];
        assert_eq!(sent(&calls, false).await, [(1..2, 0), (2..3, 1), (3..3, 2)]);
        assert_eq!(sent(&calls, true).await, [(1..3, 2)]);
        for apart in [[(1..2, 0), (5..6, 0)], [(1..33, 0), (33..34, 0)]] {
            assert_eq!(sent(&apart, true).await, apart);
        }
    }
}
