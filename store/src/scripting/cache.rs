//! Compiled scripts, by their SHA-1.
//!
//! Those from `SCRIPT LOAD` stay until they are flushed. Of those that only `EVAL` has brought, the oldest
//! are dropped, since a client that writes its values into its scripts would fill any memory.

use std::{collections::VecDeque, rc::Rc};

use foldhash::HashMap;

use super::{Script, Scripting, sha1_hex, shebang};
use crate::commands::Outcome;

const MOST_PASSING: usize = 1000;
/// Their sources add up to at most this part of the scripts' memory.
const PASSING_SHARE: usize = 16;

type Sha = [u8; 40];

struct Cached {
    script: Rc<Script>,
    is_kept: bool,
}

#[derive(Default)]
pub struct Cache {
    scripts: HashMap<Sha, Cached>,
    /// Oldest first, each with the length of its source.
    passing: VecDeque<(Sha, usize)>,
    passing_bytes: usize,
}

fn to_sha(word: &[u8]) -> Option<Sha> {
    Sha::try_from(word).ok().map(|sha| sha.map(|digit| digit.to_ascii_lowercase()))
}

impl Cache {
    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    pub fn get(&self, sha: &[u8]) -> Option<Rc<Script>> {
        self.scripts.get(&to_sha(sha)?).map(|cached| cached.script.clone())
    }

    fn make_room(&mut self, bytes: usize, most_bytes: usize) {
        while (self.passing.len() >= MOST_PASSING || self.passing_bytes + bytes > most_bytes)
            && let Some((oldest, bytes)) = self.passing.pop_front()
        {
            self.passing_bytes -= bytes;
            if self.scripts.get(&oldest).is_some_and(|cached| !cached.is_kept) {
                self.scripts.remove(&oldest);
            }
        }
    }
}

impl Scripting {
    /// Compiles a script unless it is cached. One that `is_kept` is never dropped to make room.
    pub fn load_script(&mut self, source: &[u8], is_kept: bool, max_memory: usize) -> Outcome<Rc<Script>> {
        let name = sha1_hex(source);
        let sha = to_sha(name.as_bytes()).expect("a SHA-1 has 40 digits");
        if let Some(cached) = self.cache.scripts.get_mut(&sha) {
            cached.is_kept |= is_kept;
            return Ok(cached.script.clone());
        }
        let (flags, code) = shebang::of_script(source)?;
        let compiled = self.engine(max_memory)?.compile(code, "@user_script");
        let function =
            compiled.map_err(|cause| format!("ERR Error compiling script (new function): {cause}"))?;
        if !is_kept {
            self.cache.make_room(source.len(), max_memory / PASSING_SHARE);
            self.cache.passing.push_back((sha, source.len()));
            self.cache.passing_bytes += source.len();
        }
        let script = Rc::new(Script { name, description: None, flags, function });
        self.cache.scripts.insert(sha, Cached { script: script.clone(), is_kept });
        Ok(script)
    }
}
