//! What the authority's leader proposes, and an operator's failover, which any sentinel may propose.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Group, View, Watch};
use crate::{
    authority::{Failure, Seat, Server, next_move},
    clock::Moment,
    failover::{Answer, Change, Step},
    sentinel::ledger::Entry,
};

/// What is not committed by then is decided anew. It may still be committed later, which is safe.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(50);

/// At most one change of the record, and one of the seats, is under way.
#[derive(Default)]
pub struct Leading {
    record: JoinSet<()>,
    seats: JoinSet<()>,
    handed_over_at: Moment,
}

fn is_idle(job: &mut JoinSet<()>) -> bool {
    job.try_join_next();
    job.is_empty()
}

/// Runs `work`, and then the watch's loop. After a failure the job stays busy for a moment.
fn start(
    job: &mut JoinSet<()>,
    watch: &Arc<Watch>,
    work: impl Future<Output = Result<bool, Failure>> + Send + 'static,
) {
    let watch = watch.clone();
    job.spawn(async move {
        let outcome = timeout(PATIENCE, work).await;
        if !matches!(outcome, Ok(Ok(true))) {
            tracing::debug!("{}: a proposal did not hold: {outcome:?}", watch.name);
            sleep(RETRY).await;
        }
        watch.wake.notify_one();
    });
}

impl Leading {
    pub fn step(&mut self, watch: &Arc<Watch>, view: &mut View, group: &Arc<Group>, now: Moment) {
        // A leader that is cut off would only fill its log.
        let voters = &view.seating.voters;
        let has_majority = 2 * view.present_seats(now).intersection(voters).count() > voters.len();
        if !group.is_leader() || !has_majority && !view.seating.is_changing {
            return;
        }
        if is_idle(&mut self.record)
            && let Some(entry) = watch.next_entry(view, now)
        {
            let group = group.clone();
            start(&mut self.record, watch, async move { group.propose(&entry).await });
        }
        if !is_idle(&mut self.seats) {
            return;
        }
        let group = group.clone();
        if let Some(seat) = better_placed(view, now).filter(|_| now - self.handed_over_at > PATIENCE) {
            self.handed_over_at = now;
            start(&mut self.seats, watch, async move { group.hand_over(seat).await.map(|()| true) });
        } else if let Some(next) = next_move(&view.seating, &watch.present(view, &group, now), &view.given_up)
        {
            start(&mut self.seats, watch, async move { group.make(next).await.map(|()| true) });
        }
    }
}

/// A leader that alone cannot reach the primary would leave its wishes unheard.
fn better_placed(view: &View, now: Moment) -> Option<Seat> {
    let (judge, voters) = (&view.judge, &view.seating.voters);
    let primary = judge.nodes().get(judge.primary())?;
    let is_cut_off = primary.is_down
        && !judge.is_objectively_down()
        && now - primary.answered_at > 2 * judge.rules.down_after;
    let others =
        view.others.values().filter(|other| is_cut_off && other.is_present(now) && !other.finds_primary_down);
    others.filter_map(|other| other.seat).find(|seat| voters.contains(seat))
}

impl Watch {
    fn next_entry(&self, view: &mut View, now: Moment) -> Option<Entry> {
        if let Some(change) = view.judge.proposal(now) {
            self.tell_of_change(view, &change);
            return Some(Entry::Change(change));
        }
        let nodes = view.judge.nodes().keys();
        nodes.clone().ne(&view.recorded).then(|| Entry::Nodes(nodes.cloned().collect()))
    }

    fn present(&self, view: &View, group: &Group, now: Moment) -> BTreeMap<Seat, Server> {
        let others = view.others.iter().filter(|(_, other)| other.is_present(now));
        let others = others.filter_map(|(address, other)| {
            Some((other.seat?, Server { address: address.clone(), id: other.id.clone() }))
        });
        let own = self.context.own().or_else(|| view.seating.servers.get(&group.seat).cloned());
        others.chain(own.map(|own| (group.seat, own))).collect()
    }

    fn tell_of_change(&self, view: &View, change: &Change) {
        if let Step::Promote(primary, _) = &change.step {
            self.tell_of_primary(view, "+try-failover", "");
            self.tell_of_node(view, "+selected-slave", &primary.address);
        }
    }

    /// Returns once a new primary is committed. An error begins with its code.
    pub async fn fail_over(&self, force: bool) -> Result<(), String> {
        let (epoch, mut problem) = (self.view.lock().epoch(), String::from("most voters do not answer"));
        let attempts = async {
            // A proposal whose answer was lost may have held.
            while self.view.lock().epoch() == epoch {
                let (group, change) = self.plan_failover(force)?;
                match group.propose(&Entry::Change(change)).await {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(cause) => problem = cause.to_string(),
                }
                sleep(RETRY).await;
            }
            // The caller's next question to this sentinel should find the new primary.
            while self.view.lock().epoch() == epoch {
                self.wake.notify_one();
                sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        };
        let outcome = timeout(2 * PATIENCE, attempts).await;
        outcome.unwrap_or_else(|_| {
            Err(format!("NOQUORUM the failover is not committed, and yet may be: {problem}"))
        })
    }

    fn plan_failover(&self, force: bool) -> Result<(Arc<Group>, Change), String> {
        let view = self.view.lock();
        let Some(group) = view.group.clone() else {
            return Err(match view.judge.nodes()[view.judge.primary()].answer {
                Some(Answer::Stock(_)) => {
                    "ERR the primary is a stock Redis, which can be watched but not failed over"
                }
                _ => "NOQUORUM the sentinels have not formed an authority for this name yet",
            }
            .into());
        };
        let change = view.judge.failover(Moment::now(), force).ok_or(if force {
            "NOGOODSLAVE No suitable replica to promote"
        } else {
            "NOGOODSLAVE No suitable replica to promote: none that answers is in sync. FORCE accepts lost writes"
        })?;
        self.tell_of_change(&view, &change);
        Ok((group, change))
    }
}
