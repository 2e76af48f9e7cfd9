//! Finds the authority that owns a name's nodes, or founds one.
//!
//! **Guarantee.** Two authorities never both own a primary, and none is recorded on a node before it is on
//! its founder's disk.
//!
//! **Mechanism.** A sentinel that sees no authority makes one with itself as the only voter, commits the first
//! record, and sends that order to one node, the *arbiter*, which accepts only the first that it gets. Every
//! sentinel then takes the authority that the nodes report, and opens the journal of that name: the winner
//! finds its own, and the others get a new seat and wait to be admitted.
//!
//! **Limit.** If most voters lose their journals, the nodes must be told to forget the authority.

use std::{cmp::Reverse, fs, sync::Arc, time::Duration};

use super::{Group, View, Watch, gossip::Wires};
use crate::{
    authority::{Failure, Server},
    clock::Moment,
    failover::{Address, Answer, AuthorityId, Order, Primary, Record, Report},
    sentinel::{
        context::{Complaint, Context},
        ledger::Entry,
    },
};

/// A primary whose disk was replaced looks unowned until its authority next polls it.
const GRACE: Duration = Duration::from_secs(1);
const LONG_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq)]
pub struct Plan {
    pub arbiter: Address,
    primary: Primary,
}

/// An authority that this sentinel has founded, and that no node is known to have accepted.
pub struct Attempt {
    pub plan: Plan,
    pub order: Order,
}

impl View {
    fn unowned(&self, address: &Address) -> Option<&Report> {
        let sight = self.judge.nodes().get(address).filter(|sight| !sight.has_failed && !sight.is_down)?;
        sight.report().filter(|report| report.order.is_none())
    }

    /// How this sentinel would found an authority now.
    pub(super) fn plan(&self, context: &Context) -> Option<Plan> {
        let primary = |address: &Address, report: &Report| Primary {
            address: address.clone(),
            data: report.data,
            run: report.run,
        };
        let Some(fixed) = &context.config.fixed else {
            let address = self.judge.primary();
            let report = self.unowned(address).filter(|report| report.follows.is_none())?;
            return Some(Plan { arbiter: address.clone(), primary: primary(address, report) });
        };
        let nodes = fixed.peers.iter().map(|peer| Some((&peer.store, self.unowned(&peer.store)?)));
        let nodes: Vec<_> = nodes.collect::<Option<_>>()?;
        // Sentinels may disagree on who has the most, as keys expire, but not on the lowest id.
        let (arbiter, _) = nodes.iter().min_by_key(|(_, report)| report.data)?;
        let (address, report) =
            nodes.iter().min_by_key(|(_, report)| Reverse((report.keys, report.offset)))?;
        (**arbiter == fixed.peers[fixed.own].store)
            .then(|| Plan { arbiter: (*arbiter).clone(), primary: primary(address, report) })
    }

    /// Whether no node has the authority any more, as after `AUTHORITY FORGET` on each.
    fn is_forsaken(&self) -> bool {
        let is_stock = |address| matches!(self.judge.nodes()[address].answer, Some(Answer::Stock(_)));
        self.judge.nodes().keys().all(|address| is_stock(address) || self.unowned(address).is_some())
    }
}

#[derive(Default)]
pub struct Formation {
    /// The present plan, and since when it has stood.
    plan: Option<(Plan, Moment)>,
    opened_at: Moment,
    has_voted: bool,
    complaint: Complaint,
}

impl Formation {
    /// An error means that the watch must start over.
    pub async fn step(&mut self, watch: &Watch) -> Result<(), String> {
        let authority = watch.view.lock().authority;
        match (authority, watch.group()) {
            (None, _) => {
                self.found(watch).await.map_err(|cause| format!("cannot found an authority: {cause}"))
            }
            (Some(authority), None) => self.join(watch, authority).await,
            (_, Some(_)) if self.has_voted => Ok(()),
            (_, Some(group)) => self.await_vote(watch, &group),
        }
    }

