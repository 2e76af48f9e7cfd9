//! Places on Earth, kept as members of a sorted set whose scores are geohashes.

mod earth;
mod search;

use self::{earth::Point, search::Form};
use super::{Command, Keys, Outcome, SYNTAX, flags::*, parse};
use crate::{
    collections::SortedSet,
    keyspace::Keyspace,
    resp::{Args, Replies},
};

const GROW: Flags = WRITE | DENYOOM;

pub const COMMANDS: &[Command] = &[
    Command::data("geoadd", -5, GROW, Keys::FIRST, geoadd),
    Command::data("geodist", -4, READONLY, Keys::FIRST, geodist),
    Command::data("geohash", -2, READONLY, Keys::FIRST, |keys, args, reply| {
        for_each_place(keys, args, reply, |point, reply| reply.bulk_or_null(point.map(Point::standard_hash)))
    }),
    Command::data("geopos", -2, READONLY, Keys::FIRST, |keys, args, reply| {
        for_each_place(keys, args, reply, |point, reply| match point {
            Some(point) => write_point(point, reply),
            None => reply.null_array(),
        })
    }),
    Command::data("georadius", -6, GROW, Keys::Search(search::key_positions), |keys, args, reply| {
        search::run(keys, args, Form::Radius { may_store: true }, reply)
    }),
    Command::data("georadius_ro", -6, READONLY, Keys::FIRST, |keys, args, reply| {
        search::run(keys, args, Form::Radius { may_store: false }, reply)
    }),
    Command::data("georadiusbymember", -5, GROW, Keys::Search(search::key_positions), |keys, args, reply| {
        search::run(keys, args, Form::ByMember { may_store: true }, reply)
    }),
    Command::data("georadiusbymember_ro", -5, READONLY, Keys::FIRST, |keys, args, reply| {
        search::run(keys, args, Form::ByMember { may_store: false }, reply)
    }),
    Command::data("geosearch", -7, READONLY, Keys::FIRST, |keys, args, reply| {
        search::run(keys, args, Form::Search, reply)
    }),
    Command::data("geosearchstore", -8, GROW, Keys::FIRST_TWO, |keys, args, reply| {
        search::run(keys, args, Form::SearchStore, reply)
    }),
];

fn parse_point(longitude: &[u8], latitude: &[u8]) -> Outcome<Point> {
    let point = Point { longitude: parse::double(longitude)?, latitude: parse::double(latitude)? };
    if point.is_on_map() {
        return Ok(point);
    }
    Err(format!("ERR invalid longitude,latitude pair {:.6},{:.6}", point.longitude, point.latitude).into())
}

/// A unit's length in metres.
fn parse_unit(word: &[u8]) -> Outcome<f64> {
    match parse::keyword(word).as_bytes() {
        b"m" => Ok(1.0),
        b"km" => Ok(1000.0),
        b"ft" => Ok(0.3048),
        b"mi" => Ok(1609.34),
        _ => Err("ERR unsupported unit provided. please use M, KM, FT, MI".into()),
    }
}

fn place_of(set: Option<&SortedSet>, member: &[u8]) -> Option<Point> {
    set?.score(member).map(Point::from_score)
}

fn write_point(point: Point, reply: &mut Replies) {
    reply.array(2);
    for degrees in [point.longitude, point.latitude] {
        reply.decimal(format!("{degrees:.17}").trim_end_matches('0').trim_end_matches('.'));
    }
}

fn distance_text(distance: f64) -> String {
    format!("{distance:.4}")
}

fn for_each_place(
    keys: &mut Keyspace,
    args: Args<'_>,
    reply: &mut Replies,
    write: fn(Option<Point>, &mut Replies),
) -> Outcome {
    let set = keys.read(&args[1])?;
    reply.array(args.len() - 2);
    args.from(2).for_each(|member| write(place_of(set, member), reply));
    Ok(())
}

fn geodist(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len() > 5 {
        return Err(SYNTAX.into());
    }
    let (unit, set) = (args.get(4).map_or(Ok(1.0), parse_unit)?, keys.read(&args[1])?);
    let ends = place_of(set, &args[2]).zip(place_of(set, &args[3]));
    reply.bulk_or_null(ends.map(|(one, other)| distance_text(one.distance(other) / unit)));
    Ok(())
}

fn geoadd(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (mut only_new, mut only_old, mut counts_moves, mut first) = (false, false, false, 2);
    while let Some(word) = args.get(first) {
        match parse::keyword(word).as_bytes() {
            b"nx" => only_new = true,
            b"xx" => only_old = true,
            b"ch" => counts_moves = true,
            _ => break,
        }
        first += 1;
    }
    if first == args.len() || !(args.len() - first).is_multiple_of(3) || (only_new && only_old) {
        return Err(SYNTAX.into());
    }
    let place = |at: usize| Ok((&args[at + 2], parse_point(&args[at], &args[at + 1])?.score()));
    let places = (first..args.len()).step_by(3).map(place).collect::<Outcome<Vec<_>>>()?;
    let (packing, mut added, mut moved) = (keys.packing, 0, 0);
    let mut set = keys.edit_or_create::<SortedSet>(&args[1])?;
    for (member, score) in places {
        match set.score(member) {
            None if !only_old => added += 1,
            Some(old) if !only_new && old != score => moved += 1,
            _ => continue,
        }
        set.insert(member, score, &packing);
    }
    if added + moved > 0 {
        set.changed("zadd");
    }
    reply.count(if counts_moves { added + moved } else { added });
    Ok(())
}
