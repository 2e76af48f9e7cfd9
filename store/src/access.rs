//! Who may use a port: the password and protected mode, the same for a store, its voter and its bus, a sentinel and a
//! proxy.

use std::net::IpAddr;

use constant_time_eq::constant_time_eq;

use crate::resp::{Protocol, Replies, parse_integer};

pub const PROTECTED: &str = "DENIED Redis is running in protected mode because protected mode is enabled and no \
    password is set for the default user. In this mode connections are only accepted from the loopback interface. \
    Set a password with requirepass, or turn this off with 'protected-mode no' if the network is trusted.";
/// For a peer's log, which says whose answer it is.
pub const PROTECTED_BRIEFLY: &str = "it is in protected mode, and admits only its own machine until it has a secret; set one with requirepass";

const NO_PASSWORD: &str = "ERR AUTH <password> called without any password configured for the default user. \
    Are you sure your configuration is correct?";
const WRONG_PASSWORD: &str = "WRONGPASS invalid username-password pair or user is disabled.";
const HELLO_TOO_EARLY: &str = "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
    HELLO AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at \
    the same time";

/// The default is open to all.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Access {
    /// Empty is none.
    pub password: String,
    /// Whether, without a password, only this machine may connect.
    pub is_protected: bool,
}

/// What a `HELLO` asks for.
pub struct Hello<'a> {
    pub protocol: Option<Protocol>,
    pub name: Option<&'a [u8]>,
    /// Whether it has given the password.
    pub logs_in: bool,
}

impl Access {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.password.is_empty()
    }

    /// Whether protected mode lets it in.
    pub fn admits(&self, peer: IpAddr) -> bool {
        !(self.is_protected && self.is_open()) || peer.to_canonical().is_loopback()
    }

    pub fn accepts(&self, password: &[u8]) -> bool {
        self.is_open() || constant_time_eq(self.password.as_bytes(), password)
    }

    /// What `AUTH` gives. The error is a reply.
    pub fn log_in(&self, user: Option<&[u8]>, password: &[u8]) -> Result<(), &'static str> {
        match user {
            None if self.is_open() => Err(NO_PASSWORD),
            None | Some(b"default") if self.accepts(password) => Ok(()),
            _ => Err(WRONG_PASSWORD),
        }
    }

    /// Reads the words after `HELLO`, which must log in unless the client `is_known`. The error is a reply.
    pub fn hello<'a>(
        &self,
        is_known: bool,
        mut words: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Hello<'a>, String> {
        let protocol = match words.next().map(parse_integer) {
            None => None,
            Some(Some(2)) => Some(Protocol::Resp2),
            Some(Some(3)) => Some(Protocol::Resp3),
            Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
            Some(None) => return Err("ERR Protocol version is not an integer or out of range".into()),
        };
        let (mut name, mut logs_in) = (None, false);
        while let Some(option) = words.next() {
            let wrong = || format!("ERR Syntax error in HELLO option '{}'", crate::commands::quote(option));
            if option.eq_ignore_ascii_case(b"auth") {
                let (user, password) = words.next().zip(words.next()).ok_or_else(wrong)?;
                self.log_in(Some(user), password)?;
                logs_in = true;
            } else if option.eq_ignore_ascii_case(b"setname") {
                name = Some(words.next().ok_or_else(wrong)?);
            } else {
                return Err(wrong());
            }
        }
        if is_known || logs_in { Ok(Hello { protocol, name, logs_in }) } else { Err(HELLO_TOO_EARLY.into()) }
    }
}

/// Answers a `HELLO`, in the protocol that it has chosen. A proxy's clients have no `id`, and a sentinel has no `role`.
pub fn greet(reply: &mut Replies, id: Option<i64>, mode: &str, role: Option<&str>) {
    reply.map(5 + usize::from(id.is_some()) + usize::from(role.is_some()));
    ["server", "redis", "version", crate::server::REDIS_VERSION, "proto"]
        .into_iter()
        .for_each(|word| reply.bulk(word));
    reply.integer(if reply.is_resp3() { 3 } else { 2 });
    if let Some(id) = id {
        reply.bulk("id");
        reply.integer(id);
    }
    let role = role.into_iter().flat_map(|role| ["role", role]);
    ["mode", mode].into_iter().chain(role).chain(["modules"]).for_each(|word| reply.bulk(word));
    reply.array(0);
}

/// A server that lacks the command that logs in repeats its words, password and all, in its error.
pub fn without_echo(error: &str) -> &str {
    error.split_once(", with args").map_or(error, |(start, _)| start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_admits_other_machines_only_once_there_is_a_password() {
        let admitted = |password: &str, is_protected| {
            let access = Access { password: password.into(), is_protected };
            ["127.0.0.9", "::1", "::ffff:127.0.0.1", "192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1"]
                .map(|peer| access.admits(peer.parse().unwrap()))
        };
        assert_eq!(admitted("", true), [true, true, true, false, false, false]);
        assert_eq!([admitted("secret", true), admitted("", false)], [[true; 6]; 2]);
    }

    #[test]
    fn an_error_loses_the_password_that_it_repeats() {
        let error = "ERR unknown command 'AUTH', with args beginning with: 'secret'";
        assert_eq!(without_echo(error), "ERR unknown command 'AUTH'");
    }
}
