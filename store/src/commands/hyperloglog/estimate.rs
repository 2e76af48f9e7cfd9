//! From elements to registers, and from registers to a count, by Otmar Ertl's improved estimator.

use super::sketch::REGISTERS;

const INDEX_BITS: u32 = REGISTERS.ilog2();
/// The bits of a hash that are left for the rank.
const RANK_BITS: usize = 64 - INDEX_BITS as usize;

/// MurmurHash64A with Redis's seed. Sketches merge only if their hashes agree.
fn hash(element: &[u8]) -> u64 {
    let mix = |number: u64| number.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |number: u64| number ^ number >> 47;
    let (words, rest) = element.as_chunks();
    let seed = 0xadc8_3b19 ^ mix(element.len() as u64);
    let mut hash =
        words.iter().fold(seed, |hash, word| mix(hash ^ mix(fold(mix(u64::from_le_bytes(*word))))));
    if !rest.is_empty() {
        hash = mix(hash ^ rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(mix(fold(hash)))
}

/// An element's register, and the rank that it shows there.
pub fn observe(element: &[u8]) -> (usize, u8) {
    let hash = hash(element);
    (hash as usize % REGISTERS, (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1)
}

/// Adds terms until they no longer matter.
fn converge(mut sum: f64, mut term: impl FnMut() -> f64) -> f64 {
    loop {
        let before = sum;
        sum += term();
        if sum == before {
            return sum;
        }
    }
}

/// The correction for the share of registers that are empty.
fn sigma(share: f64) -> f64 {
    let (mut power, mut weight) = (share, 0.5);
    converge(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// The correction for the share of registers that are not full.
fn tau(share: f64) -> f64 {
    let (mut root, mut weight) = (share, 1.0);
    let sum = converge(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight / 2.0);
        -(1.0 - root).powi(2) * weight
    });
    sum / 3.0
}

pub fn count(registers: &[u8; REGISTERS]) -> i64 {
    let mut histogram = [0u32; 256];
    registers.iter().for_each(|&rank| histogram[usize::from(rank)] += 1);
    let (all, with_rank) = (REGISTERS as f64, |rank: usize| f64::from(histogram[rank]));
    if with_rank(0) == all {
        return 0;
    }
    let full = all * tau((all - with_rank(RANK_BITS + 1)) / all);
    let sum = (1..=RANK_BITS).rfold(full, |sum, rank| (sum + with_rank(rank)) / 2.0)
        + all * sigma(with_rank(0) / all);
    (0.5 / std::f64::consts::LN_2 * all * all / sum).round() as i64
}
