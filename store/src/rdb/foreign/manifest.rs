//! Lists the files of Redis's log: those of a manifest since Redis 7.0, and one file before that.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{Error, Problem, Result, exists, on};
use crate::resp::split_words;

/// The files in the order in which they are read, if there is a log.
pub fn log_files(dir: &Path, folder: &Path, name: &Path) -> Result<Option<Vec<PathBuf>>> {
    let (folder, single) = (dir.join(folder), dir.join(name));
    let manifest = folder.join(name).with_added_extension("manifest");
    if !exists(&manifest)? {
        return Ok(exists(&single)?.then(|| vec![single]));
    }
    let names = on(&manifest, || parse(&mut fs::read(&manifest)?))?;
    let locate = |listed: &PathBuf| match folder.join(listed) {
        path if exists(&path)? => Ok(path),
        // When Redis takes over a single file, it lists it before it moves it.
        _ if listed == name && exists(&single)? => Ok(single.clone()),
        path => Err(Error { path, problem: Problem::Missing }),
    };
    names.iter().map(locate).collect::<Result<_>>().map(Some)
}

/// Each line is pairs of words, such as `file a.1.incr.aof seq 1 type i`. Later versions add pairs.
fn parse(text: &mut [u8]) -> std::result::Result<Vec<PathBuf>, Problem> {
    let (mut base, mut increments, mut last) = (None, Vec::new(), None);
    for (line, number) in text.split_mut(|&byte| byte == b'\n').zip(1..) {
        let (wrong, mut words) = (|what| Problem::Manifest { line: number, what }, Vec::new());
        if line.trim_ascii().first().is_none_or(|&first| first == b'#') {
            continue;
        }
        split_words(line, &mut words).map_err(|_| wrong("unbalanced quotes"))?;
        let field = |name: &[u8]| {
            let pair =
                words.as_chunks().0.iter().find(|[key, _]| line[key.clone()].eq_ignore_ascii_case(name));
            pair.map(|[_, value]| &line[value.clone()]).ok_or(wrong("it needs a file, a seq and a type"))
        };
        let name = Path::new(OsStr::from_bytes(field(b"file")?));
        if name.file_name() != Some(name.as_os_str()) {
            return Err(wrong("the file is a path, not a name"));
        }
        let sequence = crate::resp::parse_integer(field(b"seq")?).ok_or(wrong("the seq is not a number"))?;
        match field(b"type")? {
            b"b" if base.is_some() => return Err(wrong("a second base")),
            b"b" => base = Some(name.to_owned()),
            b"i" if last.replace(sequence) >= Some(sequence) => return Err(wrong("the seq does not rise")),
            b"i" => increments.push(name.to_owned()),
            // History, which a rewrite has replaced.
            b"h" => {}
            _ => return Err(wrong("an unknown type")),
        }
    }
    let names: Vec<_> = base.into_iter().chain(increments).collect();
    if names.is_empty() { Err(Problem::Manifest { line: 1, what: "no file is listed" }) } else { Ok(names) }
}
