//! Commands about the connection itself.

use super::{Call, Outcome, Refusal, introspection::REDIS_VERSION, quote, wrong_arity};
use crate::{
    resp::{Protocol, parse_integer},
    server::Next,
    voter::PROTOCOL_VERSION,
};

pub fn ping(call: &mut Call<'_>) -> Outcome {
    match call.args.len() {
        1 => call.reply.status("PONG"),
        2 => call.reply.bulk(&call.args[1]),
        _ => return Err(wrong_arity("ping")),
    }
    Ok(())
}

pub fn echo(call: &mut Call<'_>) -> Outcome {
    call.reply.bulk(&call.args[1]);
    Ok(())
}

pub fn quit(call: &mut Call<'_>) -> Outcome {
    call.client.next = Next::Close;
    call.reply.ok();
    Ok(())
}

/// Hands the connection to the voter, which writes the reply.
pub fn voter(call: &mut Call<'_>) -> Outcome {
    if parse_integer(&call.args[1]) != Some(PROTOCOL_VERSION) {
        let asked = quote(&call.args[1]);
        return Err(format!("VOTER this voter speaks protocol {PROTOCOL_VERSION}, not {asked}").into());
    }
    call.client.next = Next::Voter;
    Ok(())
}

pub fn hello(call: &mut Call<'_>) -> Outcome {
    let protocol = match call.args.get(1).map(parse_integer) {
        None => call.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
        Some(None) => return Err("ERR Protocol version is not an integer or out of range".into()),
    };
    let mut options = call.args.from(2);
    while let Some(option) = options.next() {
        match options.next() {
            Some(name) if option.eq_ignore_ascii_case(b"setname") => call.client.name = client_name(name)?,
            _ => return Err(format!("ERR Syntax error in HELLO option '{}'", quote(option)).into()),
        }
    }
    let reply = &mut *call.reply;
    reply.protocol = protocol;
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].into_iter().for_each(|word| reply.bulk(word));
    reply.integer(if protocol == Protocol::Resp3 { 3 } else { 2 });
    reply.bulk("id");
    reply.integer(call.client.id);
    ["mode", "standalone", "role", "master", "modules"].into_iter().for_each(|word| reply.bulk(word));
    reply.array(0);
    Ok(())
}

pub fn client_id(call: &mut Call<'_>) -> Outcome {
    call.reply.integer(call.client.id);
    Ok(())
}

pub fn client_getname(call: &mut Call<'_>) -> Outcome {
    match &call.client.name {
        Some(name) => call.reply.bulk(name),
        None => call.reply.null(),
    }
    Ok(())
}

pub fn client_setname(call: &mut Call<'_>) -> Outcome {
    call.client.name = client_name(&call.args[2])?;
    call.reply.ok();
    Ok(())
}

fn client_name(name: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
    if !name.iter().all(u8::is_ascii_graphic) {
        return Err("ERR Client names cannot contain spaces, newlines or special characters.".into());
    }
    Ok((!name.is_empty()).then(|| name.to_vec()))
}
