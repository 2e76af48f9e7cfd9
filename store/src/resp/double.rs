//! Doubles as Redis 7.0 reads and writes them.

use std::io::Write;

/// Reads a whole word as a double. NaN is refused, and so is a number too large or too small to keep.
pub fn parse_double(word: &[u8]) -> Option<f64> {
    let text = std::str::from_utf8(word).ok()?;
    let number: f64 = text.parse().ok().filter(|number: &f64| !number.is_nan())?;
    let digits = || text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let is_out_of_range =
        (number.is_infinite() || number == 0.0) && digits().any(|byte| matches!(byte, b'1'..=b'9'));
    (!is_out_of_range).then_some(number)
}

/// A double as C's `%.17g` writes it.
pub struct DoubleText {
    bytes: [u8; 32],
    len: usize,
}

impl DoubleText {
    #[inline]
    pub fn new(number: f64) -> Self {
        let mut text = Self { bytes: [0; 32], len: 0 };
        let whole = number as i64;
        if whole as f64 == number && whole != 0 && number.abs() < 1e17 {
            text.push(itoa::Buffer::new().format(whole).as_bytes());
        } else {
            text.push_general(number);
        }
        text
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    fn push_general(&mut self, number: f64) {
        if number.is_sign_negative() {
            self.push(b"-");
        }
        if !number.is_normal() && !number.is_subnormal() {
            return self.push(if number == 0.0 {
                b"0"
            } else if number.is_nan() {
                b"nan"
            } else {
                b"inf"
            });
        }
        // One digit, a point, 16 digits, `e` and the exponent.
        let mut scientific = [0; 24];
        let _ = write!(&mut scientific[..], "{:.16e}", number.abs());
        let exponent =
            scientific[19..].split(|&byte| byte == 0).next().and_then(super::parse_integer).unwrap_or(0);
        scientific[1] = scientific[0];
        let all = &scientific[1..18];
        let digits = &all[..all.iter().rposition(|&digit| digit != b'0').map_or(1, |last| last + 1)];
        let is_plain = (-4..17).contains(&exponent);
        if is_plain && exponent < 0 {
            self.push(&b"0.000"[..(1 - exponent) as usize]);
            return self.push(digits);
        }
        let point = if is_plain { exponent as usize + 1 } else { 1 };
        self.push(&all[..point]);
        if digits.len() > point {
            self.push(b".");
            self.push(&digits[point..]);
        }
        if !is_plain {
            self.push(format!("e{exponent:+03}").as_bytes());
        }
    }
}

impl AsRef<[u8]> for DoubleText {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_written_as_c_writes_them_and_read_back() {
        let texts = [
            "0",
            "-0",
            "3",
            "-1.5",
            "1.1000000000000001",
            "0.0001",
            "1.0000000000000001e-05",
            "10000000000000000",
            "1e+17",
            "1.7976931348623157e+308",
            "4.9406564584124654e-324",
            "inf",
            "-inf",
        ];
        for text in texts {
            assert_eq!(DoubleText::new(parse_double(text.as_bytes()).unwrap()).as_ref(), text.as_bytes());
        }
    }

    #[test]
    fn what_a_double_cannot_keep_is_refused() {
        for text in ["", " 1", "1 ", "nan", "1e999", "1e-999", "1x"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text}");
        }
    }
}
