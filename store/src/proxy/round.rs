//! Some commands of one client, from when they are read until they are answered.

use std::{hash::BuildHasher, io, ops::Range, sync::Arc, time::Duration};

use foldhash::{HashMap, fast::FixedState};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{
    Shared, pipes,
    topology::NodeIndex,
    upstream::{Errand, Line},
};
use crate::{
    cluster::Slot,
    failover::Address,
    resp::{Framer, Protocol, Replies, parse_integer},
};

const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";
/// What a node says to a command that has not run. The code alone would not do: a script may return it after a write.
const REFUSALS: [&str; 9] = [
    "TRYAGAIN Multiple keys request",
    "TRYAGAIN The slot is being handed over",
    "CLUSTERDOWN The cluster is down",
    "CLUSTERDOWN Hash slot not served",
    "LOADING Redis is loading",
    "LOADING this node is waiting",
    "MASTERDOWN this primary can reach neither",
    "LOADING Valkey is loading",
    "MASTERDOWN Link with MASTER is down",
];
const PAUSE: Duration = Duration::from_millis(10);

/// How the replies of a command's parts become one. An error of any part is the reply.
pub enum Merge {
    Same,
    Sum,
    /// For each member of the list, the part whose list has it.
    Gather(Vec<usize>),
    /// The proxy has answered by itself, and there are no parts.
    Own(Vec<u8>),
}

/// A command for one slot.
struct Part {
    slot: Slot,
    /// Where their hashes are. A part without keys runs after all before it, and before all after it.
    keys: Range<usize>,
    writes: bool,
    command: Range<usize>,
    /// Where it has been sent on to while its slot moves.
    asked: Option<NodeIndex>,
    /// Its place among the answers. While it is open, that of the error to give up with.
    reply: Range<usize>,
}

/// What has become of a part that was sent.
enum Fate {
    Answered,
    Redirected,
    Refused,
}

/// A part that has been queued.
struct Sent {
    part: usize,
    node: NodeIndex,
    /// That of its reply in the node's errand.
    place: usize,
}

/// Why parts that were sent are still open.
#[derive(Default)]
struct Setbacks {
    is_refused: bool,
    is_redirected: bool,
}

#[derive(Default)]
pub struct Round {
    encoded: Replies,
    hashes: Vec<u64>,
    parts: Vec<Part>,
    /// Each with the end of its parts.
    commands: Vec<(Merge, usize)>,
    answers: Replies,
    /// For each node.
    errands: Vec<Errand>,
    /// The client's own connections, for when it may block or is pinned.
    pub lines: Vec<Line>,
}

impl Round {
    pub fn len(&self) -> usize {
        self.parts.len().max(self.commands.len())
    }

    pub fn add_reply(&mut self, reply: &[u8]) {
        self.end_command(Merge::Own(reply.into()));
    }

    /// Closes the connections, unless a command still needs them.
    pub fn restart(&mut self) -> bool {
        self.lines.retain(|_| !self.parts.is_empty());
        self.parts.is_empty()
    }

