//! Function libraries: loading one, and finding a function among them all.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use foldhash::HashMap;

use super::{
    Script, Scripting,
    bridge::Passing,
    engine::{Run, Task},
    shebang,
};
use crate::{clock::Moment, commands::Outcome, resp::OwnedArgs};

/// The body of a library only registers functions, and cannot be killed.
const LOAD_TIME: Duration = Duration::from_millis(500);

pub struct Library {
    pub name: String,
    /// With its shebang. It is all that a snapshot needs.
    pub source: Vec<u8>,
    pub functions: Vec<Rc<Script>>,
}

/// A clone shares the libraries, so a change of several can be tried on one.
#[derive(Clone, Default)]
pub struct Libraries {
    by_name: BTreeMap<String, Rc<Library>>,
    /// By name in lower case.
    functions: HashMap<Vec<u8>, Rc<Script>>,
    source_bytes: usize,
}

impl Libraries {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Library> {
        self.by_name.values().map(|library| &**library)
    }

    pub fn function(&self, name: &[u8]) -> Option<Rc<Script>> {
        self.functions.get(name).or_else(|| self.functions.get(&name.to_ascii_lowercase())).cloned()
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub fn source_bytes(&self) -> usize {
        self.source_bytes
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Says whether there was one of that name.
    pub fn remove(&mut self, name: &str) -> bool {
        let Some(library) = self.by_name.remove(name) else { return false };
        library.functions.iter().for_each(|function| drop(self.functions.remove(&key_of(function))));
        self.source_bytes -= library.source.len();
        true
    }

    /// Replaces any library of the same name. It changes nothing if another has one of its functions.
    pub fn insert(&mut self, library: Library) -> Outcome {
        let replaced = self.by_name.get(&library.name).map_or(&[][..], |old| &old.functions);
        let stays = |other: &Rc<Script>| !replaced.iter().any(|old| Rc::ptr_eq(old, other));
        let is_taken = |function: &&Rc<Script>| self.functions.get(&key_of(function)).is_some_and(stays);
        if let Some(function) = library.functions.iter().find(is_taken) {
            return Err(format!("ERR Function {} already exists", function.name).into());
        }
        self.remove(&library.name);
        self.functions.extend(library.functions.iter().map(|function| (key_of(function), function.clone())));
        self.source_bytes += library.source.len();
        self.by_name.insert(library.name.clone(), Rc::new(library));
        Ok(())
    }
}

fn key_of(function: &Script) -> Vec<u8> {
    function.name.to_ascii_lowercase().into()
}

/// Of a library or a function. Redis speaks of libraries for both.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err("ERR Library names can only contain letters, numbers, or underscores(_) and must be at \
            least one character long");
    }
    Ok(())
}

impl Scripting {
    /// Adds a library from its source, and returns its name.
    pub fn load_library(&mut self, source: &[u8], may_replace: bool, max_memory: usize) -> Outcome<String> {
        let (name, _) = shebang::of_library(source)?;
        if !may_replace && self.libraries.contains(&name) {
            return Err(format!("ERR Library '{name}' already exists").into());
        }
        let library = self.compile_library(source, max_memory)?;
        self.libraries.insert(library).map(|()| name)
    }

    /// Runs a library's body, without adding it to the others.
    pub fn compile_library(&self, source: &[u8], max_memory: usize) -> Outcome<Library> {
        let (name, code) = shebang::of_library(source)?;
        check_name(&name)?;
        let engine = self.engine(max_memory.saturating_sub(source.len()))?;
        let body = engine.compile(code, "@user_function");
        let body = body.map_err(|cause| format!("ERR Error compiling function: {cause}"))?;
        let task = Task::Load { deadline: Moment::now() + LOAD_TIME, functions: Vec::new() };
        let (mut run, nothing) = (Run::new(task, max_memory), OwnedArgs::default());
        let lists = [nothing.args().from(0), nothing.args().from(0)];
        let ran = engine.loading(|| engine.run(&mut run, &body, Passing::Globals(&engine.globals), lists));
        let ran = ran.and_then(|ran| ran.map_err(|failure| failure.text));
        ran.map_err(|cause| format!("ERR Error registering functions: {cause}"))?;
        match run.task {
            Task::Load { functions, .. } if !functions.is_empty() => Ok(Library {
                name,
                source: source.into(),
                functions: functions.into_iter().map(Rc::new).collect(),
            }),
            _ => Err("ERR No functions registered".into()),
        }
    }
}
