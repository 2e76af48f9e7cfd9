//! How a node and its voters are doing.

use lockd_store::voter::{DeploymentId, Status};

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Known from the first time that a majority was reached.
    pub deployment: Option<DeploymentId>,
    pub ready: bool,
    /// Always set while the node is not ready. A ready node may have one too.
    pub problem: Option<Problem>,
    pub voters: Vec<VoterHealth>,
}

#[derive(Clone, Debug)]
pub struct VoterHealth {
    pub address: String,
    /// Its last word, or why it cannot be reached.
    pub status: Result<Status, String>,
}

/// What keeps a node or a voter from working.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("no quorum: {voting} of {voters} voters can vote, and {needed} must ({causes})")]
    TooFew { voting: usize, voters: usize, needed: usize, causes: String },
    #[error("no quorum: too few of the voters that are needed answered in time; try again")]
    Slow,
    #[error("this node is still connecting to its voters")]
    Starting,
    #[error("this node is stopping")]
    Stopping,
    #[error("{0} and {1} are the same voter; list each voter once")]
    Repeated(String, String),
    #[error(
        "the voter at {address} belongs to a deployment of {members} voters, but this node lists {listed}; \
         give every node the whole list (a deployment cannot shrink)"
    )]
    ListTooShort { address: String, members: usize, listed: usize },
    #[error(
        "the voters at {0} and {1} belong to different deployments; correct the list, or empty the data \
         directory of the one that is to join the other"
    )]
    TwoDeployments(String, String),
    #[error(
        "a majority of the voters have lost their data, so some locks that are held may be unknown. Give \
         them their own directories back (never a backup); or wait until every lease has expired, and start \
         all voters with empty data directories"
    )]
    DataLost,
}

impl Problem {
    /// Whether only other settings can cure it.
    pub fn is_in_settings(&self) -> bool {
        matches!(self, Self::Repeated(..) | Self::ListTooShort { .. })
    }
}
