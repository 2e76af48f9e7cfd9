//! Through HTTP, on one connection. It fills and reads one key a request, so only single keys are timed.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::work::{Call, NAMESPACE, cycle};
use crate::{http::Http, locks::clients::HttpLocker};

#[derive(Deserialize)]
struct Page {
    locks: Vec<IgnoredAny>,
    next_cursor: Option<String>,
}

async fn send(http: &mut Http, method: Method, path: String, body: impl Into<Bytes>) -> Result<Bytes> {
    let (status, body) = http.send(method, path, body.into()).await?;
    ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
    Ok(body)
}

fn field(body: &[u8], name: &str) -> Result<String> {
    Ok(serde_json::from_value(serde_json::from_slice::<Value>(body)?[name].take())?)
}

pub async fn make(locker: &mut HttpLocker, call: &Call) -> Result<Option<usize>> {
    let (http, cache) = (&mut locker.0, format!("/v1/cache/{NAMESPACE}"));
    Ok(Some(match call {
        Call::Cycle(order) => cycle(locker, order).await?,
        Call::List(_) => list(http).await?,
        Call::WriteFenced(value) => {
            send(http, Method::PUT, "/v1/fenced/key?token=1".into(), value.clone()).await.map(|_| 1)?
        }
        Call::Fill(keys, _) | Call::Read(keys, _) if keys.len() > 1 => return Ok(None),
        Call::Fill(keys, value) => {
            let entry = format!("{cache}/{}", keys[0]);
            let claim = field(&send(http, Method::POST, format!("{entry}/claim"), "").await?, "claim")?;
            send(http, Method::PUT, format!("{entry}?claim={claim}"), value.clone()).await.map(|_| 1)?
        }
        Call::Read(keys, _) => send(http, Method::GET, format!("{cache}/{}", keys[0]), "").await?.len(),
        Call::Invalidate(keys) => {
            send(http, Method::POST, cache, json!({ "keys": keys }).to_string()).await.map(|_| keys.len())?
        }
        Call::BuildGuard(keys) => {
            let path = format!("/v1/guards/{NAMESPACE}/build");
            let build = field(&send(http, Method::POST, path.clone(), "").await?, "build")?;
            let path = format!("{path}?build={build}&capacity={}", keys.len());
            (field(&send(http, Method::PUT, path, keys.join("\n")).await?, "state")? == "ready").into()
        }
    }))
}

async fn list(http: &mut Http) -> Result<usize> {
    let (mut next, mut count) = (Some(String::new()), 0);
    while let Some(cursor) = next {
        let body = send(http, Method::GET, format!("/v1/locks?cursor={cursor}"), "").await?;
        let page: Page = serde_json::from_slice(&body)?;
        (next, count) = (page.next_cursor, count + page.locks.len());
    }
    Ok(count)
}
