//! Identifiers that nobody can guess, and that no two processes share.

/// 64 random bits.
pub fn random_id() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// Forty hexadecimal digits.
pub fn random_name() -> String {
    format!("{:016x}{:016x}{:08x}", random_id(), random_id(), random_id() as u32)
}
