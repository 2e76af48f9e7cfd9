//! The subcommands of `CLIENT` that control tracking.

use std::collections::BTreeSet;

use super::client::{on_or_off, with_id};
use crate::{
    commands::{Outcome, SYNTAX, parse, quote},
    resp::{Args, Replies},
    server::{Client, Server, Tracking},
};

const SWITCH_OFF_FIRST: &str =
    "before disabling tracking for this client, and then re-enabling it with a different mode.";

pub fn tracking(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (mut wanted, mut options) = (Tracking::default(), args.from(3));
    while let Some(option) = options.next() {
        match parse::keyword(option).as_bytes() {
            b"redirect" => {
                let word = options.next().ok_or(SYNTAX)?;
                if wanted.redirect.is_some() {
                    return Err("ERR A client can only redirect to a single other client".into());
                }
                let id = parse::integer(word)?;
                wanted.redirect = Some((
                    with_id(server, id).ok_or("ERR The client ID you want redirect to does not exist")?,
                    id,
                ));
            }
            b"prefix" => wanted.prefixes.extend([options.next().ok_or(SYNTAX)?.into()]),
            b"bcast" => wanted.broadcast = true,
            b"optin" => wanted.opt_in = true,
            b"optout" => wanted.opt_out = true,
            b"noloop" => wanted.no_loop = true,
            _ => return Err(SYNTAX.into()),
        }
    }
    if on_or_off(&args[2])? {
        let tracking = merged(server.client().tracking.as_deref(), wanted)?;
        server.start_tracking(tracking);
    } else {
        server.stop_tracking(server.current);
    }
    reply.ok();
    Ok(())
}

/// Turning it on again may add prefixes, but not change the mode.
fn merged(current: Option<&Tracking>, mut wanted: Tracking) -> Outcome<Tracking> {
    if !wanted.broadcast && !wanted.prefixes.is_empty() {
        return Err("ERR PREFIX option requires BCAST mode to be enabled".into());
    }
    if current.is_some_and(|current| current.broadcast != wanted.broadcast) {
        return Err(format!("ERR You can't switch BCAST mode on/off {SWITCH_OFF_FIRST}").into());
    }
    if wanted.broadcast && (wanted.opt_in || wanted.opt_out) {
        return Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into());
    }
    if wanted.opt_in && wanted.opt_out {
        return Err("ERR You can't use both OPTIN and OPTOUT".into());
    }
    if current.is_some_and(|current| current.opt_in && wanted.opt_out || current.opt_out && wanted.opt_in) {
        return Err(format!("ERR You can't switch OPTIN/OPTOUT mode {SWITCH_OFF_FIRST}").into());
    }
    if wanted.broadcast && wanted.prefixes.is_empty() {
        wanted.prefixes.insert([].into());
    } else {
        let mut all: BTreeSet<&[u8]> = wanted.prefixes.iter().map(|prefix| &**prefix).collect();
        all.extend(current.iter().flat_map(|current| &current.prefixes).map(|prefix| &**prefix));
        if let Some((short, long)) =
            all.iter().zip(all.iter().skip(1)).find(|(short, long)| long.starts_with(short))
        {
            let (short, long) = (quote(short), quote(long));
            return Err(format!(
                "ERR Prefix '{long}' overlaps with an existing prefix '{short}'. Prefixes for a single client must not overlap."
            )
            .into());
        }
    }
    if let Some(current) = current {
        wanted.prefixes.extend(current.prefixes.iter().cloned());
        wanted.changed.clone_from(&current.changed);
    }
    Ok(wanted)
}

pub fn caching(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let tracking = server.client_mut().tracking.as_mut().ok_or(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    )?;
    match parse::keyword(&args[2]).as_bytes() {
        b"yes" if !tracking.opt_in => {
            return Err("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.".into());
        }
        b"no" if !tracking.opt_out => {
            return Err("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.".into());
        }
        b"yes" | b"no" => tracking.is_exception = true,
        _ => return Err(SYNTAX.into()),
    }
    reply.ok();
    Ok(())
}

/// The id of the client that is told, 0 for itself, or -1 without tracking.
pub fn redirection(client: &Client) -> i64 {
    client.tracking.as_ref().map_or(-1, |tracking| tracking.redirect.map_or(0, |(_, id)| id))
}

pub fn getredir(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.integer(redirection(server.client()));
    Ok(())
}

pub fn trackinginfo(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let (client, off) = (server.client(), Tracking::default());
    let tracking = client.tracking.as_deref().unwrap_or(&off);
    let flags = [
        (if client.tracking.is_some() { "on" } else { "off" }, true),
        ("bcast", tracking.broadcast),
        ("optin", tracking.opt_in),
        ("optout", tracking.opt_out),
        (if tracking.opt_in { "caching-yes" } else { "caching-no" }, tracking.is_exception),
        ("noloop", tracking.no_loop),
        ("broken_redirect", tracking.is_redirect_broken),
    ];
    reply.map(3);
    reply.bulk("flags");
    reply.counted(Replies::set, |reply| {
        flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| reply.bulk(flag)).count()
    });
    reply.bulk("redirect");
    reply.integer(redirection(client));
    reply.bulk("prefixes");
    reply.bulks(&tracking.prefixes);
    Ok(())
}
