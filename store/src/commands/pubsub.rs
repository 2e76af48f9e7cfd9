//! Publishing and subscribing.

use super::{Command, Keys, Outcome, flags::*, subcommand_syntax};
use crate::{
    cluster::bus::MOST_BYTES,
    glob,
    resp::{Args, Replies},
    server::{Server, Topic},
};

const OPEN: Flags = PUBSUB | LOADING | STALE;
const FOLLOW: Flags = OPEN | NOSCRIPT | SUBSCRIBED;

pub const COMMANDS: &[Command] = &[
    Command::server("psubscribe", -2, FOLLOW, |server, args, reply| {
        subscribe(server, Topic::Pattern, args, reply)
    }),
    Command::server("publish", 3, OPEN | FAST | MAY_REPLICATE, publish),
    Command::parent("pubsub"),
    Command::server("pubsub|channels", -2, OPEN, |server, args, reply| {
        channels(server, Topic::Channel, args, reply)
    }),
    Command::server("pubsub|numpat", 2, OPEN, numpat),
    Command::server("pubsub|numsub", -2, OPEN, |server, args, reply| {
        numsub(server, Topic::Channel, args, reply)
    }),
    Command::server("pubsub|shardchannels", -2, OPEN, |server, args, reply| {
        channels(server, Topic::Shard, args, reply)
    }),
    Command::server("pubsub|shardnumsub", -2, OPEN, |server, args, reply| {
        numsub(server, Topic::Shard, args, reply)
    }),
    Command::server("punsubscribe", -1, FOLLOW, |server, args, reply| {
        unsubscribe(server, Topic::Pattern, args, reply)
    }),
    Command::server("spublish", 3, OPEN | FAST | MAY_REPLICATE, spublish).with_keys(Keys::FIRST),
    Command::server("ssubscribe", -2, FOLLOW, |server, args, reply| {
        subscribe(server, Topic::Shard, args, reply)
    })
    .with_keys(Keys::ALL),
    Command::server("subscribe", -2, FOLLOW, |server, args, reply| {
        subscribe(server, Topic::Channel, args, reply)
    }),
    Command::server("sunsubscribe", -1, FOLLOW, |server, args, reply| {
        unsubscribe(server, Topic::Shard, args, reply)
    })
    .with_keys(Keys::ALL),
    Command::server("unsubscribe", -1, FOLLOW, |server, args, reply| {
        unsubscribe(server, Topic::Channel, args, reply)
    }),
];

fn publish(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    match server.cluster() {
        // Its frame has a few more bytes.
        Ok(_) if args[1].len() + args[2].len() > MOST_BYTES - 64 => {
            return Err("ERR a message in a cluster has at most 64 MiB".into());
        }
        Ok(cluster) => cluster.publish(&args[1], &args[2]),
        Err(_) => server.pass_to_replicas(args),
    }
    reply.count(server.publish(&args[1], &args[2]));
    Ok(())
}

fn spublish(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(server.publish_to_shard(&args[1], &args[2]));
    server.pass_to_replicas(args);
    Ok(())
}

/// Confirms one change, under the command's own name.
fn confirm(server: &Server, topic: Topic, args: Args<'_>, name: Option<&[u8]>, reply: &mut Replies) {
    let [channels, patterns, shards] = &server.client().subscriptions;
    reply.push(3);
    reply.bulk(args[0].to_ascii_lowercase());
    reply.bulk_or_null(name);
    reply.count(if topic == Topic::Shard { shards.len() } else { channels.len() + patterns.len() });
}

fn subscribe(server: &mut Server, topic: Topic, args: Args<'_>, reply: &mut Replies) -> Outcome {
    for name in args.from(1) {
        server.subscribe(topic, name);
        confirm(server, topic, args, Some(name), reply);
    }
    Ok(())
}

fn unsubscribe(server: &mut Server, topic: Topic, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let names: Vec<Box<[u8]>> = match args.len() {
        1 => server.client().subscriptions[topic as usize].iter().cloned().collect(),
        _ => args.from(1).map(Into::into).collect(),
    };
    for name in &names {
        server.unsubscribe(topic, name);
        confirm(server, topic, args, Some(name), reply);
    }
    if names.is_empty() {
        confirm(server, topic, args, None, reply);
    }
    Ok(())
}

fn channels(server: &mut Server, topic: Topic, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len() > 3 {
        return Err(subcommand_syntax(args));
    }
    let names = server.pubsub.of(topic).names();
    reply.bulks(
        names
            .filter(|name| args.get(2).is_none_or(|pattern| glob::matches(pattern, name)))
            .collect::<Vec<_>>(),
    );
    Ok(())
}

fn numsub(server: &mut Server, topic: Topic, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.array(2 * (args.len() - 2));
    for name in args.from(2) {
        reply.bulk(name);
        reply.count(server.pubsub.of(topic).count(name));
    }
    Ok(())
}

fn numpat(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(server.pubsub.of(Topic::Pattern).len());
    Ok(())
}
