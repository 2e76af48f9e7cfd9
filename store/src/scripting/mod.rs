//! Lua 5.1 scripts and function libraries, in one sandboxed interpreter on the server's thread.

mod api;
#[allow(unsafe_code)]
mod bridge;
mod cache;
mod call;
mod convert;
mod engine;
mod libraries;
mod modules;
mod native;
mod shebang;

use std::{cell::OnceCell, rc::Rc};

use mlua::RegistryKey;

use self::{cache::Cache, engine::Engine, shebang::Flags};
pub use self::{
    call::{Busy, Request},
    libraries::{Libraries, Library},
};
use crate::commands::Outcome;

/// A compiled script, or one function of a library.
pub struct Script {
    /// A script's SHA-1 in hex, or a function's name.
    pub name: String,
    pub description: Option<Vec<u8>>,
    /// `None` for a script without a shebang, which declares nothing and is judged command by command.
    pub flags: Option<Flags>,
    function: RegistryKey,
}

#[derive(Default)]
pub struct Scripting {
    /// Made for the first script.
    engine: OnceCell<Rc<Engine>>,
    pub cache: Cache,
    pub libraries: Libraries,
    /// The running script, once it has run for so long that other clients are answered.
    pub busy: Option<Busy>,
}

impl Scripting {
    /// The interpreter, limited to what the libraries' sources leave of `max_memory`.
    fn engine(&self, max_memory: usize) -> Outcome<Rc<Engine>> {
        let engine = match self.engine.get() {
            Some(engine) => engine,
            None => {
                let engine = Engine::new().map_err(|cause| format!("ERR cannot start Lua: {cause}"))?;
                self.engine.get_or_init(|| Rc::new(engine))
            }
        };
        engine.limit(max_memory.saturating_sub(self.libraries.source_bytes()));
        Ok(engine.clone())
    }

    /// What the interpreter has allocated, for scripts and functions together.
    pub fn lua_bytes(&self) -> usize {
        self.engine.get().map_or(0, |engine| engine.used_bytes())
    }

    /// Gives back the memory of the scripts and libraries that have been dropped.
    pub fn collect_garbage(&self) {
        self.engine.get().inspect(|engine| engine.collect());
    }
}

fn sha1_hex(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}
