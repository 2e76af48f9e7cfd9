//! Reads a whole RDB file, from a disk or from a primary, into databases that nobody uses yet.

use std::{
    collections::BTreeMap,
    fmt,
    io::{BufRead, ErrorKind},
};

use super::{Error, FUNCTION, Reader, ensure, load, opcodes::*, summed::Summed, types};
use crate::{
    collections::{Millis, Packing},
    keyspace::{Db, Entry, Eviction, Filling, Repeated},
};

/// A key takes at least its type and two lengths.
const LEAST_KEY_BYTES: u64 = 3;
/// Files have ended in a checksum since this version.
const FIRST_SUMMED: u16 = 5;
/// An error shows so much of a key.
const SHOWN_KEY_BYTES: usize = 200;

/// All that a file holds.
pub struct Dataset {
    /// As many as the plan asked for. Expired keys are among their entries.
    pub dbs: Vec<Db>,
    /// The sources of function libraries.
    pub libraries: Vec<Vec<u8>>,
    /// What the writer says about the file, such as `ctime` and `repl-id`.
    pub aux: BTreeMap<String, Vec<u8>>,
}

/// What the keyspace that is to take the data looks like.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    pub databases: usize,
    /// Whether the keys are to be known by slot.
    pub has_slots: bool,
    pub packing: Packing,
    pub eviction: Eviction,
    pub now: Millis,
    /// The file's length, if that is known.
    pub size: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub struct FileError {
    /// How far the file had been read.
    pub offset: u64,
    pub key: Option<Vec<u8>>,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("it is not an RDB file")]
    NotRdb,
    #[error("the format {0} is not supported")]
    Version(String),
    #[error("the file ends too soon")]
    Short,
    #[error("database {number} is past the {databases} that `databases` allows")]
    Database { number: u64, databases: usize },
    #[error("the data of the module type {0} is not supported")]
    Module(String),
    #[error(transparent)]
    Value(Error),
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) if error.kind() == ErrorKind::UnexpectedEof => Self::Short,
            error => Self::Value(error),
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at byte {}", self.offset)?;
        if let Some(key) = &self.key {
            write!(f, ", key \"{}\"", key[..key.len().min(SHOWN_KEY_BYTES)].escape_ascii())?;
        }
        write!(f, ": {}", self.cause)
    }
}

/// Reads one file, and leaves `input` at the byte after it.
pub fn read_file(input: &mut impl BufRead, plan: &Plan) -> Result<Dataset, FileError> {
    let mut file = File::new(input, plan);
    file.read().map_err(|cause| file.error(cause))
}

/// Reads only what the writer says about the file at its start.
pub fn read_aux(input: &mut impl BufRead) -> Result<BTreeMap<String, Vec<u8>>, FileError> {
    let plan = Plan::default();
    let mut file = File::new(input, &plan);
    let mut read = || {
        file.header()?;
        while file.reader.byte()? == AUX {
            file.aux_field()?;
        }
        Ok(())
    };
    read().map_err(|cause| file.error(cause))?;
    Ok(file.aux)
}

/// What opcodes say about the key that follows them.
#[derive(Default)]
struct Notes {
    deadline: Option<Millis>,
    idle: Option<Millis>,
    frequency: Option<u8>,
    has_metadata: bool,
}

struct File<'a, R> {
    reader: Reader<Summed<'a, R>>,
    plan: &'a Plan,
    dbs: Vec<Filling>,
    selected: u64,
    /// The keys that the rest of the file could hold, less those that counts have promised.
    plausible_keys: u64,
    aux: BTreeMap<String, Vec<u8>>,
    key: Vec<u8>,
    /// Whether a failure now is about `key`.
    is_in_key: bool,
    text: Vec<u8>,
}

impl<'a, R: BufRead> File<'a, R> {
    fn new(input: &'a mut R, plan: &'a Plan) -> Self {
        Self {
            reader: Reader::new(Summed::new(input)),
            plan,
            dbs: std::iter::repeat_with(|| Filling::new(plan.has_slots)).take(plan.databases).collect(),
            selected: 0,
            plausible_keys: plan.size.unwrap_or(0) / LEAST_KEY_BYTES,
            aux: BTreeMap::new(),
            key: Vec::new(),
            is_in_key: false,
            text: Vec::new(),
        }
    }

    fn error(&self, cause: Cause) -> FileError {
        FileError { offset: self.reader.input.offset(), key: self.is_in_key.then(|| self.key.clone()), cause }
    }