    async fn found(&mut self, watch: &Watch) -> Result<(), Failure> {
        let (now, context) = (Moment::now(), &watch.context);
        let (Some(plan), Some(own)) = (watch.view.lock().plan(context), context.own()) else {
            self.plan = None;
            return Ok(());
        };
        self.plan.take_if(|(known, _)| *known != plan);
        let since = self.plan.get_or_insert((plan.clone(), now)).1;
        let is_made = watch.view.lock().attempt.as_ref().is_some_and(|attempt| attempt.plan == plan);
        if is_made || context.config.fixed.is_none() && now - since < GRACE {
            return Ok(());
        }
        let order = Order { authority: AuthorityId::random(), record: Record::new(plan.primary.clone()) };
        let made = watch.make(&order, own).await;
        made.inspect_err(|_| drop(fs::remove_file(context.journal_of(order.authority))))?;
        watch.view.lock().attempt = Some(Attempt { plan, order });
        watch.news.send_replace(());
        Ok(())
    }

    async fn join(&mut self, watch: &Watch, authority: AuthorityId) -> Result<(), String> {
        let (context, attempt) = (&watch.context, watch.view.lock().attempt.take());
        if let Some(lost) = attempt.filter(|attempt| attempt.order.authority != authority) {
            let _ = fs::remove_file(context.journal_of(lost.order.authority));
        }
        let claim = context.claim(authority).ok_or("its nodes are monitored here under another name too")?;
        let group = watch.open(authority).await.map_err(|cause| {
            format!("{cause}. If the journal is damaged, move it away, and this sentinel joins anew")
        })?;
        self.opened_at = Moment::now();
        let mut view = watch.view.lock();
        (view.group, view.claim) = (Some(Arc::new(group)), Some(claim));
        watch.news.send_replace(());
        Ok(())
    }

    fn await_vote(&mut self, watch: &Watch, group: &Group) -> Result<(), String> {
        let (name, authority, view) = (&watch.name, group.authority, watch.view.lock());
        if view.seating.voters.contains(&group.seat) {
            let found = (view.monitor.address.clone(), authority);
            let mut saved = watch.context.saved.lock();
            let changed = saved.change(|memory| drop(memory.authorities.insert(name.clone(), found)));
            changed.map_err(|cause| format!("cannot save its authority: {cause}"))?;
            tracing::info!("{name}: this sentinel is a voter of authority {authority}");
            self.has_voted = true;
        } else if Moment::now() - self.opened_at > GRACE && view.is_forsaken() {
            let forgotten = watch.context.saved.lock().change(|memory| drop(memory.authorities.remove(name)));
            forgotten.map_err(|cause| format!("cannot forget its authority: {cause}"))?;
            return Err(format!("its nodes have forgotten authority {authority}"));
        } else if Moment::now() - self.opened_at > LONG_WAIT && view.seating.servers.is_empty() {
            self.complaint.raise(format!(
                "{name}: its nodes belong to authority {authority}, whose sentinels have not admitted this one. \
                 Start most of them; if their files are lost, see \"Lost sentinels\" in docs/sentinel.md"
            ));
        }
        Ok(())
    }
}

impl Watch {
    async fn open(&self, authority: AuthorityId) -> Result<Group, Failure> {
        let (down_after, directions) = {
            let view = self.view.lock();
            (view.judge.rules.down_after, view.directions.clone())
        };
        let (login, tls) = (self.context.config.login.clone(), self.context.config.server.tls.replication());
        let wires = Wires { name: self.name.clone(), login, tls, directions };
        Group::open(&self.context.journal_of(authority), authority, down_after, wires).await
    }

    /// Leaves a journal in which `order` is committed.
    async fn make(&self, order: &Order, own: Server) -> Result<(), Failure> {
        let group = self.open(order.authority).await?;
        let made = async {
            group.found(own).await?;
            group.propose(&Entry::Found(order.clone())).await.map(drop)
        };
        let made = made.await;
        group.close().await;
        made
    }
}
