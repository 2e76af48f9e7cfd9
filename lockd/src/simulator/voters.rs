//! A real voter on a simulated disk.

use lockd_store::{
    clock::BootId,
    voter::{self, SessionId, Snapshot, State, Voter, VoterId},
};

use super::world::{Clock, Event, Host, World};

pub struct VoterHost {
    pub voter: Option<Voter>,
    pub clock: Clock,
    boots: u32,
    frames: Vec<Vec<u8>>,
    /// So many of the frames would survive a power cut for certain.
    synced: usize,
    sessions: Vec<SessionId>,
}

#[derive(Clone, Copy, Debug)]
pub enum Crash {
    Process,
    Power,
    Disk,
}

impl VoterHost {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        Self {
            voter: None,
            clock: Clock::boot(0, random),
            boots: 0,
            frames: Vec::new(),
            synced: 0,
            sessions: Vec::new(),
        }
    }

    pub fn compact(&mut self) {
        if let Some(voter) = &self.voter {
            let (mut snapshot, mut frame) = (Snapshot::default(), Vec::new());
            while snapshot.write_next(voter.state(), 1, &mut frame) {}
            (self.frames, self.synced) = (vec![frame], 1);
        }
    }
}

impl World {
    pub fn crash_voter(&mut self, index: usize, crash: Crash) {
        let host = &mut self.voters[index];
        host.voter = None;
        let kept = match crash {
            Crash::Process => host.frames.len(),
            Crash::Power if self.random.bool() => self.random.usize(host.synced..=host.frames.len()),
            Crash::Power => host.synced,
            Crash::Disk => 0,
        };
        host.frames.truncate(kept);
        if !matches!(crash, Crash::Process) {
            (host.clock, host.boots, host.synced) =
                (Clock::boot(self.now, &mut self.random), host.boots + 1, kept);
        }
        std::mem::take(&mut host.sessions).into_iter().for_each(|session| self.hang_up_on_node(session));
    }

    /// Returns the new session, if the voter is up.
    pub fn accept(&mut self, node: usize, index: usize) -> Option<SessionId> {
        let host = &mut self.voters[index];
        let session = SessionId(self.network.sessions.len() as u64);
        host.voter.as_mut()?.open_session(host.clock.moment(self.now), session);
        host.sessions.push(session);
        self.network.sessions.push((node, index));
        Some(session)
    }

    fn hang_up_on_node(&mut self, session: SessionId) {
        let (node, voter) = self.network.sessions[session.0 as usize];
        self.post(Host::Voter(voter), Host::Node(node), Event::HangUp(session));
    }

    pub fn at_voter(&mut self, index: usize, event: Event) {
        let host = &mut self.voters[index];
        let now = host.clock.moment(self.now);
        if matches!(event, Event::Start) && host.voter.is_none() {
            let mut state = State::default();
            host.frames.iter().for_each(|frame| state.replay(frame).unwrap());
            host.voter =
                Some(Voter::start(state, VoterId(self.random.u64(..)), BootId(host.boots.to_string()), now));
        }
        let Some(voter) = &mut host.voter else { return };
        match event {
            // As a reset answers a packet for a connection that is gone.
            Event::Ask(session, _) if !host.sessions.contains(&session) => {
                return self.hang_up_on_node(session);
            }
            Event::Ask(session, request) => voter.handle(now, session, request),
            Event::HangUp(session) => voter.end_session(session),
            _ => {}
        }
        voter.tick(now);
        let output = voter.take_output();
        let due = voter.deadline().map(|deadline| host.clock.when_moment(deadline));
        if !output.records.is_empty() {
            host.frames.push(output.records);
        }
        if output.sync {
            host.synced = host.frames.len();
        }
        host.sessions.retain(|session| !output.ended.contains(session));
        for (session, events) in output.events {
            for event in &events {
                if let voter::Event::Wake { lease, .. } = event {
                    self.woken.entry(index).or_default().push(*lease);
                }
            }
            let (node, _) = self.network.sessions[session.0 as usize];
            self.post(Host::Voter(index), Host::Node(node), Event::Answer(session, events));
        }
        output.ended.into_iter().for_each(|session| self.hang_up_on_node(session));
        due.into_iter().for_each(|due| self.set_alarm(Host::Voter(index), due));
    }
}
