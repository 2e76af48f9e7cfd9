//! Locks and their holders in JSON, as both the HTTP API and the command line show them.

use cache_sdk::{LockInfo, Mode};
use lockd_proto::v1;
use serde::Serialize;
use utoipa::ToSchema;

use crate::locks;

#[derive(Serialize, ToSchema)]
pub struct Revoked {
    pub revoked: Vec<Holder>,
}

#[derive(Serialize, ToSchema)]
pub struct Holder {
    pub owner: String,
    pub token: u64,
    /// Unless it is renewed.
    pub expires_in_ms: u64,
    /// This and those below are there only if they apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<bool>,
    /// The size of the semaphore that it has a permit of.
    #[serde(skip_serializing_if = "Option::is_none")]
    permits: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked: Option<bool>,
    /// It has let go, and only its minimum hold is left.
    #[serde(skip_serializing_if = "Option::is_none")]
    released: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Waiter {
    owner: String,
}

#[derive(Serialize, ToSchema)]
pub struct Lock {
    name: String,
    holders: Vec<Holder>,
    /// In the order in which they will be served; at most the first 1,000.
    waiters: Vec<Waiter>,
}

impl From<v1::Holder> for Holder {
    fn from(
        v1::Holder { owner, token, expires_in_ms, shared, permits, revoked, released }: v1::Holder,
    ) -> Self {
        let [shared, revoked, released] = [shared, revoked, released].map(|is| is.then_some(true));
        Self {
            owner,
            token,
            expires_in_ms,
            shared,
            permits: (permits > 0).then_some(permits),
            revoked,
            released,
        }
    }
}

impl From<&locks::Holder> for Holder {
    fn from(holder: &locks::Holder) -> Self {
        v1::Holder::from(holder).into()
    }
}

impl From<cache_sdk::Holder> for Holder {
    fn from(holder: cache_sdk::Holder) -> Self {
        Self::from(v1::Holder {
            token: holder.token.get(),
            expires_in_ms: holder.expires_in.as_millis() as u64,
            shared: holder.mode == Mode::Shared,
            permits: if let Mode::Permit(of) = holder.mode { of } else { 0 },
            revoked: holder.is_revoked,
            released: holder.is_released,
            owner: holder.owner,
        })
    }
}

impl From<LockInfo> for Lock {
    fn from(LockInfo { name, holders, waiters, .. }: LockInfo) -> Self {
        let waiters = waiters.into_iter().map(|waiter| Waiter { owner: waiter.owner }).collect();
        Self { name, holders: holders.into_iter().map(Into::into).collect(), waiters }
    }
}

impl From<&locks::Lock> for Lock {
    fn from(locks::Lock { name, holders, waiters }: &locks::Lock) -> Self {
        let waiters = waiters.iter().map(|owner| Waiter { owner: owner.to_string() }).collect();
        let holders = holders.iter().take(locks::Lock::MOST_SHOWN).map(Into::into).collect();
        Self { name: name.to_string(), holders, waiters }
    }
}
