//! Prints tables, JSON and messages. Names and owners are other people's text, and may hold anything.

use std::{
    io::{self, Write},
    iter,
};

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::exit::Failure;

/// Spells out whatever a terminal would act on or hide, such as escapes and changes of direction.
pub(super) fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let invisible = matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || invisible {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Aligned columns under a header.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| harmless(&cell)));
    let (rows, mut widths): (Vec<_>, _) =
        (iter::once(header.map(String::from)).chain(rows).collect(), [0; N]);
    for row in &rows {
        widths = std::array::from_fn(|column| widths[column].max(row[column].width()));
    }
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            text.push_str(cell);
            text.extend(iter::repeat_n(' ', width - cell.width() + 2));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text.pop();
    text
}

/// On one line.
pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its keys are text")
}

/// Writes a command's result. A reader that has seen enough, as `head` does, is no failure.
pub(super) fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::system("write the output", cause))
        }
        _ => Ok(()),
    }
}

/// Writes a message for the user, if anyone is there to read it.
pub(super) fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "lockd: {}", harmless(message));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_shows_escapes_and_line_breaks_instead_of_obeying_them() {
        let rows = [["a\u{1b}[2J\n\u{9b}\u{202e}".to_owned(), "żółw".to_owned()]];
        let shown = table(["NAME", "OWNER"], rows);
        assert_eq!(shown.lines().nth(1), Some(r"a\u{1b}[2J\n\u{9b}\u{202e}  żółw"));
        assert_eq!(shown.lines().count(), 2);
    }

    #[test]
    fn columns_line_up_on_a_terminal_whatever_the_script() {
        let rows = [["注文書", "a"], ["é", ""]].map(|row| row.map(String::from));
        assert_eq!(table(["NAME", "BY"], rows), "NAME    BY\n注文書  a\né");
    }
}
