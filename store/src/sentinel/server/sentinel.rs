//! The `SENTINEL` command.

use super::{
    Session,
    commands::{Outcome, keyword},
    describe::{self, Fields},
};
use crate::{
    authority::encode,
    clock::Moment,
    glob,
    sentinel::{
        monitor::{self, Monitor},
        watch::{Gossip, PROTOCOL, Watch},
    },
};

const HELP: [&str; 13] = [
    "CKQUORUM <name>",
    "FAILOVER <name> [FORCE]",
    "FLUSHCONFIG",
    "GET-MASTER-ADDR-BY-NAME <name>",
    "IS-MASTER-DOWN-BY-ADDR <ip> <port> <epoch> <id>",
    "MASTER <name> | MASTERS",
    "MONITOR <name> <ip> <port> <quorum>",
    "MYID",
    "REMOVE <name>",
    "REPLICAS <name>",
    "RESET <pattern>",
    "SENTINELS <name>",
    "SET <name> <option> <value> [<option> <value> ...]",
];

fn error(cause: impl std::fmt::Display) -> String {
    format!("ERR {cause}")
}

impl Session {
    pub(super) async fn sentinel(&mut self, verb: &str, args: &[&[u8]]) -> Outcome {
        if let ("gossip" | "raft", [version, name, bytes]) = (verb, args) {
            return self.answer_other(verb, version, name, bytes).await.map_err(error);
        }
        let args: Vec<&str> =
            args.iter().map(|arg| str::from_utf8(arg)).collect::<Result<_, _>>().map_err(error)?;
        let registry = self.server.registry.clone();
        let watch = |name| registry.get(name).map_err(error);
        match (verb, &args[..]) {
            ("get-master-addr-by-name", [name]) => {
                let primary = registry.get(name).ok().and_then(|watch| {
                    let view = watch.view.lock();
                    view.primary().map(|primary| watch.shown(&view, primary))
                });
                match primary {
                    Some(primary) => self.replies.bulks([primary.host, primary.port.to_string()]),
                    None => self.replies.null_array(),
                }
            }
            ("masters", []) => {
                self.list(registry.all().iter().map(|watch| describe::primary(watch)).collect())
            }
            ("master", [name]) => self.fields(describe::primary(&*watch(name)?)),
            ("replicas" | "slaves", [name]) => self.list(describe::replicas(&*watch(name)?)),
            ("sentinels", [name]) => self.list(describe::others(&*watch(name)?)),
            ("myid", []) => self.replies.bulk(&registry.context.id),
            ("ckquorum", [name]) => self.replies.status(check_quorum(&*watch(name)?)?),
            ("is-master-down-by-addr", [host, port, _, _]) => {
                let asked = monitor::address(host, port).map_err(error)?;
                let is_down = registry.all().iter().any(|watch| {
                    let view = watch.view.lock();
                    let primary = view.judge.primary();
                    (*primary == asked || watch.shown(&view, primary) == asked) && view.judge.is_down(primary)
                });
                // Whoever asks gets no vote: leaders are elected by Raft.
                self.replies.array(3);
                self.replies.count(is_down.into());
                self.replies.bulk("*");
                self.replies.count(0);
            }
            ("reset", [pattern]) => {
                let mut watches = registry.all();
                watches.retain(|watch| glob::matches(pattern.as_bytes(), watch.name.as_bytes()));
                for watch in &watches {
                    let mut view = watch.view.lock();
                    view.reset(&registry.context, Moment::now());
                    watch.tell_of_primary(&view, "+reset-master", "");
                }
                self.replies.count(watches.len());
            }
            ("help", []) => self.replies.bulks(HELP),
            _ => {
                self.change(verb, &args).await?;
                self.replies.ok();
            }
        }
        Ok(())
    }

    /// The subcommands that answer `OK`.
    async fn change(&self, verb: &str, args: &[&str]) -> Outcome {
        let registry = &self.server.registry;
        match (verb, args) {
            ("failover", [name]) => registry.get(name).map_err(error)?.fail_over(false).await,
            ("failover", [name, force]) if force.eq_ignore_ascii_case("force") => {
                registry.get(name).map_err(error)?.fail_over(true).await
            }
            ("monitor", [name, host, port, quorum]) => Monitor::parse(name, host, port, quorum)
                .and_then(|monitor| registry.add(name, monitor))
                .map_err(error),
            ("remove", [name]) => registry.remove(name).map_err(error),
            ("set", [name, options @ ..]) if !options.is_empty() && options.len() % 2 == 0 => {
                registry.set(name, options).map_err(error)
            }
            // Every change is on disk before it is answered.
            ("flushconfig", []) => Ok(()),
            _ => Err(format!(
                "ERR unknown subcommand or wrong number of arguments for '{verb}'. Try SENTINEL HELP."
            )),
        }
    }

    async fn answer_other(&mut self, verb: &str, version: &[u8], name: &[u8], bytes: &[u8]) -> Outcome {
        if version != PROTOCOL.as_bytes() {
            return Err(format!("this sentinel speaks protocol {PROTOCOL}, not {}", keyword(version)));
        }
        let watch = self.server.registry.get(&String::from_utf8_lossy(name))?;
        self.replies.bulk(if verb == "gossip" {
            let gossip: Gossip = postcard::from_bytes(bytes).map_err(|cause| cause.to_string())?;
            encode(&watch.answer_gossip(&gossip))
        } else {
            let group = watch.group().ok_or("this sentinel has no seat yet")?;
            group.answer(bytes).await.map_err(|cause| cause.to_string())?
        });
        Ok(())
    }

    fn fields(&mut self, fields: Fields) {
        self.replies.map(fields.len());
        for (name, value) in fields {
            self.replies.bulk(name);
            self.replies.bulk(value);
        }
    }

    fn list(&mut self, instances: Vec<Fields>) {
        self.replies.array(instances.len());
        instances.into_iter().for_each(|fields| self.fields(fields));
    }
}

/// Counts voters, since only they can commit a failover.
fn check_quorum(watch: &Watch) -> Result<String, String> {
    let view = watch.view.lock();
    let (present, voters) = (view.present_seats(Moment::now()), &view.seating.voters);
    let (usable, voting) = (present.intersection(voters).count(), voters.len());
    let counted = if voting == 1 { present.len() } else { usable };
    let problem = if voters.is_empty() {
        "This sentinel is in no authority for this master, so it cannot fail it over"
    } else if counted < view.judge.rules.quorum {
        "Not enough available Sentinels to reach the specified quorum for this master"
    } else if 2 * usable <= voting {
        "Not enough available Sentinels to reach the majority and authorize a failover"
    } else {
        return Ok(format!(
            "OK {counted} usable Sentinels. Quorum and failover authorization can be reached"
        ));
    };
    Err(format!("NOQUORUM {counted} usable Sentinels. {problem}"))
}
