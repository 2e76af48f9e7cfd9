use std::io;

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::*;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sum(u64);

impl Machine for Sum {
    type Command = u64;
    const VERSION: u32 = 1;

    fn apply(&mut self, more: u64) -> bool {
        self.0 += more;
        true
    }
}

struct Fresh;

impl StoreBuilder<Types, Storage, Applier<Sum>, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Storage, Applier<Sum>), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let storage = Storage::open(&dir.path().join("journal"), 1).await.unwrap();
        Ok((dir, storage.clone(), Applier::new(storage).unwrap().0))
    }
}

#[tokio::test]
async fn the_storage_passes_the_suite_of_openraft() {
    Suite::test_all(Fresh).await.unwrap();
}

type Member = Arc<Group<Sum, Wires>>;

/// The servers that run, by port.
#[derive(Clone, Default)]
struct Wires(Arc<Mutex<BTreeMap<u16, Member>>>);

impl Transport for Wires {
    type Channel = (Self, u16);

    fn channel(&self, _: Seat, server: &Server) -> Self::Channel {
        (self.clone(), server.address.port)
    }
}

impl Channel for (Wires, u16) {
    async fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>> {
        let group = self.0.0.lock().get(&self.1).cloned().ok_or(io::ErrorKind::NotConnected)?;
        group.answer(&request).await.map_err(io::Error::other)
    }
}

impl Wires {
    async fn start(&self, port: u16, path: &Path) -> Member {
        let group = Group::open(path, AuthorityId(1), Duration::from_millis(800), self.clone()).await;
        let group = Arc::new(group.unwrap());
        self.0.lock().insert(port, group.clone());
        group
    }
}

fn server(port: u16) -> Server {
    Server { address: Address { host: "server".into(), port }, id: port.to_string() }
}

#[tokio::test]
async fn a_compacted_log_survives_a_restart_and_reaches_a_newcomer() {
    let (dir, wires) = (TempDir::new().unwrap(), Wires::default());
    let first = wires.start(1, &dir.path().join("1")).await;
    first.found(server(1)).await.unwrap();
    for _ in 0..300 {
        assert!(first.propose(&1).await.unwrap());
    }
    first.raft.wait(None).metrics(|metrics| metrics.purged.is_some(), "compaction").await.unwrap();
    first.close().await;

    let again = wires.start(1, &dir.path().join("1")).await;
    assert_eq!((again.seat, again.state().borrow().0), (first.seat, 300));
    let second = wires.start(2, &dir.path().join("2")).await;
    let join = async {
        while again.make(Move::Admit(second.seat, server(2))).await.is_err() {
            sleep(Duration::from_millis(10)).await;
        }
        second.state().wait_for(|sum| sum.0 == 300).await.unwrap();
    };
    timeout(Duration::from_secs(30), join).await.unwrap();
}

#[tokio::test]
async fn a_bare_majority_commits_whichever_followers_fail_and_all_get_everything() {
    let (dir, wires) = (TempDir::new().unwrap(), Wires::default());
    let mut members = Vec::new();
    for port in 0..5 {
        members.push(wires.start(port, &dir.path().join(port.to_string())).await);
    }
    let seats: BTreeMap<_, _> = members.iter().zip(0..).map(|(it, port)| (it.seat, server(port))).collect();
    // Nobody else campaigns, however slow the machine is.
    members[1..].iter().for_each(|member| member.raft.runtime_config().elect(false));
    let leader = &members[0];
    let scenario = async {
        leader.found(server(0)).await.unwrap();
        while leader.seating().voters.len() < 5 || leader.seating().is_changing {
            if let Some(step) = next_move(&leader.seating(), &seats, &BTreeSet::new()) {
                let _ = leader.make(step).await;
            }
            sleep(Duration::from_millis(10)).await;
        }
        for (failed, sum) in [[1, 2], [3, 4], [1, 3], [2, 4]].into_iter().zip(1..) {
            let failed = failed.map(|port| wires.0.lock().remove_entry(&port).unwrap());
            while leader.propose(&1).await.is_err() {
                sleep(Duration::from_millis(10)).await;
            }
            wires.0.lock().extend(failed);
            for member in &members {
                assert_eq!(member.state().wait_for(|it| it.0 >= sum).await.unwrap().0, sum);
            }
        }
    };
    timeout(Duration::from_secs(30), scenario).await.unwrap();
}

#[tokio::test]
async fn a_server_that_lost_its_journal_refuses_calls_to_its_old_seat() {
    let (dir, wires) = (TempDir::new().unwrap(), Wires::default());
    let old = wires.start(1, &dir.path().join("old")).await;
    let new = wires.start(1, &dir.path().join("new")).await;
    let vote = || Request::Vote(openraft::raft::VoteRequest::new(openraft::Vote::new(9, 7), None));
    assert!(new.answer(&encode(&(AuthorityId(1), old.seat, vote()))).await.is_err());
    assert!(new.answer(&encode(&(AuthorityId(1), new.seat, vote()))).await.is_ok());
}
