//! Fenced keys, which live in the cache's store but are no cache: they have no TTL, and every write is synced.

use bytes::Bytes;
use lockd_proto::{MAX_FENCED_BYTES, cache::MAX_KEY_BYTES};
use redis::{Pipeline, Value};

use super::{Cache, Error, Result};
use crate::access::Role;

fn check(key: &str, bytes: usize) -> Result<()> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) && bytes <= MAX_FENCED_BYTES {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a fenced key has 1 to {MAX_KEY_BYTES} bytes, and its value at most {MAX_FENCED_BYTES}"
    )))
}

impl Cache {
    /// Says whether it was written, as it is unless a greater token has written the key.
    pub async fn write_fenced(&self, key: &str, token: u64, value: &[u8]) -> Result<bool> {
        check(key, value.len())?;
        self.1.permit(Role::Use, key)?;
        if token >= 1 << 53 {
            return Err(Error::Invalid("the token is not one that lockd gave".into()));
        }
        let (key, backend) = (self.0.layout.fenced(key), &self.0.backend);
        match backend.run(Pipeline::new().cmd("FENCEDSET").arg((&key, token, value))).await {
            Ok(_) => Ok(true),
            Err(Error::Unavailable(cause)) if cause.contains("which last wrote this key") => Ok(false),
            // Such a store takes no other token, so there is none to remember.
            Err(Error::Unavailable(cause)) if cause.contains("unknown command") && token == 0 => {
                backend.run(Pipeline::new().cmd("SET").arg((&key, value))).await.map(|_| true)
            }
            Err(Error::Unavailable(cause)) if cause.contains("unknown command") => Err(Error::Invalid(
                "fenced keys need lockd's own store: Redis and Valkey can forget a token".into(),
            )),
            Err(error) => Err(error),
        }
    }

    pub async fn read_fenced(&self, key: &str) -> Result<Option<Bytes>> {
        check(key, 0)?;
        self.1.permit(Role::Read, key)?;
        let reply =
            self.0.backend.run(Pipeline::new().cmd("GET").arg(self.0.layout.fenced(key))).await?.0.pop();
        Ok(if let Some(Value::BulkString(bytes)) = reply { Some(bytes.into()) } else { None })
    }
}
