//! The storm, and the calm after it.

use lockd_store::voter::Status;

use super::{
    voters::Crash,
    world::{Event, Extra, Host, MS, Time, World},
};

impl World {
    pub fn storm(&mut self, span: Time) {
        // Most runs let the voters form first, or they would spend the storm on that.
        if self.chance(80) {
            self.storming = false;
            self.run_for(100 * MS);
            self.storming = true;
            (0..self.clients.len()).for_each(|client| self.after(0, Host::Client(client), Event::Start));
        }
        let (end, gap) = (self.now + span, self.random.u64(30..400) * MS);
        let mut wipes = usize::from(self.voters.len() > 1 && self.chance(60));
        while self.now < end {
            let quiet = self.random.u64(..gap);
            self.run_for(quiet);
            let (voter, node) =
                (self.random.usize(..self.voters.len()), self.random.usize(..self.nodes.len()));
            if let Extra::Revocations { at_once } = self.extra {
                self.checker.is_forced = at_once;
                self.after(quiet, Host::Node(node), Event::Revoke { name: "a", at_once });
            }
            match self.random.u8(..16) {
                0 => self.restart_voter(voter, Crash::Process),
                1..=3 => self.restart_voter(voter, Crash::Power),
                4..=5 if wipes > 0 => {
                    wipes -= 1;
                    self.restart_voter(voter, Crash::Disk);
                }
                6 => {
                    self.note(format_args!("FAULT node {node} crashes"));
                    self.crash_node(node);
                    self.start_later(Host::Node(node));
                }
                7..=8 => self.pause(),
                9 => self.nodes[node].move_wall_clock(&mut self.random),
                10 => self.voters[voter].compact(),
                11..=13 => self.partition(),
                _ => self.network.cuts.clear(),
            }
        }
    }

    fn restart_voter(&mut self, voter: usize, crash: Crash) {
        self.note(format_args!("FAULT voter {voter} crashes: {crash:?}"));
        self.crash_voter(voter, crash);
        self.start_later(Host::Voter(voter));
    }

    fn start_later(&mut self, host: Host) {
        let down = self.span(600 * MS);
        self.after(down, host, Event::Start);
    }

    fn pause(&mut self) {
        let hosts = self.hosts();
        let (host, until) = (hosts[self.random.usize(..hosts.len())], self.now + self.span(2000 * MS));
        self.note(format_args!("FAULT {host:?} pauses until {until}"));
        self.agenda.pause(host, until);
    }

    /// Gives each node its own blind spot among the voters, one way or both, or cuts one off from clients.
    fn partition(&mut self) {
        self.network.cuts.clear();
        for node in (0..self.nodes.len()).map(Host::Node) {
            let voter = Host::Voter(self.random.usize(..self.voters.len()));
            let client = Host::Client(self.random.usize(..self.clients.len()));
            for (way, percent) in
                [((node, voter), 60), ((voter, node), 30), ((client, node), 10), ((node, client), 10)]
            {
                if self.chance(percent) {
                    self.network.cuts.insert(way);
                }
            }
        }
        self.note(format_args!("FAULT cuts: {:?}", self.network.cuts));
    }

    /// Ends the faults, and waits until what they left behind has timed out.
    pub fn heal(&mut self) {
        self.note(format_args!("HEALED"));
        self.storming = false;
        self.network.cuts.clear();
        self.reset_silent_streams();
        self.run_for(2500 * MS);
        // A waiter whose departure was lost stays on a voter until its name is next asked for.
        let is_quiet = |world: &Self| world.clients_are_idle() && world.is_settled(|status| status.locks);
        self.run_until("all is quiet", 6000 * MS, is_quiet);
    }

    pub fn assert_nothing_is_left(&mut self) {
        self.run_for(250 * MS);
        assert!(self.is_settled(|status| status.locks), "a vote or a call is left behind");
        self.run_until("dead sessions' waiters are gone", 5000 * MS, |world| {
            world.is_settled(|status| status.waiters)
        });
    }

    /// Whether every node is ready and idle, and every voter votes and has nothing `left`.
    fn is_settled(&self, left: impl Fn(&Status) -> u64) -> bool {
        self.nodes.iter().all(|node| {
            let coordinator = node.coordinator.as_ref().expect("every node is up again");
            let health = coordinator.health();
            let mut statuses = health.voters.iter().map(|voter| voter.status.as_ref());
            let are_clean =
                statuses.all(|status| status.is_ok_and(|status| status.voting && left(status) == 0));
            health.ready && are_clean && coordinator.is_idle()
        })
    }
}
