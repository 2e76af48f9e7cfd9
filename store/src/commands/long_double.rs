//! The arithmetic of `INCRBYFLOAT` and `HINCRBYFLOAT`, which Redis does in C's `long double`.
//!
//! With x87's 64 bits of mantissa and 17 printed decimals, 0.1 + 0.2 comes out as 0.3. Clients rely on that,
//! and a double would not give it.

use rustc_apfloat::{Float, Round, Status, ieee::X87DoubleExtended};

use super::Outcome;

const LONGEST_WORD: usize = 5 * 1024 - 1;
const DECIMALS: usize = 17;
const SCALE: u128 = 10u128.pow(DECIMALS as u32);
/// The biased exponent at which the mantissa is a whole number.
const UNIT_EXPONENT: i32 = 16_383 + 63;

#[derive(Clone, Copy)]
pub struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// NaN is refused, and so is a number too large or too small to keep.
    pub fn parse(word: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(word).ok().filter(|text| text.len() <= LONGEST_WORD)?;
        // The standard library knows C's grammar better.
        let rough: f64 = text.parse().ok().filter(|rough: &f64| !rough.is_nan())?;
        if !word.iter().any(u8::is_ascii_digit) {
            return Some(Self(if rough < 0.0 { -X87DoubleExtended::INFINITY } else { Float::INFINITY }));
        }
        let read = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
        let is_lost = read.value.is_infinite() || (read.value.is_zero() && read.status != Status::OK);
        (!is_lost).then_some(Self(read.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum as C's `%.17Lf` writes it, without the zeros at its end.
    pub fn sum_text(self, other: Self) -> Outcome<String> {
        let sum = Self((self.0 + other.0).value);
        if !sum.is_finite() {
            return Err("ERR increment would produce NaN or Infinity".into());
        }
        let bits = sum.0.to_bits();
        let (mantissa, exponent) = (bits as u64, ((bits >> 64) & 0x7fff) as i32 - UNIT_EXPONENT);
        let digits = match u32::try_from(exponent) {
            Ok(doublings) => whole(mantissa, doublings),
            Err(_) => fractional(mantissa, exponent.unsigned_abs()),
        };
        Ok(if sum.0.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
    }
}

fn fractional(mantissa: u64, halvings: u32) -> String {
    // The product is under 2^121, so any longer shift rounds to zero too.
    let (exact, halvings) = (u128::from(mantissa) * SCALE, halvings.min(127));
    let to_even = (exact >> halvings) & 1;
    let scaled = (exact + (1 << (halvings - 1)) - 1 + to_even) >> halvings;
    let text = format!("{}.{:0DECIMALS$}", scaled / SCALE, scaled % SCALE);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

fn whole(mantissa: u64, mut doublings: u32) -> String {
    // Digits in base `SCALE`, the lowest first.
    let (mut limbs, mut carry) = (Vec::<u128>::new(), u128::from(mantissa));
    loop {
        while carry > 0 {
            limbs.push(carry % SCALE);
            carry /= SCALE;
        }
        let shift = doublings.min(64);
        if shift == 0 {
            break;
        }
        doublings -= shift;
        for limb in &mut limbs {
            let shifted = (*limb << shift) + carry;
            (*limb, carry) = (shifted % SCALE, shifted / SCALE);
        }
    }
    let text: String = limbs.iter().rev().map(|limb| format!("{limb:0DECIMALS$}")).collect();
    text.trim_start_matches('0').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(one: &str, other: &str) -> Option<String> {
        LongDouble::parse(one.as_bytes())?.sum_text(LongDouble::parse(other.as_bytes())?).ok()
    }

    #[test]
    fn sums_are_written_as_redis_writes_them() {
        for (one, other, wanted) in [
            ("0.1", "0.2", "0.3"),
            ("5.0e3", "+200", "5200"),
            ("-1e-30", "0", "0"),
            ("-.5", "1.", "0.5"),
            ("18446744073709551615", "1", "18446744073709551616"),
            ("-1e25", "0", "-10000000000000000000000000"),
        ] {
            assert_eq!(sum(one, other).as_deref(), Some(wanted));
        }
    }

    #[test]
    fn what_is_no_finite_number_is_refused() {
        for word in ["", " 1", "1e", ".", "nan", "inf", "1e5000", "1e-5000", "1e99999999999999999999"] {
            assert_eq!(sum(word, "1"), None, "{word}");
        }
    }
}
