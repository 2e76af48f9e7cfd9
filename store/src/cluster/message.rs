//! What nodes say to each other. These types are the wire format: a change needs a new [`GREETING`], unless it
//! appends a request whose sender can do without the answer.

use serde::{Deserialize, Serialize};

use super::{Edit, Map, NodeId};
use crate::failover::{Address, AuthorityId, Offset, Report};

/// A connection to a node's one port that begins with this is the bus's.
pub const GREETING: &[u8] = b"CLUSBUS 1";
/// So many suspects fit into one gossip.
pub const MOST_SUSPECTS: usize = 64;

/// A message that may be lost, late or repeated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    /// Nodes of another cluster ignore it.
    pub cluster: AuthorityId,
    /// Its sender.
    pub from: NodeId,
    /// What it says.
    pub message: Message,
}

/// See [`Envelope`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// A sign of life. Its size does not grow with the cluster.
    Gossip(Box<Gossip>),
    /// Asks for the map.
    WantMap,
    /// A map that was committed.
    Map(Box<Map>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gossip {
    /// That of the sender's map.
    pub version: u64,
    pub offset: Offset,
    /// Its seat in the authority, whether or not it has been admitted, and whether it leads there.
    pub seat: Option<u64>,
    pub is_leader: bool,
    /// Those that it has not heard from for the node timeout.
    pub suspects: Vec<NodeId>,
    /// Only for the nodes of its own shard.
    pub report: Option<Report>,
}

/// One frame to a node. All but the first two are answered.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Note(Envelope),
    Publish {
        cluster: AuthorityId,
        channel: Vec<u8>,
        payload: Vec<u8>,
    },
    /// The first frame.
    Login(String),
    Raft(Vec<u8>),
    /// A node that does not lead passes it on, once.
    Propose {
        cluster: AuthorityId,
        edit: Edit,
        is_passed_on: bool,
    },
    /// A lone node asks in, by its map.
    Join(Box<Map>),
    /// Asks a lone node to join by way of this address.
    Invite(AuthorityId, Address),
    /// A committed map, for a node that must have it before its sender goes on.
    Adopt(Box<Map>),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Raft(Vec<u8>),
    /// A map that has the edit.
    Map(Box<Map>),
    Refused(String),
    /// It may work a little later.
    Unable(String),
}

impl Request {
    /// None if it is malformed, or larger than its kind may be.
    pub fn decode(frame: &[u8]) -> Option<Self> {
        postcard::from_bytes(frame).ok().filter(|request| match request {
            Self::Note(Envelope { message: Message::Gossip(gossip), .. }) => {
                gossip.suspects.len() <= MOST_SUSPECTS
            }
            Self::Note(Envelope { message: Message::Map(map), .. }) | Self::Join(map) | Self::Adopt(map) => {
                map.is_sound()
            }
            Self::Propose { edit: Edit::AddSlots(_, slots) | Edit::DelSlots(slots), .. } => slots.is_sound(),
            Self::Invite(_, address) => address.is_plain(),
            _ => true,
        })
    }
}

impl Answer {
    pub fn decode(frame: &[u8]) -> Option<Self> {
        postcard::from_bytes(frame).ok().filter(|answer| !matches!(answer, Self::Map(map) if !map.is_sound()))
    }
}
