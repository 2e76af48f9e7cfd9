//! All that a server holds, in a form that is the same for every kind of server.

use std::collections::BTreeMap;

use crate::harness::{Client, Reply};

/// Each key, with its database, and its deadline and value.
pub type Contents = BTreeMap<String, String>;

pub fn contents(client: &mut Client) -> Contents {
    let mut contents = Contents::new();
    let info = client.run("INFO keyspace").text();
    for (db, _) in info.lines().filter_map(|line| line.strip_prefix("db")?.split_once(':')) {
        client.run(&format!("SELECT {db}"));
        for key in client.run("KEYS *").items().iter().map(Reply::bytes) {
            let mut key = Key { client, name: key };
            let held = format!("{} {}", key.ask("PEXPIRETIME", ""), key.value());
            contents.insert(format!("{db} \"{}\"", key.name.escape_ascii()), held);
        }
    }
    for library in client.run("FUNCTION LIST WITHCODE").items() {
        contents.insert(field(library, "library_name").text(), field(library, "library_code").text());
    }
    contents
}

/// The first key in which they differ.
pub fn difference(got: &Contents, wanted: &Contents) -> Option<String> {
    let key = got.keys().chain(wanted.keys()).find(|key| got.get(*key) != wanted.get(*key))?;
    let shown = |side: &Contents| format!("{:.2000}", side.get(key).map_or("nothing", String::as_str));
    Some(format!("{key} has\n{}\ninstead of\n{}", shown(got), shown(wanted)))
}

fn field<'a>(pairs: &'a Reply, name: &str) -> &'a Reply {
    &pairs.items().chunks(2).find(|pair| pair[0] == name).unwrap()[1]
}

/// Unlike a reply's own text, it keeps bytes that are not UTF-8 apart.
fn show(reply: &Reply) -> String {
    match reply {
        Reply::Leaf(_, bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Reply::Nest(_, items) => format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(" ")),
    }
}

fn sorted(reply: &Reply, width: usize) -> String {
    let mut items: Vec<String> =
        reply.items().chunks(width).map(|it| it.iter().map(show).collect()).collect();
    items.sort();
    items.join(" ")
}

struct Key<'a> {
    client: &'a mut Client,
    name: &'a [u8],
}

impl Key<'_> {
    fn ask(&mut self, before: &str, after: &str) -> Reply {
        let [before, after] = [before, after].map(|words| words.split_whitespace().map(str::as_bytes));
        self.client.call(before.chain([self.name]).chain(after))
    }

    fn value(&mut self) -> String {
        let kind = self.ask("TYPE", "").text();
        let value = match kind.as_str() {
            "string" => show(&self.ask("GET", "")),
            "list" => show(&self.ask("LRANGE", "0 -1")),
            "set" => sorted(&self.ask("SMEMBERS", ""), 1),
            "hash" => sorted(&self.ask("HGETALL", ""), 2),
            "zset" => {
                // Versions spell a score differently, and do not all keep the sign of a zero.
                let score = |score: &Reply| score.text().parse::<f64>().unwrap() + 0.0;
                let members = self.ask("ZRANGE", "0 -1 WITHSCORES");
                members
                    .items()
                    .chunks(2)
                    .map(|pair| format!("{} {} ", show(&pair[0]), score(&pair[1])))
                    .collect()
            }
            _ => self.stream(),
        };
        format!("{kind} {value}")
    }

    /// Without the times at which consumers were seen, which each copy has for itself.
    fn stream(&mut self) -> String {
        let stream = self.ask("XINFO STREAM", "FULL COUNT 0");
        let fields = |of: &Reply, names: &[&str]| {
            names.iter().map(|name| format!("\n{name} {}", show(field(of, name)))).collect::<String>()
        };
        let mut text =
            fields(&stream, &["last-generated-id", "max-deleted-entry-id", "entries-added", "entries"]);
        for group in field(&stream, "groups").items() {
            text += &fields(group, &["name", "last-delivered-id", "entries-read", "pending"]);
            text.extend(field(group, "consumers").items().iter().map(|consumer| fields(consumer, &["name"])));
        }
        text
    }
}
