//! Real judges, and the one consistent record that their consensus comes to.

use lockd_store::failover::{Answer, Instruction, Judge, Order};

use super::world::{Event, Host, SENTINELS, World, address_of, index_of};
use crate::simulator::time::{Clock, MS};

pub struct Sentinel {
    pub judge: Option<Judge>,
    pub clock: Clock,
    /// What it believes. In a storm none or several may.
    pub leads: bool,
    /// The latest record in its own copy of the log.
    saved: Option<Order>,
}

impl Sentinel {
    pub fn new(leads: bool, random: &mut fastrand::Rng) -> Self {
        Self { judge: None, clock: Clock::boot(0, random), leads, saved: None }
    }
}

impl World {
    pub fn at_authority(&mut self, event: Event) {
        match event {
            Event::Propose(change) => {
                if !self.record.apply(change) {
                    return;
                }
                self.note(format_args!("RECORD {:?}", self.record));
            }
            _ => self.after(200 * MS, Host::Authority, Event::Tick),
        }
        self.check_copies();
        for sentinel in 0..SENTINELS {
            self.post(Host::Authority, Host::Sentinel(sentinel), Event::Committed(self.order()));
        }
    }

    pub fn at_sentinel(&mut self, index: usize, event: Event) {
        let (own, mut outbox) = (Host::Sentinel(index), Vec::new());
        if matches!(event, Event::Tick) {
            self.after(self.rules.poll_interval().as_micros() as u64, own, Event::Tick);
        }
        let Sentinel { judge, clock, leads, saved } = &mut self.sentinels[index];
        let now = clock.moment(self.now);
        if matches!(event, Event::Start) && judge.is_none() {
            let judge = judge.insert(Judge::new(now, self.rules, address_of(0, 0)));
            (0..self.nodes.len()).for_each(|node| judge.watch(now, &address_of(0, node)));
            saved.iter().for_each(|order| judge.handle_order(now, order));
        }
        let Some(judge) = judge else { return };
        let is_due = matches!(event, Event::Tick);
        match event {
            Event::Committed(order) => {
                judge.handle_order(now, &order);
                *saved = saved.take().filter(|it| it.record.version > order.record.version).or(Some(order));
            }
            Event::Answer { node, report: Some(report) } => {
                judge.handle_answer(now, &address_of(0, node), Answer::Report(*report));
            }
            Event::Answer { node, report: None } => judge.handle_failure(&address_of(0, node)),
            Event::Opinion { sentinel, primary, is_down } => {
                judge.handle_opinion(now, sentinel as u64, &primary, is_down);
            }
            _ => {}
        }
        judge.tick(now);
        if is_due {
            for address in judge.nodes().keys().cloned().collect::<Vec<_>>() {
                let order = match leads.then(|| judge.instruction(now, &address)) {
                    Some(Instruction::Order(order)) => Some(order),
                    _ => None,
                };
                outbox.push((Host::Node(index_of(&address)), Event::Poll { sentinel: index, order }));
            }
            let (primary, is_down) = (judge.primary().clone(), judge.is_down(judge.primary()));
            let others = (0..SENTINELS).filter(|&other| other != index).map(Host::Sentinel);
            let opinion = Event::Opinion { sentinel: index, primary, is_down };
            outbox.extend(others.map(|other| (other, opinion.clone())));
        }
        if *leads {
            outbox.extend(judge.proposal(now).map(|change| (Host::Authority, Event::Propose(change))));
        }
        while judge.poll_event().is_some() {}
        outbox.into_iter().for_each(|(to, event)| self.post(own, to, event));
    }
}