    #[inline]
    pub fn add_part<'a>(
        &mut self,
        slot: Slot,
        keys: impl Iterator<Item = &'a [u8]>,
        writes: bool,
        count: usize,
        words: impl Iterator<Item = &'a [u8]>,
    ) {
        let (start, first_key) = (self.encoded.len(), self.hashes.len());
        self.encoded.array(count);
        words.for_each(|word| self.encoded.bulk(word));
        self.hashes.extend(keys.map(|key| FixedState::default().hash_one(key)));
        let (keys, command) = (first_key..self.hashes.len(), start..self.encoded.len());
        self.parts.push(Part { slot, keys, writes, command, asked: None, reply: 0..0 });
    }

    #[inline]
    pub fn end_command(&mut self, merge: Merge) {
        self.commands.push((merge, self.parts.len()));
    }

    /// Runs the commands, appends their replies, and is empty again. It fails if they or their replies are too long, or
    /// if a pinned session has lost a connection.
    pub async fn run(&mut self, shared: &Arc<Shared>, blocks: bool, replies: &mut Replies) -> io::Result<()> {
        if self.encoded.is_overlong() {
            return Err(io::Error::other("the command is too long"));
        }
        let (mut open, mut deadline, mut is_hopping): (Vec<_>, _, _) =
            ((0..self.parts.len()).collect(), None, false);
        while !open.is_empty() {
            let (sent, mut waiting) = self.queue(shared, &open, deadline.is_some());
            self.exchange(shared, blocks, replies.protocol).await;
            let setbacks = self.take_replies(shared, &sent, &mut waiting)?;
            let is_no_further = waiting.len() == open.len();
            open = waiting;
            if open.is_empty() {
                break;
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + shared.patience);
            if is_no_further && Instant::now() >= deadline {
                self.give_up_unsent(shared);
                break;
            }
            // Two nodes may name each other for a moment.
            if sent.is_empty() || setbacks.is_refused || is_hopping && is_no_further {
                shared.doubt.notify_one();
                sleep(PAUSE).await;
            }
            is_hopping = setbacks.is_redirected;
        }
        self.answer(replies)
    }

    /// Sends each node what is queued for it, and waits for all.
    async fn exchange(&mut self, shared: &Arc<Shared>, blocks: bool, protocol: Protocol) {
        let errands = self.errands.iter_mut().zip(&mut self.lines).enumerate();
        let busy = errands.filter(|(_, (errand, _))| errand.has_work());
        join_all(busy.map(|(node, (errand, line))| async move {
            match blocks || shared.is_pinned {
                true => line.run(shared, node, protocol, errand).await,
                false => pipes::run(shared, node, protocol, errand).await,
            }
        }))
        .await;
    }

    /// Adds the parts that are to be sent again to those `waiting`, in their order.
    fn take_replies(
        &mut self,
        shared: &Shared,
        sent: &[Sent],
        waiting: &mut Vec<usize>,
    ) -> io::Result<Setbacks> {
        let (mut setbacks, mut ran) = (Setbacks::default(), Vec::new());
        for &Sent { part, node, place } in sent {
            match self.parts[part].take_reply(shared, node, &self.errands[node], place, &mut self.answers)? {
                Fate::Answered if setbacks.is_refused || setbacks.is_redirected => ran.push(part),
                Fate::Answered => {}
                Fate::Redirected => {
                    setbacks.is_redirected = true;
                    waiting.push(part);
                }
                Fate::Refused => {
                    setbacks.is_refused = true;
                    waiting.push(part);
                }
            }
        }
        self.errands.iter_mut().for_each(Errand::clear);
        if !ran.is_empty() {
            self.give_up_overtaken(waiting, &ran);
        }
        waiting.sort_unstable();
        Ok(setbacks)
    }

    /// The other open parts keep the error that they last got.
    fn give_up_unsent(&mut self, shared: &Shared) {
        let error = shared.topology.borrow().down_error();
        let unsent = self.parts.iter_mut().filter(|part| part.reply.is_empty());
        unsent.for_each(|part| part.fail(&error, &mut self.answers));
    }

    /// Gives the parts that are queued, and those that must wait.
    fn queue(&mut self, shared: &Shared, open: &[usize], is_retry: bool) -> (Vec<Sent>, Vec<usize>) {
        let (topology, mut sent, mut waiting) =
            (shared.topology.borrow(), Vec::with_capacity(open.len()), Vec::new());
        self.errands.resize_with(topology.nodes.len(), Errand::default);
        self.lines.resize_with(topology.nodes.len(), Line::default);
        // Where the next part of a slot may go without overtaking an earlier one.
        let mut lanes: HashMap<Slot, Option<NodeIndex>> = HashMap::default();
        let is_keyless = |index: &usize| self.parts[*index].keys.is_empty();
        let (now, later) =
            open.split_at(open.iter().take_while(|it| is_keyless(it) == is_keyless(&open[0])).count());
        waiting.extend(later);
        for &index in now {
            let part = &mut self.parts[index];
            let owner = part.asked.or(topology.owner(part.slot));
            let node =
                owner.filter(|_| lanes.is_empty() || lanes.get(&part.slot).is_none_or(|lane| *lane == owner));
            // In a moving slot, a command of several keys may be refused where one of a single key is not.
            if is_retry || part.keys.len() > 1 {
                lanes.insert(part.slot, node.filter(|_| part.keys.len() <= 1));
            }
            let Some(node) = node else {
                waiting.push(index);
                continue;
            };
            if part.asked.take().is_some() {
                self.errands[node].queue(ASKING);
            }
            let place = self.errands[node].queue(&self.encoded.bytes()[part.command.clone()]);
            sent.push(Sent { part: index, node, place });
        }
        (sent, waiting)
    }

    /// A node that refuses one command and runs the next, as its state changes, leaves no way to keep their order.
    fn give_up_overtaken(&mut self, waiting: &mut Vec<usize>, ran: &[usize]) {
        // For each key, the last part that has run, and the last that has written.
        let mut last: HashMap<u64, [usize; 2]> = HashMap::default();
        for (&index, part) in ran.iter().map(|index| (index, &self.parts[*index])) {
            for hash in &self.hashes[part.keys.clone()] {
                last.entry(*hash).or_default()[..=usize::from(part.writes)].fill(index);
            }
        }
        waiting.retain(|&index| {
            let Part { keys, writes, .. } = &self.parts[index];
            let mut rivals = self.hashes[keys.clone()].iter().filter_map(|hash| last.get(hash));
            let is_overtaken = rivals.any(|last| last[usize::from(!writes)] > index);
            if is_overtaken {
                self.parts[index].fail(
                    "TRYAGAIN The command was refused, and a later one on its key has run",
                    &mut self.answers,
                );
            }
            !is_overtaken
        });
    }

    fn answer(&mut self, replies: &mut Replies) -> io::Result<()> {
        let mut first = 0;
        for (merge, end) in self.commands.drain(..) {
            let parts = self.parts[std::mem::replace(&mut first, end)..end].iter();
            let answers = parts.map(|part| &self.answers.bytes()[part.reply.clone()]);
            match (answers.clone().find(|answer| answer.starts_with(b"-")), merge) {
                (Some(error), _) => replies.raw(error),
                (None, Merge::Own(reply)) => replies.raw(&reply),
                (None, Merge::Same) => answers.take(1).for_each(|answer| replies.raw(answer)),
                (None, Merge::Sum) => {
                    replies.integer(answers.filter_map(|it| parse_integer(it[1..].trim_ascii_end())).sum())
                }
                (None, Merge::Gather(order)) => {
                    let mut lists: Vec<_> =
                        answers.filter_map(|it| it.splitn(2, |&byte| byte == b'\n').last()).collect();
                    replies.array(order.len());
                    for part in order {
                        let length =
                            Framer::default().frame(lists[part])?.ok_or(io::ErrorKind::InvalidData)?;
                        replies.raw(lists[part].split_off(..length).unwrap_or_default());
                    }
                }
            }
        }
        self.parts.clear();
        self.hashes.clear();
        self.encoded.clear();
        self.answers.clear();
        Ok(())
    }
}

