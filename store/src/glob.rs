//! Redis's patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` before a literal.

/// Takes time in proportion to the two lengths' product at worst: only the last `*` is ever tried again.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut pattern, mut text, mut retry) = (pattern, text, None);
    while let Some((&byte, after)) = text.split_first() {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            (pattern, retry) = (rest, Some((rest, after)));
        } else if let Some(rest) = take_one(pattern, byte) {
            (pattern, text) = (rest, after);
        } else if let Some((from, later)) = retry {
            (pattern, text, retry) = (from, later, Some((from, later.get(1..).unwrap_or_default())));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first element takes this byte.
fn take_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => {
            Some(in_class(class, byte)).filter(|(found, _)| !found).map(|(_, rest)| rest)
        }
        [b'[', class @ ..] => Some(in_class(class, byte)).filter(|(found, _)| *found).map(|(_, rest)| rest),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

/// A class that is never closed runs to the end.
fn in_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (low, high);
        (low, high, class) = match *class {
            [] => return (found, class),
            [b'\\', literal, ref rest @ ..] => (literal, literal, rest),
            [b']', ref rest @ ..] => return (found, rest),
            [from, b'-', to, ref rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, ref rest @ ..] => (literal, literal, rest),
        };
        found |= (low..=high).contains(&byte);
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn each_element_takes_what_it_should() {
        let yes = [
            ("*", ""),
            ("h?llo", "hello"),
            ("h*o*", "hello"),
            ("*ab", "aaab"),
            ("[c-a]x", "bx"),
            ("[^a]", "b"),
            ("\\*", "*"),
        ];
        let no =
            [("", "a"), ("?", ""), ("h*x", "hello"), ("[^a]", "a"), ("\\*", "a"), ("[]", "a"), ("*a", "ab")];
        assert!(yes.iter().all(|(pattern, text)| matches(pattern.as_bytes(), text.as_bytes())));
        assert!(!no.iter().any(|(pattern, text)| matches(pattern.as_bytes(), text.as_bytes())));
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(&[b"a*".repeat(100), b"b".to_vec()].concat(), &[b'a'; 1000]));
    }
}
