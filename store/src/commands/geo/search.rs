//! `GEOSEARCH`, and the older commands that say the same in other words.

use super::{
    distance_text,
    earth::{Point, Shape},
    parse_point, parse_unit, place_of, write_point,
};
use crate::{
    collections::SortedSet,
    commands::{Outcome, SYNTAX, parse, quote},
    keyspace::Keyspace,
    resp::{Args, Replies, Words, parse_double},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Radius { may_store: bool },
    ByMember { may_store: bool },
    Search,
    SearchStore,
}

#[derive(Clone, Copy)]
enum Centre {
    Given(Point),
    /// `None` if there is no set to look in.
    Member(Option<Point>),
}

#[derive(Default)]
struct Query<'a> {
    centre: Option<Centre>,
    /// With the length of the client's unit.
    shape: Option<(Shape, f64)>,
    is_descending: Option<bool>,
    count: Option<usize>,
    takes_any: bool,
    with_distance: bool,
    with_hash: bool,
    with_point: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
}

struct Hit<'a> {
    member: &'a [u8],
    score: f64,
    /// In the client's unit.
    distance: f64,
}

/// The source, and the last destination.
pub fn key_positions(args: Args<'_>) -> Vec<usize> {
    let is_store = |at: &usize| matches!(parse::keyword(&args[at - 1]).as_bytes(), b"store" | b"storedist");
    let stores = (6..args.len()).filter(is_store);
    // A destination may itself be named `store`.
    let destination = stores.reduce(|earlier, at| if at == earlier + 1 { earlier } else { at });
    [1].into_iter().chain(destination).collect()
}

fn next<'a>(words: &mut Words<'a>) -> Outcome<&'a [u8]> {
    Ok(words.next().ok_or(SYNTAX)?)
}

fn parse_length(words: &mut Words<'_>, what: &str) -> Outcome<f64> {
    Ok(parse_double(next(words)?).ok_or_else(|| format!("ERR need numeric {what}"))?)
}

fn parse_circle(words: &mut Words<'_>) -> Outcome<(Shape, f64)> {
    let radius = parse_length(words, "radius")?;
    if radius < 0.0 {
        return Err("ERR radius cannot be negative".into());
    }
    parse_unit(next(words)?).map(|unit| (Shape::Circle { radius: radius * unit }, unit))
}

fn parse_box(words: &mut Words<'_>) -> Outcome<(Shape, f64)> {
    let (width, height) = (parse_length(words, "width")?, parse_length(words, "height")?);
    if width < 0.0 || height < 0.0 {
        return Err("ERR height or width cannot be negative".into());
    }
    parse_unit(next(words)?).map(|unit| (Shape::Box { width: width * unit, height: height * unit }, unit))
}

fn parse_member(words: &mut Words<'_>, set: Option<&SortedSet>) -> Outcome<Centre> {
    match place_of(set, next(words)?) {
        None if set.is_some() => Err("ERR could not decode requested zset member".into()),
        point => Ok(Centre::Member(point)),
    }
}

fn parse_given(words: &mut Words<'_>) -> Outcome<Centre> {
    parse_point(next(words)?, next(words)?).map(Centre::Given)
}

impl<'a> Query<'a> {
    fn parse(mut words: Words<'a>, form: Form, set: Option<&SortedSet>) -> Outcome<Self> {
        let (mut query, words) = (Self::default(), &mut words);
        match form {
            Form::Radius { .. } => {
                (query.centre, query.shape) = (Some(parse_given(words)?), Some(parse_circle(words)?))
            }
            Form::ByMember { .. } if set.is_none() => drop(words.nth(2)),
            Form::ByMember { .. } => {
                (query.centre, query.shape) = (Some(parse_member(words, set)?), Some(parse_circle(words)?));
            }
            Form::Search | Form::SearchStore => {}
        }
        let may_store = matches!(form, Form::Radius { may_store: true } | Form::ByMember { may_store: true });
        while let Some(word) = words.next() {
            match (parse::keyword(word).as_bytes(), words.len()) {
                (b"withdist", _) => query.with_distance = true,
                (b"withhash", _) => query.with_hash = true,
                (b"withcoord", _) => query.with_point = true,
                (b"any", _) => query.takes_any = true,
                (order @ (b"asc" | b"desc"), _) => query.is_descending = Some(order == b"desc"),
                (b"count", _) => {
                    let count = Some(parse::integer(next(words)?)?).filter(|&count| count > 0);
                    query.count = Some(count.ok_or("ERR COUNT must be > 0")? as usize);
                }
                (option @ (b"store" | b"storedist"), _) if may_store => {
                    (query.destination, query.stores_distance) = (Some(next(words)?), option == b"storedist");
                }
                (b"storedist", _) if form == Form::SearchStore => query.stores_distance = true,
                _ if !matches!(form, Form::Search | Form::SearchStore) => return Err(SYNTAX.into()),
                (b"frommember", _) if !matches!(query.centre, Some(Centre::Given(_))) => {
                    query.centre = Some(parse_member(words, set)?);
                }
                (b"fromlonlat", _) if !matches!(query.centre, Some(Centre::Member(_))) => {
                    query.centre = Some(parse_given(words)?);
                }
                (b"byradius", 2..) if !matches!(query.shape, Some((Shape::Box { .. }, _))) => {
                    query.shape = Some(parse_circle(words)?);
                }
                (b"bybox", 3..) if !matches!(query.shape, Some((Shape::Circle { .. }, _))) => {
                    query.shape = Some(parse_box(words)?);
                }
                _ => return Err(SYNTAX.into()),
            }
        }
        Ok(query)
    }