impl Part {
    /// The same error again, as in each try, takes no more room.
    fn fail(&mut self, error: &str, answers: &mut Replies) {
        if answers.bytes()[self.reply.clone()].strip_prefix(b"-").map(<[u8]>::trim_ascii_end)
            != Some(error.as_bytes())
        {
            let start = answers.len();
            answers.error(error);
            self.reply = start..answers.len();
        }
    }

    #[inline]
    fn take_reply(
        &mut self,
        shared: &Shared,
        node: NodeIndex,
        errand: &Errand,
        place: usize,
        answers: &mut Replies,
    ) -> io::Result<Fate> {
        let (fate, error) = match errand.reply(place) {
            Some([b'-', error @ ..]) => {
                self.follow(shared, node, String::from_utf8_lossy(error.trim_ascii_end()).into())
            }
            Some(reply) => {
                self.reply = answers.len()..answers.len() + reply.len();
                answers.raw(reply);
                return Ok(Fate::Answered);
            }
            None => match errand.failure.as_ref().expect("only a failure leaves a command unanswered") {
                failure if shared.is_pinned || failure.is_overlong => {
                    return Err(io::Error::other(failure.cause.clone()));
                }
                failure if failure.may_have_run && self.writes => {
                    (Fate::Answered, format!("ERR the command may or may not have run on {}", failure.cause))
                }
                failure => (Fate::Refused, format!("CLUSTERDOWN {}", failure.cause)),
            },
        };
        self.fail(&error, answers);
        Ok(fate)
    }

    #[cold]
    fn follow(&mut self, shared: &Shared, from: NodeIndex, text: String) -> (Fate, String) {
        match *text.split_ascii_whitespace().collect::<Vec<_>>() {
            [how @ ("MOVED" | "ASK"), slot, to] if slot == self.slot.to_string() => {
                let mut fate = Fate::Refused;
                shared.topology.send_if_modified(|topology| {
                    // The password goes only to nodes that the cluster lists, whatever a script returns.
                    let to = Address::parse(to, &topology.nodes[from].address.host);
                    if let Some(node) =
                        topology.nodes.iter().position(|node| Some(&node.address) == to.as_ref())
                    {
                        (fate, topology.nodes[node].is_primary) = (Fate::Redirected, true);
                        if how == "ASK" { self.asked = Some(node) } else { topology.assign(self.slot, node) }
                    }
                    false
                });
                shared.doubt.notify_one();
                (fate, "TRYAGAIN The nodes do not agree which of them has the slot".into())
            }
            _ if REFUSALS.iter().any(|refusal| text.starts_with(refusal)) => (Fate::Refused, text),
            _ => (Fate::Answered, text),
        }
    }
}
