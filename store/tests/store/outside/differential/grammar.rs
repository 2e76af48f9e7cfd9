//! Makes commands from templates such as `SET <key> <text> [NX|XX] [EX,<ttl>|KEEPTTL]`.
//!
//! `<name>` is one word of that class. `(a|b)` is a choice and `[a|b]` an optional one; commas join the words
//! of an alternative. `...` after anything repeats it up to four times. One command in ten is then damaged,
//! unless its template begins with `!`.

use fastrand::Rng;

/// The words of each class.
pub type Vocabulary = &'static [(&'static str, &'static [&'static str])];

const LONG: &str = "a word that is longer than any that a packed collection takes, which is 64 bytes";

const COMMON: Vocabulary = &[
    ("key", &["k1", "k1", "k1", "k2", "k2", "k3", "k4", ""]),
    (
        "text",
        &["a", "b", "c", "ab", "hello", "", "0", "1", "2", "-1", "10", "007", "1.5", "\0\u{ff}\r\n", LONG],
    ),
    ("index", &["0", "0", "1", "2", "3", "5", "-1", "-1", "-2", "-3", "100", "-100"]),
    ("count", &["0", "1", "1", "2", "3", "10", "-1", "-3"]),
    ("integer", &["0", "1", "-1", "7", "1000000", "9223372036854775807", "-9223372036854775808"]),
    ("pattern", &["*", "k*", "?", "[a-c]*", "*l?o", "[^k]*", "k\\1"]),
];

/// None is a time that could run out during a test, or a size that would take long to make.
const DAMAGE: &[&str] =
    &["", "x", "-1", "0", "1.5x", " 1", "+1", "nan", "inf", "9223372036854775808", "NX", "COUNT"];

pub fn generate(template: &str, vocabulary: Vocabulary, random: &mut Rng) -> Vec<Vec<u8>> {
    let mut words: Vec<&str> = Vec::new();
    for part in template.trim_start_matches('!').split(' ') {
        let (part, times) = part.strip_suffix("...").map_or((part, 1), |part| (part, random.usize(1..=4)));
        for _ in 0..times {
            if part.starts_with('[') && random.bool() {
                continue;
            }
            let choices: Vec<&str> = part.trim_matches(['[', ']', '(', ')']).split('|').collect();
            words.extend(
                choices[random.usize(..choices.len())].split(',').map(|word| fill(word, vocabulary, random)),
            );
        }
    }
    if !template.starts_with('!') && words.len() > 1 && random.u8(..10) == 0 {
        let (at, damage) = (random.usize(1..words.len()), DAMAGE[random.usize(..DAMAGE.len())]);
        match random.u8(..4) {
            0 => words.truncate(at),
            1 => words.push(damage),
            _ => words[at] = damage,
        }
    }
    words.into_iter().map(Into::into).collect()
}

fn fill<'a>(word: &'a str, vocabulary: Vocabulary, random: &mut Rng) -> &'a str {
    let Some(class) = word.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) else { return word };
    let found = vocabulary.iter().chain(COMMON).find(|(name, _)| *name == class);
    let (_, words) = found.unwrap_or_else(|| panic!("there is no class <{class}>"));
    words[random.usize(..words.len())]
}