    fn read(&mut self) -> Result<Dataset, Cause> {
        let (version, is_valkey) = self.header()?;
        let (mut notes, mut libraries) = (Notes::default(), Vec::new());
        loop {
            let reader = &mut self.reader;
            match reader.byte()? {
                DEADLINE_MILLIS => notes.deadline = Some(Millis::from_le_bytes(reader.array()?)),
                DEADLINE_SECONDS => {
                    notes.deadline = Some(Millis::from(i32::from_le_bytes(reader.array()?)) * 1000);
                }
                IDLE => notes.idle = Some(reader.length()?.min(u32::MAX.into()) as Millis * 1000),
                FREQUENCY => notes.frequency = Some(reader.byte()?),
                SELECT => self.selected = reader.length()?,
                COUNTS => self.counts()?,
                AUX => self.aux_field()?,
                FUNCTION => libraries.push(reader.string(&mut self.text)?.to_vec()),
                SLOT_COUNTS => (0..3).try_for_each(|_| reader.length().map(drop))?,
                // The file has only some of the keys of those slots.
                SLOT_IMPORT if is_valkey => Err(Error::Unsupported("an unfinished import of slots"))?,
                KEY_METADATA => {
                    self.skip_metadata()?;
                    notes.has_metadata = true;
                }
                MODULE_AUX => return Err(Cause::Module(module_name(reader.length()?))),
                EARLY_FUNCTION => Err(Error::Unsupported("a function from a release candidate of 7.0"))?,
                END => break,
                encoding => self.entry(encoding, &std::mem::take(&mut notes))?,
            }
        }
        let sum = self.reader.input.sum().map_err(Error::Io)?;
        if version >= FIRST_SUMMED {
            let stated = u64::from_le_bytes(self.reader.array()?);
            self.reader.input.sum().map_err(Error::Io)?;
            // `rdbchecksum no` writes zero.
            ensure(stated == sum || stated == 0, "the checksum is wrong")?;
        }
        let dbs: Result<_, _> = self.dbs.drain(..).map(Filling::finish).collect();
        let dbs = dbs.map_err(|key| self.repeated(key))?;
        Ok(Dataset { dbs, libraries, aux: std::mem::take(&mut self.aux) })
    }

    /// The version, and whether it is in Valkey's own series.
    fn header(&mut self) -> Result<(u16, bool), Cause> {
        let header: [u8; 9] = self.reader.array()?;
        let (digits, is_valkey) = match header.strip_prefix(b"VALKEY") {
            Some(digits) => (digits, true),
            None => (header.strip_prefix(b"REDIS").ok_or(Cause::NotRdb)?, false),
        };
        let version = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        match version.ok_or(Cause::NotRdb)? {
            version if super::is_readable(version) => Ok((version, is_valkey)),
            _ => Err(Cause::Version(header.escape_ascii().to_string())),
        }
    }

    fn aux_field(&mut self) -> Result<(), Cause> {
        let name = String::from_utf8_lossy(self.reader.string(&mut self.text)?).into_owned();
        self.aux.insert(name, self.reader.string(&mut self.text)?.to_vec());
        Ok(())
    }

    #[inline]
    fn db(&mut self) -> Result<&mut Filling, Cause> {
        let (number, databases) = (self.selected, self.plan.databases);
        match self.dbs.get_mut(number as usize) {
            Some(db) => Ok(db),
            None => Err(Cause::Database { number, databases }),
        }
    }

    fn counts(&mut self) -> Result<(), Cause> {
        let (keys, _volatile) = (self.reader.length()?, self.reader.length()?);
        let left = self.plausible_keys.checked_sub(keys);
        self.plausible_keys = left.unwrap_or(self.plausible_keys);
        // A database past the last is refused at its first key, which the error can then name.
        if let Ok(db) = self.db() {
            db.expect(keys as usize, left.is_some());
        }
        Ok(())
    }

    #[inline]
    fn entry(&mut self, encoding: u8, notes: &Notes) -> Result<(), Cause> {
        let key = self.reader.string(&mut self.key)?;
        self.is_in_key = true;
        let entry = match encoding {
            _ if notes.has_metadata => Err(Error::Unsupported("a module's metadata")),
            types::STRING => Ok(Entry::string(key, self.reader.string(&mut self.text)?, notes.deadline)),
            types::MODULE_1 | types::MODULE_2 => {
                return Err(Cause::Module(module_name(self.reader.length()?)));
            }
            _ => load(&mut self.reader, encoding, key, notes.deadline, &self.plan.packing),
        };
        match entry {
            // Some versions of Redis could leave one behind.
            Err(Error::Empty) => {}
            entry => {
                let mut entry = entry?;
                self.plan.eviction.stamp(&mut entry, notes.idle, notes.frequency, self.plan.now);
                self.db()?.add(entry).map_err(|key| self.repeated(key))?;
            }
        }
        self.is_in_key = false;
        Ok(())
    }

    fn repeated(&mut self, Repeated(key): Repeated) -> Cause {
        (self.key, self.is_in_key) = (key, true);
        Error::Corrupt("a key is there twice").into()
    }

    /// Passes what modules have attached to the next key, so that the refusal can name that key.
    fn skip_metadata(&mut self) -> super::Result {
        let reader = &mut self.reader;
        for _ in 0..reader.length()? {
            let _class: [u8; 4] = reader.array()?;
            loop {
                match reader.length()? {
                    0 => break,
                    1 | 2 => reader.length().map(drop)?,
                    3 => reader.array::<4>().map(drop)?,
                    4 => reader.array::<8>().map(drop)?,
                    5 => reader.string(&mut self.text).map(drop)?,
                    _ => return Err(Error::Unsupported("a module's metadata")),
                }
            }
        }
        Ok(())
    }
}

/// A module type's id is nine characters of six bits each, and then ten bits of version.
fn module_name(id: u64) -> String {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|at| char::from(ALPHABET[(id >> (58 - 6 * at)) as usize % 64])).collect()
}
