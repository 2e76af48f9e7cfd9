//! Why a call did not give what was asked for.

use tonic::Code;

use crate::Holder;

/// Why a call did not give what was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another has the lock, and still had it when the wait was over.
    #[error("the lock is {}", describe(holders))]
    Held {
        /// Who has it. Empty when the lock is just passing to an earlier waiter.
        holders: Vec<Holder>,
    },
    /// The lease ended before it was released, so another may have had the lock since.
    #[error("the lease was lost")]
    Lost,
    /// An operator has taken the lease away.
    #[error("the lease was revoked")]
    Revoked,
    /// The token's lease is over, or a later holder has been there.
    #[error("the fencing token is stale")]
    Stale,
    /// No node could serve the call in time.
    #[error("lockd is unavailable: {0}")]
    Unavailable(String),
    /// An argument is not allowed.
    #[error("{0}")]
    Invalid(String),
    /// An endpoint is malformed, or none was given.
    #[error("{0}")]
    Endpoint(String),
    /// Two endpoints belong to unrelated deployments, each of which would grant the same lock.
    #[error(
        "{} and {} belong to different deployments ({} and {}); list the nodes of only one",
        endpoints[0], endpoints[1], deployments[0], deployments[1]
    )]
    MixedDeployments {
        /// The two endpoints.
        endpoints: [String; 2],
        /// The deployment of each.
        deployments: [String; 2],
    },
    /// The client has no token, an unknown one, or one that is not for this call.
    #[error("access is denied: {0}")]
    Denied(String),
    /// The node is at one of its limits.
    #[error("lockd is at a limit: {0}")]
    Exhausted(String),
    /// The node refused the call for another reason.
    #[error("lockd refused the call: {0}")]
    Refused(String),
    /// The runtime on which the client was connected has shut down.
    #[error("the runtime on which the client was connected has shut down")]
    Stopped,
}

impl Error {
    /// The error for a gRPC status, whether it ended a call or came in a reply.
    pub(crate) fn from_status(code: Code, message: String) -> Self {
        match code {
            Code::InvalidArgument => Self::Invalid(message),
            Code::ResourceExhausted => Self::Exhausted(message),
            Code::Unauthenticated | Code::PermissionDenied => Self::Denied(message),
            Code::Unavailable => Self::Unavailable(message),
            _ => Self::Refused(message),
        }
    }
}

fn describe(holders: &[Holder]) -> String {
    if holders.is_empty() {
        return "passing to an earlier waiter".to_owned();
    }
    let holders: Vec<_> = holders.iter().map(Holder::to_string).collect();
    format!("held by {}", holders.join(" and "))
}
