//! Any frame of the cluster's bus must be refused, or leave a node with a sound map.

#![no_main]
#![allow(dead_code, unused_imports, reason = "only what reads frames is fuzzed")]

#[path = "../../src/clock.rs"]
mod clock;
#[path = "../../src/collections/mod.rs"]
mod collections;
#[path = "../../src/failover/mod.rs"]
mod failover;
#[path = "../../src/keyspace/mod.rs"]
mod keyspace;
#[path = "../../src/random.rs"]
mod random;
#[path = "../../src/rdb/mod.rs"]
mod rdb;
#[path = "../../src/resp/mod.rs"]
mod resp;
#[path = "../../src/cluster"]
mod cluster {
    pub mod edit;
    pub mod map;
    pub mod member;
    pub mod message;
    pub mod slots;

    pub use self::{edit::*, map::*, member::*, message::*, slots::*};
    pub use crate::keyspace::Slot;
}

use std::time::Duration;

use cluster::{Answer, Edit, Map, Member, NodeId, Request, TICK};
use failover::{Address, AuthorityId, DataId, Primary, RunId};
use random::random_id;

fn lone(number: u8) -> Map {
    let address = Address { host: "node".into(), port: number.into() };
    Map::lone(
        NodeId([number; 20]),
        AuthorityId(number.into()),
        Primary { address, data: DataId(number.into()), run: RunId(0) },
    )
}

libfuzzer_sys::fuzz_target!(|frames: Vec<&[u8]>| {
    let (mut first, mut now) = (lone(0), clock::Moment::BOOT);
    first.cluster = Some(AuthorityId(0));
    let map = first.edited(Edit::Join(Box::new(lone(1)))).unwrap().unwrap();
    let mut member = Member::new(now, NodeId([0; 20]), map.into(), Duration::from_secs(1), 0);
    for frame in frames {
        let next = match (Request::decode(frame), Answer::decode(frame)) {
            (Some(Request::Note(envelope)), _) => member.handle(now, envelope),
            (Some(Request::Propose { edit, .. }), _) => member.map().edited(edit).ok().flatten(),
            (Some(Request::Join(lone)), _) => member.map().edited(Edit::Join(lone)).ok().flatten(),
            (_, Some(Answer::Map(map))) => Some(*map),
            _ => None,
        };
        next.into_iter().for_each(|map| member.adopt(now, map.into()));
        now = now + TICK;
        member.tick(now, None);
        member.proposal(now);
        assert!(member.map().is_sound());
    }
});