    /// How many things a reply gives beside each member.
    fn details(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_hash) + usize::from(self.with_point)
    }

    fn check(&self, form: Form, name: &[u8]) -> Outcome {
        let is_search = matches!(form, Form::Search | Form::SearchStore);
        let mistake = if self.destination.is_some() && self.details() > 0 {
            let store = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            format!("{store} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if is_search && self.centre.is_none() {
            format!("exactly one of FROMMEMBER or FROMLONLAT can be specified for {}", quote(name))
        } else if is_search && self.shape.is_none() {
            format!("exactly one of BYRADIUS and BYBOX can be specified for {}", quote(name))
        } else if self.takes_any && self.count.is_none() {
            "the ANY argument requires COUNT argument".into()
        } else {
            return Ok(());
        };
        Err(format!("ERR {mistake}").into())
    }

    fn hits<'s>(&self, set: Option<&'s SortedSet>) -> Vec<Hit<'s>> {
        let (Some(set), Some(Centre::Given(centre) | Centre::Member(Some(centre))), Some((shape, unit))) =
            (set, self.centre, self.shape)
        else {
            return Vec::new();
        };
        let near = shape.cover(centre).into_iter().flat_map(|scores| set.range(set.ranks_by_score(scores)));
        let inside = near.filter_map(|(member, score)| {
            Some(Hit { member, score, distance: shape.reach(centre, Point::from_score(score))? / unit })
        });
        let count = self.count.unwrap_or(usize::MAX);
        let mut hits: Vec<Hit<'_>> = inside.take(if self.takes_any { count } else { usize::MAX }).collect();
        // A count without an order means the nearest.
        match self.is_descending.or((self.count.is_some() && !self.takes_any).then_some(false)) {
            Some(false) => hits.sort_by(|one, other| one.distance.total_cmp(&other.distance)),
            Some(true) => hits.sort_by(|one, other| other.distance.total_cmp(&one.distance)),
            None => {}
        }
        hits.truncate(count);
        hits
    }

    fn write(&self, hit: &Hit<'_>, reply: &mut Replies) {
        if self.details() > 0 {
            reply.array(1 + self.details());
        }
        reply.bulk(hit.member);
        if self.with_distance {
            reply.bulk(distance_text(hit.distance));
        }
        if self.with_hash {
            reply.integer(hit.score as i64);
        }
        if self.with_point {
            write_point(Point::from_score(hit.score), reply);
        }
    }
}

pub fn run(keys: &mut Keyspace, args: Args<'_>, form: Form, reply: &mut Replies) -> Outcome {
    let (packing, source) = (keys.packing, if form == Form::SearchStore { 2 } else { 1 });
    let set = keys.read::<SortedSet>(&args[source])?;
    let mut query = Query::parse(args.from(source + 1), form, set)?;
    query.destination = query.destination.or((form == Form::SearchStore).then(|| &args[1]));
    query.check(form, &args[0])?;
    let hits = query.hits(set);
    let Some(destination) = query.destination else {
        reply.array(hits.len());
        hits.iter().for_each(|hit| query.write(hit, reply));
        return Ok(());
    };
    let mut result = SortedSet::default();
    for hit in &hits {
        result.insert(hit.member, if query.stores_distance { hit.distance } else { hit.score }, &packing);
    }
    reply.count(hits.len());
    keys.store(
        destination,
        result,
        if form == Form::SearchStore { "geosearchstore" } else { "georadiusstore" },
    );
    Ok(())
}
