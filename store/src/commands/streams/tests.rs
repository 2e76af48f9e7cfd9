//! The write stream repeats what the commands did, at another time and with other nodes.

use crate::{
    commands::{self, Run},
    keyspace::{Keyspace, Records},
    resp::{OwnedArgs, Replies},
};

fn run<'a>(keys: &mut Keyspace, words: impl Iterator<Item = &'a str>) -> String {
    let (words, mut reply) = (words.collect::<OwnedArgs>(), Replies::default());
    let Ok(Run::Data(run)) = commands::resolve(words.args()).map(|command| command.run) else {
        panic!("not a command on keys")
    };
    assert!(run(keys, words.args(), &mut reply).is_ok());
    String::from_utf8(reply.bytes().to_vec()).unwrap()
}

#[test]
fn records_rebuild_the_entries_and_the_groups() {
    let (mut primary, mut replica) = (Keyspace::new(1), Keyspace::new(1));
    (primary.packing.stream_node_max_entries, replica.now) = (3, 5000);
    run(&mut replica, "XGROUP CREATE s g 0 MKSTREAM".split(' '));
    run(&mut primary, "XGROUP CREATE s g 0 MKSTREAM".split(' '));
    primary.effects.records = Some(Records::default());
    let steps = [
        "XADD s * a 1",
        "XADD s MAXLEN ~ 12 * b 2",
        "XADD s * c 3",
        "XREADGROUP GROUP g ann COUNT 1 STREAMS s >",
        "XREADGROUP GROUP g bob COUNT 1 NOACK STREAMS s >",
        "XREADGROUP GROUP g cy COUNT 2 STREAMS s 0",
        "XAUTOCLAIM s g cy 15 - COUNT 4",
        "XTRIM s MAXLEN ~ 9",
    ];
    for step in steps.iter().cycle().take(60) {
        primary.now += 1;
        run(&mut primary, step.split(' '));
    }
    let records = String::from_utf8(primary.effects.records.take().unwrap().bytes().to_vec()).unwrap();
    // The first record selects the database.
    for record in records.split("\r\n*").skip(1) {
        run(&mut replica, record.lines().skip(2).step_by(2));
    }
    primary.now = replica.now;
    for report in ["XRANGE s - +", "XINFO GROUPS s", "XPENDING s g - + 100"] {
        let wanted = run(&mut primary, report.split(' '));
        assert_ne!(wanted, "*0\r\n");
        assert_eq!(run(&mut replica, report.split(' ')), wanted);
    }
}
