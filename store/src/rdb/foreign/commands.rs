//! Reads the commands in one file of Redis's log.
//!
//! They have no checksums, so the framing is all that shows damage. It is checked more strictly than a client's.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::Problem;
use crate::{
    rdb::READ_BUFFER,
    resp::{Args, OwnedArgs, parse_integer},
};

/// A length or an annotation, such as `#TS:1700000000`.
const LONGEST_LINE: u64 = 1024;

/// Passes on the commands from `start`. Returns where the whole writes end, if something unfinished follows them.
pub fn replay(
    mut file: impl Read + Seek,
    start: u64,
    apply: &mut impl FnMut(Args<'_>) -> Result<(), String>,
) -> Result<Option<u64>, Problem> {
    let size = file.seek(SeekFrom::End(0))?;
    let end = before_zeros(&mut file, start, size)?;
    file.seek(SeekFrom::Start(start))?;
    let input = BufReader::with_capacity(READ_BUFFER, file.take(end - start));
    let mut log = Log { input, offset: start, text: Vec::new(), command: OwnedArgs::default() };
    let (mut whole, mut is_in_transaction) = (start, false);
    loop {
        let offset = log.offset;
        match log.next() {
            Ok(()) => {}
            Err(Stop::End) => return Ok((whole < size).then_some(whole)),
            Err(Stop::Io(error)) => return Err(error.into()),
            Err(Stop::Damaged(what)) => return Err(Problem::Damaged { offset, what }),
        }
        let args = log.command.args();
        if let Some(name) = args.get(0) {
            is_in_transaction |= name.eq_ignore_ascii_case(b"multi");
            is_in_transaction &= !name.eq_ignore_ascii_case(b"exec");
            apply(args).map_err(|reason| Problem::Refused { offset, reason })?;
        }
        if !is_in_transaction {
            whole = log.offset;
        }
    }
}

/// A power cut can leave a file longer than what was written to it. No whole command ends in a zero.
fn before_zeros(file: &mut (impl Read + Seek), start: u64, mut end: u64) -> io::Result<u64> {
    let mut block = [0; 4096];
    while end > start {
        let from = end.saturating_sub(block.len() as u64).max(start);
        let block = &mut block[..(end - from) as usize];
        file.seek(SeekFrom::Start(from))?;
        file.read_exact(block)?;
        if let Some(last) = block.iter().rposition(|&byte| byte != 0) {
            return Ok(from + last as u64 + 1);
        }
        end = from;
    }
    Ok(start)
}

enum Stop {
    End,
    Io(io::Error),
    Damaged(&'static str),
}

struct Log<R> {
    input: R,
    offset: u64,
    text: Vec<u8>,
    command: OwnedArgs,
}

impl<R: BufRead> Log<R> {
    /// Reads a command, or an annotation as a command of no words.
    fn next(&mut self) -> Result<(), Stop> {
        self.command.clear();
        if self.input.fill_buf().map_err(Stop::Io)?.starts_with(b"#") {
            return self.line(b'#').map(drop);
        }
        let count = self.number(b'*')?;
        if count == 0 {
            return Err(Stop::Damaged("a command has no words"));
        }
        (0..count).try_for_each(|_| self.word())
    }

    /// What is between `mark` and the end of the line.
    fn line(&mut self, mark: u8) -> Result<&[u8], Stop> {
        self.text.clear();
        let read =
            self.input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.text).map_err(Stop::Io)?;
        self.offset += read as u64;
        match &self.text[..] {
            [first, ..] if *first != mark => Err(Stop::Damaged("it is not a command")),
            [_, line @ .., b'\r', b'\n'] => Ok(line),
            line if line.ends_with(b"\n") || read as u64 == LONGEST_LINE => {
                Err(Stop::Damaged("a line does not end as it should"))
            }
            _ => Err(Stop::End),
        }
    }

    fn number(&mut self, mark: u8) -> Result<u64, Stop> {
        let number = parse_integer(self.line(mark)?).and_then(|number| number.try_into().ok());
        number.ok_or(Stop::Damaged("a length is not a number"))
    }

    fn word(&mut self) -> Result<(), Stop> {
        let len = self.number(b'$')? + 2;
        self.text.clear();
        let read = self.input.by_ref().take(len).read_to_end(&mut self.text).map_err(Stop::Io)? as u64;
        self.offset += read;
        match self.text.strip_suffix(b"\r\n") {
            Some(word) if read == len => self.command.push(word),
            None if read == len => return Err(Stop::Damaged("a word is not as long as it says")),
            Some(rest) if holds_command(rest) => {
                return Err(Stop::Damaged("a length runs over later commands"));
            }
            _ => return Err(Stop::End),
        }
        Ok(())
    }
}

/// A length that damage has made too great looks like a cut, but for the commands that it has swallowed.
fn holds_command(text: &[u8]) -> bool {
    memchr::memmem::find_iter(text, b"\r\n*").any(|at| {
        let digits = text[at + 3..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && text[at + 3 + digits..].starts_with(b"\r\n$")
    })
}
