use std::time::Duration;

use super::*;
use crate::clock::Moment;

const RULES: Rules = Rules {
    quorum: 2,
    down_after: Duration::from_secs(1),
    parallel_syncs: 1,
    failover_timeout: Duration::from_secs(60),
};

fn address(node: u64) -> Address {
    Address { host: "node".into(), port: node as u16 }
}

fn primary(node: u64) -> Primary {
    Primary { address: address(node), data: DataId(node), run: RunId(node) }
}

fn members(nodes: &[u64]) -> Members {
    nodes.iter().map(|&node| (DataId(node), address(node))).collect()
}

/// Node 1 is primary. Each node's data and run have its number, until a test changes them.
struct Scene {
    now: Moment,
    judge: Judge,
    order: Order,
}

impl Scene {
    fn new(in_sync: &[u64]) -> Self {
        let record = Record { members: members(in_sync), ..Record::new(primary(1)) };
        let (order, mut judge) =
            (Order { authority: AuthorityId(7), record }, Judge::new(Moment::BOOT, RULES, address(1)));
        judge.handle_order(Moment::BOOT, &order);
        Self { now: Moment::BOOT, judge, order }
    }

    fn answer(&mut self, node: u64, adjust: impl FnOnce(&mut Report)) {
        let mut report = Report {
            order: Some(self.order.clone()),
            data: DataId(node),
            run: RunId(node),
            is_durable: true,
            offset: 0,
            keys: 0,
            priority: 100,
            follows: (node != 1).then(|| address(1)),
            is_linked: true,
            replicas: Vec::new(),
            wish: None,
        };
        adjust(&mut report);
        self.judge.watch(self.now, &address(node));
        self.judge.handle_answer(self.now, &address(node), Answer::Report(report));
    }

    fn pass(&mut self, millis: u64) {
        for _ in 0..millis / 100 {
            self.now = self.now + Duration::from_millis(100);
            self.judge.tick(self.now);
        }
    }

    fn lose_primary(&mut self) {
        self.pass(1000);
        self.judge.handle_opinion(self.now, 2, &address(1), true);
        self.judge.tick(self.now);
    }

    fn step(&mut self) -> Option<Step> {
        self.judge.proposal(self.now).map(|change| change.step)
    }

    fn count(&mut self, event: &Event) -> usize {
        std::iter::from_fn(|| self.judge.poll_event()).filter(|told| told == event).count()
    }
}

#[test]
fn nobody_is_promoted_until_a_quorum_finds_the_primary_down() {
    let mut scene = Scene::new(&[2]);
    scene.pass(1000);
    scene.answer(2, |_| {});
    assert!(scene.judge.is_down(&address(1)) && scene.step().is_none());
    scene.lose_primary();
    scene.answer(2, |_| {});
    assert_eq!(scene.step(), Some(Step::Promote(primary(2), Members::new())));
}

#[test]
fn a_pause_of_the_judge_is_not_held_against_the_nodes() {
    let mut scene = Scene::new(&[]);
    scene.judge.tick(Moment::BOOT + Duration::from_secs(30));
    assert!(!scene.judge.is_down(&address(1)));
}

#[test]
fn the_successor_is_a_reachable_member_by_priority_then_offset_then_id() {
    let mut scene = Scene::new(&[2, 3, 4, 5, 6, 7]);
    scene.answer(7, |report| report.priority = 1);
    scene.lose_primary();
    for (node, priority, offset) in [(2, 0, 9), (3, 20, 9), (4, 10, 5), (5, 10, 6), (6, 10, 6), (8, 1, 9)] {
        scene.answer(node, |report| (report.priority, report.offset) = (priority, offset));
    }
    assert_eq!(scene.step(), Some(Step::Promote(primary(5), members(&[2, 3, 4, 6]))));
}

#[test]
fn without_a_member_only_force_promotes() {
    let mut scene = Scene::new(&[2]);
    scene.lose_primary();
    scene.answer(2, |report| report.data = DataId(22));
    scene.answer(3, |report| report.offset = 5);
    assert_eq!([scene.step(), scene.step()], [None, None]);
    assert_eq!((scene.count(&Event::NoSuccessor), scene.judge.failover(scene.now, false)), (1, None));
    assert_eq!(
        scene.judge.failover(scene.now, true).unwrap().step,
        Step::Promote(primary(3), Members::new())
    );
}

#[test]
fn a_restarted_primary_is_confirmed_with_its_data_and_replaced_without() {
    let mut scene = Scene::new(&[2]);
    scene.answer(2, |_| {});
    scene.answer(1, |report| report.run = RunId(11));
    assert_eq!(scene.step(), Some(Step::Confirm(RunId(11))));
    scene.answer(1, |report| (report.data, report.order) = (DataId(11), None));
    assert_eq!(scene.step(), None, "this report may be older than the record");
    scene.answer(1, |report| report.data = DataId(11));
    assert_eq!(scene.step(), Some(Step::Promote(primary(2), Members::new())));
}

#[test]
fn the_fullest_node_leads_only_when_weak_settings_have_lost_every_copy() {
    let mut scene = Scene::new(&[2]);
    scene.answer(3, |report| report.offset = 5);
    scene.answer(1, |report| (report.data, report.is_durable) = (DataId(11), false));
    assert_eq!(scene.step(), None);
    scene.answer(2, |report| report.data = DataId(22));
    assert_eq!(scene.step(), None);
    scene.answer(2, |report| (report.data, report.is_durable) = (DataId(22), false));
    assert_eq!(scene.step(), Some(Step::Promote(primary(3), Members::new())));
    assert_eq!(scene.count(&Event::Forfeit(address(3))), 1);
}

#[test]
fn a_wish_is_proposed_as_it_is() {
    let (mut scene, wish) = (Scene::new(&[]), Change { base: 1, step: Step::Members(members(&[2])) });
    scene.answer(1, |report| report.wish = Some(wish.clone()));
    assert_eq!(scene.judge.proposal(scene.now), Some(wish));
}

#[test]
fn members_and_the_old_primary_are_ordered_at_once_and_other_replicas_in_turn() {
    let mut scene = Scene::new(&[2, 3]);
    (1..=5).for_each(|node| scene.answer(node, |_| {}));
    scene.order.record.apply(scene.judge.failover(scene.now, false).unwrap());
    scene.judge.handle_order(scene.now, &scene.order);
    let ordered = |scene: &mut Scene| {
        [1, 2, 3, 4, 5].map(|node| scene.judge.instruction(scene.now, &address(node)) != Instruction::Ask)
    };
    assert_eq!(ordered(&mut scene), [true, true, true, true, false]);
    scene.answer(4, |report| report.follows = Some(address(2)));
    assert_eq!(ordered(&mut scene), [true; 5]);
    assert_eq!(scene.count(&Event::Switched { from: address(1), to: address(2), epoch: Epoch(2) }), 1);
}

#[test]
fn a_stock_replica_is_pointed_only_at_a_primary_that_leads() {
    let mut scene = Scene::new(&[]);
    scene.judge.watch(scene.now, &address(9));
    let stock = Stock { follows: Some(address(8)), ..Stock::default() };
    scene.judge.handle_answer(scene.now, &address(9), Answer::Stock(stock));
    assert_eq!(scene.judge.instruction(scene.now, &address(9)), Instruction::Ask);
    scene.answer(1, |_| {});
    assert_eq!(scene.judge.instruction(scene.now, &address(9)), Instruction::ReplicaOf(address(1)));
}
