//! Polls one node: for its report, with the leader's orders, or for `INFO` if it is a stock Redis.

use std::{collections::BTreeMap, io, sync::Arc};

use super::{View, Watch};
use crate::{
    authority::encode,
    clock::Moment,
    failover::{Address, Answer, Instruction, Report, Stock},
    link::{Link, Login, Reply},
    sentinel::{context::Complaint, monitor},
};

impl Watch {
    pub(super) async fn poll(self: Arc<Self>, address: Address) {
        let mut node = Node { link: self.context.link(&address), is_stock: false };
        let (mut news, mut complaint) = (self.news.subscribe(), Complaint::default());
        loop {
            let (instruction, login) = {
                let mut view = self.view.lock();
                (self.instruction(&mut view, &address), view.monitor.login.clone())
            };
            let answer = node.poll(&login, instruction).await;
            match self.take(&node.link, answer) {
                Some(problem) => complaint.raise(format!("{}: {address} {problem}", self.name)),
                None => complaint.settle(),
            }
            self.rest(&address, &mut news).await;
        }
    }

    fn instruction(&self, view: &mut View, address: &Address) -> Instruction {
        let Some(group) = &view.group else {
            let attempt = view.attempt.as_ref().filter(|attempt| {
                view.authority.is_none()
                    && attempt.plan.arbiter == *address
                    && view.plan(&self.context).as_ref() == Some(&attempt.plan)
            });
            return attempt.map_or(Instruction::Ask, |attempt| Instruction::Order(attempt.order.clone()));
        };
        // Peers begin only once their authority can outlive its founder.
        let is_forming = self.context.config.fixed.as_ref().is_some_and(|fixed| {
            (view.seating.voters.len() < fixed.peers.len() || view.seating.is_changing)
                && view.judge.order().is_some_and(|order| order.record.version == 1)
        });
        if group.is_leader() && !is_forming {
            view.judge.instruction(Moment::now(), address)
        } else {
            Instruction::Ask
        }
    }

    /// Gives what an operator should know about this node.
    fn take(&self, link: &Link, answer: io::Result<Answer>) -> Option<String> {
        let (now, address, mut view) = (Moment::now(), &link.address, self.view.lock());
        let answer = match answer {
            Ok(answer) => answer,
            Err(cause) => {
                view.judge.handle_failure(address);
                // That it cannot be reached is told by an event.
                let is_refusal = matches!(cause.kind(), io::ErrorKind::Other | io::ErrorKind::InvalidData);
                return is_refusal.then(|| format!("cannot be polled: {cause}"));
            }
        };
        if let Some((local, remote)) = link.ends() {
            self.context.learn_host(local);
            view.resolved.insert(address.clone(), remote);
        }
        let is_primary = address == view.judge.primary();
        let problem = match &answer {
            Answer::Report(Report { order: Some(order), .. }) => {
                view.offer(now, order);
                (view.authority != Some(order.authority)).then(|| {
                    format!("belongs to another authority, {}; AUTHORITY FORGET frees it", order.authority)
                })
            }
            Answer::Stock(Stock { follows: None, .. }) if is_primary => {
                Some("is a stock Redis: it is watched, but cannot be failed over".into())
            }
            _ => None,
        };
        let followed = answer.follows().filter(|_| is_primary && view.primary().is_some()).cloned();
        view.judge.handle_answer(now, address, answer);
        if let Some(followed) = followed {
            view.judge.redirect(now, &followed);
        }
        self.wake.notify_one();
        problem
    }
}

struct Node {
    link: Link,
    /// Holds for one connection.
    is_stock: bool,
}

impl Node {
    async fn poll(&mut self, login: &Login, instruction: Instruction) -> io::Result<Answer> {
        if !std::mem::take(&mut self.is_stock) {
            let mut reply = match &instruction {
                Instruction::Order(order) => {
                    self.link.call(login, &[b"AUTHORITY", b"ORDER", &encode(order)]).await?
                }
                _ => self.link.call(login, &[b"AUTHORITY", b"REPORT"]).await?,
            };
            if matches!(&reply, Reply::Error(error) if error.starts_with("OTHERAUTHORITY")) {
                reply = self.link.call(login, &[b"AUTHORITY", b"REPORT"]).await?;
            }
            if !reply.is_unknown() {
                let report = postcard::from_bytes(&reply.text()?);
                return report
                    .map(Answer::Report)
                    .map_err(|_| io::Error::other("its report is of another version"));
            }
        }
        if let Instruction::ReplicaOf(Address { host, port }) = instruction {
            self.link
                .call(login, &[b"REPLICAOF", host.as_bytes(), port.to_string().as_bytes()])
                .await?
                .text()?;
            // It may have no file to rewrite.
            self.link.call(login, &[b"CONFIG", b"REWRITE"]).await?;
            self.link.call(login, &[b"CLIENT", b"KILL", b"TYPE", b"normal"]).await?;
        }
        let info = self.link.call(login, &[b"INFO"]).await?.text()?;
        self.is_stock = true;
        Ok(Answer::Stock(read_info(&String::from_utf8_lossy(&info))))
    }
}

fn read_info(info: &str) -> Stock {
    let fields: BTreeMap<&str, &str> = info.lines().filter_map(|line| line.split_once(':')).collect();
    let field = |name| fields.get(name).copied().unwrap_or_default();
    let replica = |line: &str| {
        let part = |name| line.split(',').find_map(|part: &str| part.strip_prefix(name));
        monitor::address(part("ip=")?, part("port=")?).ok()
    };
    let replicas = fields.iter().filter(|(name, _)| name.starts_with("slave"));
    Stock {
        run: field("run_id").into(),
        offset: field("master_repl_offset").parse().unwrap_or(0),
        priority: field("slave_priority").parse().unwrap_or(100),
        follows: monitor::address(field("master_host"), field("master_port")).ok(),
        is_linked: field("master_link_status") == "up",
        replicas: replicas.filter_map(|(_, line)| replica(line)).collect(),
    }
}
