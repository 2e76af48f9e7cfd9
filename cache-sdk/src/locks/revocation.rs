//! Takes a lock from its holders.

use lockd_proto::v1::RevokeRequest;

use crate::{Client, Error, Holder};

/// By default it stops the holders' renewals and tells them. The lock passes on when they let go or their leases end,
/// so that two never hold it at once.
#[derive(Clone, Debug)]
#[must_use = "nothing is revoked until `send` is awaited"]
pub struct Revocation {
    client: Client,
    request: RevokeRequest,
}

impl Client {
    /// Prepares to revoke the leases that hold `name`.
    pub fn revoke(&self, name: impl Into<String>) -> Revocation {
        let request =
            RevokeRequest { name: name.into(), by: self.owner.to_string(), ..RevokeRequest::default() };
        Revocation { client: self.clone(), request }
    }
}

impl Revocation {
    /// Frees the lock at once. A holder may still be at work, and only a resource that checks the token is safe from that.
    pub fn now(mut self) -> Self {
        self.request.now = true;
        self
    }

    /// Spares every holder but the one with this token.
    pub fn only(mut self, token: impl Into<u64>) -> Self {
        self.request.token = Some(token.into());
        self
    }

    /// Says who asks, for the node's log. The default is the client's owner.
    pub fn by(mut self, who: impl Into<String>) -> Self {
        self.request.by = who.into();
        self
    }

    /// Returns whose leases it has revoked. It is not repeated after a failure, since it might then hit a successor.
    pub async fn send(self) -> Result<Vec<Holder>, Error> {
        let revoked =
            self.client.link.call_once(|mut stub| async move { stub.revoke(self.request).await }).await?;
        Ok(revoked.holders.into_iter().map(Holder::from).collect())
    }
}
