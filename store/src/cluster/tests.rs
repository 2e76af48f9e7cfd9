//! The map's edits, and what the bus reads. The simulator tests members together.

use std::collections::BTreeSet;

use super::{message::Request, *};
use crate::{
    authority::encode,
    failover::{Address, AuthorityId, Change, DataId, Members, Primary, RunId, Step},
};

fn id(number: u8) -> NodeId {
    NodeId([number; 20])
}

fn primary(number: u8) -> Primary {
    Primary {
        address: Address { host: "node".into(), port: number.into() },
        data: DataId(number.into()),
        run: RunId(1),
    }
}

fn slots(range: std::ops::Range<u16>) -> Slots {
    range.filter_map(Slot::new).collect()
}

fn edit(map: &mut Map, edit: Edit) -> Result<(), String> {
    map.edited(edit).map(|next| next.into_iter().for_each(|next| *map = next))
}

/// Nodes 1 and 2 have ten slots each, and node 3 is a replica of node 1.
fn three() -> Map {
    let lone = |number: u8| Map::lone(id(number), AuthorityId(number.into()), primary(number));
    let mut map = Map { cluster: Some(AuthorityId(9)), ..lone(1) };
    let joins = [2, 3].map(|number| Edit::Join(Box::new(lone(number))));
    let roles = [
        Edit::AddSlots(id(1), slots(0..10)),
        Edit::AddSlots(id(2), slots(10..20)),
        Edit::Replicate(id(3), id(1)),
    ];
    joins.into_iter().chain(roles).for_each(|step| edit(&mut map, step).unwrap());
    map
}

#[test]
fn ranges_behave_as_a_set_does() {
    let (mut random, mut ranges, mut set) = (fastrand::Rng::with_seed(1), Slots::default(), BTreeSet::new());
    for _ in 0..2000 {
        let some: Slots = (0..6).filter_map(|_| Slot::new((random.u16(..24) + 16372) % 16384)).collect();
        if random.bool() {
            ranges.add(&some);
            set.extend(some.iter());
        } else {
            ranges.remove(&some);
            set.retain(|slot| !some.contains(*slot));
        }
        assert!(ranges.is_sound() && ranges.len() == set.len() && ranges.iter().eq(set.iter().copied()));
    }
}

#[test]
fn a_successor_inherits_a_move_and_finishing_it_raises_the_targets_epoch() {
    let (mut map, slot) = (three(), Slot::new(3).unwrap());
    edit(&mut map, Edit::SetSlot(id(2), slot, SlotState::Importing(id(1)))).unwrap();
    edit(&mut map, Edit::SetSlot(id(1), slot, SlotState::Migrating(id(2)))).unwrap();
    let promotion =
        Edit::Record(AuthorityId(1), Change { base: 1, step: Step::Promote(primary(3), Members::new()) });
    edit(&mut map, promotion.clone()).unwrap();
    assert!(edit(&mut map, promotion).is_err());
    assert_eq!(map.shard_of(id(3)).map(|(_, it)| (it.primary, it.migrating.len())), Some((id(3), 1)));

    let (epoch, finish) = (map.epoch, |asked| Edit::SetSlot(id(asked), slot, SlotState::Node(id(2))));
    edit(&mut map, finish(2)).unwrap();
    assert_eq!((map.owner(slot), map.shards[&AuthorityId(2)].epoch), (Some(AuthorityId(2)), epoch + 1));
    assert_eq!(map.edited(finish(3)), Ok(None));
    assert!(map.shards.values().all(|shard| shard.migrating.is_empty() && shard.importing.is_empty()));
}

#[test]
fn no_edit_gives_a_slot_two_owners_or_drops_a_node_that_is_needed() {
    let forget = |number, is_down| Edit::Forget { node: id(number), is_down };
    let mut map = three();
    for (refused, cause) in [
        (Edit::AddSlots(id(2), slots(9..10)), "already busy"),
        (Edit::AddSlots(id(3), slots(30..31)), "is a replica"),
        (Edit::Replicate(id(2), id(1)), "must be empty"),
        (Edit::Moved(id(2), Address { host: "two\r\nlines".into(), port: 1 }), "unsound"),
        (forget(1, true), "has replicas"),
        (forget(2, false), "serving or importing slots"),
    ] {
        assert!(edit(&mut map, refused).unwrap_err().contains(cause), "{cause}");
    }
    assert_eq!([(); 2].map(|()| edit(&mut map, forget(2, true))), [Ok(()), Ok(())]);
    assert_eq!((map.nodes.len(), map.serving().count()), (2, 1));
}

#[test]
fn a_damaged_frame_is_refused_or_leaves_a_sound_map() {
    let (mut random, map, cluster) = (fastrand::Rng::with_seed(1), three(), AuthorityId(9));
    let edits =
        [Edit::Join(Box::new(Map::lone(id(4), AuthorityId(4), primary(4)))), Edit::DelSlots(slots(2..12))];
    let frames = edits.map(|edit| encode(&Request::Propose { cluster, edit, is_passed_on: false }));
    let mut applied = 0;
    for _ in 0..20_000 {
        let mut frame = frames[random.usize(..frames.len())].clone();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..frame.len());
            frame[at] = random.u8(..);
        }
        if let Some(Request::Propose { edit, .. }) = Request::decode(&frame)
            && let Ok(Some(next)) = map.edited(edit)
        {
            applied += 1;
            assert!(
                Slot::all()
                    .take(32)
                    .all(|slot| next.serving().filter(|it| it.slots.contains(slot)).count() <= 1)
            );
        }
    }
    assert!(applied > 100);
}

#[test]
fn the_primaries_are_read_from_a_listing() {
    let text = "a :7000@17000 myself,master - 0 0 1 connected 0-5 7 [6-<-b]\nb ::1:7001@17001,name master - 0 0 2 connected\n\
                c 10.0.0.3:7002@17002 master,fail - 0 0 3 disconnected\nd 10.0.0.4:7003@17003 slave a 0 0 1 connected\n";
    let listed = primaries(text, &Address { host: "seed".into(), port: 7000 });
    let facts: Vec<_> = listed.iter().map(|it| (it.address.to_string(), it.slots.len())).collect();
    assert_eq!(facts, [("::1:7001".into(), 0), ("seed:7000".into(), 7)]);
}
