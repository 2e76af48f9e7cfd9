//! Keeps web pages from using a node through their visitor's browser.

use std::{net::IpAddr, sync::Arc};

use axum::extract::{Request, State};
use http::{
    StatusCode,
    header::{HOST, ORIGIN},
    uri::Authority,
};

use super::Refusal;

/// The host names under which a node answers.
#[derive(Clone)]
pub enum Hosts {
    /// It listens on a network, whose names it cannot know.
    Any,
    /// It listens on loopback. A page whose own name was pointed there would pass as the same origin, so
    /// only addresses, `localhost` and these are let in.
    Only(Arc<[String]>),
}

impl Hosts {
    fn admits(&self, host: &str) -> bool {
        let Self::Only(names) = self else { return true };
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let host = authority.host().trim_matches(['[', ']']);
        host.parse::<IpAddr>().is_ok()
            || names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host))
    }
}

pub async fn check(State(hosts): State<Hosts>, request: Request) -> Result<Request, Refusal> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST);
    let is_own = |origin: &str| {
        origin.split_once("://").zip(host).is_some_and(|((_, from), to)| from.eq_ignore_ascii_case(to))
    };
    let cause = if header(ORIGIN).is_some_and(|origin| !is_own(origin)) {
        "requests from another web origin are refused; call lockd from your server"
    } else if host.is_some_and(|host| !hosts.admits(host)) {
        "this node listens on loopback, and answers only to a Host that is an IP address, localhost or its \
         --advertise name"
    } else {
        return Ok(request);
    };
    Err(Refusal::new(StatusCode::FORBIDDEN, "forbidden", cause))
}
